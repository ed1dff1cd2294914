package warren

import (
	"fmt"
	"slices"

	"github.com/warren/warren/internal/seam"
)

func (c *change) delete(t seam.Topology) {
	b := c.broker
	for _, spec := range t.Bindings {
		if x := b.exchanges.get(spec.Exchange); x != nil && x.outgoing.Get(idOf(spec)) != nil {
			c.unbind(x.outgoing.Get(idOf(spec)))
		}
	}
	for _, spec := range t.Queues {
		if q := b.queues.get(spec.Name); q != nil {
			q.lock()
			c.deleteQueue(q)
		}
	}
	for _, spec := range t.Exchanges {
		if x := b.exchanges.get(spec.Name); x != nil {
			c.removeExchange(x)
		}
	}
}

func (c *change) unbind(b *binding) {
	x := b.from
	if x.outgoing.Get(idOf(b.Binding)) != b {
		return // it went with an AutoDelete exchange
	}
	x.unbind(b)
	c.unstore(b.storeKey)
	c.changed = true
	if x.outgoing.Len() == 0 && x.spec.Load().AutoDelete && !c.keepUnbound {
		c.removeExchange(x)
	}
}

func (c *change) removeExchange(x *exchange) {
	if _, builtIn := builtInExchanges[x.name]; builtIn || c.broker.exchanges.get(x.name) != x {
		return
	}
	c.broker.exchanges.delete(x.name)
	c.changed = true
	bindings := slices.Clone(x.incoming.Members())
	for _, b := range x.outgoing.All() {
		bindings = append(bindings, b)
	}
	for _, b := range bindings {
		c.unbind(b)
	}
	c.unstore(x.storeKey)
}

func (c *change) deleteQueue(q *queue) {
	c.removeQueue(q, queueError(q.name, fmt.Errorf("%w: it was deleted", ErrNotFound)))
}

// removeQueue takes a locked queue out of the topology, and releases it. Its
// messages go later, so that a long backlog does not hold the topology's lock.
func (c *change) removeQueue(q *queue, why error) {
	b := c.broker
	b.queues.delete(q.name)
	c.changed = true
	q.shut(why)
	if q.expiry.expired {
		b.expired.add(q)
		q.define()
	} else {
		q.undefine()
	}
	c.add(b, func(c *chores) {
		q.lock()
		if q.expiry.expired {
			q.expireAll()
		} else {
			q.purge("deleted with its queue")
		}
		q.release(c)
	})
	q.release(&c.chores)
	for _, bound := range slices.Clone(q.incoming.Members()) {
		c.unbind(bound)
	}
}

// deleteIfUnused follows the departure of an AutoDelete queue's consumer.
func (b *Broker) deleteIfUnused(q *queue) {
	_ = b.changeTopology(func(c *change) error {
		q.lock()
		if q.gone != nil || q.consumers.count() > 0 {
			q.release(&c.chores)
			return nil
		}
		c.warnOfLoss(q, "warren: a queue went with its last consumer, and lost messages")
		c.deleteQueue(q)
		return nil
	})
}

// warnOfLoss is for a queue that is about to go without anybody having asked.
func (c *change) warnOfLoss(q *queue, message string) {
	if n := q.waiting() + q.outbox.length - q.outbox.fresh.Len(); n > 0 && !q.spec.LikeRabbitMQ {
		c.warn(q.broker, message, q.origin().attributes("count", n)...)
	}
}
