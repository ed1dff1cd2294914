package amqpserver

import (
	"context"
	"errors"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

func (ch *channel) get(m *wire.Method) error {
	c := ch.conn
	q, err := ch.queueForGet(m.Queue)
	if err != nil {
		return err
	}
	l, taken, left, err := c.takeEncoded(q.Name)
	if errors.Is(err, warren.ErrEmpty) {
		ch.reply(wire.BasicGetEmpty)
		return nil
	}
	if err != nil {
		return err
	}
	var holder *consumer
	if m.NoAck {
		c.engine.Settle(message.Outcome{Verb: message.Ack}, l)
	} else {
		holder = ch.holderOfGet(q.Queue)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	ch.lastTag++
	if holder != nil {
		ch.track(l, holder)
	}
	it := item{channel: ch, message: taken, quorum: q.Quorum}
	getOk := wire.Method{
		ID: wire.BasicGetOk, DeliveryTag: ch.lastTag, Redelivered: it.redelivered(),
		Exchange: taken.Envelope.Exchange, Key: taken.Envelope.Key, Messages: uint32(left),
	}
	it.frames = frameOf(ch.id, &getOk)
	c.push(it)
	return nil
}

func (ch *channel) queueForGet(name string) (bridge.QueueState, error) {
	q, err := ch.readableQueue(name)
	if err == nil && q.Quorum && q.SingleActive {
		err = resourceLocked.because(`cannot obtain access to locked %v. basic.get operations are not supported by <<"quorum">> queues with single active consumer`, ch.conn.queueNamed(q.Name))
	}
	return q, err
}

// takeEncoded takes the next message that can be encoded, and counts those left.
func (c *conn) takeEncoded(queue string) (message.Lease, *message.Message, int, error) {
	for {
		l, left, err := c.engine.Take(context.Background(), queue)
		if err != nil {
			return nil, nil, 0, err
		}
		m := *l.Message()
		if m.Body, m.Envelope, err = c.encode(&m); err == nil {
			return l, &m, left, nil
		}
		c.giveUp(l, err)
	}
}

// holderOfGet returns the consumer that stands for an unacknowledged get. A quorum
// queue counts it among its consumers, and does not expire, until it is settled.
func (ch *channel) holderOfGet(q spec.Queue) *consumer {
	k := &consumer{channel: ch, queue: traitsOf(q), unacked: 1, stopped: true}
	if !q.Quorum {
		return k
	}
	if a, err := ch.conn.engine.Attach(q.Name, k, bridge.AttachOptions{}); err == nil {
		k.detach, k.detachWhenIdle = a.Detach, true
	}
	return k
}
