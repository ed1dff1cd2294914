package amqpserver

import (
	"slices"

	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/message"
)

// confirmRun is consecutive publishes on a channel that share one answer. A
// channel's runs are sent in order, so each takes one frame.
type confirmRun struct {
	channel *channel
	last    uint64 // the number of its last publish
	length  int
	commit  bridge.Commit // nil if there is none to wait for
	refused bool
}

func (ch *channel) selectConfirms(m *wire.Method) error {
	if ch.tx != nil {
		return preconditionFailed.because("cannot switch from tx to confirm mode")
	}
	ch.conn.mu.Lock()
	ch.confirms, ch.run.channel = true, ch
	ch.conn.mu.Unlock()
	ch.replyTo(m, &wire.Method{ID: wire.ConfirmSelectOk})
	return nil
}

// confirm adds the channel's latest publish to its run, or starts a new run.
func (ch *channel) confirm(commit bridge.Commit, refused bool) {
	c, run := ch.conn, &ch.run
	if run.length == 0 {
		c.confirming = append(c.confirming, ch)
	} else if run.commit != commit || run.refused != refused {
		c.flushRun(run)
	}
	run.commit, run.refused = commit, refused
	run.last++
	run.length++
}

// expectConfirm comes before each publish in confirm mode.
func (ch *channel) expectConfirm() {
	if c := ch.conn; c.publisher != ch { // only the reader sets it
		c.mu.Lock()
		defer c.mu.Unlock()
		c.publisher = ch
	}
}

// followsConfirm reports whether RabbitMQ would confirm the publish that is under way
// before it delivered m. It does when the consumer is on another channel, unless a
// classic queue must first write the message to disk. It needs conn.mu.
func (k *consumer) followsConfirm(m *message.Message) bool {
	if publisher := k.channel.conn.publisher; publisher == nil || publisher == k.channel {
		return false
	}
	return k.queue.quorum || !k.queue.durable || m.Envelope.Read().Transient
}

// flushConfirms hands the writer each channel's run, and then what was held back for them.
func (c *conn) flushConfirms() {
	for _, ch := range c.confirming {
		c.flushRun(&ch.run)
	}
	c.confirming = emptied(c.confirming)
	if c.publisher == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.items = append(c.items, c.heldBack...)
	c.publisher, c.holdingBack, c.heldBack = nil, false, emptied(c.heldBack)
	c.wakeWriter()
}

// flushRun sends a run, or queues it behind the store, and empties it.
func (c *conn) flushRun(run *confirmRun) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if ch := run.channel; run.commit == nil && ch.storing == 0 {
		c.pushConfirm(run)
	} else {
		ch.storing++
		c.unconfirmed = append(c.unconfirmed, *run)
		if len(c.unconfirmed) == 1 {
			c.signalWriter()
		}
	}
	run.length, run.commit = 0, nil
}

func (c *conn) pushConfirm(run *confirmRun) {
	m := wire.Method{ID: wire.BasicAck, DeliveryTag: run.last, Multiple: run.length > 1}
	if run.refused || run.commit != nil && run.commit.Err() != nil {
		m.ID, m.Multiple, m.Requeue = wire.BasicNack, true, true // RabbitMQ sets both, even for one publish
	}
	if !run.channel.cleanedUp {
		c.pushTo(&c.items, item{frames: frameOf(run.channel.id, &m)})
	}
}

// confirmStored answers the runs that the store has finished with, and returns
// what the next one waits for, or nil. It needs c.mu.
func (c *conn) confirmStored() (next <-chan struct{}) {
	done := 0
	for ; done < len(c.unconfirmed); done++ {
		run := &c.unconfirmed[done]
		if run.commit != nil && !isClosed(run.commit.Done()) {
			next = run.commit.Done()
			break
		}
		run.channel.storing--
		c.pushConfirm(run)
	}
	c.unconfirmed = slices.Delete(c.unconfirmed, 0, done)
	return next
}
