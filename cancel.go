package warren

import (
	"context"

	"github.com/warren/warren/internal/errs"
)

// ID names the message, for [Broker.Cancel], [Replace] and [KeepFirst]. IDs need
// not be unique.
func ID(id string) PublishOption { return PublishOption{kind: optionID, text: id} }

// Replace also cancels the waiting messages with this ID, atomically in each
// queue. One that a handler has runs on, but is not retried.
func Replace() PublishOption { return PublishOption{kind: optionReplace} }

// KeepFirst makes the publish return [ErrDuplicate] while a message with this ID
// waits or is in flight. With [Delay] or [At] it looks only at those that wait, so
// that a job can schedule its own next run.
func KeepFirst() PublishOption { return PublishOption{kind: optionKeepFirst} }

// Cancel removes the waiting (ready, delayed or retrying) messages with that ID
// from queue. It reports whether it removed one, which is then never delivered.
func (b *Broker) Cancel(ctx context.Context, queue, id string) (bool, error) {
	n, err := b.cancel(ctx, queue, id)
	return n > 0, err
}

func (b *Broker) cancel(ctx context.Context, queue, id string) (int, error) {
	if id == "" {
		return 0, errs.Queue(queue, errs.Invalid("ID", "it is empty"))
	}
	q, err := b.lockQueue(ctx, queue)
	if err != nil {
		return 0, err
	}
	cancelled := q.cancel(id, "cancelled")
	return cancelled, q.store.unlockAndAwaitRemovals(ctx, nil)
}

func (q *queue) cancel(id, how string) (count int) {
	q.ids.build(q)
	var room [4]*ticket
	for _, t := range q.ids.appendTickets(room[:0], id) {
		if t.place.isInQueue() {
			e := q.remove(t.location)
			q.discard(&e, how)
			count++
		}
	}
	return count
}

// replace cancels the waiting messages with that ID, and marks those in flight.
// Their handlers go on, but neither a failure nor a restart brings them back over
// their successor.
func (q *queue) replace(id string) {
	q.cancel(id, "replaced")
	for _, t := range q.ids.appendTickets(nil, id) {
		if t.place == inFlight {
			q.store.remove(&content{ticket: t})
			t.superseded = true
		}
	}
}
