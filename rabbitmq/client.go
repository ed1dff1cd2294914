package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/errs"
)

// client is the [bridge.Remote] behind a Bus. It replaces its session whenever
// that loses a connection.
type client struct {
	host     bridge.Host
	log      *backgroundLog
	nodes    []node
	declared registry
	id       int64        // tells this bus's messages from those of other programs
	serial   atomic.Int64 // a source of unique, rising numbers

	ctx   context.Context // ends with Close
	close context.CancelFunc
	tasks sync.WaitGroup

	current       atomic.Pointer[session]
	unconfirmed   atomic.Int64 // publishes on their way
	subscriptions atomic.Int64 // consumers that Subscribe started
	draining      atomic.Bool

	mu        sync.Mutex
	replaced  chan struct{} // closed when current is replaced
	consumers map[*consumer]struct{}
	lost      map[string]int // messages deleted with each subscriber's queue
}

func newClient(ctx context.Context, host bridge.Host, nodes []node) (bridge.Remote, error) {
	c := &client{
		host: host, log: newBackgroundLog(host.Logger), nodes: nodes, id: rand.Int64() | 1,
		replaced: make(chan struct{}), consumers: make(map[*consumer]struct{}), lost: make(map[string]int),
	}
	c.ctx, c.close = context.WithCancel(context.Background())
	s, err := c.dialAny(ctx, 0)
	if err != nil {
		c.close()
		return nil, errs.Errorf("connecting to RabbitMQ: %w", err)
	}
	c.current.Store(s)
	c.tasks.Go(c.stayConnected)
	return c, nil
}

// dialAny tries each node once, starting at first.
func (c *client) dialAny(ctx context.Context, first int) (*session, error) {
	var failures []error
	for i := range c.nodes {
		index := (first + i) % len(c.nodes)
		s, err := c.dial(ctx, index)
		if err == nil {
			return s, nil
		}
		failures = append(failures, fmt.Errorf("%s: %w", c.nodes[index].address, err))
		if ctx.Err() != nil {
			break
		}
	}
	return nil, errors.Join(failures...)
}

func (c *client) stayConnected() {
	var wait backoff
	for s := c.current.Load(); ; {
		connected := time.Now()
		<-s.ctx.Done()
		if c.ctx.Err() != nil {
			return
		}
		c.log.node(slog.LevelWarn, "warren: lost the connection to RabbitMQ", "node", s.node.address, "error", context.Cause(s.ctx))
		if time.Since(connected) > maxBackoff {
			wait = backoff{}
		}
		s = c.reconnect(s.nodeIndex+1, &wait)
		if s == nil {
			return
		}
		c.log.node(slog.LevelInfo, "warren: reconnected to RabbitMQ", "node", s.node.address)
		c.mu.Lock()
		c.current.Store(s)
		close(c.replaced)
		c.replaced = make(chan struct{})
		c.mu.Unlock()
	}
}

// reconnect returns a session with the topology declared again, or nil after Close.
func (c *client) reconnect(first int, wait *backoff) *session {
	for wait.sleep(c.ctx) == nil {
		s, err := c.dialAny(c.ctx, first)
		if err == nil {
			err = s.redeclare(c.declared.all())
			if err == nil {
				return s
			}
			s.end(err)
			first = s.nodeIndex + 1
		}
		if c.ctx.Err() == nil {
			c.log.node(slog.LevelWarn, "warren: cannot reach RabbitMQ, and will try again", "nodes", fmt.Sprint(c.nodes), "error", err)
		}
	}
	return nil
}

// session waits until the bus is connected.
func (c *client) session(ctx context.Context) (*session, error) {
	if s := c.current.Load(); s.alive() {
		return s, nil
	}
	for {
		c.mu.Lock()
		s, replaced := c.current.Load(), c.replaced
		c.mu.Unlock()
		if s.alive() {
			return s, nil
		}
		select {
		case <-replaced:
		case <-c.ctx.Done():
			return nil, errClosed
		case <-ctx.Done():
			return nil, fmt.Errorf("%w while not connected to RabbitMQ", ctx.Err())
		}
	}
}

// withSession runs work, and runs it again whenever a lost connection interrupts it.
func (c *client) withSession(ctx context.Context, work func(*session) error) error {
	// An exception that closes the connection may be another call's fault. If it
	// keeps coming, it is this call's.
	const maxExceptions = 3
	var wait backoff
	for exceptions := 0; ; {
		s, err := c.session(ctx)
		if err != nil {
			return err
		}
		err = work(s)
		switch {
		case err == nil:
			return nil
		case c.ctx.Err() != nil:
			return errClosed
		case isInterruption(err):
		case isConnectionException(err) && exceptions < maxExceptions:
			exceptions++
		default:
			return err
		}
		if err := wait.sleep(ctx); err != nil {
			return err
		}
	}
}

// withQueue is withSession for work on one queue, which its errors name.
func (c *client) withQueue(ctx context.Context, queue string, work func(*session) error) error {
	if !canExist(queue) {
		return queueError(queue, warren.ErrNotFound)
	}
	err := c.withSession(ctx, work)
	if err == nil || err == errClosed || err == ctx.Err() {
		return err
	}
	return queueError(queue, err)
}

// spawn runs task in a goroutine that Close waits for. After Close it returns false.
func (c *client) spawn(task func()) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return false
	}
	c.tasks.Go(task)
	return true
}

func (c *client) allConsumers() []*consumer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.consumers))
}

// Close implements [bridge.Transport].
func (c *client) Close() (map[string]int, error) {
	c.mu.Lock()
	c.close()
	// Listed under the same lock, since from here on each removes itself.
	consumers := slices.Collect(maps.Keys(c.consumers))
	c.mu.Unlock()
	for _, consumer := range consumers {
		consumer.finish(queueError(consumer.spec.Queue, warren.ErrClosed))
	}
	c.tasks.Wait()
	c.log.flush()
	return c.lost, nil
}
