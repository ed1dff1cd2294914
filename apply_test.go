package warren_test

import (
	"errors"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

// apply also requires that a restart brings back the same.
func (r *rig) apply(defs ...warren.Definition) (leftover []warren.Definition) {
	r.Helper()
	leftover, err := r.Apply(r.ctx, defs...)
	r.ok(err)
	if r.stored() {
		r.restart(0)
		again, err := r.Apply(r.ctx, defs...)
		r.ok(err)
		assert.Equal(r, leftover, again)
	}
	r.ok(r.Declare(r.ctx, defs...))
	return leftover
}

func TestApplyReordersABacklog(t *testing.T) {
	const count = 1000
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		var plain, low, high []string
		for i, body := range numbered(count) {
			r.send("q", body, warren.Priority(uint8(i%2)), warren.ID(body), warren.TTL(time.Hour))
			if plain = append(plain, body); i%2 == 0 {
				low = append(low, body)
			} else {
				high = append(high, body)
			}
		}
		change := func(q warren.Queue) { r.ok(errOf(r.Apply(r.ctx, q))) }
		change(warren.Queue{Name: "q", MaxPriority: 3})
		r.holds("q", slices.Concat(high, low)...)
		change(warren.Queue{Name: "q", NewestFirst: true})
		assert.Equal(r, plain[count-1], r.peek("q")[0].Body)
		r.apply(warren.Queue{Name: "q", LikeRabbitMQ: true})
		r.holds("q", plain...)
		change(warren.Queue{Name: "q", MaxPriority: 1})
		assert.True(r, r.cancel("q", plain[count/2]))
		r.ok(r.get("q", high[0]).Ack())
		r.pass(time.Hour)
		assert.EqualValues(r, count-2, r.stats("q").Dropped)
	})
}

func TestApplyKeepsGroupsAndWhatIsInFlight(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", AutoDelete: true})
		c := r.consume("q", untilCancelled)
		r.send("q", "a1", warren.Group("a"))
		r.send("q", "a2", warren.Group("a"), warren.Priority(2))
		r.send("q", "b", warren.Priority(1))
		r.saw("a1@0s")
		r.ok(errOf(r.Apply(r.ctx, warren.Queue{Name: "q", MaxPriority: 2})))
		_ = c.Stop(r.within(time.Second))
		synctest.Wait()
		r.yields("q", "b", "a1", "a2")
	})
}

func TestApplyChangesExchangesAndDropsBindings(t *testing.T) {
	onBoth(t, func(r *rig) {
		old := []warren.Definition{
			warren.Exchange{Name: "gone", Kind: warren.Fanout, AutoDelete: true}, warren.Queue{Name: "old"},
			warren.Binding{Exchange: "events", Key: "order.*", Queue: "old"},
		}
		r.declare(append(old,
			warren.Exchange{Name: "events", Kind: warren.Direct}, warren.Exchange{Name: "spare", Kind: warren.Fanout, Transient: true},
			warren.Queue{Name: "q", MessageTTL: time.Hour}, warren.Queue{Name: "rest"}, warren.Queue{Name: "scratch", Transient: true},
			warren.Binding{Exchange: "events", Key: "dropped", Queue: "q"}, warren.Binding{Exchange: "gone", Queue: "q"},
			warren.Binding{Exchange: "spare", Queue: "rest"})...)
		r.ok(errOf(warren.Subscribe(r.ctx, r, "events", "#", returning(nil))))
		r.send("q", "kept")

		assert.Equal(r, old, r.apply(
			warren.Exchange{Name: "events", Kind: warren.Topic, Alternate: "spare"}, warren.Exchange{Name: "spare", Kind: warren.Fanout},
			warren.Queue{Name: "q", MessageTTL: time.Minute}, warren.Queue{Name: "rest"},
			warren.Binding{Exchange: "events", Key: "*.paid", Queue: "q"}, warren.Binding{Exchange: "spare", Queue: "rest"}))
		r.publish("events", "order.paid", "paid")
		r.publish("events", "dropped", "dropped")
		r.publish("gone", "", "lost its binding")
		r.yields("q", "kept", "paid")
		r.yields("old", "paid")
		if r.stored() { // otherwise the subscriber has it
			r.yields("rest", "dropped")
		}
	})
}

func TestApplyMakesAnExchangeTransient(t *testing.T) {
	onDisk(t, func(r *rig) {
		r.declare(warren.Exchange{Name: "x"}, warren.Queue{Name: "q"}, warren.Binding{Exchange: "x", Queue: "q"})
		r.ok(errOf(r.Apply(r.ctx, warren.Exchange{Name: "x", Transient: true})))
		r.restart(0)
		assert.Equal(r, []warren.Definition{warren.Queue{Name: "q"}}, r.Topology())
		r.fails(errOf(r.Apply(r.ctx, warren.Queue{Name: "q", Transient: true})), warren.ErrConflict, "Transient")
	})
}

