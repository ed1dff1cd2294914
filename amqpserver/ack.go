package amqpserver

import (
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/seam"
)

// unacked is a delivery that the client has yet to settle.
type unacked struct {
	tag      uint64
	lease    seam.Lease
	consumer *consumer // nil after basic.get
}

// acknowledge handles basic.ack, basic.nack and basic.reject. Acks that come
// together are settled together.
func (ch *channel) acknowledge(m *wire.Method) (err error) {
	c, verb := ch.conn, seam.Reject
	if m.ID == wire.BasicAck {
		verb = seam.Ack
	} else if m.Requeue {
		verb = seam.Requeue
	}
	multiple := m.Multiple && m.ID != wire.BasicReject
	if verb == seam.Ack && ch.tx == nil {
		c.acked, err = ch.take(m.DeliveryTag, multiple, c.acked)
		return err
	}
	deliveries, err := ch.take(m.DeliveryTag, multiple, nil)
	if ch.tx == nil {
		c.settle(verb, deliveries)
	} else if len(deliveries) > 0 {
		ch.tx.settlements = append(ch.tx.settlements, settlement{verb, deliveries})
	}
	return err
}

// take moves the deliveries that a tag stands for to the end of into.
func (ch *channel) take(tag uint64, multiple bool, into []unacked) ([]unacked, error) {
	ch.conn.mu.Lock()
	defer ch.conn.mu.Unlock()
	if multiple && tag == 0 {
		return ch.takeUpTo(ch.lastTag, into), nil
	}
	u, found := ch.unacked.Remove(tag)
	if !found {
		return into, preconditionFailed.because("unknown delivery tag %d", tag)
	}
	if multiple {
		into = ch.takeUpTo(tag, into)
	}
	return append(into, u), nil
}

// takeUpTo needs conn.mu.
func (ch *channel) takeUpTo(tag uint64, into []unacked) []unacked {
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
		c.settle(seam.Ack, c.acked)
		c.acked = emptied(c.acked)
	}
}

// emptied returns s for use again, unless a burst has made it large.
func emptied[T any](s []T) []T {
	const mostKept = 8 << 10
	if clear(s); cap(s) > mostKept {
		return nil
	}
	return s[:0]
}

// settle frees the consumers' credit first, so that they can have a requeued message
// again, and asks for more last, so that it is back in its place by then.
func (c *conn) settle(verb seam.Verb, deliveries []unacked) {
	c.refund(deliveries)
	for _, u := range deliveries {
		c.leases = append(c.leases, u.lease)
	}
	c.engine.Settle(seam.Outcome{Verb: verb}, c.leases...)
	c.leases = emptied(c.leases)
	c.refill(deliveries)
}

func (ch *channel) requeueAll(verb seam.Verb) {
	all, _ := ch.take(0, true, nil)
	ch.conn.settle(verb, all)
}

func (ch *channel) recover(m *wire.Method) error {
	if !m.Requeue {
		return notImplemented.because("requeue=false")
	}
	if ch.requeueAll(seam.Requeue); m.ID == wire.BasicRecover {
		ch.reply(wire.BasicRecoverOk)
	}
	return nil
}

// withdraw undoes a delivery whose body cannot be encoded.
func (ch *channel) withdraw(it *item, why error) {
	if it.lease != nil && !it.consumer.noAck {
		taken, err := ch.take(it.tag, false, nil)
		if err != nil {
			return // the channel has closed, and requeued it
		}
		ch.conn.refund(taken)
		defer ch.conn.refill(taken)
	}
	ch.conn.giveUp(it.lease, why)
}

// giveUp treats a message that cannot be encoded as a Go consumer treats one of
// the wrong type: it is dead-lettered if it can be, and otherwise kept aside.
func (c *conn) giveUp(l seam.Lease, why error) {
	const wait = 5 * time.Minute
	c.warn("amqpserver: a message cannot be sent to an AMQP client", "error", why)
	if l != nil {
		c.engine.Settle(seam.Outcome{Verb: seam.GiveUp, Wait: wait, Reason: string(warren.Rejected), Error: why.Error()}, l)
	}
}
