package warren

import (
	"time"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/pace"
	"github.com/warren/warren/internal/wheel"
)

// Rate has the consumer start at most n messages in any span of per, evenly spaced.
// Retries count. What has to wait stays in its queue, where [Broker.Cancel],
// priorities and other consumers see it.
func Rate(n int, per time.Duration) ConsumeOption {
	return ConsumeOption{func(s *consumeSettings) error {
		s.rate = pace.Rate{N: n, Per: per}
		return checkRate("Rate", s.rate)
	}}
}

// RatePerGroup is [Rate] for each [Group] apart, to the millisecond. A group that
// has to wait takes no worker, and no other consumer gets it meanwhile. Messages
// with no group are not limited.
func RatePerGroup(n int, per time.Duration) ConsumeOption {
	return ConsumeOption{func(s *consumeSettings) error {
		s.groupRate = pace.Rate{N: n, Per: per}
		return checkRate("RatePerGroup", s.groupRate)
	}}
}

func checkRate(option string, r pace.Rate) error {
	if r.N < 1 || r.Per <= 0 {
		return errs.Invalid(option, "n is %d and per is %v, but both must be positive", r.N, r.Per)
	}
	return nil
}

// rates has a queue's consumers and groups rest between starts.
type rates struct {
	q             *queue
	pools         int // that have a Rate
	resting       int // of those
	holdsShutdown bool

	groups    compact.Map[string, groupRest]
	ends      wheel.Wheel[string]
	lastTimer uint64
}

type groupRest struct {
	until int64
	holds bool // the group's leader has gone, and the rest leads it in its place
}

// poolRate is a worker pool's Rate.
type poolRate struct {
	*pace.Pacer
	timer   *clock.Timer
	resting bool
	standby compact.Set[*worker] // parked, and passed over while the pool rests; under inbox.mu
}

func (p *workerPool) isResting() bool { return p.rate != nil && p.rate.resting }

func (r *rates) add(p *workerPool, rate, groupRate pace.Rate) {
	if groupRate.N > 0 {
		p.groupInterval = groupRate.Interval()
	}
	if rate.N == 0 {
		return
	}
	r.pools++
	p.rate = &poolRate{Pacer: pace.New(rate), timer: r.q.broker.bus.timers.New(func() {
		r.q.lock()
		defer r.q.unlock(nil)
		r.endRest(p)
	})}
}

// remove is for a pool that has ended.
func (r *rates) remove(p *workerPool) {
	if p.rate != nil {
		r.pools--
		p.rate.timer.Stop()
		r.endRest(p)
	}
}

// started follows the loan of e to a worker of a pool that has either kind of rate.
func (r *rates) started(p *workerPool, e *entry) {
	now := r.q.clock.Now()
	if p.groupInterval > 0 {
		r.restGroup(e.env.Group, clock.Later(now, p.groupInterval))
	}
	if p.rate == nil {
		return
	}
	if p.rate.Start(now); p.rate.Next() <= now {
		p.wakeStandby()
		return
	}
	p.rate.resting = true
	r.resting++
	p.rate.timer.Set(p.rate.Next())
}

// restGroup is for the group, if any, of a message in flight.
func (r *rates) restGroup(group string, until int64) {
	if group != "" {
		r.groups.Put(group, groupRest{until: until})
		r.lastTimer++
		r.ends.Add(wheel.Timer[string]{ID: r.lastTimer, Due: until, Value: group})
	}
}

func (r *rates) endRest(p *workerPool) {
	if p.rate.resting {
		p.rate.resting = false
		r.resting--
		p.wakeStandby()
	}
}

// wakeStandby wakes one worker, since only one message may start.
func (p *workerPool) wakeStandby() {
	in, standby := &p.queue.inbox, &p.rate.standby
	in.mu.Lock()
	defer in.mu.Unlock()
	for standby.Len() > 0 {
		w := standby.Members()[standby.Len()-1]
		if standby.Remove(w); w.parked {
			in.parked.remove(w)
			w.tell(true)
			w.wake()
			return
		}
	}
}

// restOf is how much longer a group has to wait.
func (r *rates) restOf(group string) time.Duration {
	if rest, found := r.groups.Lookup(group); found {
		return time.Duration(max(rest.until-r.q.clock.Now(), 0))
	}
	return 0
}

// holds reports whether a group whose leader has gone must wait, and if so sees to its next.
func (r *rates) holds(group string) bool {
	if r.groups.Len() == 0 {
		return false
	}
	rest, found := r.groups.Lookup(group)
	if rest.holds = found && rest.until > r.q.clock.Now(); rest.holds {
		r.groups.Put(group, rest)
	}
	return rest.holds
}

// endGroupRests ends up to limit rests that are over by now, and counts them.
func (r *rates) endGroupRests(now int64, limit int) (n int) {
	for ; n < limit; n++ {
		timer, due := r.ends.Pop(now)
		if !due {
			break
		}
		if rest := r.groups.Get(timer.Value); rest.until == timer.Due { // or it has started again
			if r.groups.Delete(timer.Value); rest.holds {
				r.q.promote(timer.Value)
			}
		}
	}
	return n
}

// review is the rates' part in each unlock. A shutdown waits for what closing would
// lose, also while that waits for a rest to end.
func (r *rates) review() {
	q := r.q
	holds := q.draining && !q.halted() && q.consumers.pools.Len() > 0 &&
		(r.resting > 0 && q.ready.length > 0 || r.groups.Len() > 0 && q.groups.waiting.length > 0)
	if holds == r.holdsShutdown {
		return
	}
	busy := &q.broker.bus.handlers.Busy
	if r.holdsShutdown = holds; holds {
		busy.Add(1)
	} else {
		q.after.do(q.broker, func(*afterUnlock) { busy.Add(-1) }) // once the rest of this unlock counts
	}
}
