package warren_test

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"runtime"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/warren/warren"
	"github.com/warren/warren/disk"
)

func TestNoGoroutineWithoutConsumersOrAfterClose(t *testing.T) {
	ctx, before := t.Context(), goleak.IgnoreCurrent()
	stored, err := disk.Open(filepath.Join(t.TempDir(), "warren.db"))
	require.NoError(t, err)
	for _, b := range []*warren.Broker{stored, warren.New(warren.WithLogger(slog.New(slog.DiscardHandler)))} {
		require.NoError(t, b.Declare(ctx, warren.Queue{Name: "q", Expires: time.Hour}))
		require.NoError(t, warren.Publish(ctx, b, "", "q", "a", warren.Delay(time.Hour)))
		goleak.VerifyNone(t, before)
		require.NoError(t, errOf(warren.Consume(ctx, b, "q", taking(0), warren.Concurrency(8))))
		require.NoError(t, errOf(warren.Subscribe(ctx, b, "amq.topic", "#", taking(0))))
		require.NoError(t, b.Close())
		goleak.VerifyNone(t, before)
	}
}

type bulky [1 << 10]byte

func TestBodyIsFreedOnceItsMessageIsGone(t *testing.T) {
	done := func(ctx context.Context, m warren.Message[*bulky]) error {
		if m.ID() == "neighbour" {
			<-ctx.Done()
		}
		return nil
	}
	for name, c := range map[string]struct {
		option warren.PublishOption
		remove func(*rig)
	}{
		"handled": {remove: func(r *rig) { r.ok(errOf(warren.Consume(r.ctx, r, "q", done))) }},
		"handled after a delay": {warren.Delay(time.Second), func(r *rig) {
			r.ok(errOf(warren.Consume(r.ctx, r, "q", done, warren.Concurrency(30))))
			r.pass(time.Second)
		}},
		"acked": {remove: func(r *rig) {
			for range 10 {
				d, err := warren.Get[*bulky](r.ctx, r, "q")
				r.ok(errors.Join(err, d.Ack()))
			}
		}},
		"cancelled":          {remove: func(r *rig) { r.cancel("q", "id") }},
		"cancelled, delayed": {warren.Delay(time.Hour), func(r *rig) { r.cancel("q", "id") }},
		"cancelled, grouped": {warren.Group("g"), func(r *rig) { r.cancel("q", "id") }},
		"replaced":           {remove: func(r *rig) { r.send("q", "new", warren.ID("id"), warren.Replace()) }},
		"purged":             {remove: func(r *rig) { r.purge("q") }},
		"deleted":            {remove: func(r *rig) { r.ok(r.Delete(r.ctx, warren.Queue{Name: "q"})) }},
		"parked, cancelled": {warren.TTL(time.Second), func(r *rig) {
			r.pass(time.Second)
			r.cancel("q", "id")
		}},
		"dead-lettered, purged": {warren.TTL(time.Second), func(r *rig) {
			r.declare(warren.Queue{Name: "dlq"})
			r.pass(time.Second)
			r.purge("dlq")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, func(r *rig) {
				r.declare(warren.Queue{Name: "q", DeadLetter: warren.Route{Key: "dlq"}})
				p := warren.NewPublisher[*bulky](r, "", "q")
				var bodies []weak.Pointer[bulky]
				for range 10 {
					body := new(bulky)
					bodies = append(bodies, weak.Make(body))
					r.ok(p.Publish(r.ctx, body, warren.ID("id"), c.option))
				}
				r.ok(p.Publish(r.ctx, new(bulky), warren.ID("neighbour")))
				runtime.GC()
				require.NotNil(r, bodies[9].Value())
				c.remove(r)
				synctest.Wait()
				runtime.GC()
				for i, body := range bodies {
					assert.True(r, body.Value() == nil, "body %d is freed", i)
				}
				runtime.KeepAlive(p)
			})
		})
	}
}

func heapInUse() int64 {
	synctest.Wait()
	runtime.GC()
	runtime.GC() // a sync.Pool lets go at the second
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestWhatIsFinishedLeavesNothingBehind(t *testing.T) {
	const count = 20_000
	for name, c := range map[string]struct{ begin, finish func(r *rig, key string) }{
		"groups": {
			func(r *rig, key string) { r.send("q", key, warren.Group(key)) },
			func(r *rig, key string) { r.ok(r.get("q", key).Ack()) },
		},
		"delays": {
			func(r *rig, key string) { r.send("q", key, warren.ID(key), warren.Delay(time.Hour)) },
			func(r *rig, key string) { r.cancel("q", key) },
		},
		"calls": {
			func(r *rig, key string) { _ = r.call(r.ctx, "q", key, warren.TTL(0)) },
			func(*rig, string) {},
		},
		"loops": {
			func(r *rig, key string) { r.send("q", key) },
			func(r *rig, _ string) {
				for d, err := range warren.Deliveries[string](r.ctx, r, "q") {
					r.ok(errors.Join(err, d.Ack()))
					break
				}
			},
		},
		"bindings": {
			func(r *rig, key string) {
				r.declare(warren.Binding{Exchange: "amq.topic", Key: "a." + key + ".#", Queue: "q"})
			},
			func(r *rig, key string) {
				r.ok(r.Delete(r.ctx, warren.Binding{Exchange: "amq.topic", Key: "a." + key + ".#", Queue: "q"}))
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, func(r *rig) {
				r.declare(warren.Queue{Name: "q"})
				before := heapInUse()
				for _, step := range []func(*rig, string){c.begin, c.finish} {
					for i := range count {
						step(r, strconv.Itoa(i))
					}
				}
				assert.Less(r, heapInUse()-before, int64(8*count), "bytes left by %d", count)
			})
		})
	}
}

func TestWaitingMessageDoesNotHoldItsRoute(t *testing.T) {
	const count = 1500
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "slow"}, warren.Binding{Exchange: "amq.topic", Key: "#", Queue: "slow"})
		for range 200 {
			r.ok(errOf(warren.Subscribe(r.ctx, r, "amq.topic", "#", returning(nil))))
		}
		publish := func(prefix string) int64 {
			for _, key := range numbered(count) {
				r.publish("amq.topic", prefix+key, "")
				synctest.Wait() // or the subscribers' backlogs would count
			}
			return heapInUse()
		}
		before := publish("a.")
		assert.Less(r, (publish("b.")-before)/count, int64(1000), "bytes for each message; its route takes 1,800")
	})
}

func TestRareDeadLettersHoldNoSlabs(t *testing.T) {
	inMemory(t, func(r *rig) {
		type job struct {
			n int
			_ [3]int
		}
		r.withDLQ(warren.Queue{Name: "q"})
		r.ok(errOf(warren.Consume(r.ctx, r, "q", func(_ context.Context, m warren.Message[job]) error {
			if m.Body.n%125 == 0 {
				return warren.Reject(errBoom)
			}
			return nil
		})))
		before := heapInUse()
		for n := range 125 * 1000 {
			_ = warren.Publish(r.ctx, r, "", "q", job{n: n})
		}
		r.pass(time.Second)
		assert.Less(r, (heapInUse()-before)/1000, int64(1500), "bytes for each dead letter")
	})
}
