package rabbitmq

import (
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/message"
)

// Headers that carry what RabbitMQ does not keep for a message. Handlers never
// see them.
const (
	headerPrefix       = "x-warren-bus-"
	headerSerial       = headerPrefix + "serial"      // matches a return to its publish
	headerSender       = headerPrefix + "sender"      // the client's id, if it has subscribers
	headerLevel        = headerPrefix + "step-"       // and a number: the message waits in that delay level
	headerToQueue      = headerPrefix + "to-queue"    // where it goes after the delay
	headerToExchange   = headerPrefix + "to-exchange" // likewise
	headerExchange     = headerPrefix + "exchange"    // the one that it was published to
	headerAttempt      = headerPrefix + "attempt"
	headerPriority     = headerPrefix + "priority" // in place of the property
	headerDue          = headerPrefix + "due"      // Unix nanoseconds
	headerExpires      = headerPrefix + "expires"  // Unix milliseconds
	headerDeaths       = headerPrefix + "deaths"   // a copy of x-death, which RabbitMQ overwrites
	headerPendingDeath = headerPrefix + "dying"
	// The first release sent a mandatory delayed message to its queues at once,
	// with this header, for a consumer to delay. Queues may still hold some.
	headerEarly = headerPrefix + "early"
)

const (
	// headerUserID keeps the UserID of a message that another user republishes,
	// since RabbitMQ would refuse the property.
	headerUserID = "x-warren-user-id"
	// headerAcquiredCount is what 4.3 adds to a redelivery, beside x-delivery-count.
	headerAcquiredCount = "x-acquired-count"
)

// All of a message's properties go in one frame, by default of 128 KiB, and a
// larger one ends the connection. So headers leave room for what is added on
// the way: a handler's error, twice, and an x-death entry for each delay level.
const (
	maxHeaderBytes     = 96 << 10
	maxCopyHeaderBytes = 116 << 10
	maxPropertyBytes   = 2560 // the other properties at their longest
)

// outgoing is a message as it goes on the wire.
type outgoing struct {
	amqp.Publishing
	exchange, key string
	mandatory     bool
	to            target // where it is meant to go, perhaps through the delay queues
	queueSince    int64  // as in a delivery, for to.queue
}

func newOutgoing(body []byte, env *message.Envelope, priority uint8) *outgoing {
	d := env.Read()
	m := &outgoing{exchange: env.Exchange, key: env.Key, to: target{exchange: env.Exchange}, Publishing: amqp.Publishing{
		Body: body, Headers: toWire(amqpmap.Headers(env)), Priority: priority, DeliveryMode: amqp.Persistent,
		MessageId: env.ID, CorrelationId: d.CorrelationID, ReplyTo: d.ReplyTo, Type: d.Type, AppId: d.AppID, UserId: d.UserID,
		ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, Timestamp: d.Timestamp,
	}}
	if env.Exchange == "" {
		m.to.queue = env.Key
	}
	// A forwarded message may have another bus's headers, which would misroute it.
	maps.DeleteFunc(m.Headers, func(name string, _ any) bool { return strings.HasPrefix(name, headerPrefix) })
	if d.Transient {
		m.DeliveryMode = amqp.Transient
	}
	if len(d.Deaths) > 0 {
		m.set(headerDeaths, m.Headers[amqpmap.HeaderDeath])
	}
	return m
}

// adaptTo makes the changes that depend on the session that sends m.
func (m *outgoing) adaptTo(s *session) {
	if s.version.trustsPublishedDeaths() && m.Headers[headerDeaths] != nil {
		delete(m.Headers, amqpmap.HeaderDeath)
	}
	if s.version.demotes(m.Priority) {
		if q, _ := s.client.knownQueue(m.to.queue); q.Quorum {
			m.set(headerPriority, int64(m.Priority))
			m.Priority = 0
		}
	}
	if s.client.subscriptions.Load() > 0 {
		m.set(headerSender, s.client.id)
	}
}

