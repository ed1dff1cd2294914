package bridge

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
)

// Inspector is a broker as a dashboard looks at it. The functions that it is given
// may run under a queue's lock, so they must be quick and not call the broker.
type Inspector interface {
	Catalog
	Logger() *slog.Logger
	// Now is the broker's clock.
	Now() time.Time
	// Schedules lists those that are running, by name.
	Schedules() []Schedule

	// Browse shows visit a queue's waiting messages in Peek's order: up to n ready
	// ones, n held ones and n parked ones. With an id it shows up to n that have it,
	// for which it reads the whole queue unless that HasIndex.
	Browse(queue, id string, n int, visit func(Waiting)) error
	HasIndex(queue string) bool
	// List shows the messages that follow a position in its place: up to n, and as
	// many as are quick to read. It returns the position to go on from.
	List(queue string, after Position, n int, visit func(*Waiting)) (last Position, more bool, err error)
	// Look shows the message at a position, if it still waits there.
	Look(queue string, at Position, visit func(*Waiting)) error
	// Parked counts the dead letters that a queue has tried in vain to pass on.
	Parked(queue string) int

	// Inject is Publish for bytes, and names the queues that took a copy. Some may
	// have, though there is an error.
	Inject(ctx context.Context, p *message.Publishing) (took []string, err error)
	// CancelAll is Broker.Cancel with a count.
	CancelAll(ctx context.Context, queue, id string) (int, error)
	// RedriveChosen is Broker.Redrive for the letters that chosen accepts.
	RedriveChosen(ctx context.Context, queue string, chosen func(*Waiting) bool, ids ...string) (int, error)
	// DiscardChosen removes the messages that have died before and that chosen accepts.
	DiscardChosen(ctx context.Context, queue string, chosen func(*Waiting) bool) (int, error)
}

// Schedule is a running one.
type Schedule struct {
	Name, Exchange, Key string
	Next                time.Time // it has passed while the message cannot be published
	Err                 error     // why it cannot
}

// Place is a part of a queue that has an order of its own.
type Place uint8

// The places, and their orders.
const (
	InFlight    Place = iota // longest first, and only MostInFlight of them
	Ready                    // in delivery order
	BehindGroup              // by priority and age
	Held                     // delayed or retrying, by due time
	Parked                   // in order of death
	Staged                   // until their commit, by age
)

// MostInFlight is how many of a queue's messages in flight can be listed.
const MostInFlight = 1000

// Position stays valid while messages come and go. With only a Place, it is the start of that.
type Position struct {
	Place Place
	Rank  uint64
	Time  int64 // Unix nanoseconds: when a held message is due, or one in flight was taken
}

// Waiting is a message in its queue. Its body is not a copy, and is nil in flight.
type Waiting struct {
	message.Message
	Position Position
	Phase    journal.Phase
	Error    string        // the handler's last
	Expires  int64         // Unix nanoseconds; zero if never, or if its TTL has yet to start
	TTL      time.Duration // that has yet to start
}

// Explain puts the hop of a message with that key into words.
func (hop Hop) Explain(key string) string {
	var step string
	switch {
	case hop.Exchange == "":
		step = fmt.Sprintf("the default exchange routes by name to queue %q", hop.Queue)
	case hop.Alternate:
		step = fmt.Sprintf("exchange %q has no binding that matches the message with key %q, so it goes to the alternate exchange %q", hop.Exchange, key, hop.ToExchange)
	case hop.Queue == "" && hop.ToExchange == "":
		return fmt.Sprintf("exchange %q has no binding that matches the message with key %q, and no alternate exchange", hop.Exchange, key)
	default:
		step = fmt.Sprintf("exchange %q: the binding", hop.Exchange)
		if hop.Key != "" {
			step += fmt.Sprintf(" %q", hop.Key)
		}
		if len(hop.Args) > 0 {
			step += " with arguments " + message.Literal(hop.Args)
		}
		if hop.Queue != "" {
			step += fmt.Sprintf(" matches and leads to queue %q", hop.Queue)
		} else {
			step += fmt.Sprintf(" matches and leads to exchange %q", hop.ToExchange)
		}
	}
	switch {
	case hop.Missing:
		step += ", which does not exist"
	case hop.Repeat:
		step += ", which the message has reached already"
	}
	return step
}
