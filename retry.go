package warren

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/logs"
	"github.com/warren/warren/internal/message"
)

// Retry sets the waits between attempts; the default is 1s, 10s, 5m. After the
// last one the message is dead-lettered. If the queue has no DeadLetter route
// it stays, and the last wait repeats, or 5m if there is none. A message that is
// due again joins the back of its priority, and still leads its group.
func Retry(waits ...time.Duration) ConsumeOption {
	waits = slices.Clone(waits)
	return ConsumeOption{func(s *consumeSettings) error {
		s.waits = fixedWaits(waits...)
		if len(waits) == 0 {
			return nil
		}
		return errs.NotNegative("Retry wait", slices.Min(waits))
	}}
}

// Backoff is [Retry] with up to attempts attempts, and waits that double from
// first up to longest. Each wait is cut by a random part of at most half, so that
// messages which failed together come back apart. Of the two options, the later wins.
func Backoff(attempts int, first, longest time.Duration) ConsumeOption {
	return ConsumeOption{func(s *consumeSettings) error {
		switch {
		case attempts < 1:
			return errs.Invalid("Backoff attempts", "%d is less than 1", attempts)
		case first <= 0:
			return errs.Invalid("Backoff first", "%v is not positive", first)
		case longest < first:
			return errs.Invalid("Backoff longest", "%v is less than first, %v", longest, first)
		}
		s.waits = retryWaits{attempts - 1, func(n int) time.Duration {
			most := longest
			if first <= longest>>(n-1) { // shifting first could overflow
				most = first << (n - 1)
			}
			return most - rand.N(most/2+1)
		}}
		return nil
	}}
}

// RetryAfter is what a handler returns to fail with err and choose the wait before
// the next attempt, as when a server sends a Retry-After header. Unlike [Snooze] it
// uses an attempt, is logged, and can end in a dead letter. err may be nil.
func RetryAfter(d time.Duration, err error) error { return retryAfter{max(d, 0), err} }

type retryAfter struct {
	wait  time.Duration
	cause error
}

func (r retryAfter) Unwrap() error { return r.cause }
func (r retryAfter) Error() string {
	if r.cause == nil {
		return fmt.Sprintf("retry after %v", r.wait)
	}
	return r.cause.Error()
}

// Reject is what a handler returns to skip the retries: the message is
// dead-lettered, or dropped if its queue has no route. err may be nil.
func Reject(err error) error { return rejection{err} }

type rejection struct{ cause error }

func (r rejection) Unwrap() error { return r.cause }
func (r rejection) Error() string {
	if r.cause == nil {
		return "rejected"
	}
	return r.cause.Error()
}

// Snooze is what a handler returns to have the message back after d. It is not
// a failure: it uses up no attempt and is not logged.
func Snooze(d time.Duration) error { return snooze(d) }

type snooze time.Duration

func (s snooze) Error() string { return fmt.Sprintf("snoozed for %v", time.Duration(s)) }

// Snoozed lets a hook tell a snooze from a failure.
func (snooze) Snoozed() bool { return true }

// wrongType is ErrType for the message itself, rather than from a handler's own calls.
type wrongType struct{ error }

func (e wrongType) Unwrap() error { return e.error }

// verdict finds an E in err as errors.As would, but not inside a RemoteError:
// what another handler said of its message is no verdict on this one.
func verdict[E error](err error) (found E, ok bool) {
	switch e := err.(type) { //nolint:errorlint // this is the unwrapping
	case E:
		return e, true
	case *RemoteError:
	case interface{ Unwrap() error }:
		return verdict[E](e.Unwrap())
	case interface{ Unwrap() []error }:
		for _, inner := range e.Unwrap() {
			if found, ok = verdict[E](inner); ok {
				break
			}
		}
	}
	return found, ok
}

func says[E error](err error) bool {
	_, ok := verdict[E](err)
	return ok
}

