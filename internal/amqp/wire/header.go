package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Property is one of a message's properties, or a set of them.
type Property uint16

// The properties, by their flags.
const (
	ContentType Property = 1 << (15 - iota)
	ContentEncoding
	Headers
	DeliveryMode
	Priority
	CorrelationID
	ReplyTo
	Expiration
	MessageID
	Timestamp
	Type
	UserID
	AppID
	ClusterID

	allProperties = ^(ClusterID - 1)
)

// The values of Properties.DeliveryMode.
const (
	Transient  = 1
	Persistent = 2
)

// Properties are those of the basic class.
type Properties struct {
	// Present lists those that were read. Those that are not zero are written too.
	Present Property

	ContentType, ContentEncoding                  string
	Headers                                       map[string]any
	DeliveryMode, Priority                        uint8
	CorrelationID, ReplyTo, Expiration, MessageID string
	Timestamp                                     time.Time
	Type, UserID, AppID, ClusterID                string
}

// Parse reads the properties from [ParseHeader] into p, and keeps no part of b.
// It reuses p's strings where they are the same.
func (p *Properties) Parse(b []byte) error {
	c := codec{b: b}
	if p.Present = Property(c.readShort()); p.Present&^allProperties != 0 {
		return malformed("content header: property flags %#04x are unknown", uint16(p.Present))
	}
	p.layout(&c)
	return c.finish()
}

// Append appends p in the form that Parse reads.
func (p Properties) Append(b []byte) []byte {
	c := codec{b: append(b, 0, 0), writing: true}
	p.layout(&c)
	binary.BigEndian.PutUint16(c.b[len(b):], uint16(p.Present))
	return c.b
}

// Has reports whether the properties from [ParseHeader] include one.
func Has(properties []byte, p Property) bool {
	return len(properties) >= 2 && Property(binary.BigEndian.Uint16(properties))&p != 0
}

// SortHeaders takes properties that Parse accepts, and returns them with the headers
// in order of name. It returns b itself if they are in order, and otherwise a copy.
func SortHeaders(b []byte) []byte {
	if !Has(b, Headers) {
		return b
	}
	c := codec{b: b[2:]}
	for _, before := range []Property{ContentType, ContentEncoding} {
		if Has(b, before) {
			c.take(uint32(c.readOctet()))
		}
	}
	table := c.nested(1)
	start := len(b) - len(c.b) - len(table.b)
	fields := make([][]byte, 0, 16)
	for len(table.b) > 0 {
		rest := table.b
		table.take(uint32(table.readOctet()))
		table.skipValue()
		fields = append(fields, rest[:len(rest)-len(table.b)])
	}
	name := func(field []byte) []byte { return field[1:][:field[0]] }
	byName := func(x, y []byte) int { return bytes.Compare(name(x), name(y)) }
	if slices.IsSortedFunc(fields, byName) {
		return b
	}
	slices.SortStableFunc(fields, byName)
	sorted := bytes.Clone(b)
	for _, field := range fields {
		start += copy(sorted[start:], field)
	}
	return sorted
}

func (p *Properties) layout(c *codec) {
	present := func(flag Property, isSet bool) bool {
		if c.writing && isSet {
			p.Present |= flag
		}
		return p.Present&flag != 0
	}
	name := func(flag Property, v *string) {
		if present(flag, *v != "") {
			c.name(v)
		} else {
			*v = ""
		}
	}
	octet := func(flag Property, v *uint8) {
		if present(flag, *v != 0) {
			c.octet(v)
		} else {
			*v = 0
		}
	}
	name(ContentType, &p.ContentType)
	name(ContentEncoding, &p.ContentEncoding)
	if present(Headers, len(p.Headers) > 0) {
		c.table(&p.Headers)
	} else {
		p.Headers = nil
	}
	octet(DeliveryMode, &p.DeliveryMode)
	octet(Priority, &p.Priority)
	name(CorrelationID, &p.CorrelationID)
	name(ReplyTo, &p.ReplyTo)
	name(Expiration, &p.Expiration)
	name(MessageID, &p.MessageID)
	if present(Timestamp, !p.Timestamp.IsZero()) {
		seconds := uint64(p.Timestamp.Unix())
		c.longLong(&seconds)
		p.Timestamp = time.Unix(int64(seconds), 0)
	} else {
		p.Timestamp = time.Time{}
	}
	name(Type, &p.Type)
	name(UserID, &p.UserID)
	name(AppID, &p.AppID)
	name(ClusterID, &p.ClusterID)
}

const basicClass = 60

// ErrWrongClass is a content header that is not for a message. The text is RabbitMQ's.
var ErrWrongClass = errors.New("expected content header for class 60")

// ParseHeader splits the payload of a content header frame.
func ParseHeader(payload []byte) (bodySize uint64, properties []byte, err error) {
	c := codec{b: payload}
	class, weight, bodySize := c.readShort(), c.readShort(), c.readLongLong()
	switch {
	case c.err != nil:
	case class != basicClass:
		return 0, nil, fmt.Errorf("%w, got one for class %d instead", ErrWrongClass, class)
	case weight != 0:
		return 0, nil, malformed("content header: its weight is %d, not 0", weight)
	}
	return bodySize, c.b, c.err
}

// AppendHeader appends a content header frame.
func AppendHeader(b []byte, channel uint16, bodySize uint64, properties []byte) []byte {
	start := len(b)
	b = append(beginFrame(b, FrameHeader, channel), 0, basicClass, 0, 0)
	return endFrame(append(binary.BigEndian.AppendUint64(b, bodySize), properties...), start)
}
