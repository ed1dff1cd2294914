// Package errs has the errors that warren's packages share, and the wording that
// goes around them.
package errs

import (
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
)

// The root package exports these.
var (
	ErrClosed     = errors.New("broker is closed")
	ErrNotFound   = errors.New("not found")
	ErrConflict   = errors.New("already declared differently")
	ErrInvalid    = errors.New("invalid")
	ErrUnroutable = errors.New("no route")
	ErrFull       = errors.New("queue is full")
	ErrTooLarge   = errors.New("message is too large")
	ErrEmpty      = errors.New("queue is empty")
	ErrType       = errors.New("wrong message type")
	ErrSettled    = errors.New("already settled")
	ErrDuplicate  = errors.New("duplicate ID")
	ErrLost       = errors.New("messages lost")
)

// Refusals that AMQP gives a reply code of their own.
var (
	ErrInternal  = errors.New("exchange is internal")
	ErrInUse     = errors.New("in use")
	ErrNotEmpty  = errors.New("not empty")
	ErrExclusive = errors.New("in exclusive use")
)

// ErrStopped is how a consumer that was asked to stop ends.
var ErrStopped = errors.New("consumer is stopped")

// ErrUndeclared is ErrNotFound for a name that somebody asked for.
var ErrUndeclared = fmt.Errorf("%w; Declare it first", ErrNotFound)

// Errorf is fmt.Errorf for an error that reaches the user as it is.
func Errorf(format string, args ...any) error { return fmt.Errorf("warren: "+format, args...) }

// Closed is ErrClosed as the user sees it.
func Closed() error { return Errorf("%w", ErrClosed) }

// Queue names the queue that cause is about.
func Queue(name string, cause error) error { return &QueueError{name, cause} }

// QueueError tells which of a message's queues refused it.
type QueueError struct {
	Name  string
	cause error
}

func (e *QueueError) Error() string { return fmt.Sprintf("warren: queue %.255q: %v", e.Name, e.cause) }
func (e *QueueError) Unwrap() error { return e.cause }

// Exchange names the exchange that cause is about.
func Exchange(name string, cause error) error { return Errorf("exchange %.255q: %w", name, cause) }

// Invalid describes a bad value, for an error that goes on to name its owner.
func Invalid(field, format string, args ...any) error {
	return fmt.Errorf("%w %s: %s", ErrInvalid, field, fmt.Sprintf(format, args...))
}

// BadArgument is Invalid for a value that has no owner to name.
func BadArgument(field, format string, args ...any) error {
	return Errorf("%w", Invalid(field, format, args...))
}

// NotNegative is Invalid if n is negative, and otherwise nil.
func NotNegative[N ~int | ~int64](field string, n N) error {
	if n < 0 {
		return Invalid(field, "%v is negative", n)
	}
	return nil
}

// Text is what a death or a reply keeps of an error, which has to fit in a header.
func Text(err error) string {
	const most = 4096
	text := err.Error()
	if len(text) > most {
		text = strings.ToValidUTF8(text[:most], "") + "..."
	}
	return text
}

// Panic is a panic in the user's code, as an error.
type Panic struct {
	Value any
	Stack []byte
}

func (p *Panic) Error() string { return fmt.Sprintf("panic: %v", p.Value) }

func (p *Panic) Unwrap() error {
	err, _ := p.Value.(error)
	return err
}

// Recover turns a panic into a *Panic at err, when it is deferred.
func Recover(err *error) {
	if value := recover(); value != nil {
		*err = &Panic{value, debug.Stack()}
	}
}