// retryWaits are the waits between a message's attempts, numbered from 1.
type retryWaits struct {
	count int
	nth   func(n int) time.Duration // nil if not even the first is known
}

func fixedWaits(waits ...time.Duration) retryWaits {
	if len(waits) == 0 {
		return retryWaits{}
	}
	return retryWaits{len(waits), func(n int) time.Duration { return waits[n-1] }}
}

var defaultWaits = fixedWaits(time.Second, 10*time.Second, 5*time.Minute)

// after returns the wait that follows a failed attempt, and whether that was the last.
func (w retryWaits) after(attempt int) (wait time.Duration, exhausted bool) {
	if w.nth == nil {
		return defaultWaits.nth(defaultWaits.count), true
	}
	return w.nth(max(min(attempt, w.count), 1)), attempt > w.count
}

// outcome decides what becomes of a message whose handler returned err.
func (w retryWaits) outcome(m *message.Message, err error) message.Outcome {
	snoozed, isSnooze := verdict[snooze](err)
	wait, exhausted := w.after(m.Attempt)
	if chosen, ok := verdict[retryAfter](err); ok {
		wait = chosen.wait
	}
	o := message.Outcome{Verb: message.Retry, Wait: wait, Error: errs.Text(err)}
	switch {
	case says[answered](err):
		return message.Outcome{Verb: message.Ack}
	case err == error(rejection{}):
		return message.Outcome{Verb: message.Reject}
	case says[rejection](err):
		o.Verb = message.Reject
	case isSnooze:
		return message.Outcome{Verb: message.Snooze, Wait: max(time.Duration(snoozed), 0)}
	case says[wrongType](err):
		o.Verb, o.Reason = message.GiveUp, string(Rejected)
	case exhausted:
		o.Verb, o.Reason = message.GiveUp, string(DeliveryLimit)
	}
	return o
}

// failures settles and logs the messages that one consumer's handler did not acknowledge.
type failures struct {
	bus    *busCore
	source logs.Source
	waits  retryWaits

	mu      sync.Mutex
	dropped compact.Set[string] // the types that a subscriber cannot take
}

func (f *failures) settle(ctx context.Context, l message.Lease, err error) {
	m := l.Message()
	o := f.waits.outcome(m, err)
	usesAttempt := o.Verb == message.Retry || o.Reason == string(DeliveryLimit)
	switch p, isPanic := verdict[*errs.Panic](err); {
	case f.source.Subscription != nil && says[wrongType](err):
		o.Verb = message.Reject // no other consumer will come for it
		f.logDrop(m, err)
	case isPanic:
		f.bus.log.Repeated(ctx, slog.LevelError, "warren: handler panicked", f.source, failureAttributes(m, err, "stack", logs.Stack(p.Stack))...)
	case usesAttempt && ctx.Err() != nil:
		o = message.Outcome{Verb: message.Release, Started: true} // being cut short is no verdict on the message
	case o.Error != "":
		f.bus.log.Repeated(ctx, slog.LevelError, "warren: handler failed", f.source, failureAttributes(m, err)...)
	}
	f.bus.handlers.Settle(f.source, l, o)
}

func (f *failures) logDrop(m *message.Message, err error) {
	const mostTypes = 100 // their names may come from outside
	name := cmp.Or(m.Envelope.TypeName(), fmt.Sprintf("%T", unboxed(m.Body)))
	f.mu.Lock()
	first := f.dropped.Len() < mostTypes && f.dropped.Add(name)
	f.mu.Unlock()
	if first {
		f.bus.Logger().Warn("warren: a subscriber dropped an event that it cannot take; further ones of this type are only counted",
			f.source.With("key", m.Envelope.Key, "error", err)...)
	}
}

func failureAttributes(m *message.Message, err error, more ...any) []any {
	attributes := []any{"key", m.Envelope.Key, "attempt", m.Attempt, "error", err}
	if m.Envelope.ID != "" {
		attributes = append(attributes, "id", m.Envelope.ID)
	}
	return append(attributes, more...)
}
