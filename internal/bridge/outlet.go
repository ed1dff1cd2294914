package bridge

import (
	"context"
	"log/slog"

	"github.com/warren/warren/internal/message"
)

// Outlet is any bus as an outbox uses it. It cuts a publish in two: options, hooks
// and the codec run in Divert, and routing in Pipeline, perhaps in another process.
type Outlet interface {
	// Divert returns a warren.Bus that can only publish, and does so to keep. That
	// gets a []byte body, and At in place of Delay. It outlasts the real bus.
	Divert(keep func(context.Context, *message.Publishing) error) any
	// Pipeline runs no hook and waits for no room in a queue. ErrDuplicate counts as
	// success. An error is a *Refusal, or else says that the whole bus is failing.
	Pipeliner
	Logger() *slog.Logger
	// LogRepeated logs an error in full at first, and then as a count.
	LogRepeated(text string, attributes ...any)
	// Done is closed when the bus is.
	Done() <-chan struct{}
}

// Refusal is a bus's answer to a message that it cannot take, though it takes others.
type Refusal struct {
	Cause error
	// Queues, if some took their copies, are those that did not.
	Queues []string
	// OfRoute says that other messages with this exchange and key would fail too.
	OfRoute bool
}

func (r *Refusal) Error() string { return r.Cause.Error() }

// Checker is a Transport that cannot carry every message.
type Checker interface {
	// Check returns the error that Publish has for p whatever is declared. p's body is bytes.
	Check(p *message.Publishing) error
}
