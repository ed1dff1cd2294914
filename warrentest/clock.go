package warrentest

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/wheel"
)

// Advance's waits are counted in polls, which stretch on a busy machine as the
// work that they wait for does.
const (
	handlerPolls = 1000 // without progress, while a Go handler runs
	holderPolls  = 250  // without progress, while a message is unacknowledged
	quietPolls   = 5    // for a client that gives no sign of being at work

	// roundingAllowance is the most that one Advance adds to make up for rounding.
	roundingAllowance = 100 * time.Millisecond
)

// Now is the broker's clock: real time plus every Advance.
func (b *Broker) Now() time.Time { return b.engine.Now() }

// Advance moves the broker's clock, which otherwise keeps real time, forward.
// It first takes in what clients have already sent. It stops at each deadline
// on the way until Go handlers are idle and AMQP clients have acknowledged what
// they were given, so chains of delays and retries play out as they would in
// real time. A handler that makes no progress for a second, or a client for a
// quarter of one, is left behind, and the test's log says so.
//
// When it returns, Go handlers have finished with what fell due. An AMQP client
// may still be at work: use WaitFor or [Receive]. The program's own timers do
// not move.
func (b *Broker) Advance(d time.Duration) {
	b.t.Helper()
	if d < 0 {
		b.t.Fatalf("warrentest: Advance(%v): the clock only moves forward", d)
	}
	b.advancing.Lock()
	defer b.advancing.Unlock()
	var seen activity
	allowance := roundingAllowance
	for left := d; ; {
		if !b.settle(&seen, left) {
			b.t.Logf("warrentest: the broker was still busy after %v, so Advance skips the last %v at once", patience, left)
			b.skip(left + b.toNextTick())
			b.takeIn()
			return
		}
		if left == 0 {
			return
		}
		// Deadlines are rounded up to a tick. If that were charged to d, waits of
		// 1s and 10s would not fit in 11s.
		rounding := b.toNextTick()
		untilNext := b.controls.NextAckTimeout()
		if next, ok := b.engine.NextDeadline(); ok {
			untilNext = min(untilNext, next.Sub(b.Now()))
		}
		step := min(left, max(untilNext-rounding, 0))
		left -= step
		if allowance -= rounding; allowance < 0 {
			left = max(left-rounding, 0)
		}
		b.skip(step + rounding)
	}
}

func (b *Broker) skip(d time.Duration) {
	b.controls.Skip(d) // first, or a delivery that falls due would start out that much late
	b.engine.Skip(d)
}

func (b *Broker) toNextTick() time.Duration {
	now := b.Now().UnixNano()
	return time.Duration(wheel.RoundUp(now) - now)
}

// settle waits for consumers to react to what has happened so far, and reports
// false if they never stop. A client gets no longer than the time left to skip,
// which is all that it would have had in real time.
func (b *Broker) settle(seen *activity, left time.Duration) bool {
	b.t.Helper()
	clientPolls := int(min(left/poll, holderPolls))
	for giveUp := time.Now().Add(patience); time.Now().Before(giveUp); seen.calm++ {
		b.takeIn()
		idle := b.idleWithin(poll)
		seen.update(b.Broker.Stats().Queues)
		holding := b.holders.unexcused(seen.queues)
		var need int
		switch {
		case !idle && len(holding) > 0:
			need = handlerPolls
		case !idle:
			need = quietPolls
		case !b.hasClients.Load():
			return true
		case len(holding) > 0:
			need = clientPolls
		default:
			need = min(quietPolls, clientPolls)
		}
		if seen.calm >= need {
			if need >= holderPolls {
				b.t.Logf("warrentest: Advance goes on without the unacknowledged messages of the queues %q", holding)
				b.holders.excuse(holding, seen.queues)
			}
			return true
		}
		if idle {
			time.Sleep(poll)
		}
	}
	return false
}

// activity is the last look at the queues that have consumers or messages in flight.
type activity struct {
	queues map[string]warren.QueueStats
	calm   int // polls since they changed
}

func (a *activity) update(queues map[string]warren.QueueStats) {
	maps.DeleteFunc(queues, func(_ string, q warren.QueueStats) bool { return q.Consumers+q.InFlight == 0 })
	if !maps.Equal(queues, a.queues) {
		a.queues, a.calm = queues, 0
	}
}

// idleWithin counts a closed broker as idle.
func (b *Broker) idleWithin(limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return b.Idle(ctx) != context.DeadlineExceeded
}

// holders are the queues whose consumers Advance gave up on, each with how many
// messages it had finished by then. It waits for them again once that changes.
type holders map[string]uint64

func finished(q warren.QueueStats) uint64 { return q.Acked + q.Retried + q.DeadLettered + q.Dropped }

// unexcused lists the queues that have messages in flight worth waiting for.
func (h holders) unexcused(queues map[string]warren.QueueStats) (names []string) {
	for name, q := range queues {
		if then, excused := h[name]; q.InFlight > 0 && (!excused || finished(q) != then) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

func (h holders) excuse(names []string, queues map[string]warren.QueueStats) {
	for _, name := range names {
		h[name] = finished(queues[name])
	}
}
