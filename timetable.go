package warren

import (
	"fmt"
	"time"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/errs"
)

// Timetable says when a [Schedule] falls due. What github.com/robfig/cron/v3 parses
// is a Timetable.
type Timetable interface {
	// Next returns the first time that is later than after, or the zero time if
	// there is none. after is in the local time zone.
	Next(after time.Time) time.Time
}

// Every falls due at each multiple of d since the Unix epoch, so a restart does not
// shift it. d is at least a millisecond.
func Every(d time.Duration) Timetable { return every(d) }

type every time.Duration

func (e every) Next(after time.Time) time.Time {
	d := time.Duration(e)
	if d <= 0 {
		return time.Time{}
	}
	epoch := time.Unix(0, 0)
	offset := epoch.Sub(epoch.Truncate(d)) // Truncate counts from the year 1
	return after.Add(-offset).Truncate(d).Add(offset).Add(d)
}

func checkTimetable(when Timetable) error {
	if when == nil {
		return errs.Invalid("timetable", "it is nil")
	}
	if d, ok := when.(every); ok && time.Duration(d) < time.Millisecond {
		return errs.Invalid("Every", "%v is less than a millisecond", time.Duration(d))
	}
	return nil
}

// nextTime is when.Next in Unix nanoseconds, with zero for none.
func nextTime(when Timetable, after int64) (_ int64, err error) {
	defer func() {
		if err != nil {
			err = errs.Invalid("timetable", "%v", err)
		}
	}()
	defer errs.Recover(&err)
	from := time.Unix(0, after)
	switch next := when.Next(from); {
	case next.IsZero():
		return 0, nil
	case !next.After(from):
		return 0, fmt.Errorf("its next time after %v is %v, which is no later", from, next)
	default:
		return clock.UnixNano(next), nil
	}
}

// latestTime returns the last of when's times up to now. due is one of those.
func latestTime(when Timetable, due, now int64) (int64, error) {
	// A timetable may count from the time that it is given, so only single steps are
	// sure to keep its phase. After this many, it halves what is left.
	const singleSteps = 10_000
	for step, bound := 0, now; ; step++ {
		next, err := nextTime(when, due)
		if err != nil || next == 0 || next > now {
			return due, err
		}
		if due = next; step < singleSteps || bound <= due {
			continue
		}
		middle := due + (bound-due)/2
		switch next, err = nextTime(when, middle); {
		case err != nil:
			return due, err
		case next == 0 || next > now:
			bound = middle
		default:
			due = next
		}
	}
}
