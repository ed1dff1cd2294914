package steer

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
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

// Now is the brokers' clock: real time plus every Advance.
func (r *Rig) Now() time.Time { return bridge.Root.Simulator(r.main).Now() }

// Advance moves the clock forward. It stops at each deadline on the way until
// consumers have reacted, so chains of delays play out as they would in real time.
func (r *Rig) Advance(d time.Duration) {
	r.advancing.Lock()
	defer r.advancing.Unlock()
	var seen activity
	allowance := roundingAllowance
	for left := d; ; {
		if !r.settle(&seen, left) {
			r.logf("the broker was still busy after %v, so Advance skips the last %v at once", Patience, left)
			r.skip(left + r.toNextTick())
			r.TakeIn()
			return
		}
		if left == 0 {
			return
		}
		// Deadlines are rounded up to a tick. If that were charged to d, waits of
		// 1s and 10s would not fit in 11s.
		rounding := r.toNextTick()
		untilNext := r.controls.NextAckTimeout()
		for _, broker := range r.brokers() {
			engine := bridge.Root.Simulator(broker)
			if next, ok := engine.NextDeadline(); ok {
				untilNext = min(untilNext, next.Sub(engine.Now()))
			}
		}
		step := min(left, max(untilNext-rounding, 0))
		left -= step
		if allowance -= rounding; allowance < 0 {
			left = max(left-rounding, 0)
		}
		r.skip(step + rounding)
	}
}

func (r *Rig) skip(d time.Duration) {
	r.controls.Skip(d) // first, or a delivery that falls due would start out that much late
	r.skipped.Add(int64(d))
	for _, broker := range r.brokers() {
		bridge.Root.Simulator(broker).Skip(d)
	}
}

func (r *Rig) toNextTick() time.Duration {
	now := r.Now().UnixNano()
	return time.Duration(wheel.RoundUp(now) - now)
}

// settle waits for consumers to react to what has happened so far, and reports
// false if they never stop. A client gets no longer than the time left to skip,
// which is all that it would have had in real time.
func (r *Rig) settle(seen *activity, left time.Duration) bool {
	clientPolls := int(min(left/Poll, holderPolls))
	for giveUp := time.Now().Add(Patience); time.Now().Before(giveUp); seen.calm++ {
		r.TakeIn()
		idle := r.idleWithin(Poll)
		seen.update(r.queues())
		holding := r.holders.unexcused(seen.queues)
		var need int
		switch {
		case !idle && len(holding) > 0:
			need = handlerPolls
		case !idle:
			need = quietPolls
		case !r.HasClients.Load():
			return true
		case len(holding) > 0:
			need = clientPolls
		default:
			need = min(quietPolls, clientPolls)
		}
		if seen.calm >= need {
			if need >= holderPolls {
				r.logf("Advance goes on without the unacknowledged messages of the queues %q", holding)
				r.holders.excuse(holding, seen.queues)
			}
			return true
		}
		if idle {
			time.Sleep(Poll)
		}
	}
	return false
}

// queues returns those of all virtual hosts, by the names that the log gives them.
func (r *Rig) queues() map[string]warren.QueueStats {
	all := r.main.Stats().Queues
	for _, h := range r.hosts() {
		if !h.Main {
			for name, q := range h.Broker.Stats().Queues {
				all[name+" in "+h.Name] = q
			}
		}
	}
	return all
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
func (r *Rig) idleWithin(limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return !slices.ContainsFunc(r.brokers(), func(broker *warren.Broker) bool { return broker.Idle(ctx) == context.DeadlineExceeded })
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
