package clock

import (
	"sync"
	"time"

	"github.com/warren/warren/internal/wheel"
)

// Timers are deadlines on a Clock that belong to no queue. Unlike runtime timers
// they follow Skip, and they can follow the wall clock. Their lock is a leaf.
type Timers struct {
	Clock *Clock
	// Busy is given 1 before a due timer is taken off the list, and -1 after its
	// call, so that whoever has called RunDue can wait for the rest.
	Busy func(int64)

	mu     sync.Mutex
	set    map[*Timer]struct{}
	closed bool
}

// Timer makes a call that must not block.
type Timer struct {
	among   *Timers
	call    func()
	at      int64
	isWall  bool
	runtime *time.Timer
}

// WallCheck is how often a deadline that follows the wall clock looks for a step,
// which a runtime timer does not notice.
const WallCheck = 30 * time.Second

// New returns a timer that is not set.
func (ts *Timers) New(call func()) *Timer { return &Timer{among: ts, call: call} }

// Set has the call made once, when the clock's own time reaches at.
func (t *Timer) Set(at int64) { t.set(at, false) }

// SetWall is Set for the wall clock's time.
func (t *Timer) SetWall(at int64) { t.set(at, true) }

func (t *Timer) set(at int64, isWall bool) {
	ts := t.among
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if ts.closed {
		return
	}
	if ts.set == nil {
		ts.set = make(map[*Timer]struct{})
	}
	t.at, t.isWall, ts.set[t] = at, isWall, struct{}{}
	now, _ := ts.Clock.Read()
	t.sleep(now)
}

// Stop unsets t. A call that is due may still come.
func (t *Timer) Stop() {
	t.among.mu.Lock()
	defer t.among.mu.Unlock()
	t.unset()
}

func (t *Timer) unset() {
	delete(t.among.set, t)
	if t.runtime != nil {
		t.runtime.Stop()
	}
}

func (t *Timer) deadline() int64 {
	if t.isWall {
		return Later(t.at, -t.among.Clock.Skew())
	}
	return t.at
}

func (t *Timer) sleep(now int64) {
	wait := time.Duration(t.deadline() - now)
	if t.isWall && t.among.Clock.CanStep() {
		wait = min(wait, WallCheck)
	}
	if t.runtime == nil {
		t.runtime = time.AfterFunc(wait, t.ring)
	} else {
		t.runtime.Reset(wait)
	}
}

func (t *Timer) ring() {
	ts := t.among
	ts.mu.Lock()
	now, _ := ts.Clock.Read()
	_, isSet := ts.set[t]
	isDue := isSet && t.takeIfDue(now)
	ts.mu.Unlock()
	if isDue {
		t.run()
	}
}

// takeIfDue otherwise sleeps anew, since the clock may have jumped.
func (t *Timer) takeIfDue(now int64) bool {
	if t.deadline() > now {
		t.sleep(now)
		return false
	}
	t.among.Busy(1)
	t.unset()
	return true
}

func (t *Timer) run() {
	defer t.among.Busy(-1)
	t.call()
}

// RunDue makes the calls that are due, for a caller who has moved the clock or
// would otherwise race them.
func (ts *Timers) RunDue() {
	var due []*Timer
	ts.mu.Lock()
	if len(ts.set) > 0 {
		now, _ := ts.Clock.Read()
		for t := range ts.set {
			if t.takeIfDue(now) {
				due = append(due, t)
			}
		}
	}
	ts.mu.Unlock()
	for _, t := range due {
		t.run()
	}
}

// Next is the first deadline by the clock's own time, or wheel.Never.
func (ts *Timers) Next() int64 {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	next := wheel.Never
	for t := range ts.set {
		next = min(next, t.deadline())
	}
	return next
}

// Close unsets every timer for good.
func (ts *Timers) Close() {
	ts.mu.Lock()
	defer ts.mu.Unlock()
	ts.closed = true
	for t := range ts.set {
		t.unset()
	}
}
