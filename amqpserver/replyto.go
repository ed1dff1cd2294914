package amqpserver

import (
	"github.com/warren/warren/internal/message"
)

// directReplyTo is the pseudo-queue through which a caller gets replies without
// declaring a queue.
const directReplyTo = "amq.rabbitmq.reply-to"

func (ch *channel) consumeReplies(k *consumer) error {
	switch {
	case !k.noAck:
		return preconditionFailed.because("reply consumer cannot acknowledge")
	case ch.replyConsumer != nil:
		return preconditionFailed.because("reply consumer already set")
	}
	var stop func()
	k.replyAddress, stop = ch.conn.engine.Listen(k.receiveReply)
	k.start(nil, stop)
	ch.replyConsumer = k
	return nil
}

// receiveReply delivers a direct reply. It must not hold up the responder,
// so a caller that does not read loses replies.
func (k *consumer) receiveReply(m message.Message) {
	c := k.channel.conn
	c.mu.Lock()
	overflows := c.deliveryBytes >= replyWindow
	firstDrop := overflows && !k.dropping
	k.dropping = overflows
	if !overflows && !k.stopped {
		k.push(&m, nil)
	}
	c.mu.Unlock()
	if firstDrop {
		c.warn("amqpserver: dropping direct replies to a client that does not read them")
	}
}
