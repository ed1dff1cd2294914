package handler

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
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
	suspect uint64      // the call that was running at the last tick
	ahead   []threshold // those that it has yet to reach
}

const watchdogTick, slowHandler = time.Second, 10 * time.Minute

func (r *Runner) restartWatchdog() {
	if r.CallNumber() == 0 {
		r.stopWatchdog()
		return
	}
	w := &r.watchdog
	w.mu.Lock()
	defer w.mu.Unlock()
	w.suspect = 0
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

// threshold is a time that a call should not take, and what to say if it does.
type threshold struct {
	after   time.Duration
	warning string
}

func (c *Consumer) thresholds() []threshold {
	all := []threshold{{slowHandler, "warren: a handler has been running for ten minutes"}}
	if c.job.Timeout > 0 { // one that ends with its context gets a moment to do so
		all = append(all, threshold{max(c.job.Timeout, c.job.Timeout+2*watchdogTick), "warren: a handler is running past its Timeout"})
		slices.SortFunc(all, func(a, b threshold) int { return cmp.Compare(a.after, b.after) })
	}
	return all
}

func (r *Runner) checkOnHandler() {
	w, c := &r.watchdog, r.consumer
	var reached threshold
	w.mu.Lock()
	w.ticking.Store(false)
	if call := r.CallNumber(); call != w.suspect {
		w.suspect, w.ahead, reached.after = call, c.thresholds(), watchdogTick
	} else if call != 0 && len(w.ahead) > 0 {
		reached, w.ahead = w.ahead[0], w.ahead[1:]
	}
	if w.suspect != 0 && len(w.ahead) > 0 {
		w.timer.Reset(w.ahead[0].after - reached.after)
	}
	w.mu.Unlock()
	if reached.warning != "" && c.supervisor.Err() == nil {
		c.supervisor.log.Repeated(context.Background(), slog.LevelWarn, reached.warning, c.Source)
	}
}
