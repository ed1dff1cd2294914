package amqpserver

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/seam"
)

// generatedName is as long as RabbitMQ's.
func generatedName(prefix string) string { return prefix + rand.Text()[:22] }

func (ch *channel) consume(m *wire.Method) error {
	c := ch.conn
	k := &consumer{channel: ch, tag: m.ConsumerTag, noAck: m.NoAck, prefetch: ch.prefetch}
	if k.tag == "" {
		k.tag = generatedName("amq.ctag-")
	}
	if !m.NoWait {
		k.greeting = frameOf(ch.id, &wire.Method{ID: wire.BasicConsumeOk, ConsumerTag: k.tag})
	}
	c.mu.Lock()
	taken := ch.consumers[k.tag] != nil
	if !taken {
		ch.consumers[k.tag] = k
	}
	c.mu.Unlock()
	if taken {
		return notAllowed.because("attempt to reuse consumer tag '%s'", k.tag)
	}
	if m.Queue == directReplyTo {
		return ch.consumeReplies(k)
	}
	return ch.attach(k, m)
}

func (ch *channel) attach(k *consumer, m *wire.Method) error {
	c := ch.conn
	q, err := ch.usableQueue(m.Queue)
	if err != nil {
		return err
	}
	name := c.queueNamed(q.Name)
	priority, err := amqpmap.ConsumerPriority(m.Args)
	if err != nil {
		return invalidArg(err, name, q.Queue)
	}
	if k.quorum = q.Quorum; q.Quorum && ch.limit > 0 {
		return notImplemented.because("%v does not support global qos", name)
	}
	// A quorum queue ignores the flag, and a single active consumer excludes it.
	exclusive := m.Exclusive && !q.Quorum
	var a seam.Attachment
	if err = seam.ErrExclusive; !exclusive || !q.SingleActive {
		a, err = c.engine.Attach(q.Name, k, seam.AttachOptions{Priority: priority, Prefetch: k.prefetch, Exclusive: exclusive})
	}
	if errors.Is(err, seam.ErrExclusive) {
		return accessRefused.because("%v in exclusive use", name)
	}
	if err != nil {
		return err
	}
	k.start(a.Resume, a.Detach)
	a.Resume() // in case room was made before it could be asked
	return nil
}

func (k *consumer) start(resume, stop func()) {
	k.channel.conn.mu.Lock()
	defer k.channel.conn.mu.Unlock()
	k.resume, k.stop = resume, stop
	k.greet()
}

func (ch *channel) cancel(m *wire.Method) {
	ch.conn.mu.Lock()
	k := ch.consumers[m.ConsumerTag]
	ch.conn.mu.Unlock()
	if k != nil {
		k.end()
	}
	ch.replyTo(m, &wire.Method{ID: wire.BasicCancelOk, ConsumerTag: m.ConsumerTag})
}

// silence ends deliveries to the channel's consumers, and returns them. They keep
// their places on their queues.
func (ch *channel) silence() []*consumer {
	ch.conn.mu.Lock()
	all := slices.Collect(maps.Values(ch.consumers))
	for _, k := range all {
		k.stopped, k.listed = true, false
	}
	if len(all) > 0 { // at once, since for each in turn it would be quadratic
		ch.conn.stalled = slices.DeleteFunc(ch.conn.stalled, func(k *consumer) bool { return k.channel == ch })
		ch.limited = nil
	}
	ch.conn.mu.Unlock()
	for _, k := range all {
		if k.resume != nil {
			k.resume() // takes the queue's lock, so a delivery under way is over
		}
	}
	return all
}

// end returns once the consumer's last delivery is in the outbox.
func (k *consumer) end() {
	ch, c := k.channel, k.channel.conn
	c.mu.Lock()
	k.stopped = true
	delete(ch.consumers, k.tag)
	if k.listed {
		isIt := func(other *consumer) bool { return other == k }
		c.stalled, ch.limited = slices.DeleteFunc(c.stalled, isIt), slices.DeleteFunc(ch.limited, isIt)
	}
	c.mu.Unlock()
	if ch.replies == k {
		ch.replies = nil
	}
	if k.stop != nil {
		k.stop()
	}
}

func (ch *channel) qos(m *wire.Method) error {
	if m.PrefetchSize != 0 {
		return notImplemented.because("prefetch_size!=0 (%d)", m.PrefetchSize)
	}
	ch.reply(wire.BasicQosOk)
	ch.conn.mu.Lock()
	defer ch.conn.mu.Unlock()
	if m.Global {
		ch.limit = int(m.PrefetchCount)
	} else {
		ch.limit, ch.prefetch = 0, int(m.PrefetchCount) // RabbitMQ too lifts the channel's limit
	}
	ch.conn.resumeWhile(&ch.limited, ch.hasCredit)
	return nil
}

func (ch *channel) get(m *wire.Method) error {
	c := ch.conn
	q, err := ch.usableQueue(m.Queue)
	if err != nil {
		return err
	}
	if q.Quorum && q.SingleActive {
		return resourceLocked.because(`cannot obtain access to locked %v. basic.get operations are not supported by <<"quorum">> queues with single active consumer`, c.queueNamed(q.Name))
	}
	for {
		l, left, err := c.engine.Take(context.Background(), q.Name)
		if errors.Is(err, warren.ErrEmpty) {
			ch.reply(wire.BasicGetEmpty)
			return nil
		}
		if err != nil {
			return err
		}
		message := *l.Message()
		if message.Body, message.Envelope, err = c.encode(&message); err != nil {
			c.giveUp(l, err)
			continue
		}
		if m.NoAck {
			c.engine.Settle(seam.Outcome{Verb: seam.Ack}, l)
			l = nil
		}
		ch.sendGot(item{channel: ch, message: &message, counted: q.Quorum}, l, left)
		return nil
	}
}

// sendGot takes a lease unless the message is acknowledged already.
func (ch *channel) sendGot(it item, l seam.Lease, left int) {
	ch.conn.mu.Lock()
	defer ch.conn.mu.Unlock()
	if ch.lastTag++; l != nil {
		ch.unacked.Push(ch.lastTag, unacked{tag: ch.lastTag, lease: l})
	}
	m := it.message
	it.frames = frameOf(ch.id, &wire.Method{
		ID: wire.BasicGetOk, DeliveryTag: ch.lastTag, Redelivered: it.redelivered(),
		Exchange: m.Envelope.Exchange, Key: m.Envelope.Key, Messages: uint32(left),
	})
	ch.conn.push(it)
}
