package handler

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/warren/warren/internal/errs"
)

// Gauge counts work in progress, for callers who wait until there is none.
type Gauge struct {
	count   atomic.Int64
	watched atomic.Bool

	mu   sync.Mutex
	zero chan struct{}
}

// Add changes the count.
func (g *Gauge) Add(n int64) {
	if g.count.Add(n) != 0 || !g.watched.Load() {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	// A watcher may have come since, with new work.
	if g.zero != nil && g.count.Load() == 0 {
		close(g.zero)
		g.zero = nil
		g.watched.Store(false)
	}
}

// wait returns once the count has been zero, or ErrClosed if closed comes first.
func (g *Gauge) wait(ctx context.Context, closed <-chan struct{}) error {
	g.mu.Lock()
	if g.zero == nil {
		g.zero = make(chan struct{})
	}
	zero := g.zero
	g.watched.Store(true)
	g.mu.Unlock()
	// This also releases others who waited only for this caller.
	g.Add(0)
	select {
	case <-zero:
		return nil
	default:
	}
	select {
	case <-zero:
		return nil
	case <-closed:
		return errs.Closed()
	case <-ctx.Done():
		return ctx.Err()
	}
}
