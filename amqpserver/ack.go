package amqpserver

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/message"
)

// unacked is a delivery that the client has yet to settle.
type unacked struct {
	tag      uint64
	lease    message.Lease
	consumer *consumer
	deadline time.Duration // on the clock that its ackTimeout follows
}

// acknowledge handles basic.ack, basic.nack and basic.reject. Acks that come
// together are settled together.
func (ch *channel) acknowledge(m *wire.Method) (err error) {
	c, verb := ch.conn, message.Reject
	if m.ID == wire.BasicAck {
		verb = message.Ack
	} else if m.Requeue {
		verb = message.Requeue
	}
	multiple := m.Multiple && m.ID != wire.BasicReject
	if verb == message.Ack && ch.tx == nil {
		before := len(c.acked)
		c.acked, err = ch.takeUnacked(m.DeliveryTag, multiple, c.acked)
		if taken := c.acked[before:]; spansConsumers(taken) {
			c.settle(message.Ack, c.acked[:before])
			c.settleByConsumer(message.Ack, taken)
			c.acked = emptied(c.acked)
		}
		return err
	}
	deliveries, err := ch.takeUnacked(m.DeliveryTag, multiple, nil)
	if ch.tx == nil {
		c.settleByConsumer(verb, deliveries)
	} else {
		ch.tx.settleLater(verb, deliveries)
		ch.uncommittedAcks.Add(int64(len(deliveries)))
	}
	return err
}

func spansConsumers(deliveries []unacked) bool {
	return slices.ContainsFunc(deliveries, func(u unacked) bool { return u.consumer != deliveries[0].consumer })
}

// takeUnacked removes the deliveries that a tag stands for, and appends them to into.
func (ch *channel) takeUnacked(tag uint64, multiple bool, into []unacked) ([]unacked, error) {
	ch.conn.mu.Lock()
	defer ch.conn.mu.Unlock()
	defer ch.watchOldest()
	if multiple && tag == 0 {
		return ch.takeUnackedUpTo(ch.lastTag, into), nil
	}
	u, found := ch.unacked.Remove(tag)
	if !found {
		return into, preconditionFailed.because("unknown delivery tag %d", tag)
	}
	if multiple {
		into = ch.takeUnackedUpTo(tag, into)
	}
	return append(into, u), nil
}

// takeUnackedUpTo needs conn.mu.
func (ch *channel) takeUnackedUpTo(tag uint64, into []unacked) []unacked {
	for ch.unacked.Len() > 0 {
		if first, _ := ch.unacked.Front(); first > tag {
			break
		}
		_, u := ch.unacked.Pop()
		into = append(into, u)
	}
	return into
}

func (c *conn) settleAcked() {
	if len(c.acked) > 0 {
		c.settle(message.Ack, c.acked)
		c.acked = emptied(c.acked)
	}
}

// emptied returns s with no elements, or nil if a burst has made it too large to keep.
func emptied[T any](s []T) []T {
	const mostKept = 8 << 10
	clear(s)
	if cap(s) > mostKept {
		return nil
	}
	return s[:0]
}

// settle gives deliveries one outcome. Credit is returned first, so that a consumer
// can get a requeued message again. Consumers are resumed last, so that they get it
// before the messages behind it.
func (c *conn) settle(verb message.Verb, deliveries []unacked) {
	c.returnCredit(deliveries)
	for _, u := range deliveries {
		c.leases = append(c.leases, u.lease)
	}
	c.engine.Settle(message.Outcome{Verb: verb}, c.leases...)
	c.leases = emptied(c.leases)
	c.resumeAfterCredit(deliveries)
}

// settleByConsumer settles deliveries, given by tag, in the order that RabbitMQ does:
// for each queue the gets one by one, and then each consumer's together, highest
// priority first. It shows in their dead letters, and in who is served next.
func (c *conn) settleByConsumer(verb message.Verb, deliveries []unacked) {
	byConsumer := func(a, b unacked) int {
		order := cmp.Or(cmp.Compare(a.consumer.queue.name, b.consumer.queue.name), cmp.Compare(a.consumer.tag, b.consumer.tag))
		if order == 0 && a.consumer.isGet() {
			return cmp.Compare(a.tag, b.tag)
		}
		return order
	}
	priority := func(u unacked) uint8 { return min(u.lease.Message().Priority, u.consumer.queue.maxPriority) }
	slices.SortStableFunc(deliveries, func(a, b unacked) int { return cmp.Or(byConsumer(a, b), cmp.Compare(priority(b), priority(a))) })
	start := 0
	for i := range deliveries {
		if end := i + 1; end == len(deliveries) || byConsumer(deliveries[i], deliveries[end]) != 0 {
			c.settle(verb, deliveries[start:end])
			start = end
		}
	}
}

// reclaimAll requeues what a closing channel holds. The order shows on a quorum
// queue, and is RabbitMQ's: the oldest consumer's first, and last the gets, whose
// tags it compares as text.
func (ch *channel) reclaimAll() {
	all, _ := ch.takeUnacked(0, true, nil)
	rank := func(u unacked) int { return cmp.Or(u.consumer.number, math.MaxInt) }
	slices.SortStableFunc(all, func(a, b unacked) int {
		order := cmp.Or(cmp.Compare(a.consumer.queue.name, b.consumer.queue.name), cmp.Compare(rank(a), rank(b)))
		if order == 0 && a.consumer.isGet() {
			return cmp.Compare(strconv.FormatUint(a.tag, 10), strconv.FormatUint(b.tag, 10))
		}
		return order
	})
	ch.conn.settle(message.Reclaim, all)
}

func (ch *channel) recover(m *wire.Method) error {
	if !m.Requeue {
		return notImplemented.because("requeue=false")
	}
	all, _ := ch.takeUnacked(0, true, nil)
	ch.conn.settleByConsumer(message.Requeue, all)
	if m.ID == wire.BasicRecover {
		ch.reply(wire.BasicRecoverOk)
	}
	return nil
}

// withdraw undoes a delivery whose body cannot be encoded.
func (ch *channel) withdraw(it *item, why error) {
	if it.lease != nil && !it.consumer.noAck {
		taken, err := ch.takeUnacked(it.tag, false, nil)
		if err != nil {
			return // the channel has closed, and requeued it
		}
		ch.conn.returnCredit(taken)
		defer ch.conn.resumeAfterCredit(taken)
	}
	ch.conn.giveUp(it.lease, why)
}

// giveUp treats a message that cannot be encoded as a Go consumer treats one of
// the wrong type: it is dead-lettered if it can be, and otherwise tried again later.
func (c *conn) giveUp(l message.Lease, why error) {
	const wait = 5 * time.Minute
	c.warn("amqpserver: a message cannot be sent to an AMQP client", "error", why)
	if l != nil {
		c.engine.Settle(message.Outcome{Verb: message.GiveUp, Wait: wait, Reason: string(warren.Rejected), Error: why.Error()}, l)
	}
}
