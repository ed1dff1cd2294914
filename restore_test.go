package warren_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren"
)

func TestWhatFellDueWhileDownFiresInOrder(t *testing.T) {
	onDisk(t, func(r *rig) {
		r.declare(warren.Queue{Name: "work"}, warren.Queue{Name: "wait", DeadLetter: warren.Route{Key: "work"}}, warren.Queue{Name: "leased", Expires: time.Minute})
		r.send("work", "week", warren.Delay(7*24*time.Hour))
		r.send("work", "3m", warren.Delay(3*time.Minute))
		r.send("wait", "2m", warren.TTL(2*time.Minute))
		r.send("work", "1m", warren.Delay(time.Minute))
		r.send("work", "ready")
		r.restart(time.Hour)
		r.yields("work", "ready", "1m", "2m", "3m")
		r.pass(59 * time.Second)
		assert.True(r, r.exists("leased"))
		r.consume("work", nil)
		r.pass(7 * 24 * time.Hour)
		r.saw("week@168h0m0s")
		assert.False(r, r.exists("leased"))
	})
}

func TestAcksAttemptsAndPauseSurviveClose(t *testing.T) {
	onDisk(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q"})
		r.declare(warren.Queue{Name: "paused"}, warren.Queue{Name: "transient", Transient: true}, warren.Exchange{Name: "transient", Transient: true})
		r.ok(r.Pause(r.ctx, "paused"))
		r.sendAll("paused", "a")
		r.sendAll("q", "acked", "in flight")
		r.ok(r.get("q", "acked").Ack())
		r.get("q", "in flight")
		r.send("q", "fails", warren.Group("g"))
		r.send("q", "behind", warren.Group("g"))
		r.consume("q", returning(errBoom), warren.Retry(time.Minute))
		r.saw("fails@0s")

		r.restart(time.Second)
		assert.Len(r, r.Topology(), 3)
		r.yields("paused")
		r.yields("q", "in flight")
		r.consume("q", returning(errBoom), warren.Retry(time.Minute))
		r.pass(time.Minute)
		r.saw("fails@1m0s", "behind@1m0s")
		r.yields("dlq", "fails")
	})
}

func TestCancelFindsAGroupedMessageAfterARestart(t *testing.T) {
	onDisk(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.send("q", "grouped", warren.ID("a"), warren.Group("g"))
		r.send("q", "delayed", warren.ID("b"), warren.Delay(time.Hour))
		r.restart(0)
		assert.True(r, r.cancel("q", "a"))
	})
}
