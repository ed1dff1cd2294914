package rabbitmq

import (
	"time"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/errs"
)

// checkRates refuses a Rate at which a prefetched message would wait so long that
// RabbitMQ, after half an hour by default, took it back.
func checkRates(want bridge.ConsumeSpec) error {
	const longestWait = 10 * time.Minute
	switch {
	case want.GroupRate.N > 0:
		return errs.Queue(want.Queue, unsupported("RatePerGroup, since it has no groups"))
	case want.Rate.N > 0 && want.Rate.Interval() > int64(longestWait)/int64(want.Workers):
		return errs.Queue(want.Queue, unsupported("a Rate at which the %d messages that the consumer holds take over %v to start", want.Workers, longestWait))
	}
	return nil
}

// mayStart reports whether a buffered message may start now, and counts it as started.
// If the Rate forbids that, it has a worker woken in time. It is called under the lock.
func (k *consumer) mayStart() bool {
	if len(k.buffer) == 0 || k.pacer == nil {
		return len(k.buffer) > 0
	}
	now := int64(time.Since(k.began))
	wait := time.Duration(k.pacer.Next() - now)
	if wait <= 0 {
		k.pacer.Start(now)
		k.arrival.Broadcast() // to wait for the next message, or to stop holding up a shutdown
		return true
	}
	if k.restEnd == nil {
		k.restEnd = time.AfterFunc(wait, func() {
			k.mu.Lock()
			defer k.mu.Unlock()
			k.restEnd = nil
			k.arrival.Signal()
		})
	}
	return false
}
