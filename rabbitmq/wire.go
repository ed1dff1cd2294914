package rabbitmq

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/seam"
)

// Headers that carry what RabbitMQ does not keep for a message. Handlers never
// see them.
const (
	headerPrefix     = "x-warren-bus-"
	headerSerial     = headerPrefix + "serial"      // matches a return to its publish
	headerStep       = headerPrefix + "step-"       // and a number: the message waits in that step of the ladder
	headerToQueue    = headerPrefix + "to-queue"    // where the ladder leads
	headerToExchange = headerPrefix + "to-exchange" // likewise
	headerExchange   = headerPrefix + "exchange"    // its own, which the ladder replaces
	headerAttempt    = headerPrefix + "attempt"
	headerDue        = headerPrefix + "due"     // Unix nanoseconds
	headerExpires    = headerPrefix + "expires" // Unix milliseconds
	headerEarly      = headerPrefix + "early"   // it was routed before its wait
	headerDeaths     = headerPrefix + "deaths"  // a copy of x-death, which RabbitMQ overwrites
	headerDying      = headerPrefix + "dying"   // its death is decided, but its dead-letter route has not taken it
)

// All of a message's properties go in one frame, by default of 128 KiB, and a
// larger one ends the connection. So headers leave room for what is added on
// the way: a handler's error, twice, and an x-death entry for each step.
const (
	mostHeaderBytes          = 96 << 10
	mostSuccessorHeaderBytes = 116 << 10
	propertyBytes            = 2560 // the other properties at their longest
)

func newOutgoing(body []byte, env *seam.Envelope, priority uint8) *outgoing {
	d := env.Read()
	m := &outgoing{exchange: env.Exchange, key: env.Key, Publishing: amqp.Publishing{
		Body: body, Headers: toWire(amqpmap.Headers(env)), Priority: priority, DeliveryMode: amqp.Persistent,
		MessageId: env.ID, CorrelationId: d.CorrelationID, ReplyTo: d.ReplyTo, Type: d.Type, AppId: d.AppID, UserId: d.UserID,
		ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, Timestamp: d.Timestamp,
	}}
	// A forwarded message may have another bus's, which would steer it in the ladder.
	maps.DeleteFunc(m.Headers, func(name string, _ any) bool { return strings.HasPrefix(name, headerPrefix) })
	if d.Transient {
		m.DeliveryMode = amqp.Transient
	}
	if len(d.Deaths) > 0 {
		m.set(headerDeaths, m.Headers[amqpmap.HeaderDeath])
	}
	return m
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

func (m *outgoing) fits(limit int) error {
	if size := wireBytes(m.Headers); size > limit {
		return fmt.Errorf("%w: its headers take %d bytes, and on RabbitMQ the most is %d", warren.ErrTooLarge, size, limit)
	}
	return nil
}

// incoming is a delivery, with the traces of the ladder taken off.
type incoming struct {
	message  seam.Message
	envelope seam.Envelope
	details  seam.Details

	expires time.Time // zero: never
	// stale is when it must no longer be handed out. If RabbitMQ kept its TTL,
	// that counts from its arrival, so that no other machine's clock matters.
	stale time.Time
	early bool
	dying *verdict
}

// verdict is why a message dies.
type verdict struct {
	reason, failure string
	tries           int64 // that its dead-letter route has refused
}

func (v verdict) header() []any { return []any{v.reason, v.failure, v.tries} }

func readVerdict(header any) *verdict {
	fields, _ := header.([]any)
	if len(fields) != 3 {
		return nil
	}
	var v verdict
	v.reason, _ = fields[0].(string)
	v.failure, _ = fields[1].(string)
	v.tries, _ = fields[2].(int64)
	return &v
}

// read keeps d's body and headers.
func (in *incoming) read(d *amqp.Delivery) {
	in.details = seam.Details{
		CorrelationID: d.CorrelationId, ReplyTo: d.ReplyTo, Type: d.Type, AppID: d.AppId, UserID: d.UserId,
		ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, Timestamp: d.Timestamp,
		Expiration: d.Expiration, Transient: d.DeliveryMode != amqp.Persistent,
	}
	in.envelope = seam.Envelope{Exchange: d.Exchange, Key: d.RoutingKey, ID: d.MessageId, Details: &in.details}
	in.message = seam.Message{Body: d.Body, Envelope: &in.envelope, Attempt: 1, Priority: d.Priority, Redelivered: d.Redelivered}
	if d.Expiration != "" {
		if ttl, err := strconv.ParseInt(d.Expiration, 10, 64); err == nil && ttl > 0 {
			in.stale = time.Now().Add(time.Duration(ttl) * time.Millisecond)
			in.expires = in.stale
		}
	}
	if len(d.Headers) > 0 {
		in.readHeaders(fromWire(d.Headers))
	}
}

func (in *incoming) readHeaders(headers map[string]any) {
	ownExchange, _ := headers[headerExchange].(string)
	diedOnArrival := in.readDeaths(headers, ownExchange)
	// RabbitMQ dead-letters a message with all its headers, which then speak of
	// a queue that it has left.
	fromLadder := isLadder(in.envelope.Exchange)
	in.early = headers[headerEarly] == true && !diedOnArrival
	ms, expires := headers[headerExpires].(int64)
	if fromLadder {
		attempt, _ := headers[headerAttempt].(int64)
		in.envelope.Exchange, in.message.Attempt = ownExchange, int(max(attempt, 1))
		in.dying = readVerdict(headers[headerDying])
	}
	if fromLadder || in.early {
		if in.message.Due, _ = headers[headerDue].(int64); expires {
			in.stale = time.UnixMilli(ms)
		}
	}
	if expires && !in.stale.IsZero() {
		in.expires = time.UnixMilli(ms)
	}
	maps.DeleteFunc(headers, func(name string, _ any) bool {
		return strings.HasPrefix(name, headerPrefix) || name == amqpmap.HeaderDeliveryCount
	})
	if len(headers) > 0 {
		_ = amqpmap.SetHeaders(&in.envelope, headers) // RabbitMQ has refused what this would
	}
}

// readDeaths joins the deaths that a message carried when it was last published
// to those that RabbitMQ has recorded since, and reports whether there are any
// of the latter. The ladder's do not count.
func (in *incoming) readDeaths(headers map[string]any, ownExchange string) bool {
	carried, recorded := headers[headerDeaths], headers[amqpmap.HeaderDeath]
	if carried == nil && recorded == nil {
		return false
	}
	since := amqpmap.TakeDeaths(headers)
	if reflect.DeepEqual(carried, recorded) {
		in.details.Deaths = since
		return false
	}
	since = slices.DeleteFunc(since, func(d seam.Death) bool { return isLadder(d.Queue) })
	deaths := amqpmap.TakeDeaths(map[string]any{amqpmap.HeaderDeath: carried})
	for _, d := range slices.Backward(since) {
		if isLadder(d.Exchange) {
			d.Exchange = ownExchange
		}
		deaths = withDeath(deaths, d)
	}
	in.details.Deaths = deaths
	return len(since) > 0
}

// withDeath returns a history that starts with d, which takes in any earlier
// deaths of its kind.
func withDeath(history []seam.Death, d seam.Death) []seam.Death {
	d.First = len(history) == 0
	deaths := []seam.Death{d}
	for _, earlier := range history {
		if earlier.Queue == d.Queue && earlier.Reason == d.Reason {
			deaths[0].Count += earlier.Count
			deaths[0].First = earlier.First
		} else {
			deaths = append(deaths, earlier)
		}
	}
	return deaths
}
