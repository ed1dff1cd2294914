package bridge

import (
	"context"

	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/pace"
	"github.com/warren/warren/internal/spec"
)

// Transport carries messages for the typed API, which keeps the handler logic:
// retry policy, types, hooks, RPC errors and shutdown. A broker is one, and
// RabbitMQ another.
type Transport interface {
	// Publish returns once the message is safely queued. Through the default
	// exchange, a missing queue is ErrNotFound; a reply address (ReplyPrefix)
	// whose caller has gone is no error.
	Publish(ctx context.Context, p *message.Publishing) error
	// Call publishes p as mandatory and waits for the reply. p has Details of
	// its own, in which Call sets ReplyTo, and CorrelationID if it is empty.
	Call(ctx context.Context, p *message.Publishing) (message.Message, error)
	// Get leases the next ready message, or returns ErrEmpty.
	Get(ctx context.Context, queue string) (message.Lease, error)
	// Consume returns once the consumer is attached; ctx bounds only that.
	Consume(ctx context.Context, spec ConsumeSpec) (Consumer, error)
	// Drain starts a shutdown: consumers get only the messages that closing
	// would lose. It does not wait.
	Drain()
	// Close ends blocked calls and consumers with ErrClosed, and returns how
	// many messages each queue loses by it. It is called once.
	Close() (lost map[string]int, err error)
}

// Remote is a Transport to a broker in another process. After Drain, its
// consumers end with ErrClosed once they have nothing left to deliver.
type Remote interface {
	Transport
	// Declare creates t, which is free of invalid values, or nothing.
	Declare(ctx context.Context, t spec.Topology) error
	// Delete removes t's exchanges and queues by name, and its bindings.
	Delete(ctx context.Context, t spec.Topology) error
	Purge(ctx context.Context, queue string) (int, error)
	Redrive(ctx context.Context, queue string, ids ...string) (int, error)
	// Node returns the node that it is connected to, or last was.
	Node() *Node
}

// ConsumeSpec describes a typed consumer.
type ConsumeSpec struct {
	Queue   string
	Workers int
	// Private, if set, is a binding to Queue, which Consume declares with it as
	// transient, and which goes when the consumer does.
	Private *spec.Binding
	// Manual consumers hold any number of leases and settle them from any
	// goroutine. Otherwise a worker settles each lease and then calls Next.
	Manual bool
	// Batch, unless zero, is the most leases that a worker of a [Gatherer] holds.
	Batch int
	// Rate limits how often it starts a message, and GroupRate one of each group.
	Rate, GroupRate pace.Rate
	// Awake may be told when a worker runs out of messages, and again as soon as
	// there is one for it. Workers start awake. It takes only leaf locks.
	Awake func(worker int, awake bool)
}

// Consumer hands a queue's messages to workers numbered from zero.
type Consumer interface {
	// Next waits for a message. It ends with ErrStopped after Stop, ErrNotFound
	// if the queue goes, or ErrClosed.
	Next(worker int) (message.Lease, error)
	// Stop ends every Next, and does not wait. Leases can still be settled.
	Stop()
	// Close is called once, after Stop, when every worker has ended and every
	// lease is settled.
	Close()
}
