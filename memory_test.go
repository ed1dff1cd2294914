package warren_test

import (
	"context"
	"log/slog"
	"runtime/debug"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
)

func limitedTo(bytes int64) warren.Option {
	return warren.WithLimits(warren.Limits{MemoryBytes: bytes})
}

// fill publishes until that fails, and counts what got in.
func fill[T any](r *rig, exchange, key string, body func() T, opts ...warren.PublishOption) (n int, err error) {
	for ; n < 1_000_000; n++ {
		if err = warren.Publish(r.ctx, r, exchange, key, body(), opts...); err != nil {
			break
		}
	}
	return n, err
}

func bytesOf(size int) func() []byte { return func() []byte { return make([]byte, size) } }

func TestMemoryLimitCoversAllQueuesAndNamesTheLargest(t *testing.T) {
	const limit = 8 << 20
	for _, size := range []int{0, 1000, 10_000, 1 << 20} {
		inMemory(t, func(r *rig) {
			r.declare(warren.Queue{Name: "small"}, warren.Queue{Name: "large"})
			r.send("small", "a")
			n, err := fill(r, "", "large", bytesOf(size))
			r.fails(err, warren.ErrFull, "Limits.MemoryBytes", `"large"`)
			assert.InEpsilon(r, limit/(size+96), n, 0.15)
			r.fails(warren.Publish(r.ctx, r, "", "small", 1), warren.ErrFull, `"large"`)
			r.fails(r.Err(), warren.ErrFull)
			assert.Equal(r, 1, strings.Count(r.log.String(), "memory is full"))

			alarm := bridge.Root.Server(r.Broker).MemoryAlarm()
			require.NotNil(r, alarm)
			r.ok(errOf(warren.Consume(r.ctx, r, "large", func(context.Context, warren.Message[[]byte]) error {
				time.Sleep(time.Second)
				return nil
			})))
			r.pass(time.Duration(n/2) * time.Second)
			r.ok(r.Err())
			<-alarm
			r.send("small", "b")
			r.purge("large")
		}, limitedTo(limit))
	}
}

func TestMemoryCountsASharedBodyOnce(t *testing.T) {
	const limit, size, queues = 4 << 20, 100_000, 50
	inMemory(t, func(r *rig) {
		for _, name := range numbered(queues) {
			r.declare(warren.Queue{Name: name}, warren.Binding{Exchange: "amq.fanout", Queue: name})
		}
		n, _ := fill(r, "amq.fanout", "", bytesOf(size))
		assert.InEpsilon(r, limit/size, n, 0.1)
		for _, name := range numbered(queues)[1:] {
			r.purge(name)
		}
		more, _ := fill(r, "amq.fanout", "", func() string { return strings.Repeat("x", size) })
		assert.Less(r, more, 4, "the last holder still counts")
	}, limitedTo(limit))
}

// Whatever became of the messages, as many must fit afterwards as before.
func TestMemoryComesBackHoweverMessagesLeave(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "probe", Transient: true})
		room := func() int {
			n, _ := fill(r, "", "probe", bytesOf(500))
			r.purge("probe")
			return n
		}
		before, body := room(), strings.Repeat("x", 2000)
		r.withDLQ(warren.Queue{Name: "q", MaxLength: 6})
		r.declare(warren.Binding{Exchange: "amq.fanout", Queue: "q"}, warren.Binding{Exchange: "amq.fanout", Queue: "dlq"})
		for i, opt := range []warren.PublishOption{
			warren.TTL(time.Second), warren.Delay(time.Second), warren.Group("g"), warren.Header("h", 1), warren.Replace(), warren.TTL(0),
		} {
			r.send("q", body, opt, warren.ID(strconv.Itoa(i%3)))
			r.ok(warren.Publish(r.ctx, r, "amq.fanout", "", []byte(body), opt, warren.ID("bytes")))
		}
		r.pass(time.Minute)
		r.cancel("q", "0")
		r.consume("q", returning(errBoom), warren.Retry(time.Second))
		r.pass(time.Minute)
		_, _ = r.Redrive(r.ctx, "dlq")
		r.ok(r.Delete(r.ctx, warren.Queue{Name: "dlq"}))
		r.pass(time.Minute)
		r.ok(r.Delete(r.ctx, warren.Queue{Name: "q"}))
		r.pass(time.Minute)
		assert.Equal(r, before, room())
	}, limitedTo(200_000))
}

func TestBacklogOnDiskIsNotHeldToTheMemoryLimit(t *testing.T) {
	onDisk(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		for range 100 {
			r.ok(warren.Publish(r.ctx, r, "", "q", make([]byte, 50_000)))
		}
		r.ok(errOf(warren.Consume(r.ctx, r, "q", func(context.Context, warren.Message[[]byte]) error { return r.Err() })))
		r.ok(r.Idle(r.ctx))
		assert.EqualValues(r, 100, r.stats("q").Acked)
	}, limitedTo(1<<20))
}

func TestMemoryLimitIsHalfOfGOMEMLIMIT(t *testing.T) {
	usual := debug.SetMemoryLimit(1 << 40)
	b := warren.New(warren.WithLogger(slog.New(slog.DiscardHandler)))
	debug.SetMemoryLimit(2 << 20)
	small := warren.New(warren.WithLogger(slog.New(slog.DiscardHandler)))
	debug.SetMemoryLimit(usual)
	for _, b := range []*warren.Broker{b, small} {
		defer b.Close()
		require.NoError(t, b.Declare(t.Context(), warren.Queue{Name: "q"}))
		require.NoError(t, warren.Publish(t.Context(), b, "", "q", make([]byte, 1<<20)))
	}
	assert.NoError(t, b.Err())
	assert.ErrorContains(t, small.Err(), strconv.Itoa(1<<20))
	assert.ErrorIs(t, warren.New(limitedTo(-1)).Err(), warren.ErrInvalid)
}

func TestErrIsErrClosedFromTheStartOfAShutdown(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.consume("q", taking(time.Second))
		r.send("q", "a")
		r.ok(r.Err())
		synctest.Wait()
		done := r.background(func() error { return r.Shutdown(r.ctx) })
		r.fails(r.Err(), warren.ErrClosed)
		r.ok(<-done)
		r.fails(r.Err(), warren.ErrClosed)
	})
}

func TestMemoryTellsApartBodiesThatStartAtOneAddress(t *testing.T) {
	text := strings.Repeat("x", 10_000)
	for _, lengths := range [][2]int{{1000, 10_000}, {10_000, 1000}} {
		inMemory(t, func(r *rig) {
			r.declare(warren.Queue{Name: "q"})
			for range 100 {
				r.sendAll("q", text[:lengths[0]], text[:lengths[1]])
				r.drain("q")
			}
			n, _ := fill(r, "", "q", bytesOf(1000))
			assert.InEpsilon(r, 200_000/1096, n, 0.05)
		}, limitedTo(200_000))
	}
}

func TestMemoryWeighsAStringInsideAnInterface(t *testing.T) {
	const limit, size = 8 << 20, 10 << 10
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		for range 2 {
			n := 0
			for n < 2*limit/size && warren.Publish[any](r.ctx, r, "", "q", strings.Repeat("x", size)) == nil {
				n++
			}
			assert.InEpsilon(r, limit, n*size, 0.02)
			assert.Len(r, r.drain("q"), n)
		}
	}, warren.WithLimits(warren.Limits{MemoryBytes: limit}))
}
