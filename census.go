package warren

import "github.com/warren/warren/internal/bridge"

// These give the management API the counts of one queue or exchange, where Stats would
// visit them all.

func (a adapter) QueueCounts(name string) (c bridge.QueueCounts) {
	if q := a.b.caughtUpQueue(name); q != nil {
		q.lock()
		defer q.unlock(nil)
		c = bridge.QueueCounts{
			Ready: q.readyCount(), InFlight: q.leases.count, Consumers: q.consumers.count(), Enqueued: q.counts.enqueued, Acked: q.counts.acked,
		}
	}
	return c
}

func (a adapter) Published(exchange string) uint64 {
	if x := a.b.exchanges.Get(exchange); x != nil {
		return x.published.Load()
	}
	return 0
}

func (a adapter) CountQueues() (n int) {
	for range a.b.queues.All {
		n++
	}
	return n
}
