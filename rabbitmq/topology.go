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
	"github.com/warren/warren/internal/seam"
)

// Declare implements [seam.Transport]. AMQP has no transaction for this, so it
// looks for every reason to fail before it creates anything.
func (c *client) Declare(ctx context.Context, t seam.Topology) error {
	if err := checkTopology(ctx, t); err != nil {
		return err
	}
	t.Queues = slices.Clone(t.Queues)
	for i, q := range t.Queues {
		t.Queues[i] = onRabbitMQ(q)
	}
	return c.persist(ctx, func(s *session) error {
		absent, err := s.survey(ctx, t)
		if err == nil {
			err = s.create(ctx, absent)
		}
		if err == nil {
			c.declared.add(t)
		}
		return err
	})
}

// checkTopology finds the faults that t has on any node.
func checkTopology(ctx context.Context, t seam.Topology) error {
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
	// A broker knows which definitions contradict each other, and which bindings
	// are malformed. It is given stand-ins for what t only refers to.
	scratch := warren.New(warren.WithLogger(slog.New(slog.DiscardHandler)))
	defer scratch.Close()
	engine := seam.Root.Engine(scratch)
	t.Queues, t.Exchanges = slices.Clip(t.Queues), slices.Clip(t.Exchanges)
	for _, end := range outsideEnds(t) {
		if end.queue != "" {
			t.Queues = append(t.Queues, seam.Queue{Name: end.queue})
		} else if _, builtIn := engine.Exchange(end.exchange); !builtIn {
			t.Exchanges = append(t.Exchanges, seam.Exchange{Name: end.exchange, Kind: amqp.ExchangeDirect})
		}
	}
	return engine.Declare(ctx, t)
}

// outsideEnds lists what t's bindings name and t does not declare.
func outsideEnds(t seam.Topology) (ends []target) {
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

// survey returns the part of t that is yet to be created, or else the conflict
// or the missing end that stands in its way.
func (s *session) survey(ctx context.Context, t seam.Topology) (absent seam.Topology, _ error) {
	var present seam.Topology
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
	for _, end := range outsideEnds(t) {
		if err := s.find(ctx, end); err != nil {
			return absent, errorf("a binding names %v: %w", end, explain(err))
		}
	}
	absent.Bindings = t.Bindings
	return absent, s.create(ctx, present)
}

func (t target) String() string {
	if t.queue != "" {
		return fmt.Sprintf("queue %q", t.queue)
	}
	return fmt.Sprintf("exchange %q", t.exchange)
}

// find returns nil if there is such a queue or exchange.
func (s *session) find(ctx context.Context, t target) (err error) {
	switch {
	case !canExist(t.queue + t.exchange):
		return warren.ErrNotFound
	case t.queue != "":
		_, err = s.inspect(ctx, t.queue)
		return err
	}
	return s.do(ctx, func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(t.exchange, amqp.ExchangeDirect, false, false, false, false, nil)
	})
}

// declarations declares each part of t as it is, and yields the failures.
func (s *session) declarations(ctx context.Context, t seam.Topology) iter.Seq[error] {
	return func(failed func(error) bool) {
		for _, x := range t.Exchanges {
			if err := s.do(ctx, func(ch *amqp.Channel) error {
				return ch.ExchangeDeclare(x.Name, x.Kind, !x.Transient, x.AutoDelete, x.Internal, false, toWire(amqpmap.ExchangeArgs(x)))
			}); err != nil && !failed(exchangeError(x.Name, err)) {
				return
			}
		}
		for _, q := range t.Queues {
			if err := s.do(ctx, func(ch *amqp.Channel) error {
				_, err := ch.QueueDeclare(q.Name, !q.Transient, q.AutoDelete, false, false, toWire(amqpmap.QueueArgs(q)))
				return err
			}); err != nil && !failed(queueError(q.Name, err)) {
				return
			}
		}
		for _, b := range t.Bindings {
			if err := s.do(ctx, func(ch *amqp.Channel) error { return bind(ch, b) }); err != nil && !failed(bindingError(b, err)) {
				return
			}
		}
	}
}

// create declares t, up to the first failure.
func (s *session) create(ctx context.Context, t seam.Topology) error {
	for err := range s.declarations(ctx, t) {
		return err
	}
	return nil
}

// redeclare brings back what a node has lost. One definition that it refuses
// does not keep the bus from working.
func (s *session) redeclare(t seam.Topology) error {
	for err := range s.declarations(s.ctx, t) {
		if !s.alive() {
			return err
		}
		s.client.host.Logger().Error("warren: cannot declare again after reconnecting", "error", err)
	}
	return nil
}

func bind(ch *amqp.Channel, b seam.Binding) error {
	if b.Queue != "" {
		return ch.QueueBind(b.Queue, b.Key, b.Exchange, false, toWire(amqpmap.Table(b.Args)))
	}
	return ch.ExchangeBind(b.ToExchange, b.Key, b.Exchange, false, toWire(amqpmap.Table(b.Args)))
}

func unbind(ch *amqp.Channel, b seam.Binding) error {
	if b.Queue != "" {
		return ch.QueueUnbind(b.Queue, b.Key, b.Exchange, toWire(amqpmap.Table(b.Args)))
	}
	return ch.ExchangeUnbind(b.ToExchange, b.Key, b.Exchange, false, toWire(amqpmap.Table(b.Args)))
}

func bindingError(b seam.Binding, cause error) error {
	return errorf("binding from %q to %q with key %.64q: %w", b.Exchange, b.Queue+b.ToExchange, b.Key, explain(cause))
}

// Delete implements [seam.Transport].
func (c *client) Delete(ctx context.Context, t seam.Topology) error {
	return c.persist(ctx, func(s *session) error {
		remove := func(possible bool, work func(*amqp.Channel) error) error {
			if !possible {
				return nil
			}
			if err := s.do(ctx, work); !isMissing(err) {
				return err
			}
			return nil
		}
		c.declared.remove(t)
		for _, b := range t.Bindings {
			if err := remove(canExist(b.Exchange) && canExist(b.Queue+b.ToExchange) && checkValue(b.Args) == nil, func(ch *amqp.Channel) error { return unbind(ch, b) }); err != nil {
				return bindingError(b, err)
			}
		}
		for _, q := range t.Queues {
			if err := remove(canExist(q.Name), func(ch *amqp.Channel) error {
				_, err := ch.QueueDelete(q.Name, false, false, false)
				return err
			}); err != nil {
				return queueError(q.Name, err)
			}
			c.endConsumersOf(q.Name)
		}
		for _, x := range t.Exchanges {
			if err := remove(canExist(x.Name), func(ch *amqp.Channel) error { return ch.ExchangeDelete(x.Name, false, false) }); err != nil {
				return exchangeError(x.Name, err)
			}
		}
		return nil
	})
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

// Purge implements [seam.Remote].
func (c *client) Purge(ctx context.Context, queue string) (purged int, err error) {
	err = c.onQueue(ctx, queue, func(s *session) (err error) {
		purged, err = ask(ctx, s, func(ch *amqp.Channel) (int, error) { return ch.QueuePurge(queue, false) })
		return err
	})
	return purged, err
}

// onQueue is persist for work on one queue, which its errors name.
func (c *client) onQueue(ctx context.Context, queue string, work func(*session) error) error {
	if !canExist(queue) {
		return queueError(queue, warren.ErrNotFound)
	}
	err := c.persist(ctx, work)
	if err == nil || err == errClosed || err == ctx.Err() {
		return err
	}
	return queueError(queue, err)
}
