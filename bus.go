package warren

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/internal/seam"
)

// Bus is what the typed functions run on: a *[Broker], a *rabbitmq.Bus, or a
// type that embeds either. Its methods are documented on Broker.
type Bus interface {
	Declare(ctx context.Context, defs ...Definition) error
	Delete(ctx context.Context, defs ...Definition) error
	Purge(ctx context.Context, queue string) (int, error)
	Redrive(ctx context.Context, queue string, ids ...string) (int, error)
	Shutdown(ctx context.Context) error
	Close() error

	core() *host
}

// host is the part of a bus that runs the user's code, whatever carries the messages.
type host struct {
	settings
	transport seam.Transport
	broker    *Broker // nil if the transport is remote
	badOption error
	clock     clock

	stage  atomic.Int32
	closed chan struct{}
	// direct is set while a publish needs nothing but a route.
	direct atomic.Bool

	_       cacheLine // publishers read what is above, and workers write what is below
	busy    gauge     // awake workers, and the broker's own work
	looping gauge     // awake Deliveries loops

	mu        sync.Mutex
	consumers compact.Set[*Consumer]
	onClose   []func()
	draining  sync.Once
	ending    ending // set before closed is

	logging atomic.Int64 // goroutines in the user's logger
	repeats repeats
}

const (
	running = iota
	draining
	stopped
)

// ending is how a bus closed.
type ending struct {
	graceful bool
	lost     map[string]int
	err      error
}

func hostOf(bus Bus) (*host, error) {
	if bus == nil || bus.core() == nil {
		return nil, badArgument("bus", "it is nil")
	}
	return bus.core(), nil
}

func (h *host) begin(opts []Option) {
	h.closed = make(chan struct{})
	h.clock.begin()
	h.badOption = h.configure(opts)
	intercepted := slices.ContainsFunc(h.hooks, func(k Hooks) bool { return k.Publish != nil }) ||
		slices.ContainsFunc(h.extensions, func(x seam.Extension) bool { return x.Fault != nil || x.Published != nil })
	h.direct.Store(h.badOption == nil && !intercepted)
}

func (h *host) opened(bus Bus) {
	for _, x := range h.extensions {
		if x.Opened == nil {
			continue
		}
		if closed := x.Opened(bus); closed != nil {
			h.onClose = append(h.onClose, closed)
		}
	}
}

// MaxMessageBytes implements [seam.Host].
func (h *host) MaxMessageBytes() int { return h.limits.MessageBytes }

func (h *host) usable() error {
	if h.stage.Load() == stopped {
		return errorf("%w", ErrClosed)
	}
	return h.badOption
}

var errShuttingDown = errorf("%w: it is shutting down, and takes publishes only with the context of a running handler", ErrClosed)

// accepts says whether a publish with ctx may go on. Replies always may, since
// somebody is waiting for them.
func (h *host) accepts(ctx context.Context, env *seam.Envelope) error {
	if h.stage.Load() == draining && h.handlerOf(ctx) == nil && !isReply(env) {
		return errShuttingDown
	}
	return cmp.Or(h.usable(), ctx.Err())
}

func (h *host) declare(ctx context.Context, defs []Definition) error {
	t, err := topologyOf(defs, false)
	if err = cmp.Or(h.usable(), err); err != nil {
		return err
	}
	return h.transport.Declare(ctx, t)
}

func (h *host) delete(ctx context.Context, defs []Definition) error {
	t, err := topologyOf(defs, true)
	if err = cmp.Or(h.usable(), err); err != nil {
		return err
	}
	return h.transport.Delete(ctx, t)
}

func (h *host) shutdown(ctx context.Context) error {
	if !h.stage.CompareAndSwap(running, draining) && h.stage.Load() == stopped {
		return h.usable()
	}
	h.draining.Do(func() { // a second Shutdown must not see quiet before this is done
		h.direct.Store(false)
		h.transport.Drain()
	})
	defer h.standAside(ctx)()
	err := h.awaitQuiet(ctx)
	end, _ := h.end(true)
	if !end.graceful {
		err = h.usable()
	} else if errors.Is(err, ErrClosed) {
		err = nil // another Shutdown got there first
	}
	if len(end.lost) == 0 {
		return errors.Join(err, end.err)
	}
	err = cmp.Or(err, ctx.Err())
	var counts []string
	for _, queue := range slices.Sorted(maps.Keys(end.lost)) {
		counts = append(counts, fmt.Sprintf("%d in queue %q", end.lost[queue], queue))
	}
	return errors.Join(errorf("%w: %s", ErrLost, strings.Join(counts, ", ")), err, end.err)
}

// awaitQuiet waits for handlers and loops, which can give each other work.
func (h *host) awaitQuiet(ctx context.Context) error {
	for {
		if err := cmp.Or(h.looping.wait(ctx, h.closed), h.busy.wait(ctx, h.closed)); err != nil {
			return err
		}
		if h.looping.count.Load() == 0 && h.busy.count.Load() == 0 || h.stage.Load() == stopped {
			return nil
		}
	}
}

func (h *host) close() error {
	end, first := h.end(false)
	if !first {
		return nil
	}
	for _, queue := range slices.Sorted(maps.Keys(end.lost)) {
		h.Logger().Warn("warren: closing lost messages", "queue", queue, "count", end.lost[queue])
	}
	return end.err
}

// end closes the bus, and reports whether this call was the one that did. The
// user's logger may call it, so while that runs it waits for no goroutine.
func (h *host) end(graceful bool) (_ ending, first bool) {
	h.mu.Lock()
	first = h.stage.Swap(stopped) != stopped
	consumers := slices.Clone(h.consumers.Members())
	h.mu.Unlock()
	if !first {
		if !graceful && h.logging.Load() > 0 {
			return ending{}, false
		}
		<-h.closed
		return h.ending, false
	}
	h.direct.Store(false)
	for _, c := range consumers {
		c.noteEnd(queueError(c.queue, ErrClosed))
	}
	lost, err := h.transport.Close()
	for _, c := range consumers {
		c.cancel()
		// A handler that waits for the shutdown has not failed its message.
		if lost[c.queue] > 0 && graceful {
			if lost[c.queue] -= c.standingAside(); lost[c.queue] <= 0 {
				delete(lost, c.queue)
			}
		}
	}
	h.ending = ending{graceful, lost, err}
	close(h.closed)
	if h.logging.Load() == 0 {
		for _, c := range consumers {
			c.awaitSleepers()
		}
	}
	h.flushCounts()
	for _, closed := range h.onClose {
		closed()
	}
	return h.ending, true
}
