package journal

import (
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

// Store keeps a broker's durable state. The broker runs the commit loop: it
// calls one method at a time, and never Commit again after one has failed.
//
// Every Key, Content and Order is drawn from one rising sequence, which resumes
// above the greatest that Load reports. Times are Unix nanoseconds.
type Store interface {
	// Load reports every definition in key order, and then every message in key
	// order. It may reuse the Record, but the broker keeps what that points to.
	// A message may outlive its queue; the broker then removes it.
	Load(definition func(Definition), message func(*Record)) error
	// Commit applies changes in order, all or none, and returns once they would
	// survive a power cut. It does not keep the slice.
	Commit(changes []Change) error
	Close() error
}

// Change is one write.
type Change struct {
	Op         Op
	Definition *Definition // for the two definition ops
	Record     Record      // for the three message ops
}

// Op is the kind of a Change.
type Op uint8

// The ops.
const (
	PutDefinition    Op = iota + 1 // adds it, or replaces the one with its Key
	RemoveDefinition               // only Key is set
	PutMessage
	UpdateMessage // only Key, Content and State are set
	RemoveMessage // only Key and Content are set
)

// Definition is one of an exchange, a queue or a binding.
type Definition struct {
	Key      uint64
	Exchange *spec.Exchange
	Queue    *spec.Queue
	Binding  *spec.Binding
	Paused   bool // of a queue
	Expired  bool // of a queue that remains only for its dead letters
}

// Record is one queue's copy of a message.
type Record struct {
	Key   uint64
	Queue uint64 // its queue's Definition.Key
	// Content is the same for copies with the same Body, Envelope and Priority.
	// They are all put in one commit.
	Content  uint64
	Body     []byte
	Envelope *message.Envelope // without Details.Wire and Details.Cause
	Priority uint8
	State
}

// State is what changes about a message while it is in one queue.
type State struct {
	Order    uint64   // its place among the queue's messages
	Due      int64    // when its delay or retry ends or ended; zero: it had none
	Expires  int64    // zero: never; negative: now or never
	Failures int      // attempts used up
	Error    string   // the handler's last
	Served   []string // for Parked: the queues that have their copy already
	Phase    Phase
}

// Phase is where in its queue a stored message is.
type Phase uint8

// The phases.
const (
	Ready    Phase = iota // or in flight
	Delayed               // takes a new place at Due
	Retrying              // returns to its place at Due
	Parked                // a dead letter that its target has not taken
)
