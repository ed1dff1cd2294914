// Package clock tells elapsed time from wall time. Both are Unix nanoseconds.
package clock

import (
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/wheel"
)

// Clock keeps its own time, which starts as the wall clock's and then counts elapsed time, which
// is what waits and TTLs go by. The wall clock is ahead of it by the skew, which
// changes when the machine is suspended or its time is set. What is stored or
// shown is wall time.
type Clock struct {
	start     time.Time
	startUnix int64
	canStep   bool
	skew      atomic.Int64 // as of the last Read
	skipped   atomic.Int64
	second    *atomic.Int64 // zero once it is over; apart, so that its timer keeps nothing else alive
}

// smallestStep is above the jitter between two clocks that are read one after the other.
const smallestStep = 50 * time.Millisecond

var fakeStep atomic.Pointer[time.Duration]

// FakeWall lets a test step the wall clock, as Clocks made from now on see it,
// without touching the machine's.
func FakeWall() (step func(time.Duration), undo func()) {
	fakeStep.Store(new(time.Duration))
	step = func(d time.Duration) {
		total := *fakeStep.Load() + d
		fakeStep.Store(&total)
	}
	return step, func() { fakeStep.Store(nil) }
}

func wallTime(t time.Time) int64 {
	if step := fakeStep.Load(); step != nil {
		return t.UnixNano() + int64(*step)
	}
	return t.UnixNano()
}

// Start sets the clock going.
func (c *Clock) Start() {
	c.start, c.second = time.Now(), new(atomic.Int64)
	c.startUnix = wallTime(c.start)
	c.canStep = c.start != c.start.Round(0) || fakeStep.Load() != nil // Round strips the monotonic reading
}

// CanStep is false under testing/synctest, where there is only one time.
func (c *Clock) CanStep() bool { return c.canStep }

// Now is the clock's own time. It costs half as much as Read.
func (c *Clock) Now() int64 { return c.startUnix + int64(time.Since(c.start)) + c.skipped.Load() }

// Skew is as of the last Read.
func (c *Clock) Skew() int64 { return c.skew.Load() }

// Read returns the clock's own time and the skew, which it brings up to date.
func (c *Clock) Read() (now, skew int64) {
	now, measured := c.measure()
	skew = c.skew.Load()
	if (measured - time.Duration(skew)).Abs() < smallestStep {
		return now, skew
	}
	// A thread that is preempted between the two readings sees a step too, but not twice.
	now, measured = c.measure()
	if (measured - time.Duration(skew)).Abs() >= smallestStep {
		skew = int64(measured.Round(time.Millisecond))
		c.skew.Store(skew)
	}
	return now, skew
}

func (c *Clock) measure() (now int64, skew time.Duration) {
	t := time.Now()
	own := c.startUnix + int64(t.Sub(c.start))
	return own + c.skipped.Load(), time.Duration(wallTime(t) - own)
}

// Wall is the wall clock's time.
func (c *Clock) Wall() int64 {
	now, skew := c.Read()
	return now + skew
}

// Skip moves both times forward, for a test.
func (c *Clock) Skip(d time.Duration) {
	now := c.Now()
	c.skipped.Add(Later(now, int64(max(d, 0))) - now)
	c.second.Store(0)
}

// Second is the wall clock's Unix time in whole seconds. It reads the clock only
// once in each, however often it is called.
func (c *Clock) Second() int64 {
	if s := c.second.Load(); s != 0 {
		return s
	}
	return c.readSecond()
}

func (c *Clock) readSecond() int64 {
	wall, cached := time.Duration(c.Wall()), c.second
	s := max(int64(wall/time.Second), 1)
	if cached.CompareAndSwap(0, s) {
		time.AfterFunc(time.Second-wall%time.Second, func() { cached.Store(0) })
	}
	return s
}

// Later adds d to t, and stops in the year 2262 rather than wrap.
func Later(t, d int64) int64 {
	if d > 0 && t > wheel.Latest-d {
		return wheel.Latest
	}
	return t + d
}

// Sooner returns the earlier of two times, of which zero is none.
func Sooner(a, b int64) int64 {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// UnixNano is t.UnixNano within the years that a deadline can have.
func UnixNano(t time.Time) int64 {
	return min(max(int64(t.Sub(time.Unix(0, 0))), 0), wheel.Latest)
}