func (m *outgoing) set(header string, value any) {
	if m.Headers == nil {
		m.Headers = make(amqp.Table)
	}
	m.Headers[header] = value
}

func (m *outgoing) setExpires(t time.Time) {
	m.set(headerExpires, t.Add(time.Millisecond-1).UnixMilli())
}

func (m *outgoing) checkSize(limit int) error {
	if size := wireBytes(m.Headers); size > limit {
		return fmt.Errorf("%w: its headers take %d bytes, and on RabbitMQ the most is %d", warren.ErrTooLarge, size, limit)
	}
	return nil
}

// incoming is a message as a handler sees it, and what the bus's headers said.
type incoming struct {
	message  message.Message
	envelope message.Envelope
	details  message.Details

	expires time.Time // the end of its TTL, which a copy keeps; zero: never
	// deadline is when it must no longer be handed out. If RabbitMQ kept its TTL,
	// that counts from its arrival, so that no other machine's clock matters.
	deadline     time.Time
	early        bool // see headerEarly
	isCopy       bool // a consumer republished it
	pendingDeath *pendingDeath
	sender       int64
	returns      int64 // as a quorum queue counts them
}

// read keeps d's body and headers.
func (in *incoming) read(d *amqp.Delivery) {
	in.details = message.Details{
		CorrelationID: d.CorrelationId, ReplyTo: d.ReplyTo, Type: d.Type, AppID: d.AppId, UserID: d.UserId,
		ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, Timestamp: d.Timestamp,
		Expiration: d.Expiration, Transient: d.DeliveryMode != amqp.Persistent,
	}
	in.envelope = message.Envelope{Exchange: d.Exchange, Key: d.RoutingKey, ID: d.MessageId, Details: &in.details}
	in.message = message.Message{Body: d.Body, Envelope: &in.envelope, Attempt: 1, Priority: d.Priority, Redelivered: d.Redelivered}
	if d.Expiration != "" {
		if ttl, err := strconv.ParseInt(d.Expiration, 10, 64); err == nil && ttl > 0 {
			in.deadline = time.Now().Add(time.Duration(ttl) * time.Millisecond)
			in.expires = in.deadline
		}
	}
	if len(d.Headers) > 0 {
		in.readHeaders(fromWire(d.Headers))
	}
}

func (in *incoming) readHeaders(headers map[string]any) {
	in.sender, _ = headers[headerSender].(int64)
	in.returns, _ = amqpmap.Int(headers[amqpmap.HeaderDeliveryCount])
	if priority, ok := headers[headerPriority].(int64); ok {
		in.message.Priority = uint8(priority)
	}
	ownExchange, _ := headers[headerExchange].(string)
	deadLettered := in.readDeaths(headers, ownExchange)

	// RabbitMQ dead-letters a message with all its headers, which then speak of a
	// queue that it has left. So these count only straight from the delay queues.
	viaRouter := isDelayName(in.envelope.Exchange)
	in.early = headers[headerEarly] == true && !deadLettered
	if viaRouter {
		var attempt int64
		attempt, in.isCopy = headers[headerAttempt].(int64)
		in.envelope.Exchange, in.message.Attempt = ownExchange, int(max(attempt, 1))
		in.pendingDeath = readPendingDeath(headers[headerPendingDeath])
	}
	expiresMs, hasTTL := headers[headerExpires].(int64)
	if viaRouter || in.early {
		in.message.Due, _ = headers[headerDue].(int64)
		if hasTTL {
			in.deadline = time.UnixMilli(expiresMs)
		}
	}
	if hasTTL && !in.deadline.IsZero() {
		in.expires = time.UnixMilli(expiresMs)
	}

	maps.DeleteFunc(headers, func(name string, _ any) bool {
		return strings.HasPrefix(name, headerPrefix) || name == amqpmap.HeaderDeliveryCount || name == headerAcquiredCount
	})
	if len(headers) > 0 {
		_ = amqpmap.SetHeaders(&in.envelope, headers) // RabbitMQ has refused whatever this would
	}
}
