package rabbitmq

import (
	"math"
	"time"
)

const (
	// lookAhead is how much work a consumer fetches beyond what it is doing. More
	// would keep it from other consumers, and less would wait on the network.
	lookAhead = 50 * time.Millisecond
	maxAhead  = 512 // messages
	// minSamples keeps one quick message from fetching many slow ones.
	minSamples = 4
)

// prefetchTuner chooses a consumer's prefetch from how long its handlers take.
// It starts at one message for each worker, and only grows.
type prefetchTuner struct {
	workers int
	// noLookAhead is for a queue that decides by priority, age or length. It can
	// do that only for the messages that are still in it.
	noLookAhead bool

	floor    int           // one for each worker, or all that a loop has held at once
	average  time.Duration // that a handler takes
	samples  int           // since the last try at a larger prefetch
	failures int           // of those tries, in a row
}

func (p *prefetchTuner) observe(took time.Duration) {
	p.samples++
	if p.average == 0 {
		p.average = took
	}
	p.average += (took - p.average) / 8
}

// changed follows a change of prefetch.
func (p *prefetchTuner) changed() { p.samples, p.failures = 0, 0 }

// postpone follows a failure to change it. Trying delays acks, so the next try is
// twice as far off.
func (p *prefetchTuner) postpone() { p.samples, p.failures = 0, min(p.failures+1, 10) }

// next returns current, or more if that is too little by half.
func (p *prefetchTuner) next(current int) int {
	if p.samples < max(minSamples, min(current, maxAhead))<<p.failures {
		return current
	}
	ideal := p.floor
	if !p.noLookAhead {
		ahead := int64(p.workers) * int64(lookAhead) / int64(max(p.average, 1))
		ideal += int(min(ahead, int64(max(maxAhead, p.workers))))
	}
	if ideal < 2*current {
		ideal = current
	}
	return min(max(p.floor, min(ideal, 4*current)), math.MaxUint16)
}
