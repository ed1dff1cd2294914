package warren

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/warren/warren/internal/seam"
)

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

type retryWaits []time.Duration

var defaultWaits = retryWaits{time.Second, 10 * time.Second, 5 * time.Minute}

// after returns the wait that follows a failed attempt, and whether that was the last.
func (w retryWaits) after(attempt int) (wait time.Duration, exhausted bool) {
	if len(w) == 0 {
		return defaultWaits[len(defaultWaits)-1], true
	}
	return w[min(attempt, len(w))-1], attempt > len(w)
}

// outcome decides what becomes of a message whose handler returned err.
func (w retryWaits) outcome(m *seam.Message, err error) seam.Outcome {
	snoozed, isSnooze := verdict[snooze](err)
	wait, exhausted := w.after(m.Attempt)
	o := seam.Outcome{Verb: seam.Retry, Wait: wait, Error: errorText(err)}
	switch {
	case says[answered](err):
		return seam.Outcome{Verb: seam.Ack}
	case says[rejection](err):
		if o.Verb = seam.Reject; err == error(rejection{}) {
			o.Error = ""
		}
	case isSnooze:
		return seam.Outcome{Verb: seam.Snooze, Wait: max(time.Duration(snoozed), 0)}
	case says[wrongType](err):
		o.Verb, o.Reason = seam.GiveUp, string(Rejected)
	case exhausted:
		o.Verb, o.Reason = seam.GiveUp, string(DeliveryLimit)
	}
	return o
}

// fail settles a message for the error that its handler returned, and logs it.
func (h *host) fail(ctx context.Context, from origin, l seam.Lease, waits retryWaits, err error) {
	m := l.Message()
	o := waits.outcome(m, err)
	switch p, isPanic := verdict[*panicked](err); {
	case isPanic:
		h.logRepeated(ctx, slog.LevelError, "warren: handler panicked", from, failureAttributes(m, err, "stack", string(p.stack))...)
	case ctx.Err() != nil && (o.Verb == seam.Retry || o.Reason == string(DeliveryLimit)):
		// The consumer was cut short, which is no verdict on the message.
		o = seam.Outcome{Verb: seam.Release, Started: true}
	case o.Error != "":
		h.logRepeated(ctx, slog.LevelError, "warren: handler failed", from, failureAttributes(m, err)...)
	}
	h.settle(from, l, o)
}

// dropUnreadable rejects an event that a subscriber can never take. No other
// consumer will come for it, and its queue has no dead-letter route.
func (c *Consumer) dropUnreadable(l seam.Lease, err error) {
	const mostTypes = 100 // their names may come from outside
	m := l.Message()
	name := cmp.Or(typeName(m.Envelope), fmt.Sprintf("%T", plain(m.Body)))
	c.mu.Lock()
	first := c.unreadable.Len() < mostTypes && c.unreadable.Add(name)
	c.mu.Unlock()
	if first {
		c.host.Logger().Warn("warren: a subscriber dropped an event that it cannot take; further ones of this type are only counted",
			c.attributes("key", m.Envelope.Key, "error", err)...)
	}
	c.host.settle(c.origin, l, seam.Outcome{Verb: seam.Reject, Error: errorText(err)})
}

func failureAttributes(m *seam.Message, err error, more ...any) []any {
	attributes := []any{"key", m.Envelope.Key, "attempt", m.Attempt, "error", err}
	if m.Envelope.ID != "" {
		attributes = append(attributes, "id", m.Envelope.ID)
	}
	return append(attributes, more...)
}

// settle is for a message whose holder has nobody to return an error to.
func (h *host) settle(from origin, l seam.Lease, o seam.Outcome) {
	if err := l.Settle(o); err != nil && !errors.Is(err, ErrClosed) {
		h.logRepeated(context.Background(), slog.LevelWarn, "warren: a message was not settled, and will be delivered again", from, "error", err)
	}
}
