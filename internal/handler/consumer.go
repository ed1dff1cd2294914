package handler

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/logs"
	"github.com/warren/warren/internal/message"
)

// Func handles one message of whatever type.
type Func func(context.Context, *message.Message) error

// Protected returns a panic as an error.
func (f Func) Protected(ctx context.Context, m *message.Message) (err error) {
	defer errs.Recover(&err)
	return Exercise(f(ctx, m))
}

// Exercise uses err once, so that a nil pointer in it panics while that is still
// the handler's failure.
func Exercise(err error) error {
	if err != nil && !errors.Is(err, errs.ErrClosed) {
		_ = err.Error()
	}
	return err
}

// Job is what a consumer does with each message.
type Job struct {
	Handle  Func
	Batch   *BatchJob     // in place of Handle
	Timeout time.Duration // of each call; zero for none
	// Fail settles a message for the error of its call.
	Fail func(*Call, message.Lease, error)
}

// Consumer is the runners that take one queue's messages for one handler or loop.
type Consumer struct {
	logs.Source
	supervisor *Supervisor
	feed       bridge.Consumer
	job        Job
	runners    []Runner
	ctx        context.Context // what each Call is made from
	cancel     context.CancelFunc

	busy    *Gauge       // the supervisor's, for runners of this kind
	running Gauge        // runners that have not ended and do not stand aside
	left    atomic.Int64 // runners that have not ended
	done    chan struct{}
	cause   atomic.Pointer[error]

	stopping     chan struct{}
	stoppingOnce sync.Once
}

// Start attaches a consumer, and gives each of its workers a goroutine.
func (s *Supervisor) Start(ctx context.Context, request bridge.ConsumeSpec, job Job) (*Consumer, error) {
	c, err := s.attach(ctx, request)
	if err != nil {
		return nil, err
	}
	c.job = job
	if job.Batch != nil {
		g := newGathering(c, c.feed.(bridge.Gatherer))
		for i := range c.runners {
			c.runners[i].spawned.Store(true)
			go (&batchRunner{Runner: &c.runners[i], gathering: g}).run()
		}
		return c, nil
	}
	if job.Timeout > 0 {
		c.job.Handle = func(ctx context.Context, m *message.Message) error {
			ctx, cancel := context.WithTimeout(ctx, job.Timeout)
			defer cancel()
			return job.Handle(ctx, m)
		}
	}
	for i := range c.runners {
		c.runners[i].spawned.Store(true)
		go c.runners[i].run()
	}
	return c, nil
}

// attach returns a consumer whose runners the caller is to run and then end.
func (s *Supervisor) attach(ctx context.Context, request bridge.ConsumeSpec) (*Consumer, error) {
	if err := cmp.Or(s.Err(), ctx.Err()); err != nil {
		return nil, err
	}
	c := &Consumer{
		Source: logs.Source{Queue: request.Queue, Subscription: request.Private}, supervisor: s,
		runners: make([]Runner, request.Workers), busy: &s.Busy, done: make(chan struct{}), stopping: make(chan struct{}),
	}
	if request.Manual {
		c.busy = &s.looping
	}
	c.left.Store(int64(request.Workers))
	c.ctx, c.cancel = context.WithCancel(context.WithValue(context.WithoutCancel(ctx), stoppingKey{}, c.stopping))
	for i := range c.runners {
		r := &c.runners[i]
		r.consumer, r.number, r.ended = c, i, make(chan struct{})
		r.update(func(p *presence) { p.alive, p.awake = true, true })
	}
	request.Awake = func(i int, awake bool) { c.runners[i].update(func(p *presence) { p.awake = awake }) }
	feed, err := s.feedFor(ctx, request)
	if err == nil {
		c.feed = feed
		err = s.enroll(c)
	}
	if err != nil {
		for i := range c.runners {
			c.runners[i].end()
		}
		return nil, err
	}
	return c, nil
}

func (s *Supervisor) feedFor(ctx context.Context, request bridge.ConsumeSpec) (bridge.Consumer, error) {
	if request.Batch == 0 {
		return s.transport.Consume(ctx, request)
	}
	batcher, ok := s.transport.(bridge.Batcher)
	if !ok {
		return nil, errs.Errorf("%w on this bus: ConsumeBatch", errors.ErrUnsupported)
	}
	return batcher.ConsumeBatches(ctx, request)
}

func (s *Supervisor) enroll(c *Consumer) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.consumers.Add(c)
	if s.stage.Load() != running {
		c.announceStop()
	}
	return s.Err()
}

// announceStop comes after deliveries have ended, or a handler that it sends home
// could be given the next message.
func (c *Consumer) announceStop() { c.stoppingOnce.Do(func() { close(c.stopping) }) }

func (c *Consumer) isStopping() bool {
	select {
	case <-c.stopping:
		return true
	default:
		return false
	}
}

// finish follows the end of the last runner.
func (c *Consumer) finish() {
	if c.feed != nil {
		c.feed.Stop()
		c.feed.Close()
	}
	c.cancel()
	c.supervisor.mu.Lock()
	c.supervisor.consumers.Remove(c)
	c.supervisor.mu.Unlock()
	close(c.done)
}

// Stop is warren's Consumer.Stop.
func (c *Consumer) Stop(ctx context.Context) error {
	s := c.supervisor
	c.noteEnd(errs.ErrStopped)
	c.feed.Stop()
	c.announceStop()
	defer s.standAside(ctx)()
	var closed <-chan struct{}
	if s.Err() == nil { // afterwards, Stop is the way to wait for handlers
		closed = s.closed
	}
	err := c.running.wait(ctx, closed)
	if errors.Is(err, errs.ErrClosed) && s.ending.graceful {
		err = c.running.wait(ctx, nil)
	}
	if err != nil {
		c.cancel()
	}
	return err
}

// Done is closed once every runner has ended.
func (c *Consumer) Done() <-chan struct{} { return c.done }

// Err is why the consumer ended, unless it was stopped.
func (c *Consumer) Err() error {
	cause := c.cause.Load()
	if cause == nil || errors.Is(*cause, errs.ErrStopped) {
		return nil
	}
	return *cause
}

// noteEnd keeps the first cause.
func (c *Consumer) noteEnd(cause error) { c.cause.CompareAndSwap(nil, &cause) }

// standingAside counts the messages of the handlers that do.
func (c *Consumer) standingAside() (n int) {
	for i := range c.runners {
		if p := c.runners[i].present(); p.alive && p.awake && p.aside > 0 {
			n += max(1, int(c.runners[i].held.Load()))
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
