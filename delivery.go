package warren

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"iter"
	"sync"

	"github.com/warren/warren/internal/seam"
)

// Delivery is a message that its receiver settles, once, from any goroutine.
// Settling it again is [ErrSettled].
type Delivery[T any] struct {
	Message[T]
	lease seam.Lease
}

// Ack says that the message is done with.
func (d Delivery[T]) Ack() error { return d.settle(seam.Ack) }

// Requeue puts the message back in its old place, as a further attempt.
func (d Delivery[T]) Requeue() error { return d.settle(seam.Requeue) }

// Reject dead-letters the message, or drops it if its queue has no route.
func (d Delivery[T]) Reject() error { return d.settle(seam.Reject) }

func (d Delivery[T]) settle(verb seam.Verb) error {
	if d.lease == nil {
		return badArgument("Delivery", "it did not come from a queue")
	}
	return d.lease.Settle(seam.Outcome{Verb: verb})
}

// deliver fails a message that is not a T as a handler would.
func deliver[T any](ctx context.Context, h *host, queue *string, l seam.Lease) (Delivery[T], error) {
	d := Delivery[T]{lease: l}
	fill := processor(func(_ context.Context, m *seam.Message, _ *runner) error { return d.fill(h, queue, m) })
	if err := fill.protected(ctx, l.Message(), nil); err != nil {
		h.fail(context.WithoutCancel(ctx), origin{queue: *queue}, l, defaultWaits, wrongType{err})
		return Delivery[T]{}, queueError(*queue, err)
	}
	return d, nil
}

// Get takes the next ready message, or returns [ErrEmpty]. If the message is not
// a T, Get returns [ErrType] and the message fares as with a handler: it is
// dead-lettered, or else waits for its next attempt.
func Get[T any](ctx context.Context, bus Bus, queue string) (Delivery[T], error) {
	h, err := hostOf(bus)
	if err == nil {
		err = cmp.Or(h.usable(), ctx.Err())
	}
	if err != nil {
		return Delivery[T]{}, err
	}
	l, err := h.transport.Get(ctx, queue)
	if err != nil {
		return Delivery[T]{}, err
	}
	return deliver[T](ctx, h, &queue, l)
}

// Deliveries is a consumer as a loop, for batching and manual settling. Leaving
// it requeues what is unsettled.
//
// It ends quietly with ctx, and with a last error if its queue or the bus ends.
// After [ErrType], which is as for [Get], it goes on. Shutdown waits for the
// loop to run out of messages, so leave the loop before you call that.
func Deliveries[T any](ctx context.Context, bus Bus, queue string) iter.Seq2[Delivery[T], error] {
	return func(yield func(Delivery[T], error) bool) {
		h, err := hostOf(bus)
		if err == nil {
			err = checkConsumable[T](h, queue)
		}
		if err == nil {
			err = h.loop(ctx, queue, func(l seam.Lease) bool { return yield(deliver[T](ctx, h, &queue, l)) })
		}
		if err != nil && !errors.Is(err, ctx.Err()) {
			yield(Delivery[T]{}, err)
		}
	}
}

// loop gives the messages of queue to body until that returns false or ctx ends.
func (h *host) loop(ctx context.Context, queue string, body func(seam.Lease) bool) error {
	c, err := h.attach(ctx, seam.ConsumeSpec{Queue: queue, Workers: 1, Manual: true})
	if err != nil {
		return err
	}
	var out unsettled
	defer c.runners[0].end()
	defer out.requeue()
	defer c.source.Stop()
	defer context.AfterFunc(ctx, c.source.Stop)()
	for {
		l, err := c.source.Next(0)
		switch {
		case errors.Is(err, seam.ErrStopped):
			return nil
		case err != nil:
			return err
		case ctx.Err() != nil:
			c.source.Stop()
			h.settle(c.origin, l, seam.Outcome{Verb: seam.Release})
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
	seam.Lease
	among   *unsettled
	element *list.Element
}

func (u *unsettled) track(l seam.Lease) seam.Lease {
	u.mu.Lock()
	defer u.mu.Unlock()
	return &trackedLease{l, u, u.leases.PushBack(l)}
}

func (t *trackedLease) Settle(o seam.Outcome) error {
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
		l, _ := u.leases.Remove(first).(seam.Lease)
		u.mu.Unlock()
		_ = l.Settle(seam.Outcome{Verb: seam.Requeue}) // if this fails, the bus has it back already
	}
}
