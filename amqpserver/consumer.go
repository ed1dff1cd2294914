package amqpserver

import (
	"errors"
	"slices"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

// consumer is a [bridge.Receiver] that takes a message if three limits allow it: its
// own prefetch, its channel's, and the room in its connection's outbox.
//
// An unacknowledged basic.get has one too, which has no tag and starts out stopped.
type consumer struct {
	channel      *channel
	queue        queueTraits
	number       int // in the order of basic.consume on its channel
	tag          string
	priority     int
	noAck        bool
	prefetch     int    // zero: no limit
	replyAddress string // of direct reply-to
	exclusive    bool
	args         map[string]any
	order        uint64 // among all consumers in the process

	// Under conn.mu.
	resume, detach func() // nil until it is attached
	consumeOk      []byte // the frame, until it is sent
	unacked        int
	atPrefetch     bool // it refused a message because of its own prefetch
	waiting        bool // it is in conn.awaitingRoom or channel.awaitingCredit
	stopped        bool
	detachWhenIdle bool // it stays on its queue until its deliveries are settled
	dropping       bool // it is dropping direct replies, and that was logged
}

// queueTraits are what deliveries need to know of their queue.
type queueTraits struct {
	name                 string
	quorum, singleActive bool
	durable              bool
	dropsWithConsumers   bool // it is auto-delete, by RabbitMQ's rules
	maxPriority          uint8
	timeout              ackTimeout
}

func traitsOf(q spec.Queue) queueTraits {
	return queueTraits{
		name: q.Name, quorum: q.Quorum, singleActive: q.SingleActive, durable: !q.Transient,
		dropsWithConsumers: q.AutoDelete && q.LikeRabbitMQ, maxPriority: q.MaxPriority, timeout: ackTimeoutOf(q),
	}
}

func (k *consumer) isGet() bool { return k.tag == "" }

// Reserve follows RabbitMQ: the channel's prefetch does not apply to quorum queues,
// and holds up an auto-ack consumer although that uses none of it.
func (k *consumer) Reserve() bool {
	ch, c := k.channel, k.channel.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case k.stopped:
	case !k.noAck && k.prefetch > 0 && k.unacked >= k.prefetch:
		k.atPrefetch = true
	case !k.queue.quorum && !ch.hasCredit():
		k.awaitCredit()
	case !c.hasRoom():
		k.waitIn(&c.awaitingRoom)
	case k.noAck:
		return true
	default:
		k.unacked++
		if !k.queue.quorum {
			ch.prefetchUsed++
		}
		return true
	}
	return false
}

func (ch *channel) hasCredit() bool { return ch.prefetch == 0 || ch.prefetchUsed < ch.prefetch }

// awaitCredit joins the back of the channel's line, and sends the consumers of its queue
// that have a lower priority behind it. Overtaking them instead could starve other queues.
func (k *consumer) awaitCredit() {
	if k.waiting {
		return
	}
	line := &k.channel.awaitingCredit
	var lower []*consumer
	*line = slices.DeleteFunc(*line, func(other *consumer) bool {
		yields := other.priority < k.priority && other.queue.name == k.queue.name
		if yields {
			lower = append(lower, other)
		}
		return yields
	})
	k.waitIn(line)
	*line = append(*line, lower...)
}

func (k *consumer) waitIn(list *[]*consumer) {
	if !k.waiting {
		k.waiting, *list = true, append(*list, k)
	}
}

func (k *consumer) Deliver(l message.Lease) {
	ch := k.channel
	ch.conn.mu.Lock()
	defer ch.conn.mu.Unlock()
	k.push(l.Message(), l)
	if !k.noAck {
		ch.track(l, k)
	}
}

// push adds a delivery to the outbox. It needs conn.mu.
func (k *consumer) push(m *message.Message, l message.Lease) {
	ch, c := k.channel, k.channel.conn
	k.sendConsumeOk()
	ch.lastTag++
	c.holdingBack = c.holdingBack || k.followsConfirm(m)
	c.push(item{channel: ch, consumer: k, tag: ch.lastTag, message: m, lease: l, quorum: k.queue.quorum})
}

// sendConsumeOk sends basic.consume-ok once. It cannot be sent before Attach, which
// may fail, nor simply after, since Attach may deliver. It needs conn.mu.
func (k *consumer) sendConsumeOk() {
	if k.consumeOk != nil {
		k.channel.conn.push(item{frames: k.consumeOk})
		k.consumeOk = nil
	}
}

func (k *consumer) Cancelled(why error) {
	ch, c := k.channel, k.channel.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if k.stopped {
		return
	}
	k.sendConsumeOk()
	k.stopped = true
	delete(ch.consumers, k.tag)
	// When the broker closes, the client gets connection.close instead.
	if c.capabilities["consumer_cancel_notify"] == true && !errors.Is(why, warren.ErrClosed) {
		c.push(item{frames: frameOf(ch.id, &wire.Method{ID: wire.BasicCancel, ConsumerTag: k.tag, NoWait: true})})
	}
}

// returnCredit takes deliveries off their consumers' prefetch counts, before they are settled.
func (c *conn) returnCredit(deliveries []unacked) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, u := range deliveries {
		u.consumer.unacked--
	}
}

// resumeAfterCredit follows the settling of deliveries. Only now does their channel get
// its credit back, so that the consumer that has waited longest for it goes first.
func (c *conn) resumeAfterCredit(deliveries []unacked) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, u := range deliveries {
		k := u.consumer
		if k.atPrefetch {
			k.atPrefetch = false
			k.askForMore()
		}
		if k.detachWhenIdle && k.unacked == 0 {
			k.detachWhenIdle = false
			c.unlocked(k.detach)
		}
	}
	for _, u := range deliveries {
		if u.consumer.isGet() {
			continue // RabbitMQ gives the channel nothing back for a get, even one that it counted
		}
		ch := u.consumer.channel
		ch.prefetchUsed = max(ch.prefetchUsed-1, 0)
		if len(ch.awaitingCredit) > 0 {
			c.resumeWhile(&ch.awaitingCredit, ch.hasCredit)
		}
	}
}

// resumeWhile gives waiting consumers a turn each, for as long as there is room.
// One that fills it goes to the back, so none starves. It needs c.mu, and
// releases it on the way.
func (c *conn) resumeWhile(list *[]*consumer, hasRoom func() bool) {
	for turns := len(*list); turns > 0 && len(*list) > 0 && hasRoom(); turns-- {
		k := (*list)[0]
		(*list)[0], *list, k.waiting = nil, (*list)[1:], false
		k.askForMore()
	}
}

// askForMore needs conn.mu, and releases it on the way.
func (k *consumer) askForMore() {
	if k.resume != nil && !k.stopped {
		k.channel.conn.unlocked(k.resume)
	}
}

// unlocked releases c.mu for a call into the broker.
func (c *conn) unlocked(call func()) {
	c.mu.Unlock()
	defer c.mu.Lock()
	call()
}