func TestApplyIsAllOrNothing(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Exchange{Name: "x"}, warren.Queue{Name: "q"}, warren.Queue{Name: "other"},
			warren.Binding{Exchange: "x", Key: "k", Queue: "q"}, warren.Binding{Exchange: "x", Key: "no weight", Queue: "other"})
		before := r.Topology()
		for bad, want := range map[warren.Definition]error{
			warren.Exchange{Name: "x", Kind: warren.ConsistentHash}: warren.ErrInvalid,
			warren.Exchange{Name: "amq.topic", Kind: warren.Fanout}: warren.ErrConflict,
			warren.Queue{Name: "q", MaxPriority: 2}:                 warren.ErrConflict,
			warren.Queue{Name: "other", MaxLength: -1}:              warren.ErrInvalid,
			&warren.Binding{Exchange: "missing", Queue: "q"}:        warren.ErrNotFound,
		} {
			r.fails(errOf(r.Apply(r.ctx, warren.Queue{Name: "q", MaxPriority: 1}, warren.Queue{Name: "new"}, bad)), want)
			assert.Equal(r, before, r.Topology())
		}
	})
}

func TestApplyDropsNoMessageThatBothTopologiesRoute(t *testing.T) {
	ctx, b := t.Context(), warren.New()
	defer b.Close()
	releases := [][]warren.Definition{
		{warren.Exchange{Name: "x", Kind: warren.Topic}, warren.Queue{Name: "q"}, warren.Binding{Exchange: "x", Key: "a.*", Queue: "q"}},
		{warren.Exchange{Name: "x", Kind: warren.Topic}, warren.Queue{Name: "q", MaxPriority: 3}, warren.Binding{Exchange: "x", Key: "*.b", Queue: "q"}},
		{warren.Exchange{Name: "x", Kind: warren.ConsistentHash}, warren.Queue{Name: "q"}, warren.Binding{Exchange: "x", Key: "1", Queue: "q"}},
	}
	require.NoError(t, errOf(b.Apply(ctx, releases[0]...)))
	var wg sync.WaitGroup
	wg.Go(func() {
		for i := range 300 {
			assert.NoError(t, errOf(b.Apply(ctx, releases[i%len(releases)]...)))
		}
	})
	for range 3000 {
		assert.NoError(t, warren.Publish(ctx, b, "x", "a.b", 1, warren.Mandatory()))
	}
	wg.Wait()
	assert.Equal(t, 3000, b.Stats().Queues["q"].Ready)
}

func TestApplyLeavesOverABindingBetweenExchanges(t *testing.T) {
	onBoth(t, func(r *rig) {
		kept := []warren.Definition{
			warren.Exchange{Name: "all"}, warren.Exchange{Name: "some", Kind: warren.Fanout}, warren.Queue{Name: "q"},
			warren.Binding{Exchange: "all", Key: "kept", ToExchange: "some"}, warren.Binding{Exchange: "some", Queue: "q"},
		}
		others := []warren.Definition{warren.Exchange{Name: "other", Kind: warren.Direct}, warren.Binding{Exchange: "all", ToExchange: "other"}}
		others = append(others, warren.Binding{Exchange: "all", Key: "dropped", ToExchange: "some"})
		r.declare(slices.Concat(kept, others)...)
		assert.Equal(r, others, r.apply(kept...))
		r.ok(r.Delete(r.ctx, others...))
		r.publish("all", "dropped", "dropped")
		r.publish("all", "kept", "kept")
		r.yields("q", "kept")
	})
}

// Each release also has many queues, which keeps it half done for longer.
func TestApplyLeavesNoGapWhileARouteMoves(t *testing.T) {
	type defs = []warren.Definition
	x, q := warren.Exchange{Name: "x", Kind: warren.Fanout}, warren.Queue{Name: "q"}
	via := func(name string) defs {
		return defs{warren.Exchange{Name: name, Kind: warren.Fanout}, warren.Binding{Exchange: name, Queue: "q"}}
	}
	for name, releases := range map[string][2]defs{
		"to a new alternate": {
			append(via("old"), q, warren.Exchange{Name: "x", Alternate: "old"}),
			append(via("new"), q, warren.Exchange{Name: "x", Alternate: "new"}),
		},
		"from the alternate to a binding": {
			append(via("old"), q, warren.Exchange{Name: "x", Kind: warren.Fanout, Alternate: "old"}),
			{x, q, warren.Binding{Exchange: "x", Queue: "q"}},
		},
		"from another exchange to a new kind": {
			append(via("old"), x, q, warren.Binding{Exchange: "x", ToExchange: "old"}),
			{warren.Exchange{Name: "x", Kind: warren.Topic}, q, warren.Binding{Exchange: "x", Key: "#", Queue: "q"}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			for _, filler := range numbered(2000) {
				releases[1] = append(releases[1], warren.Queue{Name: filler})
			}
			for range 5 {
				ctx, b := t.Context(), warren.New()
				require.NoError(t, errOf(b.Apply(ctx, releases[0]...)))
				applied := make(chan error, 1)
				go func() { applied <- errOf(b.Apply(ctx, releases[1]...)) }()
				var err error
				for i := 0; err == nil && len(applied) == 0; i++ { // each key is new, so no route is cached
					err = warren.Publish(ctx, b, "x", strconv.Itoa(i), 1, warren.Mandatory())
				}
				require.NoError(t, errors.Join(err, <-applied, b.Close()))
			}
		})
	}
}
