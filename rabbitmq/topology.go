package rabbitmq

import (
	"context"
	"fmt"
	"iter"
	"log/slog"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/spec"
)

// target is one queue, or one exchange.
type target struct{ queue, exchange string }

func (t target) String() string {
	if t.queue != "" {
		return fmt.Sprintf("queue %q", t.queue)
	}
	return fmt.Sprintf("exchange %q", t.exchange)
}

// Declare implements [bridge.Transport]. AMQP has no transaction for this, so it
// looks for every reason to fail before it creates anything.
func (c *client) Declare(ctx context.Context, t spec.Topology) error {
	if err := checkTopology(t); err != nil {
		return err
	}
	t.Queues = slices.Clone(t.Queues)
	for i, q := range t.Queues {
		t.Queues[i] = withSafeDefaults(q)
	}
	return c.withSession(ctx, func(s *session) error {
		absent, err := s.missingPart(ctx, t)
		if err == nil {
			err = s.declare(ctx, absent)
		}
		if err == nil {
			c.declared.add(t)
		}
		return err
	})
}

// checkTopology finds the faults that t has on any node.
func checkTopology(t spec.Topology) error {
	for _, x := range t.Exchanges {
		if err := checkName(x.Name); err != nil {
			return exchangeError(x.Name, err)
		}
	}
	for _, q := range t.Queues {
		if err := checkQueue(q); err != nil {
			return queueError(q.Name, err)
		}
	}
	for _, b := range t.Bindings {
		if err := checkValue(b.Args); err != nil {
			return bindingError(b, err)
		}
	}
	return t.Check(nil)
}

// undeclaredEnds lists what t's bindings name and t does not declare.
func undeclaredEnds(t spec.Topology) (ends []target) {
	seen := make(map[target]bool)
	for _, x := range t.Exchanges {
		seen[target{exchange: x.Name}] = true
	}
	for _, q := range t.Queues {
		seen[target{queue: q.Name}] = true
	}
	for _, b := range t.Bindings {
		for _, end := range []target{{exchange: b.Exchange}, {b.Queue, b.ToExchange}} {
			if !seen[end] {
				seen[end], ends = true, append(ends, end)
			}
		}
	}
	return ends
}

// missingPart returns the part of t that is yet to be created, or else the conflict
// or the binding to nothing that stands in its way.
func (s *session) missingPart(ctx context.Context, t spec.Topology) (absent spec.Topology, _ error) {
	var present spec.Topology
	for _, x := range t.Exchanges {
		switch err := s.find(ctx, target{exchange: x.Name}); {
		case err == nil:
			present.Exchanges = append(present.Exchanges, x)
		case isMissing(err) && x.Kind == string(warren.ConsistentHash):
			// It goes first, since only creating it tells whether its plugin is there.
			absent.Exchanges = slices.Insert(absent.Exchanges, 0, x)
		case isMissing(err):
			absent.Exchanges = append(absent.Exchanges, x)
		default:
			return absent, exchangeError(x.Name, err)
		}
	}
	for _, q := range t.Queues {
		switch err := s.find(ctx, target{queue: q.Name}); {
		case err == nil:
			present.Queues = append(present.Queues, q)
		case isMissing(err):
			absent.Queues = append(absent.Queues, q)
		default:
			return absent, queueError(q.Name, err)
		}
	}
	for _, end := range undeclaredEnds(t) {
		if err := s.find(ctx, end); err != nil {
			return absent, errs.Errorf("a binding names %v: %w", end, translate(err))
		}
	}
	absent.Bindings = t.Bindings
	return absent, s.declare(ctx, present)
}

// declareEach declares each part of t, and yields the failures.
func (s *session) declareEach(ctx context.Context, t spec.Topology) iter.Seq[error] {
	return func(yield func(error) bool) {
		for _, x := range t.Exchanges {
			if err := s.declareExchange(ctx, x); err != nil && !yield(exchangeError(x.Name, err)) {
				return
			}
		}
		for _, q := range t.Queues {
			if err := s.declareQueue(ctx, q); err != nil && !yield(queueError(q.Name, err)) {
				return
			}
		}
		for _, b := range t.Bindings {
			if err := s.bind(ctx, b); err != nil && !yield(bindingError(b, err)) {
				return
			}
		}
	}
}

