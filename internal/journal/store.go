package journal

import (
	"context"
	"io"

	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

// Store keeps a broker's durable state. Load comes first, once. After it, Read,
// Note and Backup may run on any goroutines, beside each other and Commit. Once
// Close has begun they may fail with warren.ErrClosed. No method keeps a slice
// that it is given.
//
// Every Key, Content and Order is drawn from one rising sequence, which resumes
// above the greatest that Load reports. Times are Unix nanoseconds.
type Store interface {
	// Load reports every definition in key order, and then every message in key
	// order. It checks as it goes, so what it reports counts only if it returns
	// nil. A message may outlive its queue; the broker then removes it.
	Load(definition func(Definition), summary func(*Summary)) error

	// Read calls visit, in no set order, once for each of keys that names a
	// committed message, and skips the others. The body is the caller's own.
	// Messages may share an envelope. The store holds no lock during visit.
	Read(keys []uint64, visit func(key uint64, body []byte, envelope *message.Envelope)) error

	// Commit applies changes in order, all or none, and returns once they and
	// all earlier notes would survive a power cut.
	//
	// After an error the store goes on without the changes, though a crash before
	// the next successful Commit may bring them back. Commit may be called again,
	// with the same changes or others, and succeeds once the cause has gone.
	//
	// A commit that only removes and marks needs no room on the disk. If the disk
	// is full, thousands of changes are stored in parts, in order, and marks may
	// be forgotten.
	Commit(changes []Change) error

	// Note marks and removes committed messages without a sync, and never waits
	// for one. The changes outlive the process, but a power cut before the next
	// Commit may undo any of them. After an error they are not applied, so a
	// removal then has to be committed.
	//
	// Changes to a message take effect in the order of the calls. If a Note and a
	// Commit overlap, either may count as the later.
	Note(changes []Change) error

	// Backup writes a file that holds the state after one commit, no earlier than
	// the last that had returned. A slow w holds up no other method.
	Backup(ctx context.Context, w io.Writer) error

	// Close stores the last notes. It releases the store even if it fails.
	Close() error
}

// Change is one write.
type Change struct {
	Op         Op
	Definition *Definition // for the two definition ops
	Record     Record      // for the others
}

// Op is the kind of a Change.
type Op uint8

// The ops. One that names something which is not there does nothing.
const (
	PutDefinition    Op = iota + 1 // adds it, or replaces the one with its Key
	RemoveDefinition               // only Key is set
	PutMessage
	UpdateMessage // replaces the whole State; only Key and State are read
	RemoveMessage // only Key is read
	MarkDelivered // sets State.InFlight; only Key is read
)

// Definition is one of an exchange, a queue, a binding or a schedule.
type Definition struct {
	Key      uint64
	Exchange *spec.Exchange
	Queue    *spec.Queue
	Binding  *spec.Binding
	Schedule *Schedule
	Paused   bool // of a queue
	Expired  bool // of a queue that remains only for its dead letters
}

// Schedule is what a recurring message remembers.
type Schedule struct {
	Name string
	Last int64 // when it last fired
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

// Summary is what Load reports of a message. It is reused for the next one, and
// so are the bytes of ID and Group. The broker may keep Error and Served.
type Summary struct {
	Key, Queue uint64
	Content    uint64 // as it was put if copies share it, and otherwise perhaps Key
	Size       int    // of the body
	Priority   uint8
	ID, Group  []byte
	State
}

// State is what changes about a message while it is in one queue.
type State struct {
	Order    uint64   // its place among the queue's messages
	Due      int64    // when its delay or retry ends or ended; if it had none, zero or minus the Unix second at which it became ready
	Expires  int64    // zero: never; negative: now or never
	Failures int      // attempts used up
	Error    string   // the handler's last
	Served   []string // for Parked: the queues that have their copy already
	Crashes  int      // how often the process has died while it was in flight
	InFlight bool     // it was delivered, and has not been settled
	Phase    Phase
}

// Phase is where in its queue a stored message is.
type Phase uint8

// The phases.
const (
	Ready    Phase = iota // or in flight
	Delayed               // joins the back at Due
	Retrying              // likewise, and has been delivered before
	Parked                // a dead letter that its target has not taken
	Done                  // only its ID is left, with no body, until Expires
)
