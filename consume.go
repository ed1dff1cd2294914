package warren

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"iter"
	"reflect"
	"time"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/handler"
	"github.com/warren/warren/internal/logs"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/pace"
	"github.com/warren/warren/internal/spec"
)

// Handler acknowledges a message by returning nil. An error or a panic retries
// it; see [Retry], [Backoff], [RetryAfter], [Reject] and [Snooze].
type Handler[T any] func(ctx context.Context, m Message[T]) error

// Consume returns once the consumer is attached. As with net.Dial, ctx bounds
// only that, so a signal context cannot cut a graceful Shutdown short: the
// consumer runs until Stop, or the end of its queue or bus. A handler's context
// has ctx's values, and ends when the bus closes, Stop gives up, or Timeout passes.
//
// The handler gets messages of type T, of a type that implements T, or that
// decode as T. Any other is a failure with [ErrType].
func Consume[T any](ctx context.Context, bus Bus, queue string, h Handler[T], opts ...ConsumeOption) (*Consumer, error) {
	return consume(ctx, bus, bridge.ConsumeSpec{Queue: queue}, h, opts)
}

// Subscribe is Consume on a private, transient queue bound to exchange. The
// queue goes with the consumer, and so does what is still in it. An event that is
// not a T is dropped and counted, and the first of each type is logged.
func Subscribe[T any](ctx context.Context, bus Bus, exchange, pattern string, h Handler[T], opts ...ConsumeOption) (*Consumer, error) {
	private := spec.Binding{Exchange: exchange, Key: pattern, Queue: spec.PrivatePrefix + rand.Text()[:16]}
	if err := private.Check(); err != nil {
		return nil, errs.Errorf("subscribing to %.64q: %w", pattern, err)
	}
	return consume(ctx, bus, bridge.ConsumeSpec{Queue: private.Queue, Private: &private}, h, opts)
}

func consume[T any](ctx context.Context, bus Bus, request bridge.ConsumeSpec, h Handler[T], opts []ConsumeOption) (*Consumer, error) {
	queue := request.Queue
	c, err := coreOf(bus)
	if err == nil {
		err = cmp.Or(checkHandler(queue, h == nil), checkConsumable[T](c, queue))
	}
	if err != nil {
		return nil, err
	}
	return c.start(ctx, request, opts, nil, func(ctx context.Context, from *message.Message) error {
		if in, ok := from.Body.(*cell[T]); ok && !from.Shared { // as fill would, without the call
			return h(ctx, Message[T]{in.value, describe(&queue, from)})
		}
		var m Message[T]
		if err := m.fill(c, &queue, from); err != nil {
			return wrongType{err}
		}
		return h(ctx, m)
	})
}

func checkHandler(queue string, isNil bool) error {
	if isNil {
		return errs.Queue(queue, errs.Invalid("handler", "it is nil"))
	}
	return nil
}

// checkConsumable refuses a consumer that no message in a stored queue could reach.
func checkConsumable[T any](c *busCore, queue string) error {
	if c.broker == nil {
		return nil
	}
	if q := c.broker.queues.Get(queue); q != nil && q.store.isOn() {
		if err := c.coder.CheckDecodable(reflect.TypeFor[T]()); err != nil {
			return errs.Queue(queue, err)
		}
	}
	return nil
}

// start runs handle on a queue. onFailure, unless nil, may reword a call's error
// before that settles the message.
func (c *busCore) start(ctx context.Context, request bridge.ConsumeSpec, opts []ConsumeOption,
	onFailure func(*handler.Call, *message.Message, error) error, handle handler.Func,
) (*Consumer, error) {
	return c.startJob(ctx, request, opts, func(f *failures) handler.Job {
		return handler.Job{
			Handle: c.withHandleHooks(request.Queue, handle),
			Fail: func(call *handler.Call, l message.Lease, err error) {
				if onFailure != nil {
					err = onFailure(call, l.Message(), err)
				}
				f.settle(call, l, err)
			},
		}
	})
}

// startJob applies opts to request, and to the job that newJob makes.
func (c *busCore) startJob(ctx context.Context, request bridge.ConsumeSpec, opts []ConsumeOption, newJob func(*failures) handler.Job) (*Consumer, error) {
	settings, err := consumeSettingsOf(opts)
	if err != nil {
		return nil, errs.Queue(request.Queue, err)
	}
	request.Workers, request.Rate, request.GroupRate = settings.workers, settings.rate, settings.groupRate
	job := newJob(&failures{bus: c, source: logs.Source{Queue: request.Queue, Subscription: request.Private}, waits: settings.waits})
	job.Timeout = settings.timeout
	running, err := c.handlers.Start(ctx, request, job)
	if err != nil {
		return nil, err
	}
	return &Consumer{running}, nil
}

// Consumer is a handler that is attached to a queue.
type Consumer struct{ running *handler.Consumer }

// Stop ends deliveries and waits for running handlers, though not for the one
// whose context ctx is. If ctx ends first, it cancels their contexts and returns
// ctx's error; a handler that then fails has its message back, with no attempt used.
func (c *Consumer) Stop(ctx context.Context) error { return c.running.Stop(ctx) }

