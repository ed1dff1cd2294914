package warren

import (
	"cmp"
	"context"
	"errors"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/internal/seam"
)

// Consumer is a handler that is attached to a queue.
type Consumer struct {
	host *host
	origin
	source  seam.Consumer
	runners []runner
	waits   retryWaits
	timeout time.Duration
	ctx     context.Context    // what each handler's context is made from
	serves  bool               // its messages are requests
	cancel  context.CancelFunc // the handlers' contexts

	busy    *gauge       // the host's, for runners of this kind
	running gauge        // runners that have not ended and do not stand aside
	left    atomic.Int64 // runners that have not ended
	done    chan struct{}
	cause   atomic.Pointer[error]

	mu         sync.Mutex
	unreadable compact.Set[string] // the types that a subscriber has dropped
}

// Stop ends deliveries and waits for running handlers, though not for the one
// whose context ctx is. If ctx ends first, it cancels their contexts and
// returns ctx's error; a handler that then fails has its message requeued.
func (c *Consumer) Stop(ctx context.Context) error {
	c.noteEnd(seam.ErrStopped)
	c.source.Stop()
	defer c.host.standAside(ctx)()
	var closed <-chan struct{}
	if c.host.usable() == nil { // afterwards, Stop is the way to wait for handlers
		closed = c.host.closed
	}
	err := c.running.wait(ctx, closed)
	if errors.Is(err, ErrClosed) && c.host.ending.graceful {
		err = c.running.wait(ctx, nil)
	}
	if err != nil {
		c.cancel()
	}
	return err
}

// Done is closed once the consumer has ended and its handlers have returned.
func (c *Consumer) Done() <-chan struct{} { return c.done }

// Err is why the consumer ended: [ErrNotFound] if its queue went, [ErrClosed] if
// its bus did. It is nil while it runs, and after Stop.
func (c *Consumer) Err() error {
	cause := c.cause.Load()
	if cause == nil || errors.Is(*cause, seam.ErrStopped) {
		return nil
	}
	return *cause
}

// noteEnd keeps the first cause.
func (c *Consumer) noteEnd(cause error) { c.cause.CompareAndSwap(nil, &cause) }

// attach returns a consumer whose runners the caller is to run and then end.
func (h *host) attach(ctx context.Context, spec seam.ConsumeSpec) (*Consumer, error) {
	if err := cmp.Or(h.usable(), ctx.Err()); err != nil {
		return nil, err
	}
	c := &Consumer{host: h, origin: origin{spec.Queue, spec.Private}, runners: make([]runner, spec.Workers), done: make(chan struct{})}
	if c.busy = &h.busy; spec.Manual {
		c.busy = &h.looping
	}
	c.left.Store(int64(spec.Workers))
	c.ctx, c.cancel = context.WithCancel(context.WithoutCancel(ctx))
	for i := range c.runners {
		r := &c.runners[i]
		r.consumer, r.number, r.ended = c, i, make(chan struct{})
		r.update(func(p *presence) { p.alive, p.awake = true, true })
	}
	spec.Awake = func(i int, awake bool) { c.runners[i].update(func(p *presence) { p.awake = awake }) }
	source, err := h.transport.Consume(ctx, spec)
	if err == nil {
		c.source = source
		err = h.enrol(c)
	}
	if err != nil {
		for i := range c.runners {
			c.runners[i].end()
		}
		return nil, err
	}
	return c, nil
}

func (h *host) enrol(c *Consumer) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.consumers.Add(c)
	return h.usable()
}

func (h *host) start(ctx context.Context, spec seam.ConsumeSpec, opts []ConsumeOption, serves bool, process processor) (*Consumer, error) {
	settings, err := consumeSettingsOf(opts)
	if err != nil {
		return nil, queueError(spec.Queue, err)
	}
	spec.Workers = settings.workers
	c, err := h.attach(ctx, spec)
	if err != nil {
		return nil, err
	}
	c.serves, c.waits, c.timeout = serves, settings.waits, settings.timeout
	process = h.withHandleHooks(spec.Queue, process)
	if untimed := process; settings.timeout > 0 {
		process = func(ctx context.Context, m *seam.Message, _ *runner) error {
			ctx, cancel := context.WithTimeout(ctx, settings.timeout)
			defer cancel()
			return untimed(ctx, m, nil)
		}
	}
	for i := range c.runners {
		c.runners[i].spawned.Store(true)
		go c.runners[i].run(process)
	}
	return c, nil
}

// runner is the goroutine of one worker.
type runner struct {
	consumer *Consumer
	number   int
	worker   *worker // nil unless the queue is in this process
	current  atomic.Pointer[handlerCall]
	calls    slab[handlerCall]
	watchdog watchdog
	ended    chan struct{}
	replied  atomic.Bool // to the request that it is handling
	spawned  atomic.Bool // it has a goroutine of its own

	mu       sync.Mutex
	presence presence
}

func (r *runner) run(process processor) {
	c := r.consumer
	if crew, ok := c.source.(*crew); ok {
		r.worker = &crew.workers[r.number]
	}
	var handling seam.Lease
	defer func() {
		if handling == nil {
			r.end()
			return
		}
		// The handler ended the goroutine, as t.FailNow does.
		go func(err error) {
			r.fail(handling, err)
			r.endCall()
			r.run(process)
		}(&panicked{"runtime.Goexit", debug.Stack()})
	}()
	for {
		l, err := c.source.Next(r.number)
		if err != nil {
			c.noteEnd(err)
			return
		}
		if handling = l; r.replied.Load() {
			r.replied.Store(false)
		}
		err = process.protected(r.beginCall(), l.Message(), r)
		if handling = nil; err == nil {
			c.host.settle(c.origin, l, seam.Outcome{Verb: seam.Ack})
		} else {
			r.fail(l, err)
		}
		r.endCall()
	}
}

func (r *runner) fail(l seam.Lease, err error) {
	c := r.consumer
	if c.serves {
		err = c.host.failRequest(r, l.Message(), err)
	}
	if c.subscription != nil && says[wrongType](err) {
		c.dropUnreadable(l, err)
		return
	}
	c.host.fail(r.current.Load(), c.origin, l, c.waits, err)
}

func (r *runner) end() {
	if c := r.consumer; c.left.Add(-1) == 0 {
		if c.source != nil {
			c.source.Stop()
			c.source.Close()
		}
		c.cancel()
		c.host.mu.Lock()
		c.host.consumers.Remove(c)
		c.host.mu.Unlock()
		close(c.done)
	}
	r.update(func(p *presence) { p.alive = false })
	close(r.ended)
}

// presence says whether anybody should wait for a runner.
type presence struct {
	alive, awake bool
	asideCall    *handlerCall
	aside        int // calls with its context that wait in Stop, Idle or Shutdown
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

func (r *runner) update(change func(*presence)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	wasRunning, wasBusy := r.presence.counts()
	change(&r.presence)
	running, busy := r.presence.counts()
	if busy != wasBusy {
		r.consumer.busy.add(busy - wasBusy)
	}
	if running != wasRunning {
		r.consumer.running.add(running - wasRunning)
	}
}

func (r *runner) present() presence {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.presence
}

func (c *Consumer) standingAside() (n int) {
	for i := range c.runners {
		if p := c.runners[i].present(); p.alive && p.awake && p.aside > 0 {
			n++
		}
	}
	return n
}

// awaitSleepers waits for the goroutines that had no message when the bus closed.
func (c *Consumer) awaitSleepers() {
	for i := range c.runners {
		if r := &c.runners[i]; r.spawned.Load() && !r.present().awake {
			<-r.ended
		}
	}
}
