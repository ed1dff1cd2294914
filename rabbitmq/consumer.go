package rabbitmq

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/pace"
)

// consumer is a [bridge.Consumer]: a buffer that workers take deliveries from. Its
// own goroutine, in receive.go, fills the buffer from the current channel.
type consumer struct {
	client *client
	spec   bridge.ConsumeSpec
	// ephemeral is set if the queue goes with the consumer, so that a shutdown
	// has to empty it.
	ephemeral    bool
	subscription *subscription // nil unless Subscribe started it
	noGet        atomic.Bool   // its queue refuses basic.get
	copies       atomic.Int64  // that it republished, less those that came back

	ctx          context.Context // ends when it is no longer worth resuming
	stopResuming context.CancelFunc
	changed      chan struct{} // wakes the goroutine
	closing      chan struct{} // closed by Close
	done         chan struct{}

	mu        sync.Mutex
	arrival   sync.Cond
	buffer    []*delivery
	busySince []time.Time // by worker
	waiting   int         // workers
	tuner     prefetchTuner
	drain     drainState
	end       error

	pacer   *pace.Pacer // nil without a Rate
	began   time.Time
	restEnd *time.Timer
}

// Consume implements [bridge.Transport].
func (c *client) Consume(ctx context.Context, want bridge.ConsumeSpec) (bridge.Consumer, error) {
	if err := checkRates(want); err != nil {
		return nil, err
	}
	k := c.newConsumer(want)
	ch, err := k.attach(ctx, nil)
	if err != nil {
		return nil, err
	}
	k.ctx, k.stopResuming = context.WithCancel(c.ctx)
	c.mu.Lock()
	closed := c.ctx.Err() != nil
	if !closed {
		c.consumers[k] = struct{}{}
		if k.subscription != nil {
			c.subscriptions.Add(1)
		}
		c.tasks.Go(func() { k.run(ch) })
	}
	c.mu.Unlock()
	if closed {
		return nil, errClosed
	}
	if c.draining.Load() {
		k.startDrain()
	}
	return k, nil
}

func (c *client) newConsumer(want bridge.ConsumeSpec) *consumer {
	q, _ := c.declared.queue(want.Queue)
	k := &consumer{
		client: c, spec: want, ephemeral: want.Private != nil || q.AutoDelete,
		changed: make(chan struct{}, 1), closing: make(chan struct{}), done: make(chan struct{}),
		busySince: make([]time.Time, want.Workers), pacer: pace.New(want.Rate), began: time.Now(),
		tuner: prefetchTuner{
			workers: want.Workers, floor: want.Workers,
			noLookAhead: q.MaxPriority > 0 || q.Rules.MessageTTL.Set || q.Rules.Limited() || want.Rate.N > 0,
		},
	}
	k.arrival.L = &k.mu
	if want.Private != nil {
		k.subscription = &subscription{binding: *want.Private, lock: make(semaphore, 1)}
	}
	return k
}

// Next implements [bridge.Consumer].
func (k *consumer) Next(worker int) (message.Lease, error) {
	for {
		d, err := k.take(worker)
		if err != nil {
			return nil, err
		}
		// What came on a closed channel is back in its queue.
		if !d.source.IsClosed() && !d.intercept() {
			return d, nil
		}
	}
}

func (k *consumer) take(worker int) (*delivery, error) {
	now := time.Now()
	k.mu.Lock()
	defer k.mu.Unlock()
	if since := k.busySince[worker]; !since.IsZero() {
		k.tuner.observe(now.Sub(since))
	}
	slept := false
	for k.end == nil && !k.mayStart() {
		if !k.holdsShutdown() {
			k.spec.Awake(worker, false)
		}
		if k.spec.Manual {
			signal(k.changed) // it may hold all that the prefetch allows
		}
		k.waiting++
		k.arrival.Wait()
		k.waiting--
		slept, now = true, time.Now()
	}
	if k.end != nil {
		return nil, k.end
	}
	if slept {
		k.spec.Awake(worker, true)
	}
	d := k.buffer[0]
	k.buffer[0], k.buffer, k.busySince[worker] = nil, k.buffer[1:], now
	return d, nil
}

// offer adds deliveries to the buffer.
func (k *consumer) offer(deliveries ...*delivery) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, d := range deliveries {
		k.buffer = append(k.buffer, d)
		k.arrival.Signal()
	}
}

// takeBuffer removes and returns what no worker has started.
func (k *consumer) takeBuffer() []*delivery {
	k.mu.Lock()
	defer k.mu.Unlock()
	unstarted := k.buffer
	k.buffer = nil
	return unstarted
}

func (k *consumer) tune(change func(*prefetchTuner)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	change(&k.tuner)
}

// finish ends every Next with the first cause.
func (k *consumer) finish(cause error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.end == nil {
		k.end = cause
		k.stopResuming()
		k.arrival.Broadcast()
		signal(k.changed)
	}
}

// Stop implements [bridge.Consumer].
func (k *consumer) Stop() { k.finish(errs.ErrStopped) }

// Close implements [bridge.Consumer]. It returns once RabbitMQ has every
// settlement, and has taken back what was prefetched.
func (k *consumer) Close() {
	close(k.closing)
	<-k.done
}
