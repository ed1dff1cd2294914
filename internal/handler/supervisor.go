// Package handler runs the user's handlers, on any bus: their goroutines and
// contexts, their panics and time-outs, and the shutdown that waits for them.
package handler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/logs"
	"github.com/warren/warren/internal/message"
)

// Supervisor has a bus's consumers and its stage of life.
type Supervisor struct {
	transport bridge.Transport
	log       *logs.Log
	broken    error // why the bus cannot be used at all

	stage  atomic.Int32
	closed chan struct{}

	_       [64]byte // publishers read what is above, and workers write what is below
	Busy    Gauge    // awake workers, and the broker's own work
	looping Gauge    // awake loops

	mu        sync.Mutex
	consumers compact.Set[*Consumer]
	onClose   []func()
	drain     sync.Once
	ending    ending // set before closed is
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

// ErrShuttingDown is the answer to a publish that comes too late.
var ErrShuttingDown = errs.Errorf("%w: it is shutting down, and takes publishes only with the context of a running handler", errs.ErrClosed)

// Init readies s. If broken is not nil, it is the error of every use of the bus.
func (s *Supervisor) Init(log *logs.Log, broken error) {
	s.log, s.broken, s.closed = log, broken, make(chan struct{})
}

// Use sets what carries the messages. It comes before any consumer.
func (s *Supervisor) Use(transport bridge.Transport) { s.transport = transport }

// OnClose adds a call for when the bus has closed. It comes before any use of the bus.
func (s *Supervisor) OnClose(f func()) { s.onClose = append(s.onClose, f) }

// Closed is closed when the bus is.
func (s *Supervisor) Closed() <-chan struct{} { return s.closed }

// Err is nil while the bus can be used.
func (s *Supervisor) Err() error {
	if s.stage.Load() == stopped {
		return errs.Closed()
	}
	return s.broken
}

// Draining reports whether a shutdown has begun, and the bus has yet to close.
func (s *Supervisor) Draining() bool { return s.stage.Load() == draining }

// TurnsAway reports whether a shutdown has begun and ctx is not a handler's.
func (s *Supervisor) TurnsAway(ctx context.Context) bool {
	return s.Draining() && s.CallOf(ctx) == nil
}

// Idle returns once no handler is running and none has a message to start on.
func (s *Supervisor) Idle(ctx context.Context) error {
	defer s.standAside(ctx)()
	return cmp.Or(s.Busy.wait(ctx, s.closed), s.Err())
}

// Shutdown lets consumers finish what closing would lose, and then closes.
func (s *Supervisor) Shutdown(ctx context.Context) error {
	if !s.stage.CompareAndSwap(running, draining) && s.stage.Load() == stopped {
		return s.Err()
	}
	s.drain.Do(s.beginDrain) // a second Shutdown waits for it too
	defer s.standAside(ctx)()
	err := s.awaitQuiet(ctx)
	end, _ := s.end(true)
	if !end.graceful {
		err = s.Err()
	} else if errors.Is(err, errs.ErrClosed) {
		err = nil // another Shutdown got there first
	}
	if len(end.lost) == 0 {
		return errors.Join(err, end.err)
	}
	var counts []string
	for _, queue := range slices.Sorted(maps.Keys(end.lost)) {
		counts = append(counts, fmt.Sprintf("%d in queue %q", end.lost[queue], queue))
	}
	return errors.Join(errs.Errorf("%w: %s", errs.ErrLost, strings.Join(counts, ", ")), cmp.Or(err, ctx.Err()), end.err)
}

func (s *Supervisor) beginDrain() {
	s.transport.Drain()
	s.mu.Lock()
	consumers := slices.Clone(s.consumers.Members())
	s.mu.Unlock()
	for _, c := range consumers {
		c.announceStop()
		if batches, ok := c.feed.(bridge.Gatherer); ok {
			batches.Nudge() // one that is filling waits no longer
		}
	}
}

// awaitQuiet waits for handlers and loops, which can give each other work.
func (s *Supervisor) awaitQuiet(ctx context.Context) error {
	for {
		if err := cmp.Or(s.looping.wait(ctx, s.closed), s.Busy.wait(ctx, s.closed)); err != nil {
			return err
		}
		if s.looping.count.Load() == 0 && s.Busy.count.Load() == 0 || s.stage.Load() == stopped {
			return nil
		}
	}
}

// Close closes the bus at once, and logs what that loses.
func (s *Supervisor) Close() error {
	end, first := s.end(false)
	if !first {
		return nil
	}
	for _, queue := range slices.Sorted(maps.Keys(end.lost)) {
		s.log.Logger().Warn("warren: closing lost messages", "queue", queue, "count", end.lost[queue])
	}
	return end.err
}

// end closes the bus, and reports whether this call was the one that did. The
// user's logger may call it, so while that runs it waits for no goroutine.
func (s *Supervisor) end(graceful bool) (_ ending, first bool) {
	s.mu.Lock()
	first = s.stage.Swap(stopped) != stopped
	consumers := slices.Clone(s.consumers.Members())
	s.mu.Unlock()
	if !first {
		if !graceful && s.log.Busy() {
			return ending{}, false
		}
		<-s.closed
		return s.ending, false
	}
	for _, c := range consumers {
		c.noteEnd(errs.Queue(c.Queue, errs.ErrClosed))
	}
	lost, err := s.transport.Close()
	for _, c := range consumers {
		c.cancel()
		c.announceStop()
		if graceful && lost[c.Queue] > 0 {
			lost[c.Queue] -= c.standingAside() // a handler that waits for the shutdown has not failed its message
		}
	}
	maps.DeleteFunc(lost, func(_ string, n int) bool { return n <= 0 })
	s.ending = ending{graceful, lost, err}
	close(s.closed)
	if !s.log.Busy() {
		for _, c := range consumers {
			c.awaitSleepers()
		}
	}
	s.log.Flush()
	for _, closed := range s.onClose {
		closed()
	}
	return s.ending, true
}

// Settle is for a message whose holder has nobody to return an error to.
func (s *Supervisor) Settle(from logs.Source, l message.Lease, o message.Outcome) {
	s.noteUnsettled(from, l.Settle(o))
}

func (s *Supervisor) noteUnsettled(from logs.Source, err error) {
	if err != nil && !errors.Is(err, errs.ErrClosed) {
		s.log.Repeated(context.Background(), slog.LevelWarn, "warren: a message was not settled, and will be delivered again", from, "error", err)
	}
}
