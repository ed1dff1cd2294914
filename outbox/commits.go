package outbox

import (
	"context"
	"database/sql"
	"errors"
	"maps"
	"reflect"
	"sync"
	"time"
)

const (
	watchEvery = time.Millisecond
	watchFor   = time.Minute // since its last publish; a transaction may never be ended
)

// commits tells the relay when rows may be about to appear. database/sql has no
// hook for a commit, but a transaction will say whether it is over.
type commits struct {
	ended chan struct{}
	begun chan struct{}

	mu   sync.Mutex
	open map[transaction]time.Time // by its last publish; nil once the watch is over
}

// transaction is a *sql.Tx, or a type that embeds one.
type transaction interface {
	StmtContext(context.Context, *sql.Stmt) *sql.Stmt
}

// isOver costs no trip to the database: a transaction refuses a statement that is
// not its database's, but first says ErrTxDone if Commit or Rollback has been called.
func isOver(tx transaction) bool {
	return errors.Is(tx.StmtContext(context.Background(), new(sql.Stmt)).Close(), sql.ErrTxDone)
}

func newCommits() *commits {
	return &commits{ended: make(chan struct{}, 1), begun: make(chan struct{}, 1), open: make(map[transaction]time.Time)}
}

// expect notes that in has written a row.
func (c *commits) expect(in Execer) {
	tx, ok := in.(transaction)
	if !ok || !reflect.ValueOf(tx).Comparable() {
		signal(c.ended) // for all that can be known
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.open != nil {
		c.open[tx] = time.Now()
		signal(c.begun)
	}
}

// watch runs until ctx ends, and sleeps while no transaction is open.
func (c *commits) watch(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case <-c.begun:
			for sleep(ctx, watchEvery, nil) && c.check() {
				continue
			}
		case <-ctx.Done():
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.open = nil
}

// check forgets the transactions that are over, and reports whether any are left.
func (c *commits) check() (someOpen bool) {
	c.mu.Lock()
	open := maps.Clone(c.open) // asking may wait for a rollback, and publishers must not
	c.mu.Unlock()
	for tx, published := range open {
		if !isOver(tx) && time.Since(published) < watchFor {
			someOpen = true
			continue
		}
		c.mu.Lock()
		delete(c.open, tx)
		c.mu.Unlock()
		signal(c.ended)
	}
	return someOpen
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// sleep reports whether d passed, with no word from ctx or wake.
func sleep(ctx context.Context, d time.Duration, wake <-chan struct{}) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-wake:
	case <-ctx.Done():
	}
	return false
}
