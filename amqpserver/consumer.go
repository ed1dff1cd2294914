package amqpserver

import (
	"errors"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/seam"
)

// consumer is a [seam.Receiver] whose credit is the least of three: its own
// prefetch, its channel's, and the room in its connection's outbox.
type consumer struct {
	channel  *channel
	tag      string
	noAck    bool
	quorum   bool
	prefetch int
	address  string // of direct reply-to

	// Under conn.mu.
	resume, stop func() // nil until it is attached
	greeting     []byte // basic.consume-ok, until it is sent
	unacked      int
	full         bool // it refused a message for its own prefetch
	listed       bool // it is in conn.stalled or channel.limited
	stopped      bool
	dropping     bool // direct replies, which was logged
}

func (k *consumer) Reserve() bool {
	ch, c := k.channel, k.channel.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case k.stopped:
	case !k.noAck && k.prefetch > 0 && k.unacked >= k.prefetch:
		k.full = true
	case !k.noAck && !ch.hasCredit():
		k.waitIn(&ch.limited)
	case !c.hasRoom():
		k.waitIn(&c.stalled)
	case k.noAck:
		return true
	default:
		k.unacked++
		ch.used++
		return true
	}
	return false
}

func (ch *channel) hasCredit() bool { return ch.limit == 0 || ch.used < ch.limit }

func (k *consumer) waitIn(list *[]*consumer) {
	if !k.listed {
		k.listed, *list = true, append(*list, k)
	}
}

func (k *consumer) Deliver(l seam.Lease) {
	ch := k.channel
	ch.conn.mu.Lock()
	defer ch.conn.mu.Unlock()
	if k.push(l.Message(), l); !k.noAck {
		ch.unacked.Push(ch.lastTag, unacked{ch.lastTag, l, k})
	}
}

// push needs conn.mu.
func (k *consumer) push(m *seam.Message, l seam.Lease) {
	ch := k.channel
	k.greet()
	ch.lastTag++
	ch.conn.push(item{channel: ch, consumer: k, tag: ch.lastTag, message: m, lease: l, counted: k.quorum})
}

// greet sends basic.consume-ok once. It is not sent before Attach, which may
// fail, nor simply after, since Attach may deliver. It needs conn.mu.
func (k *consumer) greet() {
	if k.greeting != nil {
		k.channel.conn.push(item{frames: k.greeting})
		k.greeting = nil
	}
}

func (k *consumer) Cancelled(why error) {
	ch, c := k.channel, k.channel.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	if k.stopped {
		return
	}
	k.greet()
	k.stopped = true
	delete(ch.consumers, k.tag)
	// A broker that closes ends the whole connection, which says more.
	if c.capabilities["consumer_cancel_notify"] == true && !errors.Is(why, warren.ErrClosed) {
		c.push(item{frames: frameOf(ch.id, &wire.Method{ID: wire.BasicCancel, ConsumerTag: k.tag, NoWait: true})})
	}
}

// refund returns the credit of deliveries that were settled.
func (c *conn) refund(deliveries []unacked) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, u := range deliveries {
		if k := u.consumer; k != nil {
			k.unacked--
			k.channel.used--
		}
	}
}

// refill asks for more for the consumers that were waiting for a refund.
func (c *conn) refill(deliveries []unacked) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, u := range deliveries {
		k := u.consumer
		if k != nil && k.full {
			k.full = false
			k.askForMore()
		}
		if k != nil && len(k.channel.limited) > 0 {
			c.resumeWhile(&k.channel.limited, k.channel.hasCredit)
		}
	}
}

// resumeWhile gives waiting consumers a turn each, for as long as there is room.
// One that fills it goes to the back, so none starves. It needs c.mu, and
// releases it on the way.
func (c *conn) resumeWhile(list *[]*consumer, hasRoom func() bool) {
	for turns := len(*list); turns > 0 && len(*list) > 0 && hasRoom(); turns-- {
		k := (*list)[0]
		(*list)[0], *list, k.listed = nil, (*list)[1:], false
		k.askForMore()
	}
}

// askForMore needs conn.mu, and releases it on the way.
func (k *consumer) askForMore() {
	if resume, c := k.resume, k.channel.conn; resume != nil && !k.stopped {
		c.mu.Unlock()
		defer c.mu.Lock()
		resume()
	}
}
