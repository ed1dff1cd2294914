package outbox

import "time"

const (
	shortestRetry = 2 * time.Millisecond
	longestRetry  = 30 * time.Second
	longestPage   = 500 * time.Millisecond // beyond it, a page was waiting rather than working
)

// sweep is the plan for trying held rows again: a pass over all holds, a page at a
// time between pages of fresh rows. Passes come often while held rows are moving,
// as behind a full queue, and seldom once they are not.
type sweep struct {
	running bool
	after   int64 // the hold that the pass has got past

	movedAt, endedAt time.Time
	wasted           time.Duration // by the last pass, on pages that moved nothing
}

// noteMove says that a row has joined or left the held ones.
func (s *sweep) noteMove() { s.movedAt = time.Now() }

// wait is the time until the next page is due.
func (s *sweep) wait() time.Duration {
	if s.running {
		return 0
	}
	wait := min(max(s.endedAt.Sub(s.movedAt), shortestRetry), longestRetry)
	// However many rows are stuck, they get about a tenth of the relay's time.
	return time.Until(s.endedAt.Add(max(wait, 10*s.wasted)))
}

// advance follows a page of held rows, which took so long.
func (s *sweep) advance(p *page, took time.Duration) {
	if !s.running {
		s.running, s.wasted = true, 0
	}
	if p.moved() {
		s.noteMove()
	} else {
		s.wasted += min(took, longestPage)
	}
	if !p.full {
		s.running, s.after, s.endedAt = false, fresh, time.Now()
		return
	}
	// The last hold may have more rows, and those that were read have left it unless it is stopped.
	if s.after = p.rows[len(p.rows)-1].was.hold; !p.stopped[s.after] {
		s.after--
	}
}
