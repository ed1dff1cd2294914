// Package pace spaces starts evenly, so that no span of time has more than its share.
package pace

import (
	"time"

	"github.com/warren/warren/internal/clock"
)

// Rate is N starts in any span of Per. The zero value is no limit.
type Rate struct {
	N   int
	Per time.Duration
}

// Interval is the time between two starts.
func (r Rate) Interval() int64 { return (int64(r.Per)-1)/int64(r.N) + 1 }

// Pacer keeps to a Rate. Times are nanoseconds.
type Pacer struct {
	interval, slack int64
	next            int64
}

// New returns nil for no limit.
func New(r Rate) *Pacer {
	if r.N == 0 {
		return nil
	}
	// A timer can be a millisecond late, which would hold a high rate down. So those may
	// make up for a little lateness, and are slower by as much to stay within the limit.
	var slack time.Duration
	if r.Interval() < int64(10*time.Millisecond) {
		slack = min(2*time.Millisecond, r.Per/10)
	}
	return &Pacer{interval: Rate{r.N, r.Per + slack}.Interval(), slack: int64(slack)}
}

// Next is the earliest time for the next start.
func (p *Pacer) Next() int64 { return p.next }

// Start notes a start, which is not before Next.
func (p *Pacer) Start(now int64) {
	if now-p.next > p.slack {
		p.next = now
	}
	p.next = clock.Later(p.next, p.interval)
}
