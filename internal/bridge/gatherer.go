package bridge

import (
	"context"

	"github.com/warren/warren/internal/message"
)

// Batcher is a Transport whose workers can take many messages at once.
type Batcher interface {
	// ConsumeBatches is Consume for a spec that has a Batch.
	ConsumeBatches(ctx context.Context, spec ConsumeSpec) (Gatherer, error)
}

// Lapsing is a lease that its transport can take back.
type Lapsing interface {
	// Lapsed reports whether the message is in its queue again, and needs no settling.
	Lapsed() bool
}

// Grouping is a Gatherer that has groups.
type Grouping interface {
	// Starting comes just before a worker's handler gets leases.
	Starting(worker int, leases []message.Lease)
}

// Gatherer is a Consumer whose workers call Gather in place of Next. Any of them
// may settle a lease.
type Gatherer interface {
	Consumer
	// Gather waits as Next does, and appends up to most of the messages that are
	// ready. A Suspect is the last. After a Nudge it may append none.
	Gather(worker int, to []message.Lease, most int) ([]message.Lease, error)
	// Nudge has one Gather return: one that waits, whose worker is awake by the time
	// that Nudge returns, or else the next.
	Nudge()
	// Ack acknowledges leases, which must not be touched afterwards.
	Ack(leases []message.Lease) error
}
