package warren

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/seam"
)

// journal takes changes to a store in the order that they were made in memory,
// so what is stored is always a state that the broker has been in. Each commit
// takes whatever arrived during the last one.
type journal struct {
	store    seam.Store
	broker   *Broker
	sequence atomic.Uint64
	failed   atomic.Pointer[batch]

	// barrier is read-locked by an operation that changes several queues, so that
	// one commit takes all of it.
	barrier sync.RWMutex

	mu      sync.Mutex
	open    *batch // takes new changes
	newest  *batch // that may not have ended
	spare   []seam.Change
	running chan struct{} // closed when the commit loop ends; nil if there is none
}

// batch implements [seam.Commit].
type batch struct {
	changes []seam.Change
	staged  []stagedUpTo
	done    chan struct{}
	err     error

	waiters  atomic.Int32
	released chan struct{} // gets a value when the last waiter has woken
}

type stagedUpTo struct {
	queue *queue
	rank  rank
}

func (b *batch) Done() <-chan struct{} { return b.done }
func (b *batch) Err() error            { return b.err }

// wait returns at once for a nil batch.
func (b *batch) wait(ctx context.Context) error {
	if b == nil {
		return nil
	}
	b.waiters.Add(1)
	defer b.leave()
	if ctx.Done() == nil { // a plain receive costs a third of a select
		<-b.done
		return b.err
	}
	select {
	case <-b.done:
		return b.err
	case <-ctx.Done():
		return errorf("waiting for the store, which may yet keep the change: %w", ctx.Err())
	}
}

func (j *journal) next() uint64 { return j.sequence.Add(1) }

// err is why every write fails, if one has. A nil journal never fails.
func (j *journal) err() error {
	if j == nil || j.failed.Load() == nil {
		return nil
	}
	return j.failed.Load().err
}

// pending returns the batch that ends after every change so far, or nil.
func (j *journal) pending() *batch {
	if j == nil {
		return nil
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.newest
}

// append copies changes into the open batch. If staged names a queue, that is
// told when the batch has ended.
func (j *journal) append(staged stagedUpTo, changes ...seam.Change) *batch {
	j.mu.Lock()
	defer j.mu.Unlock()
	if failed := j.failed.Load(); failed != nil && j.running == nil {
		return failed
	}
	if j.open == nil {
		j.open = &batch{changes: j.spare, done: make(chan struct{}), released: make(chan struct{}, 1)}
		j.newest, j.spare = j.open, nil
	}
	b := j.open
	b.changes = append(b.changes, changes...)
	if last := len(b.staged) - 1; last >= 0 && b.staged[last].queue == staged.queue {
		b.staged[last] = staged
	} else if staged.queue != nil {
		b.staged = append(b.staged, staged)
	}
	if j.running == nil {
		j.running = make(chan struct{})
		j.broker.host.busy.add(1)
		go j.run(j.running)
	}
	return b
}

func (j *journal) run(ended chan struct{}) {
	defer close(ended)
	defer j.broker.host.busy.add(-1)
	for b := j.cut(nil); b != nil; b = j.cut(b.changes) {
		var c chores
		if b.err = j.err(); b.err == nil {
			if err := j.store.Commit(b.changes); err != nil {
				b.err = errorf("the store failed, and takes no more writes until the broker is opened again: %w", err)
				j.failed.Store(b)
				// Nobody waits for an ack, so this may be the only sign.
				c.warn(j.broker, "warren: the store failed, and takes no more writes until the broker is opened again", "error", err)
			}
		}
		for _, s := range b.staged {
			s.queue.committed(s.rank, b.err, &c)
		}
		if c.todo != nil {
			c.todo.run(true) // a logger that published would wait here for itself
		}
		b.finish()
	}
}

// finish ends b, and gives the publishers that it releases a moment to come back.
// Otherwise the quickest would get the next commit to themselves, and the rest
// would wait for two. It blocks rather than yields: on a busy machine a yield
// waits behind every runnable goroutine.
func (b *batch) finish() {
	const longest = time.Millisecond
	several := b.waiters.Load() > 1
	close(b.done)
	if several {
		timer := time.NewTimer(longest)
		defer timer.Stop()
		select {
		case <-b.released:
		case <-timer.C:
		}
	}
}

// leave is the end of a wait for b.
func (b *batch) leave() {
	if b.waiters.Add(-1) == 0 {
		select {
		case b.released <- struct{}{}:
		default:
		}
	}
}

// cut closes the open batch and returns it. If there is none, the loop ends.
func (j *journal) cut(used []seam.Change) *batch {
	const keep = 4096
	clear(used)
	j.barrier.Lock()
	defer j.barrier.Unlock()
	j.mu.Lock()
	defer j.mu.Unlock()
	if cap(used) <= keep {
		j.spare = used[:0]
	}
	b := j.open
	if j.open = nil; b == nil {
		j.running, j.newest = nil, j.failed.Load()
	}
	return b
}

// close commits what is left and closes the store.
func (j *journal) close() error {
	closed := &batch{done: make(chan struct{}), err: errorf("%w", ErrClosed)}
	close(closed.done)
	j.mu.Lock()
	for j.running != nil {
		running := j.running
		j.mu.Unlock()
		<-running
		j.mu.Lock()
	}
	failure := j.err()
	j.failed.Store(closed)
	j.mu.Unlock()
	if err := j.store.Close(); err != nil && failure == nil {
		return errorf("closing the store: %w", err)
	}
	return failure
}
