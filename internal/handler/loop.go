package handler

import (
	"container/list"
	"context"
	"errors"
	"sync"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/message"
)

// Loop gives the messages of queue to body until that returns false or ctx ends.
func (s *Supervisor) Loop(ctx context.Context, queue string, body func(message.Lease) bool) error {
	c, err := s.attach(ctx, bridge.ConsumeSpec{Queue: queue, Workers: 1, Manual: true})
	if err != nil {
		return err
	}
	var out unsettled
	defer c.runners[0].end()
	defer out.requeue()
	defer c.feed.Stop()
	defer context.AfterFunc(ctx, c.feed.Stop)()
	for {
		l, err := c.feed.Next(0)
		switch {
		case errors.Is(err, errs.ErrStopped):
			return nil
		case err != nil:
			return err
		case ctx.Err() != nil:
			c.feed.Stop()
			s.Settle(c.Source, l, message.Outcome{Verb: message.Release})
			return nil
		case !body(out.track(l)):
			return nil
		}
	}
}

// unsettled is what a loop has yielded and nobody has settled, oldest first.
type unsettled struct {
	mu     sync.Mutex
	leases list.List
}

type trackedLease struct {
	message.Lease
	among   *unsettled
	element *list.Element
}

func (u *unsettled) track(l message.Lease) message.Lease {
	u.mu.Lock()
	defer u.mu.Unlock()
	return &trackedLease{l, u, u.leases.PushBack(l)}
}

func (t *trackedLease) Settle(o message.Outcome) error {
	t.among.mu.Lock()
	t.among.leases.Remove(t.element)
	t.among.mu.Unlock()
	return t.Lease.Settle(o)
}

func (u *unsettled) requeue() {
	for {
		u.mu.Lock()
		first := u.leases.Front()
		if first == nil {
			u.mu.Unlock()
			return
		}
		l, _ := u.leases.Remove(first).(message.Lease)
		u.mu.Unlock()
		_ = l.Settle(message.Outcome{Verb: message.Requeue}) // if this fails, the bus has it back already
	}
}
