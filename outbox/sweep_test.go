package outbox

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestRetriesSlowDownUntilARowMoves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, passes := sweep{movedAt: time.Now()}, 0
		for began := time.Now(); time.Since(began) < time.Minute; passes++ {
			time.Sleep(s.wait())
			s.advance(&page{}, 0)
		}
		assert.Less(t, passes, 20)
		assert.Equal(t, longestRetry, s.wait())
		s.advance(&page{rows: []*row{{published: true}}}, 0)
		assert.Equal(t, shortestRetry, s.wait())
	})
}

func TestStuckRowsGetATenthOfTheTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s sweep
		s.advance(&page{}, 100*time.Millisecond)
		s.noteMove()
		assert.Equal(t, time.Second, s.wait())
	})
}

func TestSweepSkipsTheRestOfAStoppedHoldOnly(t *testing.T) {
	const hold = firstLane + 7
	var s sweep
	p := &page{rows: []*row{{was: rowState{hold: hold}}}, full: true}
	s.advance(p, 0)
	assert.Equal(t, int64(hold-1), s.after)
	p.stopped = map[int64]bool{hold: true}
	s.advance(p, 0)
	assert.Equal(t, int64(hold), s.after)
}
