package amqpserver

import (
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/errs"
)

// generatedName returns a random name as long as those that RabbitMQ makes.
func generatedName(prefix string) string { return prefix + rand.Text()[:22] }

var lastConsumer atomic.Uint64

func (ch *channel) consume(m *wire.Method) error {
	c := ch.conn
	ch.consumed++
	k := &consumer{channel: ch, number: ch.consumed, tag: m.ConsumerTag, noAck: m.NoAck, prefetch: ch.consumerPrefetch}
	k.exclusive, k.args, k.order = m.Exclusive, m.Args, lastConsumer.Add(1)
	if k.tag == "" {
		k.tag = generatedName("amq.ctag-")
	}
	if !m.NoWait {
		k.consumeOk = frameOf(ch.id, &wire.Method{ID: wire.BasicConsumeOk, ConsumerTag: k.tag})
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
	q, err := ch.readableQueue(m.Queue)
	if err != nil {
		return err
	}
	name := c.queueNamed(q.Name)
	priority, err := amqpmap.ConsumerPriority(m.Args)
	if err != nil {
		return invalidArg(err, name, q.Queue)
	}
	k.queue, k.priority = traitsOf(q.Queue), priority
	if q.Quorum && ch.prefetch > 0 {
		return notImplemented.because("%v does not support global qos", name)
	}
	exclusive := m.Exclusive && !q.Quorum // a quorum queue ignores the flag
	if exclusive && q.SingleActive {
		return inExclusiveUse(name)
	}
	a, err := c.engine.Attach(q.Name, k, bridge.AttachOptions{Priority: priority, Prefetch: k.prefetch, Exclusive: exclusive})
	if errors.Is(err, errs.ErrExclusive) {
		return inExclusiveUse(name)
	}
	if err != nil {
		return err
	}
	k.start(a.Resume, a.Detach)
	a.Resume() // in case credit came back before k.resume was set
	return nil
}

func inExclusiveUse(queue resource) error { return accessRefused.because("%v in exclusive use", queue) }

func (k *consumer) start(resume, detach func()) {
	k.channel.conn.mu.Lock()
	defer k.channel.conn.mu.Unlock()
	k.resume, k.detach = resume, detach
	k.sendConsumeOk()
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

// stopDeliveries ends deliveries to the channel's consumers, and returns them. They keep
// their places on their queues.
func (ch *channel) stopDeliveries() []*consumer {
	ch.conn.mu.Lock()
	all := slices.Collect(maps.Values(ch.consumers))
	for _, k := range all {
		k.stopped, k.waiting = true, false
	}
	if len(all) > 0 { // in one pass, since removing them one by one would be quadratic
		ch.conn.awaitingRoom = slices.DeleteFunc(ch.conn.awaitingRoom, func(k *consumer) bool { return k.channel == ch })
		ch.awaitingCredit = nil
	}
	ch.conn.mu.Unlock()
	for _, k := range all {
		if k.resume != nil {
			k.resume() // takes the queue's lock, so a delivery under way is over
		}
	}
	return all
}

// end removes a consumer, and returns once its last delivery is in the outbox.
func (k *consumer) end() {
	ch, c := k.channel, k.channel.conn
	if ch.replyConsumer == k {
		ch.replyConsumer = nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	k.stopped = true
	delete(ch.consumers, k.tag)
	if k.waiting {
		isIt := func(other *consumer) bool { return other == k }
		c.awaitingRoom, ch.awaitingCredit = slices.DeleteFunc(c.awaitingRoom, isIt), slices.DeleteFunc(ch.awaitingCredit, isIt)
	}
	switch {
	case k.detach == nil:
	case k.outlivesCancel():
		k.detachWhenIdle = true
		c.unlocked(k.resume) // takes the queue's lock, so a delivery under way is over
	default:
		c.unlocked(k.detach)
	}
}

// outlivesCancel reports whether RabbitMQ would still count k as a consumer, which
// a quorum queue does for as long as it holds messages. It needs conn.mu.
func (k *consumer) outlivesCancel() bool {
	return k.queue.quorum && !k.queue.singleActive && k.unacked > 0
}

func (ch *channel) qos(m *wire.Method) error {
	if m.PrefetchSize != 0 {
		return notImplemented.because("prefetch_size!=0 (%d)", m.PrefetchSize)
	}
	ch.reply(wire.BasicQosOk)
	ch.conn.mu.Lock()
	defer ch.conn.mu.Unlock()
	if ch.prefetch == 0 {
		ch.prefetchUsed = ch.unacked.Len() // with gets, as in RabbitMQ
	}
	if m.Global {
		ch.prefetch = int(m.PrefetchCount)
	} else {
		ch.prefetch, ch.consumerPrefetch = 0, int(m.PrefetchCount) // RabbitMQ too lifts the channel's limit
	}
	ch.conn.resumeWhile(&ch.awaitingCredit, ch.hasCredit)
	return nil
}
