package warren_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

// quorumQueue is "q", whose dead letters go to "dlq".
func quorumQueue(rules spec.Rules) spec.Queue {
	rules.DeadLetterExchange, rules.DeadLetterKey = spec.Some(""), spec.Some("dlq")
	return spec.Queue{Name: "q", Rules: rules, Quorum: true, LikeRabbitMQ: true, Args: map[string]any{}}
}

func TestQuorumMessageSurvivesAsManyRequeuesAsItsDeliveryLimit(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "dlq"})
		r.ensureQueue(quorumQueue(spec.Rules{DeliveryLimit: spec.Some[int64](2)}))
		r.sendAll("q", "a", "b")
		for range 3 {
			r.ok(r.get("q", "a").Requeue())
		}
		r.yields("q", "b")
		assert.Equal(r, []string{"q delivery_limit 1"}, history(r.get("dlq", "a").Deaths()))
	})
}

func TestQuorumRequeueGoesLastWithNoDeliveryLimit(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.ensureQueue(quorumQueue(spec.Rules{DeliveryLimit: spec.Some[int64](-1)}))
		r.send("q", "a", warren.Priority(9))
		r.send("q", "b")
		r.ok(r.get("q", "a").Requeue())
		r.yields("q", "b", "a")
	})
}

func TestQuorumQueueGivesEveryThirdTurnToTheOldest(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.ensureQueue(quorumQueue(spec.Rules{}))
		r.send("q", "n1")
		r.send("q", "n2", warren.Priority(4))
		for _, body := range []string{"h1", "h2", "h3", "h4", "h5"} {
			r.send("q", body, warren.Priority(5))
		}
		r.yields("q", "h1", "h2", "n1", "h3", "h4", "n2", "h5")
	})
}

func TestQuorumQueueRefusesLateAndUntilItHasDrained(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.ensureQueue(quorumQueue(spec.Rules{MaxLength: spec.Some[int64](10), Overflow: spec.Refuse}))
		r.sendAll("q", numbered(11)...)
		for _, body := range numbered(3) {
			r.fails(r.try("q", "refused"), warren.ErrFull)
			r.ok(r.get("q", body).Ack())
		}
		r.send("q", "taken")
	})
}

func TestQuorumQueueTriesADeadLetterAgainOnATimer(t *testing.T) {
	onBoth(t, func(r *rig) {
		q := quorumQueue(spec.Rules{Overflow: spec.Refuse})
		q.Args["x-dead-letter-strategy"] = "at-least-once"
		r.ensureQueue(q)
		r.send("q", "a")
		r.ok(r.get("q", "a").Reject())
		r.declare(warren.Queue{Name: "dlq"})
		r.consume("dlq", nil)
		r.pass(time.Hour)
		r.saw("a@3m0s")
	})
}

func TestQuorumConsumerYieldsToAHigherOneOnceItHasSettled(t *testing.T) {
	onBoth(t, func(r *rig) {
		q := quorumQueue(spec.Rules{})
		q.SingleActive = true
		r.ensureQueue(q)
		low := r.attachReceiver("q", 9, bridge.AttachOptions{Prefetch: 1})
		r.sendIDs("q", "a", "b", "c", "d")
		high := r.attachReceiver("q", 9, bridge.AttachOptions{Prefetch: 2, Priority: 1})
		r.received(low, "a")
		r.received(high)
		r.ok(low.leases[0].Settle(message.Outcome{Verb: message.Ack}))
		r.received(high, "b", "c")
		r.ok(high.leases[0].Settle(message.Outcome{Verb: message.Ack}))
		r.received(high, "b", "c", "d")
	})
}

func TestQuorumConsumerThatLeavesWhileYieldingHoldsUpNobody(t *testing.T) {
	onBoth(t, func(r *rig) {
		q := quorumQueue(spec.Rules{})
		q.SingleActive = true
		r.ensureQueue(q)
		low := r.attachReceiver("q", 1, bridge.AttachOptions{})
		r.sendIDs("q", "a", "b")
		high := r.attachReceiver("q", 1, bridge.AttachOptions{Priority: 1})
		r.received(high)
		low.Detach()
		r.received(high, "b")
	})
}

func TestQuorumMessageOfALostConsumerGoesFirstWithNoDeliveryLimit(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.ensureQueue(quorumQueue(spec.Rules{DeliveryLimit: spec.Some[int64](-1)}))
		r.sendAll("q", "a", "b")
		l, _, err := bridge.Root.Server(r.Broker).Take(r.ctx, "q")
		r.ok(err)
		r.ok(l.Settle(message.Outcome{Verb: message.Reclaim}))
		r.yields("q", "a", "b")
	})
}

func TestQuorumQueueStoresATransientMessageButNoRequest(t *testing.T) {
	onDisk(t, func(r *rig) {
		r.ensureQueue(quorumQueue(spec.Rules{}))
		r.sendWithDetails("q", message.Details{Transient: true})
		called := r.background(func() error { return errOf(warren.Call[string](r.ctx, r, "", "q", "request")) })
		r.restart(time.Second)
		r.fails(<-called, warren.ErrClosed)
		r.holds("q", "[]")
	})
}
