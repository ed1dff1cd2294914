package journal

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/errs"
)

// Commit is one write to the store. Commits end in the order that they began.
type Commit struct {
	changes []Change
	staged  []Staged
	bytes   int
	isRetry bool
	done    chan struct{}
	err     error

	removalsStored bool       // in spite of err
	parts          [2]*Commit // if it stands for two others

	waiters  atomic.Int32
	released chan struct{} // gets a value when the last waiter has woken
}

// Done is closed when the commit has ended.
func (c *Commit) Done() <-chan struct{} { return c.done }

// Err is valid once Done is closed. It is nil if the store has all changes up to these.
func (c *Commit) Err() error {
	if first, last := c.parts[0], c.parts[1]; first != nil {
		return cmp.Or(first.Err(), last.Err())
	}
	return c.err
}

func ended(err error) *Commit {
	c := &Commit{done: make(chan struct{}), err: err}
	close(c.done)
	return c
}

// Both returns a commit that ends with last, and fails if either does. Each may be nil.
func Both(first, last *Commit) *Commit {
	if first == nil || last == nil || first == last {
		return cmp.Or(last, first)
	}
	return &Commit{done: last.done, parts: [2]*Commit{first, last}}
}

// WaitForRemovals is Wait for a caller who only removed messages, which even a full disk allows.
func (c *Commit) WaitForRemovals(ctx context.Context) error {
	err := c.Wait(ctx)
	if err != nil && ctx.Err() == nil && c.removalsStored {
		return nil
	}
	return err
}

// Wait returns the commit's error, or ctx's. It returns at once for a nil Commit.
func (c *Commit) Wait(ctx context.Context) error {
	if c == nil {
		return nil
	}
	c.waiters.Add(1)
	defer c.leave()
	if ctx.Done() == nil { // a plain receive costs a third of a select
		<-c.done
		return c.Err()
	}
	select {
	case <-c.done:
		return c.Err()
	case <-ctx.Done():
		return errs.Errorf("waiting for the store, which may yet keep the change: %w", ctx.Err())
	}
}

func (c *Commit) leave() {
	if c.waiters.Add(-1) == 0 {
		select {
		case c.released <- struct{}{}:
		default:
		}
	}
}

// finish ends c, and gives the publishers that it releases a moment to come back.
// Otherwise the quickest would get the next commit to themselves, and the rest
// would wait for two. It blocks rather than yields: on a busy machine a yield
// waits behind every runnable goroutine.
func (c *Commit) finish() {
	const longest = time.Millisecond
	several := c.waiters.Load() > 1
	close(c.done)
	if several {
		timer := time.NewTimer(longest)
		defer timer.Stop()
		select {
		case <-c.released:
		case <-timer.C:
		}
	}
}
