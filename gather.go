package warren

import (
	"context"
	"slices"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/message"
)

// gatherer is a workerPool whose workers each hold many leases, and implements
// [bridge.Gatherer]. Its state is under the queue's lock.
type gatherer struct {
	*workerPool
	spare  []*lease // acknowledged, and free for other messages
	nudged bool
}

// ConsumeBatches implements [bridge.Batcher].
func (a adapter) ConsumeBatches(ctx context.Context, request bridge.ConsumeSpec) (bridge.Gatherer, error) {
	c, err := a.Consume(ctx, request)
	if err != nil {
		return nil, err
	}
	return c.(*workerPool).gatherer, nil
}

// spareLease returns a lease that is not out.
func (g *gatherer) spareLease() (l *lease) {
	last := len(g.spare) - 1
	if last < 0 {
		return &lease{queue: g.queue}
	}
	l, g.spare[last], g.spare = g.spare[last], nil, g.spare[:last]
	return l
}

func (g *gatherer) Gather(number int, to []message.Lease, most int) ([]message.Lease, error) {
	q, w := g.queue, &g.workers[number]
	if len(w.groups) > 0 {
		q.lock()
		w.groups = slices.Delete(w.groups, 0, len(w.groups))
		q.unlock(nil)
	}
	first, err := g.Next(number)
	if first == nil {
		g.passTurn()
		return to, err
	}
	l := first.(*lease)
	to = append(to, l)
	var unmarked []uint64
	q.lockAsWorker()
	for end := len(to) - 1 + most; len(to) < end && !l.message.Suspect; {
		if w.linger(); g.ended != nil {
			break
		}
		if l = w.claim(); l == nil {
			break
		}
		if to = append(to, l); l.unmarked != 0 {
			unmarked = append(unmarked, l.unmarked)
		}
		to = g.claimRun(to, end-len(to))
	}
	q.unlock(nil)
	q.store.markDelivered(unmarked...)
	return to, nil
}

// passTurn is for a worker that leaves with no message. Under a Rate it may have been
// the only one that waited for the next.
func (g *gatherer) passTurn() {
	if g.rate == nil {
		return
	}
	g.queue.lock()
	defer g.queue.unlock(nil)
	if !g.rate.resting {
		g.wakeStandby()
	}
}

// Starting implements [bridge.Grouping]. A rest starts again, since the batch may
// have been filling for long.
func (g *gatherer) Starting(number int, leases []message.Lease) {
	if !slices.ContainsFunc(leases, func(l message.Lease) bool { return l.Message().Envelope.Group != "" }) {
		return
	}
	q, w := g.queue, &g.workers[number]
	q.lock()
	defer q.unlock(nil)
	now := q.clock.Now()
	for _, l := range leases {
		group := l.Message().Envelope.Group
		if w.groups = append(w.groups, group); g.groupInterval > 0 {
			q.rates.restGroup(group, clock.Later(now, g.groupInterval))
		}
	}
}

func (g *gatherer) Nudge() {
	q := g.queue
	q.lock()
	defer q.unlock(nil)
	g.nudged = true
	q.inbox.mu.Lock()
	defer q.inbox.mu.Unlock()
	for i := range g.workers {
		if w := &g.workers[i]; w.parked {
			q.inbox.parked.remove(w)
			w.tell(true)
			w.wake()
			return
		}
	}
}

func (g *gatherer) Ack(leases []message.Lease) error {
	q := g.queue
	q.lockAsWorker()
	defer q.unlock(nil)
	if q.isClosed() {
		return q.gone
	}
	g.spare = slices.Grow(g.spare, len(leases))
	for _, held := range leases {
		l := held.(*lease)
		q.leases.ack(l)
		l.message.Body, l.message.Envelope = nil, nil
		g.spare = append(g.spare, l)
	}
	return nil
}
