package bridge

import (
	"context"

	"github.com/warren/warren/internal/message"
)

// Pipeliner is a Transport that can publish without waiting for each confirm.
type Pipeliner interface {
	// Pipeline needs no closing. Once ctx ends, what is unconfirmed may fail.
	Pipeline(ctx context.Context) Pipeline
}

// Pipeline sends messages in order, and is safe for concurrent use.
type Pipeline interface {
	// Send is Publish, but returns as soon as p has its place in the order. The
	// Commit has the rest of p's result, is nil if there is no more to hear, and may
	// come with an error. Send waits while too much is unconfirmed.
	Send(ctx context.Context, p *message.Publishing) (Commit, error)
}
