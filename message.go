package warren

import (
	"bytes"
	"fmt"
	"reflect"
	"time"

	"github.com/warren/warren/internal/message"
)

// Message is a body and what the broker knows about it. Message[T]{Body: v} is
// valid on its own, for testing a handler.
//
// Body is what the publisher gave, so what it points to is shared with the
// publisher, with other queues' consumers and with later attempts.
type Message[T any] struct {
	Body  T
	about about
}

// about has few enough fields and bytes to be passed in registers.
type about struct {
	env   *message.Envelope
	queue *string
	due   int64
	tries int64 // the attempt, and in the low byte the priority
}

func describe(queue *string, m *message.Message) about {
	return about{m.Envelope, queue, m.Due, int64(m.Attempt)<<8 | int64(m.Priority)}
}

var noEnvelope message.Envelope

func (a about) envelope() *message.Envelope {
	if a.env == nil {
		return &noEnvelope
	}
	return a.env
}

// Exchange is the one that the message was published or dead-lettered to.
func (m Message[T]) Exchange() string { return m.about.envelope().Exchange }

// Key is the routing key.
func (m Message[T]) Key() string { return m.about.envelope().Key }

// Queue is the queue that the message came from.
func (m Message[T]) Queue() string {
	if m.about.queue == nil {
		return ""
	}
	return *m.about.queue
}

// ID is what the [ID] option set.
func (m Message[T]) ID() string { return m.about.envelope().ID }

// Group is what the [Group] option set.
func (m Message[T]) Group() string { return m.about.envelope().Group }

// Header returns a copy of one header, or nil.
func (m Message[T]) Header(name string) any {
	return message.CopyValue(m.about.env.Header(name))
}

// Properties returns a copy of the properties, headers included.
func (m Message[T]) Properties() Properties {
	return propertiesOf(m.about.envelope(), uint8(m.about.tries))
}

// Attempt is 1 on the first delivery from this queue.
func (m Message[T]) Attempt() int { return max(1, int(m.about.tries>>8)) }

// Due is when the message's delay, or its wait for this attempt, ends or ended.
// It is zero for a message that has not waited.
func (m Message[T]) Due() time.Time {
	if m.about.due == 0 {
		return time.Time{}
	}
	return time.Unix(0, m.about.due)
}

// Deaths is the message's history as a dead letter, newest first.
func (m Message[T]) Deaths() []Death {
	var deaths []Death
	for _, d := range m.about.env.Read().Deaths {
		deaths = append(deaths, Death{d.Queue, d.Exchange, d.Key, Reason(d.Reason), d.Error, d.Count, d.Time})
	}
	return deaths
}

// Properties are AMQP's. Each text is at most 255 bytes.
type Properties struct {
	ID, CorrelationID, ReplyTo, Type, AppID, UserID string
	ContentType, ContentEncoding                    string
	Timestamp                                       time.Time
	Priority                                        uint8
	Headers                                         map[string]any // see [Header]
}

func propertiesOf(env *message.Envelope, priority uint8) Properties {
	d := env.Read()
	var headers map[string]any
	if len(env.Headers) > 0 {
		headers = make(map[string]any, len(env.Headers))
	}
	for _, h := range env.Headers {
		headers[h.Name] = message.CopyValue(h.Value)
	}
	return Properties{
		ID: env.ID, CorrelationID: d.CorrelationID, ReplyTo: d.ReplyTo, Type: d.Type, AppID: d.AppID, UserID: d.UserID,
		ContentType: d.ContentType, ContentEncoding: d.ContentEncoding,
		Timestamp: d.Timestamp, Priority: priority, Headers: headers,
	}
}

// fill makes m the message from, by the type rules.
func (m *Message[T]) fill(c *busCore, queue *string, from *message.Message) error {
	m.about = describe(queue, from)
	if in, ok := from.Body.(*cell[T]); ok && !from.Shared {
		m.Body = in.value
		return nil
	}
	want := reflect.TypeFor[T]()
	body, env, err := c.coder.Convert(unboxed(from.Body), from.Envelope, want, from.Shared)
	m.about.env = env
	if err != nil || body == nil {
		return err
	}
	var ok bool
	if m.Body, ok = body.(T); !ok {
		return fmt.Errorf("%w: its type is %T and the consumer takes %v; consume it as that type, or as an interface that it implements", ErrType, body, want)
	}
	return nil
}

// detached returns m with a body that no cell or handler can change.
func detached(m message.Message) message.Message {
	m.Body, m.Shared = unboxed(m.Body), false
	if data, ok := m.Body.([]byte); ok {
		m.Body = bytes.Clone(data)
	}
	return m
}

// view returns a detached message for Peek and hooks, which cannot ask for a type.
func (c *busCore) view(queue *string, from message.Message) Message[any] {
	var m Message[any]
	_, isBytes := from.Body.([]byte)
	if isBytes && !c.coder.Knows(from.Envelope) || m.fill(c, queue, &from) != nil {
		m = Message[any]{from.Body, describe(queue, &from)}
	}
	return m
}
