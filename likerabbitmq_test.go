package warren_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren"
)

// onBothColumns runs test for default queues and for LikeRabbitMQ ones.
func onBothColumns(t *testing.T, test func(r *rig, like bool)) {
	t.Run("default", func(t *testing.T) { onBoth(t, func(r *rig) { test(r, false) }) })
	t.Run("LikeRabbitMQ", func(t *testing.T) { onBoth(t, func(r *rig) { test(r, true) }) })
}

func TestShortTTLBehindALongOne(t *testing.T) {
	onBothColumns(t, func(r *rig, like bool) {
		r.withDLQ(warren.Queue{Name: "q", LikeRabbitMQ: like})
		r.consume("dlq", nil)
		r.send("q", "long", warren.TTL(10*time.Second))
		r.send("q", "short", warren.TTL(time.Second))
		if r.pass(time.Minute); like {
			r.saw("long@10s", "short@10s")
		} else {
			r.saw("short@1s", "long@10s")
		}
	})
}

func TestExpiredMessageIsNeverDelivered(t *testing.T) {
	onBothColumns(t, func(r *rig, like bool) {
		r.withDLQ(warren.Queue{Name: "q", LikeRabbitMQ: like})
		r.send("q", "a")
		r.send("q", "short", warren.TTL(time.Second))
		r.send("q", "b")
		r.pass(time.Second)
		r.ok(r.get("q", "a").Ack())
		r.yields("dlq", "short")
		r.yields("q", "b")
	})
}

func TestMessagesOfAnExpiredQueue(t *testing.T) {
	onBothColumns(t, func(r *rig, like bool) {
		r.withDLQ(warren.Queue{Name: "q", Expires: time.Minute, LikeRabbitMQ: like})
		r.send("q", "delayed", warren.Delay(time.Hour))
		r.send("q", "leader", warren.Group("g"))
		r.send("q", "follower", warren.Group("g"))
		r.pass(time.Minute)
		if assert.False(r, r.exists("q")); like {
			r.yields("dlq")
		} else {
			r.yields("dlq", "leader", "follower", "delayed")
		}
	})
}

func TestFullQueueWithNoRoute(t *testing.T) {
	onBothColumns(t, func(r *rig, like bool) {
		r.declare(warren.Queue{Name: "q", MaxLength: 2, LikeRabbitMQ: like})
		r.sendAll("q", "a", "b")
		if err := r.try("q", "c"); like {
			r.ok(err)
			r.yields("q", "b", "c")
		} else {
			r.fails(err, warren.ErrFull, `"q"`, "MaxLength")
			r.yields("q", "a", "b")
		}
	})
}

func TestFullQueueWithARoute(t *testing.T) {
	onBothColumns(t, func(r *rig, like bool) {
		r.withDLQ(warren.Queue{Name: "q", MaxLength: 2, LikeRabbitMQ: like})
		r.sendAll("q", "a", "b", "c", "d")
		r.yields("q", "c", "d")
		r.yields("dlq", "a", "b")
	})
}

func TestOverflowWithPriorities(t *testing.T) {
	onBothColumns(t, func(r *rig, like bool) {
		r.withDLQ(warren.Queue{Name: "q", MaxLength: 2, MaxPriority: 9, LikeRabbitMQ: like})
		for _, p := range []uint8{5, 1, 9, 0} {
			r.send("q", fmt.Sprint(p), warren.Priority(p))
		}
		if like {
			r.yields("dlq", "9", "5")
		} else {
			r.yields("dlq", "1", "0")
		}
	})
}

func TestMissingOrFullTarget(t *testing.T) {
	onBothColumns(t, func(r *rig, like bool) {
		r.declare(warren.Queue{Name: "q", DeadLetter: warren.Route{Key: "dlq"}, LikeRabbitMQ: like})
		r.park("q", "missing")
		r.declare(warren.Queue{Name: "dlq", MaxLength: 1})
		r.park("q", "fits", "full")
		if like {
			r.yields("dlq", "fits")
			assert.Equal(r, warren.QueueStats{Enqueued: 3, DeadLettered: 1, Dropped: 2}, r.stats("q"))
		} else {
			r.yields("dlq", "missing", "fits", "full")
		}
	})
}

func TestCycleWithNoRejection(t *testing.T) {
	onBothColumns(t, func(r *rig, like bool) {
		r.declare(warren.Queue{Name: "a", MessageTTL: time.Second, DeadLetter: warren.Route{Key: "b"}, LikeRabbitMQ: like}, warren.Queue{Name: "b", MessageTTL: time.Second, DeadLetter: warren.Route{Key: "a"}, LikeRabbitMQ: like})
		r.send("a", "m")
		if r.pass(10 * time.Second); like {
			assert.Equal(r, warren.QueueStats{Enqueued: 1, Dropped: 1}, r.stats("b"))
			r.yields("a")
		} else {
			assert.Equal(r, []string{"b expired 5", "a expired 5"}, history(r.get("a", "m").Deaths()))
		}
	})
}

// The oldest message might never reach the head.
func TestNewestFirstExpiresMessagesWhereTheyStand(t *testing.T) {
	onBothColumns(t, func(r *rig, like bool) {
		r.withDLQ(warren.Queue{Name: "q", NewestFirst: true, LikeRabbitMQ: like})
		r.consume("dlq", nil)
		r.send("q", "old", warren.TTL(time.Second))
		r.send("q", "new")
		r.pass(time.Minute)
		r.saw("old@1s")
	})
}
