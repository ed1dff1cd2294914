package warren

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// handlerCall is the context of one call of a handler. Each call has its own, so
// that one which is kept after the handler has returned is an ordinary context.
type handlerCall struct{ runner *runner }

type handlerKey struct{ host *host }

func (c *handlerCall) Deadline() (time.Time, bool) { return c.runner.consumer.ctx.Deadline() }
func (c *handlerCall) Done() <-chan struct{}       { return c.runner.consumer.ctx.Done() }
func (c *handlerCall) Err() error                  { return c.runner.consumer.ctx.Err() }
func (c *handlerCall) String() string              { return "warren handler of " + c.queue() }

func (c *handlerCall) Value(key any) any {
	if key == (handlerKey{c.runner.consumer.host}) {
		return c
	}
	return c.runner.consumer.ctx.Value(key)
}

func (c *handlerCall) queue() string   { return c.runner.consumer.queue }
func (c *handlerCall) isRunning() bool { return c.runner.current.Load() == c }

// handlerOf returns the running handler that was given ctx, or nil.
func (h *host) handlerOf(ctx context.Context) *handlerCall {
	if c, _ := ctx.Value(handlerKey{h}).(*handlerCall); c != nil && c.isRunning() {
		return c
	}
	return nil
}

// beginCall ends the runner's last call, and returns the context for the next.
func (r *runner) beginCall() *handlerCall {
	c := &r.calls.hold(handlerCall{r}).value
	r.current.Store(c)
	if !r.watchdog.ticking.Load() {
		r.moveOn(true)
	}
	return c
}

func (r *runner) endCall() {
	r.current.Store(nil)
	if !r.watchdog.ticking.Load() {
		r.moveOn(false)
	}
}

// watchdog warns of a handler that does not return. It reads no clock for each
// call: it ticks while calls keep starting, and after each tick gives the call
// that is running the time that it may take.
type watchdog struct {
	// ticking is cleared by whoever needs to hear that the running call has ended.
	ticking atomic.Bool

	mu      sync.Mutex
	timer   *time.Timer
	suspect *handlerCall
}

const watchdogTick, slowHandler = time.Second, 10 * time.Minute

// moveOn follows the end of a call that somebody has taken an interest in.
func (r *runner) moveOn(toAnother bool) {
	w := &r.watchdog
	w.mu.Lock()
	w.suspect = nil
	w.ticking.Store(toAnother)
	switch {
	case !toAnother:
		w.timer.Stop()
	case w.timer == nil:
		w.timer = time.AfterFunc(watchdogTick, r.checkOnHandler)
	default:
		w.timer.Reset(watchdogTick)
	}
	w.mu.Unlock()
	r.update(func(p *presence) {
		if p.aside > 0 && !p.asideCall.isRunning() {
			p.aside, p.asideCall = 0, nil
		}
	})
	if r.present().aside > 0 {
		w.ticking.Store(false)
	}
}

func (r *runner) checkOnHandler() {
	w, c := &r.watchdog, r.consumer
	limit, what := slowHandler, "warren: a handler has been running for ten minutes"
	if c.timeout > 0 && c.timeout < limit {
		// One that ends with its context gets a moment to do so.
		limit, what = c.timeout+2*watchdogTick, "warren: a handler is running past its Timeout"
	}
	w.mu.Lock()
	w.ticking.Store(false)
	call := r.current.Load()
	overdue := call != nil && call == w.suspect
	if w.suspect = call; call != nil && !overdue {
		w.timer.Reset(limit - watchdogTick)
	}
	w.mu.Unlock()
	if overdue && c.host.usable() == nil {
		c.host.logRepeated(context.Background(), slog.LevelWarn, what, c.origin)
	}
}

// standAside stops the handler that ctx belongs to, if any, from counting as
// running, so that it can wait for the others. That ends when the handler returns.
func (h *host) standAside(ctx context.Context) (resume func()) {
	call := h.handlerOf(ctx)
	if call == nil {
		return func() {}
	}
	r := call.runner
	r.update(func(p *presence) {
		r.watchdog.ticking.Store(false)
		if !call.isRunning() {
			return
		}
		if p.asideCall != call {
			p.aside, p.asideCall = 0, call
		}
		p.aside++
	})
	return func() {
		r.update(func(p *presence) {
			if p.asideCall == call {
				p.aside--
			}
		})
	}
}
