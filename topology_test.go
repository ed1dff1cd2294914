package warren_test

import (
	"cmp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/definitions"
)

func TestTopologyIsWhatWasDeclared(t *testing.T) {
	onBoth(t, func(r *rig) {
		defs := []warren.Definition{
			warren.Exchange{Name: "a", Kind: warren.Headers, Alternate: "b", AutoDelete: true},
			warren.Exchange{Name: "b", Kind: warren.Direct, Internal: true},
			warren.Queue{Name: "p", MessageTTL: warren.Immediately, AutoDelete: true, LikeRabbitMQ: true},
			warren.Queue{Name: "q", MessageTTL: time.Minute, Expires: time.Hour, DeadLetter: warren.Route{Exchange: "b", Key: "k"}, MaxPriority: 3, NewestFirst: true, MaxLength: 4, MaxBytes: 5, Overflow: warren.Block},
			warren.Binding{Exchange: "a", Queue: "q", Args: map[string]any{"n": 1}},
			warren.Binding{Exchange: "b", Key: "k", ToExchange: "a"},
		}
		backwards := slices.Clone(defs)
		slices.Reverse(backwards)
		r.declare(backwards...)
		r.declare(defs...)
		if r.stored() {
			r.restart(0)
		}
		assert.Equal(r, defs, r.Topology())
		r.ok(r.Delete(r.ctx, defs...))
		r.ok(r.Delete(r.ctx, defs...))
		assert.Empty(r, r.Topology())
	})
}

func TestConflictNamesTheField(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"}, warren.Exchange{Name: "x"})
		r.declare(warren.Exchange{Name: "x", Kind: warren.Direct}, warren.Exchange{Name: "amq.topic", Kind: warren.Topic})
		before := r.Topology()
		for field, def := range map[string]warren.Definition{
			"Kind":         warren.Exchange{Name: "x", Kind: warren.Topic},
			"Alternate":    warren.Exchange{Name: "x", Alternate: "y"},
			"Internal":     warren.Exchange{Name: "x", Internal: true},
			"MessageTTL":   warren.Queue{Name: "q", MessageTTL: warren.Immediately},
			"Expires":      warren.Queue{Name: "q", Expires: time.Hour},
			"DeadLetter":   warren.Queue{Name: "q", DeadLetter: warren.Route{Key: "dlq"}},
			"MaxPriority":  warren.Queue{Name: "q", MaxPriority: 1},
			"NewestFirst":  warren.Queue{Name: "q", NewestFirst: true},
			"MaxLength":    warren.Queue{Name: "q", MaxLength: 1},
			"MaxBytes":     warren.Queue{Name: "q", MaxBytes: 1},
			"Overflow":     warren.Queue{Name: "q", Overflow: warren.Block},
			"AutoDelete":   warren.Queue{Name: "q", AutoDelete: true},
			"Transient":    warren.Queue{Name: "q", Transient: true},
			"LikeRabbitMQ": warren.Queue{Name: "q", LikeRabbitMQ: true},
		} {
			r.fails(r.Declare(r.ctx, warren.Queue{Name: "new"}, def), warren.ErrConflict, field)
		}
		r.fails(r.Declare(r.ctx, warren.Queue{Name: "new"}, warren.Queue{Name: "new", MaxLength: 1}), warren.ErrConflict, `"new"`, "MaxLength")
		assert.Equal(r, before, r.Topology())
	})
}

