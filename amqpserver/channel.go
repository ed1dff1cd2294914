package amqpserver

import (
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/fifo"
	"github.com/warren/warren/internal/test/servertest"
)

// channel is one of a connection's channels.
type channel struct {
	conn *conn
	id   uint16

	// Used only by the reader, which holds conn.mu to set what a listing shows.
	closing                        bool   // the client has yet to answer channel.close
	latestQueue                    string // what an empty queue name stands for
	consumerPrefetch               int    // for each new consumer
	consumed                       int    // how many consumers it has had
	incoming                       incoming
	replyConsumer                  *consumer // of direct reply-to
	confirms                       bool
	run                            confirmRun
	tx                             *transaction
	warnedOfRefusal, warnedOfDelay bool // each is logged once

	uncommitted, uncommittedAcks atomic.Int64 // in tx

	// Under conn.mu.
	consumers      map[string]*consumer
	lastTag        uint64
	unacked        fifo.List[unacked] // by delivery tag
	ackTimer       *time.Timer
	watched        ackTimeout // what ackTimer is running for
	prefetch       int        // shared by its consumers; zero for no limit
	prefetchUsed   int
	awaitingCredit []*consumer // held up by prefetch
	storing        int         // how many of conn.unconfirmed are its runs
	cleanedUp      bool
}

func (c *conn) handleOnChannel(f wire.Frame) error {
	ch, m := c.channels[f.Channel], &c.method
	if ch != nil && ch.incoming.stage != awaitingMethod {
		m.ID = wire.BasicPublish
		return ch.receiveContent(f)
	}
	if f.Type != wire.FrameMethod {
		m.ID = 0
		if ch != nil && ch.closing {
			return nil
		}
		return unexpectedFrame.because("expected method frame, got non method frame instead")
	}
	if err := m.Parse(f.Payload); err != nil {
		return err
	}
	if m.ID != wire.BasicAck {
		c.settleAcked()
	}
	switch {
	case ch == nil:
		return c.openChannel(f.Channel, m)
	case !ch.closing:
		return ch.handle(m)
	case m.ID == wire.ChannelClose:
		ch.reply(wire.ChannelCloseOk)
	case m.ID == wire.ChannelCloseOk:
		ch.forget()
	case m.ID == wire.ChannelOpen:
		return channelError.because("second 'channel.open' seen")
	}
	return nil
}

func (c *conn) openChannel(id uint16, m *wire.Method) error {
	switch {
	case m.ID == wire.ChannelCloseOk:
		return nil // both sides closed it at once
	case m.ID != wire.ChannelOpen:
		return channelError.because("expected 'channel.open'")
	case len(c.channels) >= int(c.channelMax):
		return notAllowed.because("number of channels opened (%d) has reached the negotiated channel_max (%d)", len(c.channels), c.channelMax)
	}
	ch := &channel{conn: c, id: id, consumers: make(map[string]*consumer)}
	if err := c.addChannel(ch); err != nil {
		return err
	}
	ch.reply(wire.ChannelOpenOk)
	return nil
}

func (ch *channel) forget() {
	ch.conn.mu.Lock()
	defer ch.conn.mu.Unlock()
	delete(ch.conn.channels, ch.id)
}

func (ch *channel) handle(m *wire.Method) error {
	if err := ch.checkNotCommitting(m.ID); err != nil {
		return err
	}
	switch m.ID {
	case wire.BasicPublish:
		return ch.beginPublish(m)
	case wire.BasicAck, wire.BasicNack, wire.BasicReject:
		return ch.acknowledge(m)
	}
	ch.conn.flushConfirms()
	switch m.ID {
	case wire.BasicGet:
		return ch.get(m)
	case wire.BasicConsume:
		return ch.consume(m)
	case wire.BasicCancel:
		ch.cancel(m)
	case wire.BasicQos:
		return ch.qos(m)
	case wire.BasicRecover, wire.BasicRecoverAsync:
		return ch.recover(m)
	case wire.QueueDeclare:
		return ch.declareQueue(m)
	case wire.QueueDelete:
		return ch.deleteQueue(m)
	case wire.QueuePurge:
		return ch.purgeQueue(m)
	case wire.ExchangeDeclare:
		return ch.declareExchange(m)
	case wire.ExchangeDelete:
		return ch.deleteExchange(m)
	case wire.QueueBind, wire.QueueUnbind, wire.ExchangeBind, wire.ExchangeUnbind:
		return ch.changeBinding(m)
	case wire.ConfirmSelect:
		return ch.selectConfirms(m)
	case wire.TxSelect, wire.TxCommit, wire.TxRollback:
		return ch.transact(m.ID)
	case wire.ChannelFlow:
		if !m.Active {
			return notImplemented.because("active=false")
		}
		ch.send(&wire.Method{ID: wire.ChannelFlowOk, Active: true})
	case wire.AccessRequest:
		ch.reply(wire.AccessRequestOk)
	case wire.ChannelClose:
		ch.cleanUp()
		ch.forget()
		ch.reply(wire.ChannelCloseOk)
	case wire.ChannelOpen:
		return channelError.because("second 'channel.open' seen")
	default:
		return commandInvalid.because("unimplemented method")
	}
	return nil
}

func (ch *channel) send(m *wire.Method) { ch.conn.send(ch.id, m) }

func (ch *channel) reply(id wire.ID) { ch.send(&wire.Method{ID: id}) }

// replyTo answers a request that has a no-wait flag.
func (ch *channel) replyTo(request, reply *wire.Method) {
	if !request.NoWait {
		ch.send(reply)
	}
}

// fail closes the channel with an error, and ignores the client until it answers.
func (ch *channel) fail(e *exception) {
	ch.conn.finishBatch()
	ch.conn.warn("amqpserver: closed a channel", "error", e, "channel", ch.id)
	ch.cleanUp()
	ch.closing = true
	// With recovery on, amqp091-go starts to wait for an answer only after it has
	// sent the request, and hangs if the channel was closed and reopened by then.
	// RabbitMQ is too slow for that to happen often, so wait a little. An in-memory
	// connection is exempt, since a sleep would move a synctest bubble's clock.
	if _, inMemory := ch.conn.socket.(servertest.Unread); !inMemory {
		time.Sleep(channelCloseDelay)
	}
	ch.send(e.method(wire.ChannelClose))
}

// cleanUp gives back all that the channel holds. Nothing more is sent on it,
// except for its close.
func (ch *channel) cleanUp() {
	consumers := ch.stopDeliveries()
	ch.dropIncoming()
	ch.resetTx()
	// An auto-delete queue goes before it could take its messages back and dead-letter
	// them. Any other takes them back first, or a single active consumer's successor
	// would start with the messages behind these.
	for _, k := range ch.lastOnAutoDeleteQueues(consumers) {
		k.end()
	}
	ch.reclaimAll()
	for _, k := range consumers {
		k.end()
	}
	ch.conn.mu.Lock()
	defer ch.conn.mu.Unlock()
	ch.unwatch()
	ch.cleanedUp = true
}

// lastOnAutoDeleteQueues returns those of consumers whose queues have no others.
func (ch *channel) lastOnAutoDeleteQueues(consumers []*consumer) (last []*consumer) {
	byQueue := map[string][]*consumer{}
	for _, k := range consumers {
		if k.queue.dropsWithConsumers {
			byQueue[k.queue.name] = append(byQueue[k.queue.name], k)
		}
	}
	for name, own := range byQueue {
		if q, _ := ch.conn.engine.Queue(name, false); q.Consumers == len(own) {
			last = append(last, own...)
		}
	}
	return last
}
