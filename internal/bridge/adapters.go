package bridge

import (
	"context"
	"time"

	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

// Catalog looks up what is declared.
type Catalog interface {
	// Topology lists everything but the built-in exchanges, by name.
	Topology() spec.Topology
	// Queue describes a queue. With use, that renews its lease.
	Queue(name string, use bool) (QueueState, bool)
	// Exchange describes an exchange, and takes no lock.
	Exchange(name string) (spec.Exchange, bool)
	// Policies returns those in force, or nil.
	Policies() spec.Policies
	// Path lists the steps that the router takes for a message.
	Path(env *message.Envelope) []Hop
}

// Server is a broker as a protocol server uses it. It applies none of RabbitMQ's
// access rules (reserved names, exclusive owners, equivalence of arguments).
type Server interface {
	Host
	Catalog

	// Declare and Delete are the Broker's, for full definitions.
	Declare(ctx context.Context, t spec.Topology) error
	Delete(ctx context.Context, t spec.Topology) error
	// EnsureQueue and EnsureExchange create what is absent and return what is
	// there, alike or not.
	EnsureQueue(ctx context.Context, q spec.Queue) (QueueState, error)
	EnsureExchange(ctx context.Context, x spec.Exchange) (spec.Exchange, error)
	// DeleteQueue returns how many messages were ready. Its conditions fail
	// with ErrInUse and ErrNotEmpty.
	DeleteQueue(ctx context.Context, name string, ifUnused, ifEmpty bool) (int, error)
	DeleteExchange(ctx context.Context, name string, ifUnused bool) error

	// Send publishes without waiting for its own commit. The Commit is nil if there
	// is nothing to wait for, and may come with ErrFull when other queues took
	// their copies. A missing queue behind the default exchange is unroutable,
	// and an internal exchange ErrInternal. ctx bounds a wait on a Block queue.
	// p itself is not kept.
	Send(ctx context.Context, p *message.Publishing) (Commit, error)
	// MemoryAlarm is nil unless Limits.MemoryBytes is reached, and is closed once there
	// is room. Send does not refuse for that, so a publisher waits here first.
	MemoryAlarm() <-chan struct{}
	// Take leases the next ready message and counts those left, or returns ErrEmpty.
	Take(ctx context.Context, queue string) (l message.Lease, left int, err error)
	// Attach adds a consumer that is assigned messages as they arrive, the
	// first perhaps before Attach returns. It may fail with ErrExclusive.
	Attach(queue string, r Receiver, o AttachOptions) (Attachment, error)
	// Settle gives leases from Take and Attach one outcome. Those of one queue
	// that stand together settle at once, so requeued ones keep their order.
	Settle(o message.Outcome, leases ...message.Lease)
	// Listen makes a reply address. What is published to it through the default
	// exchange goes to deliver, in the publisher's goroutine, under no lock.
	Listen(deliver func(message.Message)) (address string, stop func())
	// Listening reports whether a reply address is still in use.
	Listening(address string) bool
	// QueueCounts and Published are parts of Stats, and zero for what does not exist.
	QueueCounts(queue string) QueueCounts
	Published(exchange string) uint64
	CountQueues() int
	// Done is closed when the broker is.
	Done() <-chan struct{}
	// Now is the broker's clock.
	Now() time.Time
}

// Admin is a broker as a definitions file changes it.
type Admin interface {
	Catalog
	// DeclareWith declares t, and if that succeeds puts p in force for every queue
	// and exchange, present and future. A spec.Refusal says which part of t is at fault.
	DeclareWith(ctx context.Context, t spec.Topology, p spec.Policies) error
}

// Simulator is a broker as a test steers it.
type Simulator interface {
	Host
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
	spec.Queue
	Ready, Consumers int
	Paused           bool
}

// QueueCounts are some of warren.QueueStats.
type QueueCounts struct {
	Ready, InFlight, Consumers int
	Enqueued, Acked            uint64
}

// Hop is one step of routing, out of Binding.Exchange. If neither Binding.Queue
// nor Binding.ToExchange is set, the message goes no further from there.
type Hop struct {
	spec.Binding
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
	Deliver(message.Lease)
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
