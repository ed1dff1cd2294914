package outbox

import (
	"hash/fnv"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

// A row's hold says what it waits in line with: its own ID if with nothing, or
// else its lane. Rows of one hold are tried in order, until one fails.
const (
	fresh     = 0       // it has not had to wait
	firstLane = 1 << 62 // above every ID
)

// row is one message, from when it is read until its result is stored.
type row struct {
	id       int64
	was, now rowState
	size     int
	body     []byte // nil while a large one is unread

	message    message.Publishing
	unreadable error
	lane       int64

	commit    bridge.Commit
	published bool
}

// rowState is the columns that a failure changes.
type rowState struct {
	hold              int64
	envelope, failure string
}

// decode shares the envelope of the previous row if it is the same, as it often is.
func (r *row) decode(previous *row) {
	if previous.message.Envelope != nil && previous.was.envelope == r.was.envelope {
		r.message, r.unreadable = previous.message, previous.unreadable
	} else {
		r.message, r.unreadable = decodeEnvelope(r.was.envelope)
	}
	if r.lane = laneOf(r.message.Envelope); r.unreadable != nil && r.message.Envelope.Group == "" {
		r.lane = r.id
	}
}

// laneOf stands for a message's group or, if it has none, its exchange and key.
// It is stored, so it must not change.
func laneOf(env *message.Envelope) int64 {
	name := "group\x00" + env.Group
	if env.Group == "" {
		name = "route\x00" + env.Exchange + "\x00" + env.Key
	}
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(name))
	return int64(firstLane | hash.Sum64()%firstLane)
}

// refuse holds r. Without a group it holds up only messages that would fail too,
// which costs them nothing and keeps their order.
func (r *row) refuse(why *bridge.Refusal) {
	r.now.hold, r.now.failure = r.id, escape(errs.Text(why))
	if r.message.Envelope.Group != "" || why.OfRoute {
		r.now.hold = r.lane
	}
	if why.Queues != nil {
		rest := r.message
		rest.Queues = spec.Some(why.Queues)
		if envelope, err := encodeEnvelope(&rest); err == nil {
			r.now.envelope = envelope
		}
	}
}