func TestBadDefinitionChangesNothing(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"}, warren.Exchange{Name: "hash", Kind: warren.ConsistentHash})
		before, long := r.Topology(), strings.Repeat("n", 256)
		for _, c := range []struct {
			def   warren.Definition
			want  error
			words []string
		}{
			{nil, warren.ErrInvalid, []string{"nil"}},
			{(*warren.Queue)(nil), warren.ErrInvalid, []string{"nil"}},
			{warren.Queue{}, warren.ErrInvalid, []string{"queue", "Name"}},
			{warren.Queue{Name: long}, warren.ErrInvalid, []string{"Name", "255"}},
			{warren.Queue{Name: "amq.mine"}, warren.ErrInvalid, []string{"Name", "amq.mine"}},
			{warren.Queue{Name: "bad", MessageTTL: -time.Second}, warren.ErrInvalid, []string{`"bad"`, "MessageTTL"}},
			{warren.Queue{Name: "bad", Expires: -1}, warren.ErrInvalid, []string{`"bad"`, "Expires"}},
			{warren.Queue{Name: "bad", MaxLength: -1}, warren.ErrInvalid, []string{`"bad"`, "MaxLength"}},
			{warren.Queue{Name: "bad", MaxBytes: -1}, warren.ErrInvalid, []string{`"bad"`, "MaxBytes"}},
			{warren.Queue{Name: "bad", Overflow: warren.Evict + 1}, warren.ErrInvalid, []string{`"bad"`, "Overflow"}},
			{warren.Queue{Name: "bad", DeadLetter: warren.Route{Key: long}}, warren.ErrInvalid, []string{`"bad"`, "DeadLetter"}},
			{warren.Exchange{}, warren.ErrInvalid, []string{"exchange", "Name"}},
			{warren.Exchange{Name: "bad", Kind: "tropic"}, warren.ErrInvalid, []string{`"bad"`, "Kind", "tropic"}},
			{warren.Binding{Exchange: "", Key: "k", Queue: "q"}, warren.ErrInvalid, []string{"Exchange"}},
			{warren.Binding{Exchange: "amq.direct", Key: "k", Queue: ""}, warren.ErrInvalid, []string{"Queue", "ToExchange"}},
			{warren.Binding{Exchange: "amq.direct", Queue: "q", ToExchange: "hash"}, warren.ErrInvalid, []string{"Queue", "ToExchange"}},
			{warren.Binding{Exchange: "hash", Key: "heavy", Queue: "q"}, warren.ErrInvalid, []string{`"hash"`, "Key"}},
			{warren.Binding{Exchange: "amq.headers", Queue: "q", Args: map[string]any{"x-match": "most"}}, warren.ErrInvalid, []string{"x-match", "most"}},
			{warren.Binding{Exchange: "amq.headers", Queue: "q", Args: map[string]any{"odd": invoice{}}}, warren.ErrInvalid, []string{"Args", "odd"}},
			{warren.Binding{Exchange: "nothing", Key: "k", Queue: "q"}, warren.ErrNotFound, []string{`Exchange "nothing"`}},
			{warren.Binding{Exchange: "amq.direct", Key: "k", Queue: "nothing"}, warren.ErrNotFound, []string{`Queue "nothing"`}},
			{warren.Binding{Exchange: "amq.direct", ToExchange: "nothing"}, warren.ErrNotFound, []string{`ToExchange "nothing"`}},
		} {
			r.fails(r.Declare(r.ctx, warren.Exchange{Name: "new"}, warren.Queue{Name: "new"}, warren.Binding{Exchange: "amq.direct", Key: "new", Queue: "q"}, c.def), c.want, c.words...)
		}
		r.fails(r.Delete(r.ctx, warren.Queue{Name: "q"}, warren.Exchange{Name: "amq.topic"}), warren.ErrInvalid, "amq.topic")
		assert.Equal(r, before, r.Topology())
	})
}

func TestDeletedQueueTakesAllWithIt(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q"})
		r.declare(warren.Binding{Exchange: "amq.fanout", Key: "", Queue: "q"})
		r.sendAll("q", "held", "running", "waiting")
		r.send("q", "later", warren.Delay(time.Minute))
		held, c := r.get("q", "held"), r.consume("q", taking(time.Second))
		r.ok(r.Delete(r.ctx, warren.Queue{Name: "q"}))
		r.declare(warren.Queue{Name: "q"})
		r.ok(held.Requeue())
		<-c.Done()
		r.fails(c.Err(), warren.ErrNotFound, `"q"`)
		r.pass(time.Hour)
		r.saw("running@0s")
		if r.stored() {
			r.restart(0)
		}
		r.reaches("amq.fanout", "", nil)
	})
}

func TestDeletedExchangeTakesItsBindings(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Exchange{Name: "x"}, warren.Binding{Exchange: "amq.fanout", ToExchange: "x"})
		r.bind("x", "", "q")
		r.ok(r.Delete(r.ctx, warren.Exchange{Name: "x"}))
		assert.Equal(r, []warren.Definition{warren.Queue{Name: "q"}}, r.Topology())
	})
}

func TestAutoDeleteQueueGoesWithItsLastConsumer(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", AutoDelete: true})
		r.yields("q")
		first, second := r.consume("q", nil), r.consume("q", nil)
		r.ok(first.Stop(r.ctx))
		require.True(r, r.exists("q"))
		if r.stored() {
			r.restart(0) // closing is not leaving
			second = r.consume("q", nil)
		}
		r.ok(second.Stop(r.ctx))
		assert.Empty(r, r.Topology())
	})
}

func TestUpdateKeepsMessagesAndTheirDeadlines(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", MessageTTL: time.Minute}, warren.Queue{Name: "dlq"})
		r.consume("dlq", nil)
		r.sendAll("q", "a", "b")
		updated := warren.Queue{Name: "q", MessageTTL: time.Second, DeadLetter: warren.Route{Key: "dlq"}}
		r.ok(r.Update(r.ctx, updated))
		r.send("q", "new")
		updated.MaxLength = 1
		r.ok(r.Update(r.ctx, updated))
		r.pass(time.Hour)
		r.saw("new@1s", "a@1m0s", "b@1m0s")
		r.declare(updated)
	})
}

