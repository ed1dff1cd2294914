package amqpserver

import (
	"sync/atomic"

	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/message"
)

// item is something to send: frames, a delivery, or frames and then a message.
type item struct {
	frames   []byte
	channel  *channel         // of the message
	message  *message.Message // encoded only as it is written, outside every lock
	consumer *consumer        // if it is a delivery
	tag      uint64
	lease    message.Lease // if it is a delivery from a queue
	quorum   bool          // it is from a quorum queue, and so shows its delivery count
	cost     int
}

func (it *item) redelivered() bool {
	return it.message.Redelivered || it.quorum && it.message.DeliveryCount() > 0
}

// outbox is what waits for the writer. It is under conn.mu.
type outbox struct {
	items        []item
	unconfirmed  []confirmRun // waiting for the store, oldest first
	awaitingRoom []*consumer

	// Some deliveries are sent after the confirm of the publish that caused them.
	// From the first of those, all but confirms wait in heldBack until flushConfirms.
	publisher   *channel // in confirm mode, and publishing in this batch
	holdingBack bool
	heldBack    []item

	deliveryBytes int
	answerBytes   atomic.Int64 // of all that is not a delivery

	corked      bool // the reader will wake the writer when its batch is done
	asleep      bool // the writer is waiting for wake
	outputEnded bool // consumers get no more, and the writer ends when it has sent the rest

	wake    chan struct{}
	drained chan struct{} // tells a reader that waits on answerBytes of progress
}

// costOf is what a message counts for against the connection's windows.
func costOf(m *message.Message) int {
	const typicalValue = 1 << 10 // a Go value has no size until it is encoded
	if m == nil {
		return itemCost
	}
	if body, ok := m.Body.([]byte); ok {
		return itemCost + len(body) + len(m.Envelope.Read().Wire)
	}
	return itemCost + typicalValue
}

func (c *conn) send(channel uint16, m *wire.Method) { c.enqueue(item{frames: frameOf(channel, m)}) }

func frameOf(channel uint16, m *wire.Method) []byte { return m.Append(make([]byte, 0, 32), channel) }

func (c *conn) enqueue(it item) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.push(it)
}

// push adds an item to the outbox. It needs c.mu.
func (c *conn) push(it item) {
	if c.holdingBack {
		c.pushTo(&c.heldBack, it)
	} else {
		c.pushTo(&c.items, it)
	}
}

func (c *conn) pushTo(list *[]item, it item) {
	it.cost = len(it.frames) + costOf(it.message)
	if it.consumer != nil {
		c.deliveryBytes += it.cost
	} else {
		c.answerBytes.Add(int64(it.cost))
	}
	*list = append(*list, it)
	c.wakeWriter()
}

// wakeWriter wakes the writer if it has work that is not corked. It needs c.mu.
func (c *conn) wakeWriter() {
	if c.asleep && (c.outputEnded || !c.corked && len(c.items) > 0) {
		c.signalWriter()
	}
}

func (c *conn) signalWriter() {
	c.asleep = false
	signal(c.wake)
}

func signal(to chan<- struct{}) {
	select {
	case to <- struct{}{}:
	default:
	}
}

func (c *conn) hasRoom() bool { return c.deliveryBytes < deliveryWindow && !c.outputEnded }

// sent frees the room of items that are written.
func (c *conn) sent(items []item) {
	var deliveries, answers int
	for i := range items {
		if it := &items[i]; it.consumer != nil {
			deliveries += it.cost
		} else {
			answers += it.cost
		}
	}
	if c.answerBytes.Add(-int64(answers))+int64(answers) > answerWindow {
		signal(c.drained)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deliveryBytes -= deliveries
	c.resumeWhile(&c.awaitingRoom, c.hasRoom)
}

func (c *conn) endOutput() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.outputEnded = true
	c.wakeWriter()
}

// requeueUnwritten returns to their queues the auto-ack deliveries that were never
// written. The others were requeued with their channels. The writer must have ended.
func (c *conn) requeueUnwritten() {
	var leases []message.Lease
	for _, it := range c.items {
		if it.lease != nil && it.consumer.noAck {
			leases = append(leases, it.lease)
		}
	}
	c.engine.Settle(message.Outcome{Verb: message.Release}, leases...)
}
