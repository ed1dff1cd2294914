// Package journal takes a broker's changes to its Store, in the order that they
// were made in memory, so what is stored is always a state that the broker has
// been in. Each commit takes whatever arrived during the last one.
package journal

import (
	"cmp"
	"context"
	"iter"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/errs"
)

// Journal runs the commit loop. A nil one belongs to a broker in memory: it has
// nothing pending, and never fails.
type Journal struct {
	store    Store
	owner    Owner
	sequence atomic.Uint64
	crowded  atomic.Pointer[chan struct{}] // while the open commit is full; closed when it is cut

	failed    atomic.Pointer[Commit] // has the store's error, while it is failing
	congested atomic.Bool
	held      held // the commit loop's own

	// barrier is read-locked by an operation that one commit must take whole.
	barrier sync.RWMutex

	mu      sync.Mutex // a leaf
	open    *Commit    // takes new changes
	newest  *Commit    // that may not have ended
	spare   []Change
	running chan struct{} // closed when the commit loop ends; nil if there is none
	retry   *time.Timer
	closing bool
	closed  *Commit
}

// commitBytes is the size of a commit at which writers start to wait for the next.
const commitBytes = 4 << 20

// Owner hears from the commit loop, and must not wait for it.
type Owner interface {
	// Busy is given 1 when the loop starts, and -1 when it ends.
	Busy(int64)
	// Failed is called when the store starts to fail.
	Failed(error)
	// Resumed is called when that is over, or else when congestion is.
	Resumed(healed bool)
}

// Staged is a queue whose messages up to some key wait for a commit.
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

// Crowded reports whether Throttle would wait.
func (j *Journal) Crowded() bool { return j != nil && j.crowded.Load() != nil }

// Throttle waits while the next commit is full, which keeps commits bounded and
// a writer that does not wait for them at the disk's pace.
func (j *Journal) Throttle(ctx context.Context) error {
	for j != nil {
		cut := j.crowded.Load()
		if cut == nil {
			break
		}
		select {
		case <-*cut:
		case <-ctx.Done():
			return errs.Errorf("waiting for the store: %w", ctx.Err())
		}
	}
	return nil
}

// Append copies changes into the next commit. If staged names a queue, that is
// told when the commit has ended.
func (j *Journal) Append(staged Staged, changes ...Change) *Commit {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.closed != nil {
		return j.closed
	}
	c := j.opened()
	c.changes = append(c.changes, changes...)
	for i := range changes {
		c.bytes += changes[i].size()
	}
	if c.bytes >= commitBytes && j.crowded.Load() == nil {
		cut := make(chan struct{})
		j.crowded.Store(&cut)
	}
	if last := len(c.staged) - 1; last >= 0 && c.staged[last].Queue == staged.Queue {
		c.staged[last] = staged
	} else if staged.Queue != nil {
		c.staged = append(c.staged, staged)
	}
	return c
}

// size is about what c takes in memory.
func (c *Change) size() int { return 256 + len(c.Record.Body) + c.Record.Envelope.Weight() }

// opened returns the open commit, and makes sure that the loop runs. It is called under mu.
func (j *Journal) opened() *Commit {
	if j.open == nil {
		j.open = &Commit{changes: j.spare, done: make(chan struct{}), released: make(chan struct{}, 1)}
		j.newest, j.spare = j.open, nil
	}
	if j.running == nil {
		j.running = make(chan struct{})
		j.owner.Busy(1)
		go j.run(j.running)
	}
	return j.open
}

func (j *Journal) run(over chan struct{}) {
	defer close(over)
	defer j.owner.Busy(-1)
	var used []Change
	for c := j.cut(nil); c != nil; c = j.cut(used) {
		j.write(c)
		for _, s := range c.staged {
			s.Queue.Committed(s.UpTo, c.err)
		}
		used, c.changes, c.staged = c.changes, nil, nil
		c.finish()
	}
}

func (j *Journal) write(c *Commit) {
	if j.Err() == nil {
		if len(c.changes) == 0 {
			return
		}
		err := j.store.Commit(c.changes)
		if err == nil {
			return
		}
		j.fail(err)
	}
	j.writeWhileFailing(c)
}

// cut closes the open commit and returns it. If there is none, the loop ends.
func (j *Journal) cut(used []Change) *Commit {
	const keep, keepWhileIdle = 4096, 64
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
	if cut := j.crowded.Swap(nil); cut != nil {
		close(*cut)
	}
	j.retryLater() // only now, so that a commit which was open at a failure fails too
	if c == nil {
		j.running, j.newest = nil, j.failed.Load()
		if cap(j.spare) > keepWhileIdle {
			j.spare = nil
		}
	}
	return c
}

// Close commits what is left, with a last try for what is held, and closes the store.
func (j *Journal) Close() error {
	if j == nil {
		return nil
	}
	j.mu.Lock()
	j.closing = true
	if j.retry != nil {
		j.retry.Stop()
	}
	for j.running != nil {
		running := j.running
		j.mu.Unlock()
		<-running
		j.mu.Lock()
	}
	j.closed = ended(errs.Closed())
	j.failed.Store(j.closed)
	j.mu.Unlock()
	if err := cmp.Or(j.writeHeld(), j.store.Close()); err != nil {
		return errs.Errorf("closing the store: %w", err)
	}
	return nil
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

// RemoveMessages removes any number of messages at the store's pace, and returns the last commit.
func (j *Journal) RemoveMessages(keys iter.Seq[uint64]) (last *Commit) {
	for key := range keys {
		_ = j.Throttle(context.Background())
		last = j.Append(Staged{}, Change{Op: RemoveMessage, Record: Record{Key: key}})
	}
	return last
}
