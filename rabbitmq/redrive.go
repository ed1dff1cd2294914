package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/warren/warren"
)

// Redrive implements [bridge.Remote]. AMQP cannot pick messages out of a queue, so
// it reads them all.
func (c *client) Redrive(ctx context.Context, queue string, ids ...string) (int, error) {
	r := redrive{queue: queue, wanted: make(map[string]bool, len(ids))}
	for _, id := range ids {
		r.wanted[id] = true
	}
	err := c.withQueue(ctx, queue, func(s *session) error { return r.run(ctx, s) })
	if err == nil && r.firstRefusal != nil {
		err = fmt.Errorf("%w; %d of the dead letters stay in %q", r.firstRefusal, r.refused, queue)
	}
	return r.moved, err
}

type redrive struct {
	queue  string
	wanted map[string]bool // empty: all
	moved  int

	// These start again with each session.
	targets      map[string]*redriveTarget
	refused      int
	firstRefusal error
}

// redriveTarget is a queue that dead letters go back to.
type redriveTarget struct {
	info queueInfoCache
	room int
	// refusal stands for the rest of the redrive, or later letters would overtake
	// the refused one as soon as the queue had room.
	refusal error
}

func (r *redrive) run(ctx context.Context, s *session) error {
	r.targets, r.refused, r.firstRefusal = make(map[string]*redriveTarget), 0, nil
	scan, err := s.scan(ctx, r.queue)
	if err != nil {
		return err
	}
	defer scan.close(ctx)
	for renewing := false; ; {
		d, err := scan.next(ctx)
		if err == warren.ErrEmpty {
			return nil
		}
		if err != nil {
			return err
		}
		moved, err := r.move(ctx, d)
		if err != nil {
			return err
		}
		// Once one message that stays goes to the back, the rest follow it, in order.
		renewing = renewing || !moved && d.nearsDeliveryLimit()
		if moved || renewing && d.renew(ctx) {
			if err := scan.ack(d); err != nil {
				return err
			}
		}
	}
}

// move copies d to the queue that it died in, if it is wanted and that queue takes it.
func (r *redrive) move(ctx context.Context, d *delivery) (moved bool, _ error) {
	if len(d.details.Deaths) == 0 || len(r.wanted) > 0 && !r.wanted[d.envelope.ID] {
		return false, nil
	}
	queue := d.details.Deaths[0].Queue
	t := r.targets[queue]
	if t == nil {
		t = new(redriveTarget)
		r.targets[queue] = t
	}
	err := t.refusal
	if err == nil {
		err = t.send(ctx, d)
	}
	switch {
	case err == nil:
		r.moved++
		return true, nil
	case isMissingOrFull(err):
		t.refusal = err
	case !errors.Is(translate(err), warren.ErrTooLarge):
		return false, err
	}
	if err == errReturned {
		err = warren.ErrNotFound
	}
	r.refused++
	r.firstRefusal = cmp.Or(r.firstRefusal, queueError(queue, err))
	return false, nil
}

func (t *redriveTarget) send(ctx context.Context, d *delivery) error {
	death, env := d.details.Deaths[0], d.envelope
	if !canExist(death.Queue) {
		return errReturned
	}
	if err := t.reserve(ctx, d.session, death.Queue); err != nil {
		return err
	}
	env.Exchange, env.Key = death.Exchange, death.Key
	m, err := d.copyWith(&env)
	if err != nil {
		return err
	}
	m.to = target{queue: death.Queue}
	return d.session.sendByRouter(ctx, m, time.Time{})
}

// reserve takes room for one message below the queue's MaxLength. RabbitMQ would
// not refuse it for a queue that evicts, but push another message out.
func (t *redriveTarget) reserve(ctx context.Context, s *session, queue string) error {
	if t.room <= 0 {
		q, err := t.info.get(ctx, s, queue, forever)
		if err != nil {
			return err
		}
		ready, err := s.countReady(ctx, queue)
		if err != nil {
			return err
		}
		t.room = math.MaxInt
		if limit := q.Rules.MaxLength; limit.Set {
			t.room = int(min(limit.Value, math.MaxInt32)) - ready
		}
	}
	if t.room <= 0 {
		return warren.ErrFull
	}
	t.room--
	return nil
}
