package handler

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/wheel"
)

// BatchJob is the part of a Job that takes the place of Handle, for many messages at once.
type BatchJob struct {
	Size   int
	Wait   time.Duration // the longest that a batch takes to fill
	Timers *clock.Timers
	Handle func(context.Context, []message.Lease) error
	// Fail hears of the error of a call with several messages. Unless it settles
	// them, they are tried again in halves. isPart says that they failed in a larger batch.
	Fail func(call *Call, leases []message.Lease, isPart bool, err error) (settled bool)
}

// Apart is Handle's answer if it has not started on a batch, which must be split
// first. It has the indexes, in order, of the messages to be tried alone. With
// none, the batch is halved.
type Apart []int

func (Apart) Error() string { return "the batch has to be split" }

// gathering is the batch that is filling. A consumer's workers share it, since with
// one each they would all hold a few messages and wait.
type gathering struct {
	*BatchJob
	consumer *Consumer
	feed     bridge.Gatherer
	timer    *clock.Timer

	mu     sync.Mutex
	leases []message.Lease // fewer than Size
	due    int64           // zero while there are none
}

func newGathering(c *Consumer, feed bridge.Gatherer) *gathering {
	return &gathering{BatchJob: c.job.Batch, consumer: c, feed: feed, timer: c.job.Batch.Timers.New(feed.Nudge)}
}

func (g *gathering) room() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.Size - len(g.leases)
}

// add appends a batch to into, if with fresh there is one.
func (g *gathering) add(fresh, into []message.Lease) []message.Lease {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.leases) > 0 && hasLapsed(g.leases[0]) { // or they would meet their own redeliveries
		g.leases = slices.DeleteFunc(g.leases, hasLapsed)
	}
	g.leases = append(g.leases, fresh...)
	now, hurry := g.Timers.Clock.Now(), g.Wait == 0 || g.consumer.isStopping()
	if len(g.leases) >= g.Size || hurry || g.due != 0 && g.due <= now {
		into = g.take(into, g.Size)
	}
	if len(g.leases) > 0 && g.due == 0 {
		if g.due = now; !hurry {
			g.due = wheel.RoundUp(clock.Later(now, int64(g.Wait)))
		}
		g.timer.Set(g.due)
	}
	return into
}

func hasLapsed(l message.Lease) bool {
	lapsing, ok := l.(bridge.Lapsing)
	return ok && lapsing.Lapsed()
}

func (g *gathering) take(into []message.Lease, most int) []message.Lease {
	n := min(most, len(g.leases))
	into = append(into, g.leases[:n]...)
	g.leases = slices.Delete(g.leases, 0, n)
	if g.due != 0 {
		g.due = 0
		g.timer.Stop()
	}
	return into
}

func (g *gathering) takeAll() []message.Lease {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.take(nil, len(g.leases))
}

// batchRunner is a Runner that takes batches. All that it holds is in its fields, so
// that another goroutine can go on if a handler ends this one.
type batchRunner struct {
	*Runner
	gathering    *gathering
	fresh, whole []message.Lease   // room that is used again
	parts        [][]message.Lease // to be handled, the next one last
	running      []message.Lease
	started      bool // a handler has seen the parts
	isLast       bool // the feed has ended
}

func (r *batchRunner) run() {
	defer func() {
		if r.running == nil {
			r.end()
			return
		}
		goOnAfterGoexit(r.settle, r.run)
	}()
	for len(r.parts) > 0 || !r.isLast {
		last := len(r.parts) - 1
		if last < 0 {
			r.gather()
			continue
		}
		part := r.parts[last]
		r.parts[last], r.parts = nil, r.parts[:last]
		if !r.consumer.mayStartBatch() {
			r.release(part)
			continue
		}
		if feed, ok := r.gathering.feed.(bridge.Grouping); ok {
			feed.Starting(r.number, part)
		}
		r.running = part
		r.held.Store(int64(len(part)))
		r.settle(r.call())
	}
}

// mayStartBatch is true throughout a shutdown, in which a remote feed ends with ErrClosed.
func (c *Consumer) mayStartBatch() bool {
	cause := c.cause.Load()
	return cause == nil || errors.Is(*cause, errs.ErrClosed) && c.supervisor.Err() == nil && c.ctx.Err() == nil
}

func (r *batchRunner) gather() {
	g := r.gathering
	clear(r.fresh)
	clear(r.whole)
	var err error
	r.fresh, err = g.feed.Gather(r.number, r.fresh[:0], g.room())
	r.started = false
	if err != nil {
		r.consumer.noteEnd(err)
		r.isLast = true
		if rest := g.takeAll(); len(rest) > 0 && r.consumer.mayStartBatch() {
			r.update(func(p *presence) { p.awake = true })
			r.push(rest)
		} else {
			r.release(rest)
		}
		return
	}
	n := len(r.fresh)
	if n > 0 && r.fresh[n-1].Message().Suspect {
		n--
	}
	r.whole = g.add(r.fresh[:n], r.whole[:0])
	r.push(r.whole)
	r.push(r.fresh[n:])
}

func (r *batchRunner) push(part []message.Lease) {
	if len(part) > 0 {
		r.parts = append(r.parts, part)
	}
}

func (r *batchRunner) release(leases []message.Lease) {
	c := r.consumer
	for _, l := range leases {
		c.supervisor.Settle(c.Source, l, message.Outcome{Verb: message.Release, Started: r.started})
	}
}

func (r *batchRunner) call() (err error) {
	defer errs.Recover(&err)
	var ctx context.Context = r.NextCall()
	if timeout := r.consumer.job.Timeout; timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	return Exercise(r.gathering.Handle(ctx, r.running))
}

// settle ends the running call, which returned err.
func (r *batchRunner) settle(err error) {
	c, g, part, call := r.consumer, r.gathering, r.running, r.lastCall()
	r.running = nil
	defer r.endCall()
	if alone, ok := err.(Apart); ok { //nolint:errorlint // only Handle itself returns it
		r.split(part, alone)
		return
	}
	isPart := r.started
	r.started = true
	switch {
	case err == nil:
		c.supervisor.noteUnsettled(c.Source, g.feed.Ack(part))
	case len(part) == 1:
		c.job.Fail(call, part[0], err)
	case !g.Fail(call, part, isPart, err):
		r.split(part, nil)
	}
}

func (r *batchRunner) split(part []message.Lease, alone Apart) {
	if len(alone) == 0 {
		r.push(part[len(part)/2:])
		r.push(part[:len(part)/2])
		return
	}
	var rest []message.Lease
	for i, l := range part {
		if _, isAlone := slices.BinarySearch(alone, i); !isAlone {
			rest = append(rest, l)
		}
	}
	r.push(rest)
	for _, i := range slices.Backward(alone) {
		r.push(part[i : i+1])
	}
}
