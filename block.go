package warren

import (
	"container/list"
	"context"
	"fmt"
)

// blockedPublish waits at a full Block queue, which admits it in its turn.
type blockedPublish struct {
	admission
	wait    *wait         // nil unless the publisher is a handler
	element *list.Element // nil once it has its answer
	answer  chan error
}

func (q *queue) admitBlocked() {
	for q.blocked.Len() > 0 {
		p, _ := q.blocked.Front().Value.(*blockedPublish)
		err := q.admit(p.admission)
		if err == (mustWait{}) {
			return
		}
		q.answer(p, err)
		q.dispatch()
	}
}

func (q *queue) refuseBlocked(why error) {
	for q.blocked.Len() > 0 {
		p, _ := q.blocked.Front().Value.(*blockedPublish)
		q.answer(p, why)
	}
}

func (q *queue) answer(p *blockedPublish, err error) {
	q.blocked.Remove(p.element)
	if p.wait != nil {
		q.broker.waits.end(p.wait)
	}
	p.element, q.stirred = nil, true
	q.reconsider()
	p.answer <- err
}

// waitToAdmit admits a when there is room for it.
func (q *queue) waitToAdmit(ctx context.Context, a admission) error {
	if q.stored {
		a.contentKey = q.broker.journal.next()
	}
	handler := q.broker.host.handlerOf(ctx)
	p := &blockedPublish{admission: a, answer: make(chan error, 1)}
	if err := q.open(); err != nil {
		return err
	}
	if q.draining && handler == nil {
		q.unlock()
		return errShuttingDown
	}
	p.element = q.blocked.PushBack(p)
	q.reconsider()
	q.dispatch()
	if q.admitBlocked(); p.element != nil && handler != nil {
		deadlock := func() error {
			return q.full("a handler of %q would wait for room that only its own return can make", handler.queue())
		}
		w := &wait{by: handler, on: []workforce{q.workforce()}, refuse: func() { q.giveUp(p, deadlock()) }}
		if q.broker.waits.begin(w) {
			p.wait = w
		} else {
			q.answer(p, deadlock())
		}
	}
	q.unlock()
	select {
	case err := <-p.answer:
		q.mu.Lock() // whoever admitted it has handed it to the journal by the time that this is free
		q.unlock()
		return err
	case <-ctx.Done():
	}
	q.giveUp(p, queueError(q.name, fmt.Errorf("%w, and waiting for room ended: %w", ErrFull, ctx.Err())))
	return <-p.answer
}

// giveUp ends p's wait with err, unless it has its answer.
func (q *queue) giveUp(p *blockedPublish, err error) {
	q.lock()
	defer q.unlock()
	if p.element != nil {
		q.answer(p, err)
	}
}
