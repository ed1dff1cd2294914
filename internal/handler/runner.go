package handler

import (
	"context"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/message"
)

// Runner is the goroutine of one worker.
type Runner struct {
	lease    message.Lease // the one that it is handling
	consumer *Consumer
	number   int
	ended    chan struct{}
	spawned  atomic.Bool  // it has a goroutine of its own
	held     atomic.Int64 // the size of its batch; zero if it takes one message at a time

	callNumber atomic.Uint64        // the number of the current call; zero if there is none
	begun      uint64               // the runner's own
	calls      *callBlock           // the runner's own
	replied    atomic.Pointer[Call] // the last that answered its request
	watchdog   watchdog

	mu       sync.Mutex
	presence presence
}

func (r *Runner) run() {
	c := r.consumer
	defer func() {
		if r.lease == nil {
			r.end()
			return
		}
		goOnAfterGoexit(r.settle, r.run)
	}()
	for {
		l, err := c.feed.Next(r.number)
		if err != nil {
			c.noteEnd(err)
			return
		}
		r.lease = l
		r.settle(r.handle())
	}
}

// Stream is a lease that can go straight on to further messages.
type Stream interface {
	// HandleAll calls handle for one message after another, each with r's next call.
	// It leaves the last in the lease, unless that is settled, and returns its error.
	HandleAll(r *Runner, handle Func) error
}

func (r *Runner) handle() (err error) {
	defer errs.Recover(&err)
	handle := r.consumer.job.Handle
	if s, ok := r.lease.(Stream); ok {
		return Exercise(s.HandleAll(r, handle))
	}
	return Exercise(handle(r.NextCall(), r.lease.Message()))
}

// goOnAfterGoexit is for a runner whose handler has ended its goroutine, as t.FailNow
// does. Another goroutine fails the call, and runs on.
func goOnAfterGoexit(settle func(error), run func()) {
	err := &errs.Panic{Value: "runtime.Goexit", Stack: debug.Stack()}
	go func() {
		settle(err)
		run()
	}()
}

// settle ends the running call, which returned err.
func (r *Runner) settle(err error) {
	c, l := r.consumer, r.lease
	r.lease = nil
	if err == nil {
		c.supervisor.Settle(c.Source, l, message.Outcome{Verb: message.Ack})
	} else {
		c.job.Fail(r.lastCall(), l, err)
	}
	r.endCall()
}

func (r *Runner) endCall() {
	r.callNumber.Store(0)
	if !r.watchdog.ticking.Load() {
		r.callChanged()
	}
}

// NextCall ends the running call, if there is one, and begins another.
func (r *Runner) NextCall() *Call {
	index := r.begun % callsInBlock
	if r.begun++; index == 0 {
		r.calls = &callBlock{r, r.begun, freshCalls}
	}
	r.callNumber.Store(r.begun)
	if !r.watchdog.ticking.Load() {
		r.callChanged()
	}
	return &r.calls.calls[index]
}

// lastCall is the one that NextCall last returned.
func (r *Runner) lastCall() *Call { return &r.calls.calls[r.begun-r.calls.first] }

// CallNumber is that of the running call, or zero. It goes up by one with each.
func (r *Runner) CallNumber() uint64 { return r.callNumber.Load() }

// callChanged tells those who asked to hear of it, by clearing watchdog.ticking.
func (r *Runner) callChanged() {
	r.restartWatchdog()
	r.update(func(p *presence) {
		if p.aside > 0 && p.asideCall.IsRunning() {
			r.watchdog.ticking.Store(false)
		} else {
			p.aside, p.asideCall = 0, nil
		}
	})
}

func (r *Runner) end() {
	if r.consumer.left.Add(-1) == 0 {
		r.consumer.finish()
	}
	r.stopWatchdog()
	r.update(func(p *presence) { p.alive = false })
	close(r.ended)
}

// presence says whether anybody should wait for a runner.
type presence struct {
	alive, awake bool
	aside        int // waits in Stop, Idle or Shutdown that have asideCall as their context
	asideCall    *Call
}

func (p presence) counts() (running, busy int64) {
	switch {
	case !p.alive || p.aside > 0 && p.awake:
		return 0, 0
	case p.awake:
		return 1, 1
	}
	return 1, 0
}

func (r *Runner) update(change func(*presence)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	wasRunning, wasBusy := r.presence.counts()
	change(&r.presence)
	running, busy := r.presence.counts()
	if busy != wasBusy {
		r.consumer.busy.Add(busy - wasBusy)
	}
	if running != wasRunning {
		r.consumer.running.Add(running - wasRunning)
	}
}

func (r *Runner) present() presence {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.presence
}

// standAside stops the handler that ctx belongs to, if any, from counting as
// running, so that it can wait for the others. That ends when the handler returns.
func (s *Supervisor) standAside(ctx context.Context) (resume func()) {
	call := s.CallOf(ctx)
	if call == nil {
		return func() {}
	}
	r := call.runner()
	r.update(func(p *presence) {
		r.watchdog.ticking.Store(false)
		if !call.IsRunning() {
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
