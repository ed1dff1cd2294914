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

	unconfirmed []*row // oldest first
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
		if failure == nil && room > 0 && r.size > smallBytes && r.unreadable == nil && !p.stopped[r.lane] {
			failure = t.readBody(ctx, r)
		}
		// A store that has failed and healed would let this row overtake.
		if failure = cmp.Or(failure, p.collect(bus)); failure != nil || room <= 0 {
			p.rows, p.full = p.rows[:i], true
			break
		}
		room -= len(r.body)
		failure = p.sendRow(ctx, r, pipeline, bus)
	}
	for len(p.unconfirmed) > 0 && ctx.Err() == nil {
		select {
		case <-p.unconfirmed[0].commit.Done():
		case <-ctx.Done():
		}
		failure = cmp.Or(failure, p.collect(bus))
	}
	for _, r := range p.unconfirmed {
		failure = cmp.Or(failure, p.undo(r, ctx.Err(), bus))
	}
	return failure
}

func (p *page) sendRow(ctx context.Context, r *row, pipeline bridge.Pipeline, bus bridge.Outlet) (err error) {
	switch {
	case p.stopped[r.lane]:
		r.now.hold = r.lane
		return nil
	case r.unreadable != nil:
		return p.note(r, &bridge.Refusal{Cause: r.unreadable}, bus)
	}
	r.message.Body = r.body
	if r.commit, err = pipeline.Send(ctx, &r.message); r.commit != nil {
		p.unconfirmed = append(p.unconfirmed, r)
	}
	return p.note(r, err, bus)
}

// collect takes in the confirms that have come.
func (p *page) collect(bus bridge.Outlet) (failure error) {
	for ; len(p.unconfirmed) > 0; p.unconfirmed = p.unconfirmed[1:] {
		r := p.unconfirmed[0]
		select {
		case <-r.commit.Done():
		default:
			return failure
		}
		if err := r.commit.Err(); err != nil {
			failure = cmp.Or(failure, p.undo(r, err, bus))
		}
	}
	return failure
}

// undo is for a row that the bus took and did not confirm. The copies that some of
// its queues took are in doubt too.
func (p *page) undo(r *row, err error, bus bridge.Outlet) error {
	r.now = r.was
	return p.note(r, err, bus)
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
