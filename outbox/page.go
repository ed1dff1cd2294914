package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/warren/warren/internal/bridge"
)

// busTimeout is how long a page may wait for the bus. After that another relay,
// whose bus may be up, gets a chance.
const busTimeout = 30 * time.Second

// page is rows that are sent together, and settled in one commit.
type page struct {
	rows    []*row
	full    bool           // more may follow
	stopped map[int64]bool // holds whose rows must wait
}

func newPage(rows []*row) *page {
	previous := new(row)
	for _, r := range rows {
		r.decode(previous)
		previous = r
	}
	return &page{rows: rows, full: len(rows) == pageRows, stopped: make(map[int64]bool)}
}

// stopHeldLanes finds which of the page's lanes have held rows. Each answer rules
// out all lanes up to it, so a few holds cost a few queries.
func (p *page) stopHeldLanes(ctx context.Context, t *table) error {
	lanes := make([]int64, len(p.rows))
	for i, r := range p.rows {
		lanes[i] = r.lane
	}
	for slices.Sort(lanes); len(lanes) > 0; {
		hold, found, err := t.nextHold(ctx, lanes[0])
		if !found {
			return err
		}
		p.stopped[hold] = true
		lanes = slices.DeleteFunc(lanes, func(lane int64) bool { return lane <= hold })
	}
	return nil
}

// send publishes the rows in order, and only then waits for the bus to confirm them.
// After an error of the bus or the database, the rows that got no result are as they were.
func (p *page) send(ctx context.Context, t *table, bus bridge.Outlet) (failure error) {
	ctx, cancel := context.WithTimeout(ctx, busTimeout)
	defer cancel()
	pipeline, room := bus.Pipeline(ctx), pageBytes
	for i, r := range p.rows {
		if room <= 0 || failure != nil {
			p.rows, p.full = p.rows[:i], true
			break
		}
		switch {
		case p.stopped[r.lane]:
			r.now.hold = r.lane
			continue
		case r.unreadable != nil:
			failure = p.note(r, &bridge.Refusal{Cause: r.unreadable}, bus)
			continue
		case r.size > smallBytes:
			if failure = t.readBody(ctx, r); failure != nil {
				continue
			}
			room -= r.size
		}
		r.message.Body = r.body
		var err error
		r.commit, err = pipeline.Send(ctx, &r.message)
		failure = p.note(r, err, bus)
	}
	for _, r := range p.rows {
		if r.commit == nil {
			continue
		}
		if err := await(ctx, r.commit); err != nil {
			r.now = r.was // the copies that some queues took are in doubt too
			failure = cmp.Or(failure, p.note(r, err, bus))
		}
	}
	return failure
}

// note gives r its result, and returns an error that is not r's own.
func (p *page) note(r *row, err error, bus bridge.Outlet) error {
	var refusal *bridge.Refusal
	switch r.published = err == nil; {
	case err == nil:
		return nil
	case !errors.As(err, &refusal):
		return fmt.Errorf("publishing: %w", err)
	}
	r.refuse(refusal)
	p.stopped[r.now.hold] = true
	env := r.message.Envelope
	bus.LogRepeated("warren: an outbox row was not published, and is kept to be tried again",
		"row", r.id, "exchange", env.Exchange, "key", env.Key, "id", env.ID, "group", env.Group, "error", refusal.Cause)
	return nil
}

// await prefers a result that has come to the end of ctx.
func await(ctx context.Context, commit bridge.Commit) error {
	select {
	case <-commit.Done():
	case <-ctx.Done():
	}
	select {
	case <-commit.Done():
		return commit.Err()
	default:
		return ctx.Err()
	}
}

// changed reports whether any row was published, or has a new state.
func (p *page) changed() bool {
	return slices.ContainsFunc(p.rows, func(r *row) bool { return r.published || r.now != r.was })
}

// moved reports whether any row was published, or changed its hold.
func (p *page) moved() bool {
	return slices.ContainsFunc(p.rows, func(r *row) bool { return r.published || r.now.hold != r.was.hold })
}

// holdsMore reports whether a fresh row is now held.
func (p *page) holdsMore() bool {
	return slices.ContainsFunc(p.rows, func(r *row) bool { return r.was.hold == fresh && r.now.hold != fresh })
}
