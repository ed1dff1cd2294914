package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/errs"
)

const (
	// After a sign of work, each wait is half the time since, until the relay is idle.
	shortestPoll = time.Millisecond
	eagerFor     = 500 * time.Millisecond
	idlePoll     = time.Second

	lingerFor   = 25 * time.Millisecond // a turn outlasts its work, since a claim costs a commit
	longestRest = 8 * time.Millisecond
	closeGrace  = 2 * time.Second // for a page's confirms, and as much again to store its results
)

// relay moves rows to the bus, in turns for which it holds the lease. A row is
// deleted only once the bus has confirmed it. One goroutine owns a relay.
type relay struct {
	table *table
	bus   bridge.Outlet
	lease *lease
	wake  <-chan struct{}

	sweep        sweep
	someHeld     bool
	activeAt     time.Time // of the last sign of work
	failingSince time.Time // zero while all is well
	unsettled    error     // why a page's results could not be stored before the end
}

func newRelay(t *table, bus bridge.Outlet, wake <-chan struct{}) *relay {
	return &relay{table: t, bus: bus, lease: newLease(t), wake: wake, sweep: sweep{movedAt: time.Now()}}
}

// run relays until ctx ends or the bus takes no more.
func (r *relay) run(ctx context.Context) error {
	for ctx.Err() == nil {
		swept, err := r.poll(ctx)
		switch {
		case errors.Is(err, errs.ErrClosed):
			return r.unsettled
		case err != nil:
			r.backOff(ctx, err)
			continue
		}
		r.failingSince = time.Time{}
		wait := r.pollWait()
		if swept && r.someHeld {
			wait = min(wait, r.sweep.wait())
		}
		r.pause(ctx, wait)
	}
	return r.unsettled
}

// poll takes a turn if there is work. It reports whether held rows are this
// relay's to see to, and not those of another that has the lease.
func (r *relay) poll(ctx context.Context) (ours bool, _ error) {
	seen, err := r.table.look(ctx)
	if err != nil {
		return false, err
	}
	r.someHeld = seen.someHeld
	if free := r.lease.isFree(seen); !free || !seen.someFresh && !r.sweepIsDue() {
		if seen.holder == r.lease.id { // the last release failed
			err = r.lease.release(ctx)
		}
		return free, err
	}
	// Closing must not cut off a claim that may have been made, nor what follows a publish.
	sending, cancelSending := withGrace(ctx, closeGrace)
	defer cancelSending()
	storing, cancelStoring := withGrace(sending, closeGrace)
	defer cancelStoring()
	if claimed, err := r.lease.claim(sending); !claimed {
		return false, err
	}
	ctx, endTurn := context.WithCancel(ctx)
	defer endTurn()
	done, kept := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(kept)
		defer endTurn()
		r.lease.keep(storing, done)
	}()
	err = r.work(turn{ctx, sending, storing})
	close(done)
	<-kept
	return true, cmp.Or(err, r.lease.release(storing))
}

// turn is the contexts of a page's three steps. On Close they end one after the other.
type turn struct{ reading, sending, storing context.Context }

// withGrace returns a context that ends d after ctx does.
func withGrace(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		sleep(later, d, nil)
		cancel()
	})
	return later, func() { stop(); cancel() }
}

// work relays until there has been nothing to do for a while.
func (r *relay) work(t turn) error {
	for {
		began := time.Now()
		first, err := r.relayFresh(t)
		took := time.Since(began)
		if err == nil && r.sweepIsDue() {
			err = r.relayHeld(t)
		}
		switch {
		case t.reading.Err() != nil:
			return nil
		case err != nil:
			return err
		}
		r.failingSince = time.Time{}
		switch {
		case first.full || r.sweep.running:
		case len(first.rows) > 0:
			// Rows gather meanwhile, so that the relay takes few of the database's commits.
			sleep(t.reading, min(8*took, longestRest), nil)
		case time.Since(r.activeAt) < lingerFor:
			r.pause(t.reading, r.pollWait())
		default:
			return nil
		}
	}
}

func (r *relay) sweepIsDue() bool { return r.sweep.running || r.someHeld && r.sweep.wait() <= 0 }

func (r *relay) relayFresh(t turn) (*page, error) {
	rows, err := r.table.fresh(t.reading)
	p := newPage(rows)
	if err == nil && r.someHeld {
		err = p.stopHeldLanes(t.reading, r.table)
	}
	if err != nil {
		return nil, err
	}
	err = r.deliver(t, p)
	if p.holdsMore() {
		r.someHeld = true
		r.sweep.noteMove()
	}
	return p, err
}

func (r *relay) relayHeld(t turn) error {
	began := time.Now()
	rows, err := r.table.heldAfter(t.reading, r.sweep.after)
	if err != nil {
		return err
	}
	p := newPage(rows)
	if err := r.deliver(t, p); err != nil {
		return err
	}
	r.sweep.advance(p, time.Since(began))
	return nil
}

// deliver sends a page, and stores its results however long the database takes,
// since reading on without that would repeat its messages.
func (r *relay) deliver(t turn, p *page) error {
	if len(p.rows) == 0 {
		return nil
	}
	failure := p.send(t.sending, r.table, r.bus)
	for p.changed() {
		err := r.table.settle(t.storing, p.rows)
		if err == nil {
			r.activeAt = time.Now()
			break
		}
		if t.storing.Err() != nil {
			r.unsettled = errs.Errorf("the outbox could not mark up to %d rows as published, so they will be again: %w", len(p.rows), err)
			return err
		}
		r.backOff(t.storing, fmt.Errorf("deleting published rows: %w", err))
	}
	return failure
}

func (r *relay) pollWait() time.Duration {
	if quiet := time.Since(r.activeAt); quiet < eagerFor {
		return max(quiet/2, shortestPoll)
	}
	return idlePoll
}

// pause ends early if a transaction does.
func (r *relay) pause(ctx context.Context, d time.Duration) {
	if !sleep(ctx, d, r.wake) {
		r.activeAt = time.Now()
	}
}

// backOff waits after a failure, and logs one that lasts. A brief one, such as
// SQLite's being busy, is no news.
func (r *relay) backOff(ctx context.Context, err error) {
	if r.failingSince.IsZero() {
		r.failingSince = time.Now()
	}
	failing := time.Since(r.failingSince)
	if ctx.Err() == nil && (failing >= idlePoll || errors.Is(err, context.DeadlineExceeded)) {
		r.bus.LogRepeated("warren: the outbox cannot relay, and keeps trying", "error", err)
	}
	sleep(ctx, min(max(failing/2, shortestPoll), idlePoll), nil)
}