// declare declares t, up to the first failure.
func (s *session) declare(ctx context.Context, t spec.Topology) error {
	for err := range s.declareEach(ctx, t) {
		return err
	}
	return nil
}

// redeclare brings back what a node has lost. One definition that it refuses
// does not keep the bus from working.
func (s *session) redeclare(t spec.Topology) error {
	for err := range s.declareEach(s.ctx, t) {
		if !s.alive() {
			return err
		}
		s.client.log.node(slog.LevelError, "warren: cannot declare again after reconnecting", "error", err)
	}
	return nil
}

func (s *session) declareExchange(ctx context.Context, x spec.Exchange) error {
	err := s.withChannel(ctx, func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare(x.Name, x.Kind, !x.Transient, x.AutoDelete, x.Internal, false, toWire(amqpmap.ExchangeArgs(x)))
	})
	if err != nil || !x.Transient {
		return err
	}
	// A restart took the router's binding with the exchange, and delays may be on their way to it.
	if err := s.bind(ctx, routerBindingTo(target{exchange: x.Name})); !isChannelException(err) {
		return err
	}
	return nil // there is no router, or this user may not use it
}

func (s *session) bind(ctx context.Context, b spec.Binding) error {
	args := toWire(amqpmap.Table(b.Args))
	return s.withChannel(ctx, func(ch *amqp.Channel) error {
		if b.Queue != "" {
			return ch.QueueBind(b.Queue, b.Key, b.Exchange, false, args)
		}
		return ch.ExchangeBind(b.ToExchange, b.Key, b.Exchange, false, args)
	})
}

func (s *session) unbind(ctx context.Context, b spec.Binding) error {
	args := toWire(amqpmap.Table(b.Args))
	return s.withChannel(ctx, func(ch *amqp.Channel) error {
		if b.Queue != "" {
			return ch.QueueUnbind(b.Queue, b.Key, b.Exchange, args)
		}
		return ch.ExchangeUnbind(b.ToExchange, b.Key, b.Exchange, false, args)
	})
}

// Delete implements [bridge.Transport]. It skips what is missing or cannot exist.
func (c *client) Delete(ctx context.Context, t spec.Topology) error {
	return c.withSession(ctx, func(s *session) error {
		c.declared.remove(t)
		for _, b := range t.Bindings {
			if !canExist(b.Exchange) || !canExist(b.Queue+b.ToExchange) || checkValue(b.Args) != nil {
				continue
			}
			if err := s.unbind(ctx, b); err != nil && !isMissing(err) {
				return bindingError(b, err)
			}
		}
		for _, q := range t.Queues {
			if err := s.delete(ctx, target{queue: q.Name}); err != nil {
				return queueError(q.Name, err)
			}
			c.endConsumersOf(q.Name)
		}
		for _, x := range t.Exchanges {
			if err := s.delete(ctx, target{exchange: x.Name}); err != nil {
				return exchangeError(x.Name, err)
			}
		}
		return nil
	})
}

func (s *session) delete(ctx context.Context, t target) error {
	if !canExist(t.queue + t.exchange) {
		return nil
	}
	err := s.withChannel(ctx, func(ch *amqp.Channel) error {
		if t.queue == "" {
			return ch.ExchangeDelete(t.exchange, false, false)
		}
		_, err := ch.QueueDelete(t.queue, false, false, false)
		return err
	})
	if isMissing(err) {
		return nil
	}
	return err
}

// endConsumersOf does not wait for RabbitMQ to cancel them, by when there could
// be a new queue of the same name.
func (c *client) endConsumersOf(queue string) {
	for _, consumer := range c.allConsumers() {
		if consumer.spec.Queue == queue {
			consumer.finish(queueError(queue, fmt.Errorf("%w: it was deleted", warren.ErrNotFound)))
		}
	}
}

// Purge implements [bridge.Remote].
func (c *client) Purge(ctx context.Context, queue string) (purged int, err error) {
	err = c.withQueue(ctx, queue, func(s *session) (err error) {
		purged, err = request(ctx, s, func(ch *amqp.Channel) (int, error) { return ch.QueuePurge(queue, false) })
		return err
	})
	return purged, err
}
