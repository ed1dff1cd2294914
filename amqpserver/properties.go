package amqpserver

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/node"
	"github.com/warren/warren/internal/spec"
)

// readProperties checks a content header, and makes the incoming message's envelope of it.
func (ch *channel) readProperties(raw []byte) error {
	c, in, p := ch.conn, &ch.incoming, &ch.conn.properties
	in.reusable = false
	if err := p.Parse(raw); err != nil {
		return err
	}
	if p.Present&wire.UserID != 0 && p.UserID != c.login.Name && !c.node.State().Is(c.login, node.Impersonator) {
		return preconditionFailed.because("user_id property set to '%s' but authenticated user was '%s'", p.UserID, c.login.Name)
	}
	in.Terms = message.Terms{Priority: p.Priority}
	if p.Present&wire.Expiration != 0 {
		ttl, err := parseExpiration(p.Expiration)
		if err != nil {
			return err
		}
		in.TTL = spec.Some(ttl)
	}
	_, hasBCC := p.Headers[amqpmap.HeaderBCC]
	rewritten := hasBCC || p.ReplyTo == directReplyTo
	if p.ReplyTo == directReplyTo {
		if ch.replyConsumer == nil {
			return preconditionFailed.because("fast reply consumer does not exist")
		}
		p.ReplyTo = ch.replyConsumer.replyAddress
	}

	env := envelopeOf(in.exchange, in.key, p)
	if err := amqpmap.SetHeaders(env, p.Headers); err != nil {
		return invalidRoutingHeader(err)
	}
	if rewritten {
		// SetHeaders took the group and the deadline out of the table, so put them back.
		p.Headers = amqpmap.Headers(env)
		env.Details.Wire = p.Append(make([]byte, 0, len(raw)+len(p.ReplyTo)))
	} else {
		in.rawProperties = bytes.Clone(raw)
		env.Details.Wire = wire.SortHeaders(in.rawProperties) // RabbitMQ delivers them in order of name
	}
	in.Envelope, in.reusable, p.Headers = env, !rewritten, nil
	return nil
}

func envelopeOf(exchange, key string, p *wire.Properties) *message.Envelope {
	env := (&message.Envelope{Exchange: exchange, Key: key, ID: p.MessageID}).Fork()
	*env.Details = message.Details{
		CorrelationID: p.CorrelationID, ReplyTo: p.ReplyTo, Type: p.Type, AppID: p.AppID, UserID: p.UserID,
		ContentType: p.ContentType, ContentEncoding: p.ContentEncoding, Timestamp: p.Timestamp,
		Expiration: p.Expiration, Transient: p.DeliveryMode != wire.Persistent,
	}
	return env
}

func invalidRoutingHeader(err error) error {
	var bad *amqpmap.ArgError
	if errors.As(err, &bad) {
		return preconditionFailed.because("invalid message: %s", bad.Term)
	}
	return err
}

func parseExpiration(text string) (time.Duration, error) {
	var term string
	switch ms, err := strconv.ParseInt(text, 10, 64); {
	case errors.Is(err, strconv.ErrSyntax):
		term = "no_integer"
		unsigned := strings.TrimLeft(text, "+-")
		if rest := strings.TrimLeft(unsigned, "0123456789"); rest != unsigned {
			term = fmt.Sprintf("{leftover_string,%q}", rest)
		}
	case ms < 0:
		term = fmt.Sprintf("{value_negative,%s}", text)
	case ms > amqpmap.MaxMilliseconds:
		term = fmt.Sprintf("{value_too_large,%s}", text)
	default:
		return time.Duration(ms) * time.Millisecond, nil
	}
	return 0, preconditionFailed.because("invalid expiration '%s': %s", text, term)
}

// encode runs the user's codec, whose panic must not end the process.
func (c *conn) encode(m *message.Message) (body []byte, env *message.Envelope, err error) {
	if body, ok := m.Body.([]byte); ok {
		return body, m.Envelope, nil
	}
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("encoding a %T: panic: %v", m.Body, cause)
		}
	}()
	return c.engine.Encode(m.Body, m.Envelope)
}

// unchangedProperties returns the properties that an AMQP client sent, or nil if none
// did or the broker has changed them since.
func unchangedProperties(m *message.Message, env *message.Envelope, quorum bool) []byte {
	d := env.Read()
	if len(d.Deaths) > 0 || quorum && m.DeliveryCount() > 0 || d.Expiration == "" && wire.Has(d.Wire, wire.Expiration) {
		return nil
	}
	return d.Wire
}

// deathFields are those of an x-death entry, in RabbitMQ's order.
var deathFields = []string{"original-expiration", "count", "reason", "queue", "time", "exchange", "routing-keys"}

// propertiesOf builds the properties of a message that unchangedProperties has none for.
func propertiesOf(m *message.Message, env *message.Envelope, quorum bool) (p wire.Properties) {
	d := env.Read()
	if d.Wire != nil {
		_ = p.Parse(d.Wire) // cannot fail: it parsed when it was published
		p.Present &^= wire.Expiration
	} else {
		p = wire.Properties{
			ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, DeliveryMode: wire.Persistent, Priority: m.Priority,
			CorrelationID: d.CorrelationID, ReplyTo: d.ReplyTo, MessageID: env.ID, Timestamp: d.Timestamp,
			Type: d.Type, UserID: d.UserID, AppID: d.AppID,
		}
		if d.Transient {
			p.DeliveryMode = wire.Transient
		}
	}
	p.Expiration, p.Headers = d.Expiration, amqpmap.Headers(env)
	if entries, ok := p.Headers[amqpmap.HeaderDeath].([]any); ok {
		for i, entry := range entries {
			if fields, ok := entry.(map[string]any); ok {
				entries[i] = wire.OrderedTable{Fields: fields, First: deathFields}
			}
		}
	}
	if quorum && m.DeliveryCount() > 0 {
		if p.Headers == nil {
			p.Headers = map[string]any{}
		}
		p.Headers[amqpmap.HeaderDeliveryCount] = int64(m.DeliveryCount())
	}
	return p
}
