package outbox

import (
	"context"
	"math"
	"math/rand/v2"
	"time"
)

const (
	beatEvery = 500 * time.Millisecond
	leaseTime = 3 * time.Second // a holder that has not beaten for so long is dead
)

// lease is the right to relay, kept in the one row of warren_outbox_relay. Its
// holder raises a count, and the others time how long that stands still, so no two
// clocks need agree. If a stalled holder wakes, messages repeat but none is lost.
type lease struct {
	table *table
	id    int64 // this relay's, as a holder

	beats int64 // as last seen
	since time.Time
}

func newLease(t *table) *lease { return &lease{table: t, id: 1 + rand.Int64N(math.MaxInt64)} }

// isFree is told of every look at the table.
func (l *lease) isFree(seen overview) bool {
	if seen.beats != l.beats || l.since.IsZero() {
		l.beats, l.since = seen.beats, time.Now()
	}
	return seen.holder == 0 || seen.holder == l.id || time.Since(l.since) >= leaseTime
}

// claim fails if anybody has claimed or beaten since the last look.
func (l *lease) claim(ctx context.Context) (bool, error) {
	return l.table.update(ctx, "UPDATE warren_outbox_relay SET holder = ?, beats = beats + 1 WHERE beats = ?", l.id, l.beats)
}

// keep beats until done is closed or another relay has the lease.
func (l *lease) keep(ctx context.Context, done <-chan struct{}) {
	for sleep(ctx, beatEvery, done) {
		if ours, err := l.table.update(ctx, "UPDATE warren_outbox_relay SET beats = beats + 1 WHERE holder = ?", l.id); err == nil && !ours {
			return
		}
	}
}

func (l *lease) release(ctx context.Context) error {
	_, err := l.table.update(ctx, "UPDATE warren_outbox_relay SET holder = 0 WHERE holder = ?", l.id)
	return err
}
