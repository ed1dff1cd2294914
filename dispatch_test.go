package warren_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

// creditReceiver stands for an AMQP consumer. It keeps what it is given.
type creditReceiver struct {
	bridge.Attachment

	mu        sync.Mutex
	credit    int
	leases    []message.Lease
	cancelled error
}

func (c *creditReceiver) Reserve() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.leases) < c.credit
}

func (c *creditReceiver) Deliver(l message.Lease) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.leases = append(c.leases, l)
}

func (c *creditReceiver) Cancelled(why error) { c.cancelled = why }

func (c *creditReceiver) grant(credit int) {
	c.mu.Lock()
	c.credit += credit
	c.mu.Unlock()
	c.Resume()
}

func (r *rig) ensureQueue(q spec.Queue) {
	r.Helper()
	r.ok(errOf(bridge.Root.Server(r.Broker).EnsureQueue(r.ctx, q)))
}

func (r *rig) attachReceiver(queue string, credit int, o bridge.AttachOptions) *creditReceiver {
	r.Helper()
	c := &creditReceiver{credit: credit}
	var err error
	c.Attachment, err = bridge.Root.Server(r.Broker).Attach(queue, c, o)
	r.ok(err)
	return c
}

// received requires that c has been given just the messages with these IDs so far.
func (r *rig) received(c *creditReceiver, want ...string) {
	r.Helper()
	synctest.Wait()
	var ids []string
	for _, l := range c.leases {
		ids = append(ids, l.Message().Envelope.ID)
	}
	require.Equal(r, want, ids)
}

func (r *rig) sendIDs(queue string, ids ...string) {
	r.Helper()
	for _, id := range ids {
		r.send(queue, id, warren.ID(id))
	}
}

func TestReceiversTakeTurnsWhileTheyHaveCredit(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		first, second := r.attachReceiver("q", 2, bridge.AttachOptions{}), r.attachReceiver("q", 3, bridge.AttachOptions{})
		r.sendIDs("q", numbered(7)...)
		r.received(first, "0", "2")
		r.received(second, "1", "3", "4")
		first.grant(1)
		r.received(first, "0", "2", "5")

		second.Detach()
		second.grant(1)
		r.holds("q", "6")
		r.ok(r.Delete(r.ctx, warren.Queue{Name: "q"}))
		r.fails(first.cancelled, warren.ErrNotFound)
		r.ok(second.cancelled)
	})
}

func TestWorkersRankAsAReceiverOfPriorityZero(t *testing.T) {
	for priority, want := range map[int][]string{1: {"0", "1", "2", "3"}, 0: {"0", "2"}, -1: nil} {
		t.Run(fmt.Sprint(priority), func(t *testing.T) {
			inMemory(t, func(r *rig) {
				r.declare(warren.Queue{Name: "q"})
				r.consume("q", taking(time.Hour), warren.Concurrency(4))
				c := r.attachReceiver("q", 4, bridge.AttachOptions{Priority: priority})
				r.sendIDs("q", numbered(4)...)
				r.received(c, want...)
				assert.Len(r, r.seen(), 4-len(want))
			})
		})
	}
}

func TestLowerReceiverGetsOnlyWhatAHigherOneCannotTake(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		low, high := r.attachReceiver("q", 9, bridge.AttachOptions{}), r.attachReceiver("q", 2, bridge.AttachOptions{Priority: 1})
		r.sendIDs("q", "a", "b", "c")
		r.received(high, "a", "b")
		r.received(low, "c")
	})
}

func TestExclusiveReceiverHasTheQueueUntilItLeaves(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		server, exclusive := bridge.Root.Server(r.Broker), bridge.AttachOptions{Exclusive: true}
		owner := r.attachReceiver("q", 1, exclusive)
		r.fails(errOf(server.Attach("q", new(creditReceiver), bridge.AttachOptions{})), errs.ErrExclusive)
		r.fails(errOf(warren.Consume(r.ctx, r, "q", returning(nil))), errs.ErrExclusive)
		owner.Detach()
		r.consume("q", nil)
		r.fails(errOf(server.Attach("q", new(creditReceiver), exclusive)), errs.ErrExclusive)
	})
}

func TestSingleActiveConsumersFollowInOrderOfArrival(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.ensureQueue(spec.Queue{Name: "q", SingleActive: true})
		first := r.attachReceiver("q", 1, bridge.AttachOptions{})
		second := r.consume("q", nil)
		third := r.attachReceiver("q", 9, bridge.AttachOptions{})
		r.sendIDs("q", "a", "b")
		r.received(first, "a")
		r.saw()
		first.Detach()
		r.saw("b@0s")
		r.ok(second.Stop(r.ctx))
		r.sendIDs("q", "c")
		r.received(third, "c")
	})
}

func TestReceiverKeepsItsQueueInUse(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "expiring", Expires: time.Minute}, warren.Queue{Name: "auto", AutoDelete: true})
		var receivers []*creditReceiver
		for _, queue := range []string{"expiring", "auto", "auto"} {
			receivers = append(receivers, r.attachReceiver(queue, 1, bridge.AttachOptions{}))
		}
		r.pass(time.Hour)
		for _, c := range receivers {
			require.True(r, r.exists("auto"))
			c.Detach()
		}
		assert.False(r, r.exists("auto"))
		r.pass(time.Minute - 1)
		assert.True(r, r.exists("expiring"))
		r.pass(1)
		assert.False(r, r.exists("expiring"))
	})
}

func TestReceiverThatHasLeftHidesNoDeadlock(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.attachReceiver("q", 0, bridge.AttachOptions{}).Detach()
		called := make(chan error, 1)
		r.consume("q", func(ctx context.Context, _ warren.Message[string]) error {
			ctx, cancel := context.WithTimeout(ctx, time.Minute)
			defer cancel()
			called <- errOf(warren.Call[string](ctx, r, "", "q", "inner"))
			return nil
		})
		r.send("q", "outer")
		r.fails(<-called, warren.ErrFull)
	})
}

func TestTakeDoesNotCountWhatExpiresAtTheNewHead(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", LikeRabbitMQ: true})
		r.send("q", "taken")
		r.send("q", "expired", warren.TTL(time.Second))
		r.send("q", "left")
		r.pass(time.Minute)
		_, left, err := bridge.Root.Server(r.Broker).Take(r.ctx, "q")
		r.ok(err)
		assert.Equal(r, 1, left)
	})
}

func TestMessageInFlightAtCloseIsMarkedRedelivered(t *testing.T) {
	onDisk(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.sendIDs("q", "a")
		for _, redelivered := range []bool{false, true} {
			c := r.attachReceiver("q", 1, bridge.AttachOptions{})
			r.received(c, "a")
			assert.Equal(r, redelivered, c.leases[0].Message().Redelivered)
			r.restart(time.Second)
		}
	})
}
