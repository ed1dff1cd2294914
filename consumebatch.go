package warren

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/handler"
	"github.com/warren/warren/internal/logs"
	"github.com/warren/warren/internal/message"
)

const maxBatchSize = 10_000

// ConsumeBatch is [Consume] for a handler that takes size messages at once, up to
// 10,000. It gets fewer once the consumer has held the first for wait, or a Shutdown
// has begun. A batch has at most one message of a [Group], and the slice is h's to keep.
//
// Nil acknowledges the whole batch, and [Snooze] puts all of it off. After any other
// error or a panic, each half is tried again at once, and so on: only a message that
// fails alone uses an attempt, or is rejected. So h should do all of its work or
// none. A message that is not a T fails alone, and h does not see it.
//
// [Concurrency] and [Timeout] count calls of h.
func ConsumeBatch[T any](ctx context.Context, bus Bus, queue string, size int, wait time.Duration,
	h func(context.Context, []Message[T]) error, opts ...ConsumeOption,
) (*Consumer, error) {
	c, err := coreOf(bus)
	if err == nil {
		err = cmp.Or(checkHandler(queue, h == nil), checkBatch(queue, size, wait), checkConsumable[T](c, queue))
	}
	if err != nil {
		return nil, err
	}
	request := bridge.ConsumeSpec{Queue: queue, Batch: size}
	return c.startJob(ctx, request, opts, func(f *failures) handler.Job {
		return handler.Job{
			Batch: &handler.BatchJob{Size: size, Wait: wait, Timers: &c.timers, Handle: batchHandler(c, queue, h), Fail: f.settleBatch},
			Fail:  func(call *handler.Call, l message.Lease, err error) { f.settle(call, l, err) },
		}
	})
}

func checkBatch(queue string, size int, wait time.Duration) error {
	err := errs.NotNegative("wait", wait)
	if size < 1 || size > maxBatchSize {
		err = errs.Invalid("size", "%d is not from 1 to %d", size, maxBatchSize)
	}
	if err != nil {
		return errs.Queue(queue, err)
	}
	return nil
}

func batchHandler[T any](c *busCore, queue string, h func(context.Context, []Message[T]) error) func(context.Context, []message.Lease) error {
	hooked := c.hasBatchHooks()
	return func(ctx context.Context, leases []message.Lease) error {
		batch, misfits, unfit := decodeBatch[T](c, &queue, leases)
		if unfit != nil && len(leases) > 1 {
			return misfits
		}
		handle := func(ctx context.Context) (err error) {
			if unfit != nil {
				return unfit
			}
			defer errs.Recover(&err)
			return handler.Exercise(h(ctx, batch))
		}
		if hooked {
			return c.throughBatchHooks(ctx, &queue, leases, handle)
		}
		return handle(ctx)
	}
}

// decodeBatch lists the messages that are not a T, and returns the error of the last.
func decodeBatch[T any](c *busCore, queue *string, leases []message.Lease) (batch []Message[T], misfits handler.Apart, err error) {
	defer errs.Recover(&err) // a codec's
	batch = make([]Message[T], len(leases))
	for i, l := range leases {
		m, from := &batch[i], l.Message()
		if in, ok := from.Body.(*cell[T]); ok && !from.Shared { // as fill would, without the call
			m.Body, m.about = in.value, describe(queue, from)
		} else if unfit := m.fill(c, queue, from); unfit != nil {
			misfits, err = append(misfits, i), wrongType{unfit}
		}
	}
	return batch, misfits, err
}

// settleBatch settles a batch that was snoozed, and logs the first failure of any other.
func (f *failures) settleBatch(call *handler.Call, leases []message.Lease, isPart bool, err error) (settled bool) {
	if says[snooze](err) && !says[rejection](err) {
		for _, l := range leases {
			f.settle(call, l, err)
		}
		return true
	}
	attributes := []any{"size", len(leases), "error", err}
	if p, isPanic := verdict[*errs.Panic](err); isPanic {
		attributes = append(attributes, "stack", logs.Stack(p.Stack))
	} else if call.Err() != nil {
		return false // it was cut short, and goes back to its queue
	}
	if !isPart {
		f.bus.log.Repeated(call, slog.LevelWarn, "warren: a batch failed, and is tried again in halves", f.source, attributes...)
	}
	return false
}