// Done is closed once the consumer has ended and its handlers have returned.
func (c *Consumer) Done() <-chan struct{} { return c.running.Done() }

// Err is why the consumer ended: [ErrNotFound] if its queue went, [ErrClosed] if
// its bus did. It is nil while it runs, and after Stop.
func (c *Consumer) Err() error { return c.running.Err() }

// Stopping returns a channel that is closed once the consumer whose handler got ctx
// is told to end, by Stop, Shutdown or Close. After the first two, ctx is still live
// and can publish, so a long job can save its place. For any other context the
// channel is nil, and so never ready.
func Stopping(ctx context.Context) <-chan struct{} { return handler.Stopping(ctx) }

// ConsumeOption configures a consumer.
type ConsumeOption struct{ apply func(*consumeSettings) error }

type consumeSettings struct {
	workers int
	timeout time.Duration
	waits   retryWaits

	rate, groupRate pace.Rate
}

func consumeSettingsOf(opts []ConsumeOption) (consumeSettings, error) {
	s := consumeSettings{workers: 1, waits: defaultWaits}
	for _, o := range opts {
		if o.apply == nil {
			continue
		}
		if err := o.apply(&s); err != nil {
			return s, err
		}
	}
	return s, nil
}

const maxConcurrency = 100_000

// Concurrency sets how many handlers run at once, up to 100,000. The default is 1.
func Concurrency(n int) ConsumeOption {
	return ConsumeOption{func(s *consumeSettings) error {
		if n < 1 || n > maxConcurrency {
			return errs.Invalid("Concurrency", "%d is not from 1 to %d", n, maxConcurrency)
		}
		s.workers = n
		return nil
	}}
}

// Timeout ends the context of each handler call after d. The message stays with
// the handler until that returns. Zero, the default, is no timeout.
func Timeout(d time.Duration) ConsumeOption {
	return ConsumeOption{func(s *consumeSettings) error {
		s.timeout = d
		return errs.NotNegative("Timeout", d)
	}}
}

// Delivery is a message that its receiver settles, once, from any goroutine.
// Settling it again is [ErrSettled].
type Delivery[T any] struct {
	Message[T]
	lease message.Lease
}

// Ack says that the message is done with.
func (d Delivery[T]) Ack() error { return d.settle(message.Ack) }

// Requeue puts the message back in its old place, as a further attempt.
func (d Delivery[T]) Requeue() error { return d.settle(message.Requeue) }

// Reject dead-letters the message, or drops it if its queue has no route.
func (d Delivery[T]) Reject() error { return d.settle(message.Reject) }

func (d Delivery[T]) settle(verb message.Verb) error {
	if d.lease == nil {
		return errs.BadArgument("Delivery", "it did not come from a queue")
	}
	return d.lease.Settle(message.Outcome{Verb: verb})
}

// deliver fails a message that is not a T as a handler would.
func deliver[T any](ctx context.Context, c *busCore, queue *string, l message.Lease) (Delivery[T], error) {
	d := Delivery[T]{lease: l}
	fill := handler.Func(func(_ context.Context, m *message.Message) error { return d.fill(c, queue, m) })
	if err := fill.Protected(ctx, l.Message()); err != nil {
		f := failures{bus: c, source: logs.Source{Queue: *queue}, waits: defaultWaits}
		f.settle(context.WithoutCancel(ctx), l, wrongType{err})
		return Delivery[T]{}, errs.Queue(*queue, err)
	}
	return d, nil
}

// Get takes the next ready message, or returns [ErrEmpty]. If the message is not
// a T, Get returns [ErrType] and the message fares as with a handler: it is
// dead-lettered, or else waits for its next attempt.
func Get[T any](ctx context.Context, bus Bus, queue string) (Delivery[T], error) {
	c, err := coreOf(bus)
	if err == nil {
		err = c.usable(ctx)
	}
	if err != nil {
		return Delivery[T]{}, err
	}
	l, err := c.transport.Get(ctx, queue)
	if err != nil {
		return Delivery[T]{}, err
	}
	return deliver[T](ctx, c, &queue, l)
}

// Deliveries is a consumer as a loop, for manual settling. Leaving
// it requeues what is unsettled.
//
// It ends quietly with ctx, and with a last error if its queue or the bus ends.
// After [ErrType], which is as for [Get], it goes on. Shutdown waits for the
// loop to run out of messages, so leave the loop before you call that.
func Deliveries[T any](ctx context.Context, bus Bus, queue string) iter.Seq2[Delivery[T], error] {
	return func(yield func(Delivery[T], error) bool) {
		c, err := coreOf(bus)
		if err == nil {
			err = checkConsumable[T](c, queue)
		}
		if err == nil {
			err = c.handlers.Loop(ctx, queue, func(l message.Lease) bool { return yield(deliver[T](ctx, c, &queue, l)) })
		}
		if err != nil && !errors.Is(err, ctx.Err()) {
			yield(Delivery[T]{}, err)
		}
	}
}
