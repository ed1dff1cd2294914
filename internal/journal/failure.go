package journal

import (
	"bytes"
	"maps"
	"slices"
	"time"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/message"
)

// While the store fails, the journal holds the changes and tries again now and then.
// Removals go ahead where that is safe, since they need no room and make some.

const retryEvery = 250 * time.Millisecond

// Err is why the store is failing, if it is, or that the journal is closed.
func (j *Journal) Err() error {
	if j == nil {
		return nil
	}
	if failed := j.failed.Load(); failed != nil {
		return failed.err
	}
	return nil
}

// Congested reports whether the store is failing and so much is held for it that
// no more messages should be moved. [Owner.Resumed] follows.
func (j *Journal) Congested() bool { return j != nil && j.congested.Load() }

func (j *Journal) fail(err error) {
	j.failed.Store(ended(errs.Errorf("the store is failing: %w", err)))
	j.owner.Failed(err)
}

// writeWhileFailing stores what it can, and holds the rest.
func (j *Journal) writeWhileFailing(c *Commit) {
	h := &j.held
	mayGoAhead := h.add(c.changes)
	if c.isRetry && j.probe() == nil && j.writeHeld() == nil {
		j.failed.Store(nil)
		j.congested.Store(false)
		j.owner.Resumed(true)
		return
	}
	c.err = j.Err()
	if len(h.removals) > 0 && j.store.Commit(h.removals) == nil {
		h.removals = nil
	}
	c.removalsStored = mayGoAhead && len(h.removals) == 0
	if h.bytes >= commitBytes {
		j.congested.Store(true)
	} else if h.bytes == 0 && j.congested.Swap(false) {
		j.owner.Resumed(false)
	}
}

// probe finds out whether there is room for a message, and leaves nothing behind.
func (j *Journal) probe() error {
	const size = 64 << 10
	key := j.Next()
	r := Record{Key: key, Content: key, Body: make([]byte, size), Envelope: new(message.Envelope), State: State{Order: key}}
	return j.store.Commit([]Change{{Op: PutMessage, Record: r}, {Op: RemoveMessage, Record: Record{Key: key}}})
}

func (j *Journal) writeHeld() error {
	if changes := j.held.all(); len(changes) > 0 {
		if err := j.store.Commit(changes); err != nil {
			return err
		}
	}
	j.held = held{}
	return nil
}

// retryLater is called under mu.
func (j *Journal) retryLater() {
	if j.retry != nil || j.closing || j.Err() == nil {
		return
	}
	j.retry = time.AfterFunc(retryEvery, func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		if j.retry = nil; !j.closing && j.Err() != nil {
			j.opened().isRetry = true
		}
	})
}

// held is the net effect of the changes that the store has not taken.
type held struct {
	definitions []Change
	messages    map[uint64]Change // puts and updates
	bytes       int               // of the puts
	removals    []Change
	moves       []Change // removals that came with a put, and must not be stored without it
}

// add reports whether the messages that changes remove are gone for good once
// h.removals are stored.
func (h *held) add(changes []Change) (mayGoAhead bool) {
	onlyRemoves := !slices.ContainsFunc(changes, func(c Change) bool { return c.Op == PutMessage })
	undoesPut := false // whose original may be among the moves
	if h.messages == nil {
		h.messages = make(map[uint64]Change)
	}
	for _, c := range changes {
		key := c.Record.Key
		earlier := h.messages[key]
		switch {
		case c.Op == MarkDelivered: // it only counts a crash, and is not worth holding
		case c.Definition != nil:
			h.definitions = append(h.definitions, c)
		case c.Op == PutMessage:
			c.Record.Body = bytes.Clone(c.Record.Body) // a handler may have it before the store does
			h.messages[key] = c
			h.bytes += c.size()
		case c.Op == UpdateMessage && earlier.Op == PutMessage:
			earlier.Record.State = c.Record.State
			h.messages[key] = earlier
		case c.Op == UpdateMessage:
			h.messages[key] = c
		case earlier.Op == PutMessage:
			delete(h.messages, key)
			h.bytes -= earlier.size()
			undoesPut = true
		case onlyRemoves:
			delete(h.messages, key)
			h.removals = append(h.removals, c)
		default:
			delete(h.messages, key)
			h.moves = append(h.moves, c)
		}
	}
	if h.bytes == 0 {
		h.removals, h.moves = append(h.removals, h.moves...), nil
	}
	return onlyRemoves && (!undoesPut || len(h.moves) == 0)
}

func (h *held) all() []Change {
	changes := slices.Clone(h.definitions)
	for _, key := range slices.Sorted(maps.Keys(h.messages)) {
		changes = append(changes, h.messages[key])
	}
	return slices.Concat(changes, h.removals, h.moves)
}
