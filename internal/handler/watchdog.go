package handler

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// watchdog warns of a handler that does not return. It reads no clock for each
// call: it ticks while calls keep starting, and after each tick gives the call
// that is running the time that it may take.
type watchdog struct {
	// ticking is cleared by whoever needs to hear that the running call has ended.
	ticking atomic.Bool

	mu      sync.Mutex
	timer   *time.Timer
	suspect *Call
}

const watchdogTick, slowHandler = time.Second, 10 * time.Minute

func (r *Runner) restartWatchdog() {
	if r.current.Load() == nil {
		r.stopWatchdog()
		return
	}
	w := &r.watchdog
	w.mu.Lock()
	defer w.mu.Unlock()
	w.suspect = nil
	w.ticking.Store(true)
	if w.timer == nil {
		w.timer = time.AfterFunc(watchdogTick, r.checkOnHandler)
	} else {
		w.timer.Reset(watchdogTick)
	}
}

func (r *Runner) stopWatchdog() {
	w := &r.watchdog
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.timer.Stop()
	}
}

func (r *Runner) checkOnHandler() {
	w, c := &r.watchdog, r.consumer
	limit, warning := slowHandler, "warren: a handler has been running for ten minutes"
	if timeout := c.job.Timeout; timeout > 0 && timeout < limit {
		// One that ends with its context gets a moment to do so.
		limit, warning = timeout+2*watchdogTick, "warren: a handler is running past its Timeout"
	}
	w.mu.Lock()
	w.ticking.Store(false)
	call := r.current.Load()
	overdue := call != nil && call == w.suspect
	w.suspect = call
	if call != nil && !overdue {
		w.timer.Reset(limit - watchdogTick)
	}
	w.mu.Unlock()
	if overdue && c.supervisor.Err() == nil {
		c.supervisor.log.Repeated(context.Background(), slog.LevelWarn, warning, c.Source)
	}
}
