// Package journal takes a broker's changes to its Store, in the order that they
// were made in memory, so what is stored is always a state that the broker has
// been in. Each commit takes whatever arrived during the last one.
package journal

import (
	"sync"
	"sync/atomic"

	"github.com/warren/warren/internal/errs"
)

// Journal runs the commit loop. A nil one belongs to a broker in memory: it has
// nothing pending, and never fails.
type Journal struct {
	store    Store
	owner    Owner
	sequence atomic.Uint64
	failed   atomic.Pointer[Commit]

	// barrier is read-locked by an operation that one commit must take whole.
	barrier sync.RWMutex

	mu      sync.Mutex // a leaf
	open    *Commit    // takes new changes
	newest  *Commit    // that may not have ended
	spare   []Change
	running chan struct{} // closed when the commit loop ends; nil if there is none
}

// Owner hears from the commit loop, and must not wait for it.
type Owner interface {
	// Busy is given 1 when the loop starts, and -1 when it ends.
	Busy(int64)
	// Failed is called once, for the commit after which the store takes no more.
	Failed(error)
}

// Staged is a queue whose messages up to some place wait for a commit.
type Staged struct {
	Queue interface{ Committed(upTo uint64, err error) }
	UpTo  uint64
}

// New returns a journal for store.
func New(store Store, owner Owner) *Journal { return &Journal{store: store, owner: owner} }

// Store returns the store, or nil for a nil journal.
func (j *Journal) Store() Store {
	if j == nil {
		return nil
	}
	return j.store
}

// Resume has the sequence go on from the greatest number that the store holds.
func (j *Journal) Resume(last uint64) { j.sequence.Store(last) }

// Next returns the next number of the sequence.
func (j *Journal) Next() uint64 { return j.sequence.Add(1) }

// Err is why every write fails, if one has.
func (j *Journal) Err() error {
	if j == nil || j.failed.Load() == nil {
		return nil
	}
	return j.failed.Load().err
}

// Atomically has one commit take all the changes that f makes. It does not nest.
func (j *Journal) Atomically(f func()) {
	if j != nil {
		j.barrier.RLock()
		defer j.barrier.RUnlock()
	}
	f()
}

// Exclusively runs f while no other goroutine is in Atomically.
func (j *Journal) Exclusively(f func()) {
	if j != nil {
		j.barrier.Lock()
		defer j.barrier.Unlock()
	}
	f()
}

// Pending returns the commit that ends after every change so far, or nil.
func (j *Journal) Pending() *Commit {
	if j == nil {
		return nil
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.newest
}

// Append copies changes into the next commit. If staged names a queue, that is
// told when the commit has ended.
func (j *Journal) Append(staged Staged, changes ...Change) *Commit {
	j.mu.Lock()
	defer j.mu.Unlock()
	if failed := j.failed.Load(); failed != nil && j.running == nil {
		return failed
	}
	if j.open == nil {
		j.open = &Commit{changes: j.spare, done: make(chan struct{}), released: make(chan struct{}, 1)}
		j.newest, j.spare = j.open, nil
	}
	c := j.open
	c.changes = append(c.changes, changes...)
	if last := len(c.staged) - 1; last >= 0 && c.staged[last].Queue == staged.Queue {
		c.staged[last] = staged
	} else if staged.Queue != nil {
		c.staged = append(c.staged, staged)
	}
	if j.running == nil {
		j.running = make(chan struct{})
		j.owner.Busy(1)
		go j.run(j.running)
	}
	return c
}

func (j *Journal) run(ended chan struct{}) {
	defer close(ended)
	defer j.owner.Busy(-1)
	for c := j.cut(nil); c != nil; c = j.cut(c.changes) {
		j.write(c)
		for _, s := range c.staged {
			s.Queue.Committed(s.UpTo, c.err)
		}
		c.finish()
	}
}

func (j *Journal) write(c *Commit) {
	if c.err = j.Err(); c.err != nil {
		return
	}
	if err := j.store.Commit(c.changes); err != nil {
		c.err = errs.Errorf("the store failed, and takes no more writes until the broker is opened again: %w", err)
		j.failed.Store(c)
		j.owner.Failed(err)
	}
}

// cut closes the open commit and returns it. If there is none, the loop ends.
func (j *Journal) cut(used []Change) *Commit {
	const keep = 4096
	clear(used)
	j.barrier.Lock()
	defer j.barrier.Unlock()
	j.mu.Lock()
	defer j.mu.Unlock()
	if cap(used) <= keep {
		j.spare = used[:0]
	}
	c := j.open
	j.open = nil
	if c == nil {
		j.running, j.newest = nil, j.failed.Load()
	}
	return c
}

// Close commits what is left and closes the store.
func (j *Journal) Close() error {
	if j == nil {
		return nil
	}
	closed := &Commit{done: make(chan struct{}), err: errs.Closed()}
	close(closed.done)
	j.mu.Lock()
	for j.running != nil {
		running := j.running
		j.mu.Unlock()
		<-running
		j.mu.Lock()
	}
	failure := j.Err()
	j.failed.Store(closed)
	j.mu.Unlock()
	if err := j.store.Close(); err != nil && failure == nil {
		return errs.Errorf("closing the store: %w", err)
	}
	return failure
}

// PutDefinition stores d, under a new key if it has none, and returns that key. A
// nil Journal returns zero.
func (j *Journal) PutDefinition(d *Definition) uint64 {
	if j == nil {
		return 0
	}
	if d.Key == 0 {
		d.Key = j.Next()
	}
	j.Append(Staged{}, Change{Op: PutDefinition, Definition: d})
	return d.Key
}

// RemoveDefinition does nothing for a key of zero.
func (j *Journal) RemoveDefinition(key uint64) {
	if key != 0 {
		j.Append(Staged{}, Change{Op: RemoveDefinition, Definition: &Definition{Key: key}})
	}
}