func TestUpdateCountsTheBytesAlreadyThere(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		for range 2 {
			r.ok(warren.Publish(r.ctx, r, "", "q", make([]byte, 4)))
		}
		r.ok(r.Update(r.ctx, warren.Queue{Name: "q", MaxBytes: 10}))
		r.fails(warren.Publish(r.ctx, r, "", "q", make([]byte, 3)), warren.ErrFull)
		r.ok(warren.Publish(r.ctx, r, "", "q", make([]byte, 2)))
	})
}

func TestUpdateRedirectsParkedLetters(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", DeadLetter: warren.Route{Key: "typo"}}, warren.Queue{Name: "dlq"})
		r.park("q", "a")
		r.ok(r.Update(r.ctx, warren.Queue{Name: "q", DeadLetter: warren.Route{Key: "dlq"}}))
		r.yields("dlq", "a")
	})
}

func TestBadUpdateChangesNothing(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.fails(r.Update(r.ctx, warren.Queue{Name: "q", MaxLength: 1, MaxPriority: 1}), warren.ErrConflict, `"q"`, "MaxPriority")
		r.fails(r.Update(r.ctx, warren.Queue{Name: "q", MaxLength: -1}), warren.ErrInvalid, `"q"`, "MaxLength")
		assert.Equal(r, []warren.Definition{warren.Queue{Name: "q"}}, r.Topology())
	})
}

func TestSpellingOutTheDefaultOverflowIsNoConflict(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "a"}, warren.Queue{Name: "b", Overflow: warren.Refuse})
		r.declare(warren.Queue{Name: "a", Overflow: warren.Refuse}, warren.Queue{Name: "b"})
		r.fails(r.Declare(r.ctx, warren.Queue{Name: "a", Overflow: warren.Block}), warren.ErrConflict, "Overflow")
	})
}

func TestAutoDeleteQueueLogsWhatItLoses(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "empty", AutoDelete: true}, warren.Queue{Name: "q", AutoDelete: true})
		r.send("q", "delayed", warren.Delay(time.Hour))
		r.send("q", "retrying")
		for _, queue := range []string{"empty", "q"} {
			c := r.consume(queue, returning(errBoom))
			r.pass(0)
			r.ok(c.Stop(r.ctx))
		}
		assert.Equal(r, 1, r.logged("lost messages"))
		assert.Equal(r, 1, r.logged("WARN", "lost messages", "queue=q", "count=2"))
	})
}

func TestUpdateOfALoadedQueueKeepsWhatAQueueCannotSay(t *testing.T) {
	load := func(r *rig, arguments, policy string) warren.Queue {
		r.ok(errOf(definitions.Load(r.ctx, r.Broker, strings.NewReader(`{
			"queues": [{"name": "q", "durable": true, "arguments": {`+arguments+`}}],
			"policies": [{"name": "p", "pattern": "^q$", "definition": {`+cmp.Or(policy, `"queue-version": 2`)+`}}]}`))))
		q, _ := r.Topology()[0].(warren.Queue)
		return q
	}
	for _, arguments := range []string{`"x-max-length": 100, "x-overflow": "reject-publish"`, ``} {
		onBoth(t, func(r *rig) {
			load(r, arguments, "")
			r.ok(r.Update(r.ctx, warren.Queue{Name: "q", MaxLength: 1}))
			r.declare(warren.Queue{Name: "q", MaxLength: 1})
			r.send("q", "a")
			r.fails(r.try("q", "b"), warren.ErrFull)
		})
	}
	onBoth(t, func(r *rig) {
		q := load(r, `"x-max-length": 0, "x-overflow": "reject-publish-dlx", "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "z"`, "")
		r.declare(warren.Queue{Name: "z"})
		q.MessageTTL = time.Hour
		r.ok(r.Update(r.ctx, q))
		r.fails(r.try("q", "a"), warren.ErrFull)
		r.yields("z", "a")
	})
	onBoth(t, func(r *rig) {
		q := load(r, "", `"message-ttl": 1000, "max-length": 5, "overflow": "reject-publish", "dead-letter-exchange": "x"`)
		q.Expires, q.DeadLetter.Key = time.Hour, "k"
		r.ok(r.Update(r.ctx, q))
		assert.Equal(r, warren.Queue{Name: "q", Expires: time.Hour, LikeRabbitMQ: true}, load(r, `"x-expires": 3600000`, ""))
	})
}

func TestConflictNamesTheCallThatKeepsTheBacklog(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.fails(r.Declare(r.ctx, warren.Queue{Name: "q", MessageTTL: time.Hour}), warren.ErrConflict, "Update")
		err := r.Declare(r.ctx, warren.Queue{Name: "q", MaxPriority: 1})
		r.fails(err, warren.ErrConflict, "Broker.Apply")
		assert.NotContains(r, err.Error(), "delete")
	})
}

func TestTopologyLeavesOutSubscribers(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.ok(errOf(warren.Subscribe(r.ctx, r, "amq.topic", "#", returning(nil))))
		assert.Empty(r, r.Topology())
	})
}
