package seam

import (
	"context"
	"time"
)

// Engine is the inside of a broker, for adapters in the same process. It
// applies none of RabbitMQ's access rules (reserved names, exclusive owners,
// equivalence of arguments): those are the AMQP server's.
type Engine interface {
	Host

	// Declare and Delete are the Broker's, for full definitions.
	Declare(ctx context.Context, t Topology) error
	Delete(ctx context.Context, t Topology) error
	// Topology lists what is declared, built-in exchanges aside, by name.
	Topology() Topology
	// DeclareWith is Declare, and if that succeeds puts p in force for every
	// queue and exchange, present and future. Policies returns the last p.
	DeclareWith(ctx context.Context, t Topology, p Policies) error
	Policies() Policies

	// EnsureQueue and EnsureExchange create what is absent and return what is
	// there, alike or not.
	EnsureQueue(ctx context.Context, q Queue) (QueueState, error)
	EnsureExchange(ctx context.Context, x Exchange) (Exchange, error)
	// Queue describes a queue. With use, that renews its lease.
	Queue(name string, use bool) (QueueState, bool)
	// Exchange describes an exchange, and takes no lock.
	Exchange(name string) (Exchange, bool)
	// DeleteQueue returns how many messages were ready. Its conditions fail
	// with ErrInUse and ErrNotEmpty.
	DeleteQueue(ctx context.Context, name string, ifUnused, ifEmpty bool) (int, error)
	DeleteExchange(ctx context.Context, name string, ifUnused bool) error

	// Browse shows visit a queue's waiting messages in Peek's order: up to n ready
	// ones, n held ones and n parked ones. With an id it searches the whole queue
	// for up to n that have it. visit runs under the queue's lock, so it must be
	// quick and not call the broker. Browse reports whether the queue exists.
	Browse(queue, id string, n int, visit func(Waiting)) bool
	// Path lists the steps that the router takes for a message.
	Path(env *Envelope) []Hop

	// Send publishes without waiting for the store. The Commit is nil if there
	// is nothing to wait for, and may come with ErrFull when other queues took
	// their copies. A missing queue behind the default exchange is unroutable,
	// and an internal exchange ErrInternal. ctx bounds a wait on a Block queue.
	// p itself is not kept.
	Send(ctx context.Context, p *Publishing) (Commit, error)
	// Take leases the next ready message and counts those left, or returns ErrEmpty.
	Take(ctx context.Context, queue string) (l Lease, left int, err error)
	// Attach adds a consumer that is assigned messages as they arrive, the
	// first perhaps before Attach returns. It may fail with ErrExclusive.
	Attach(queue string, r Receiver, o AttachOptions) (Attachment, error)
	// Settle gives leases from Take and Attach one outcome. Those of one queue
	// that stand together settle at once, so requeued ones keep their order.
	Settle(o Outcome, leases ...Lease)
	// Listen makes a reply address. What is published to it through the default
	// exchange goes to deliver, in the publisher's goroutine, under no lock.
	Listen(deliver func(Message)) (address string, stop func())
	// Listening reports whether a reply address is still in use.
	Listening(address string) bool
	// Done is closed when the broker is.
	Done() <-chan struct{}

	// Now is the broker's clock.
	Now() time.Time
	// NextDeadline is no later than the next thing that is due, if any is.
	NextDeadline() (time.Time, bool)
	// Skip moves the clock forward and runs what falls due.
	Skip(d time.Duration)
	// Restart drops what a store would not keep, and renews the queues' leases.
	// Typed consumers of the queues that remain go on.
	Restart()
}

// QueueState is a queue at one moment.
type QueueState struct {
	Queue
	Ready, Consumers int
	Paused           bool
}

// Waiting is a message in its queue. Its body is not a copy.
type Waiting struct {
	Message
	Phase Phase
	Error string // the handler's last
}

// Hop is one step of routing, out of Binding.Exchange. If neither Binding.Queue
// nor Binding.ToExchange is set, the message goes no further from there.
type Hop struct {
	Binding
	Alternate bool // nothing matched, and ToExchange is the alternate exchange
	Missing   bool // what it leads to does not exist
	Repeat    bool // what it leads to was reached before
}

// Commit is a write to the store. Commits end in the order they were given out.
type Commit interface {
	Done() <-chan struct{}
	Err() error // valid once Done is closed
}

// Receiver is a credit-based consumer. Its methods run under the queue's lock:
// they must not block, call the broker or run user code.
type Receiver interface {
	// Reserve takes one credit if there is any, and then Deliver follows. After
	// a false, the receiver calls Attachment.Resume when it has credit again.
	Reserve() bool
	Deliver(Lease)
	// Cancelled says that the queue is gone (ErrNotFound) or the broker closed.
	Cancelled(why error)
}

// AttachOptions are AMQP's consumer settings.
type AttachOptions struct {
	Priority  int
	Prefetch  int // zero: none; a quorum queue enforces it, and otherwise the receiver does
	Exclusive bool
}

// Attachment is a Receiver's place on a queue. Its methods may call the
// receiver, so the caller holds none of the locks that the receiver takes.
type Attachment interface {
	Resume()
	// Detach ends deliveries. Leases stay out until they are settled.
	Detach()
}
