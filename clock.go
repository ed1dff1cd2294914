package warren

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/wheel"
)

// clock keeps two times, both in Unix nanoseconds. Its own starts as the wall
// clock's and then counts elapsed time, which is what waits and TTLs go by. The
// wall clock is ahead of that by the skew, which changes when the machine is
// suspended or its time is set. What is stored or shown is wall time.
type clock struct {
	start     time.Time
	startUnix int64
	canStep   bool         // false under testing/synctest
	skew      atomic.Int64 // as of the last read
	skipped   atomic.Int64 // by a test
}

// smallestStep is above the jitter between two clocks that are read one after the other.
const smallestStep = 50 * time.Millisecond

// wallStep lets a test set the wall clock without touching the machine's.
var wallStep atomic.Pointer[time.Duration]

func (c *clock) begin() {
	c.start = time.Now()
	c.startUnix = wallTime(c.start)
	c.canStep = c.start != c.start.Round(0) || wallStep.Load() != nil // Round strips the monotonic reading
}

func wallTime(t time.Time) int64 {
	if step := wallStep.Load(); step != nil {
		return t.UnixNano() + int64(*step)
	}
	return t.UnixNano()
}

// now is the clock's own time. It costs half as much as read.
func (c *clock) now() int64 { return c.startUnix + int64(time.Since(c.start)) + c.skipped.Load() }

// read returns the clock's own time and the skew, which it brings up to date.
func (c *clock) read() (now, skew int64) {
	now, measured := c.measure()
	if skew = c.skew.Load(); (measured - time.Duration(skew)).Abs() < smallestStep {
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

func (c *clock) measure() (now int64, skew time.Duration) {
	t := time.Now()
	own := c.startUnix + int64(t.Sub(c.start))
	return own + c.skipped.Load(), time.Duration(wallTime(t) - own)
}

func (c *clock) wall() int64 {
	now, skew := c.read()
	return now + skew
}

// wallWatch looks at the wall clock now and then, for as long as some queue has
// a deadline that follows it. A runtime timer does not notice a step.
type wallWatch struct {
	mu     sync.Mutex
	queues []*queue
	timer  *time.Timer
}

func (b *Broker) watchWallClock(q *queue) {
	const every = 30 * time.Second
	w := &b.wallWatch
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.queues = append(w.queues, q); len(w.queues) == 1 {
		w.timer = time.AfterFunc(every, func() {
			for _, q := range w.stop() {
				q.mu.Lock()
				q.held.watched = false
				q.mu.Unlock()
				q.ring() // which has it watched again, if need be
			}
		})
	}
}

func (w *wallWatch) stop() (watched []*queue) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.timer.Stop()
	}
	watched, w.queues = w.queues, nil
	return watched
}

// followWallClock moves the deadlines that follow the wall clock, if that has stepped.
func (q *queue) followWallClock() {
	skew := q.broker.clock.skew.Load()
	if skew == q.held.skew {
		return
	}
	q.absorb(true) // what is in the inbox was published before the step
	q.stirred = true
	q.held.step(skew, q.broker.clock.now())
	if q.held.wallExpiries > 0 {
		q.eachWaiting(func(_ spot, c *content) { q.alignExpiry(c) })
		q.ready.rewatch()
		q.behind.rewatch()
	}
}

// alignExpiry brings an expiry that was read from disk in line with the wall clock.
func (q *queue) alignExpiry(c *content) {
	if c.ticket != nil && c.ticket.wallExpiry != 0 {
		c.expires = max(later(c.ticket.wallExpiry, -q.held.skew), 1)
	}
}

func (q *queue) dropWallExpiry(t *ticket) {
	if t.wallExpiry != 0 {
		t.wallExpiry = 0
		q.held.wallExpiries--
	}
}

// later adds d to t, and stops in the year 2262 rather than wrap.
func later(t, d int64) int64 {
	if d > 0 && t > wheel.Latest-d {
		return wheel.Latest
	}
	return t + d
}

// sooner returns the earlier of two times, of which zero is none.
func sooner(a, b int64) int64 {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// unixNano is t.UnixNano within the years that a deadline can have.
func unixNano(t time.Time) int64 {
	return min(max(int64(t.Sub(time.Unix(0, 0))), 0), wheel.Latest)
}
