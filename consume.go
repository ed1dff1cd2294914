package warren

import (
	"cmp"
	"context"
	"crypto/rand"
	"reflect"
	"slices"
	"time"

	"github.com/warren/warren/internal/seam"
)

// Handler acknowledges a message by returning nil. An error or a panic retries
// it; see [Retry], [Reject] and [Snooze].
type Handler[T any] func(ctx context.Context, m Message[T]) error

// Consume returns once the consumer is attached. As with net.Dial, ctx bounds
// only that, so a signal context cannot cut a graceful Shutdown short: the
// consumer runs until Stop, or the end of its queue or bus. A handler's context
// has ctx's values, and ends when the bus closes, Stop gives up, or Timeout passes.
//
// The handler gets messages of type T, of a type that implements T, or that
// decode as T. Any other is a failure with [ErrType].
func Consume[T any](ctx context.Context, bus Bus, queue string, h Handler[T], opts ...ConsumeOption) (*Consumer, error) {
	return consume(ctx, bus, seam.ConsumeSpec{Queue: queue}, h, opts)
}

// Subscribe is Consume on a private, transient queue bound to exchange. The
// queue goes with the consumer, and so does what is still in it.
func Subscribe[T any](ctx context.Context, bus Bus, exchange, pattern string, h Handler[T], opts ...ConsumeOption) (*Consumer, error) {
	private := seam.Binding{Exchange: exchange, Key: pattern, Queue: seam.PrivatePrefix + rand.Text()[:16]}
	if err := checkEnds(private); err != nil {
		return nil, errorf("subscribing to %.64q: %w", pattern, err)
	}
	return consume(ctx, bus, seam.ConsumeSpec{Queue: private.Queue, Private: &private}, h, opts)
}

func consume[T any](ctx context.Context, bus Bus, spec seam.ConsumeSpec, handler Handler[T], opts []ConsumeOption) (*Consumer, error) {
	h, err := hostOf(bus)
	if err = cmp.Or(err, checkHandler(spec.Queue, handler == nil)); err != nil {
		return nil, err
	}
	if err := checkConsumable[T](h, spec.Queue); err != nil {
		return nil, err
	}
	queue := spec.Queue
	return h.start(ctx, spec, opts, false, func(ctx context.Context, from *seam.Message, r *runner) (err error) {
		for {
			in, ok := from.Body.(*cell[T])
			if ok && !from.Shared {
				err = handler(ctx, Message[T]{in.value, describe(&queue, from)})
			} else {
				var m Message[T]
				if err := m.fill(h, &queue, from); err != nil {
					return wrongType{err}
				}
				err = handler(ctx, m)
			}
			if err != nil || r == nil || r.worker == nil || !advance(r.worker, in) {
				return err
			}
			ctx = r.beginCall()
		}
	})
}

// checkConsumable refuses a consumer that no message in a stored queue could reach.
func checkConsumable[T any](h *host, queue string) error {
	if h.broker == nil {
		return nil
	}
	if q := h.broker.queues.get(queue); q != nil && q.stored {
		if err := h.checkDecodable(reflect.TypeFor[T]()); err != nil {
			return queueError(queue, err)
		}
	}
	return nil
}

func checkHandler(queue string, isNil bool) error {
	if isNil {
		return queueError(queue, invalid("handler", "it is nil"))
	}
	return nil
}

// ConsumeOption configures a consumer.
type ConsumeOption struct{ apply func(*consumeSettings) error }

type consumeSettings struct {
	workers int
	timeout time.Duration
	waits   retryWaits
}

const maxConcurrency = 100_000

// Concurrency sets how many handlers run at once, up to 100,000. The default is 1.
func Concurrency(n int) ConsumeOption {
	return ConsumeOption{func(s *consumeSettings) error {
		if s.workers = n; n < 1 || n > maxConcurrency {
			return invalid("Concurrency", "%d is not from 1 to %d", n, maxConcurrency)
		}
		return nil
	}}
}

// Timeout ends the context of each handler call after d. The message stays with
// the handler until that returns. Zero, the default, is no timeout.
func Timeout(d time.Duration) ConsumeOption {
	return ConsumeOption{func(s *consumeSettings) error {
		s.timeout = d
		return notNegative("Timeout", d)
	}}
}

// Retry sets the waits between attempts; the default is 1s, 10s, 5m. After the
// last one the message is dead-lettered. If the queue has no DeadLetter route
// it stays, and the last wait repeats, or 5m if there is none.
func Retry(waits ...time.Duration) ConsumeOption {
	waits = slices.Clone(waits)
	return ConsumeOption{func(s *consumeSettings) error {
		if s.waits = waits; len(waits) == 0 {
			return nil
		}
		return notNegative("Retry wait", slices.Min(waits))
	}}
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
