package disk

import (
	"cmp"
	"encoding/binary"
	"time"

	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

// The order of the fields in this file is the format. See docs/format.md.

func (c *coder) definition(d *journal.Definition) {
	pointer(c, &d.Exchange, (*coder).exchange)
	pointer(c, &d.Queue, (*coder).queue)
	pointer(c, &d.Binding, (*coder).binding)
	c.flags(&d.Paused, &d.Expired)
	q := cmp.Or(d.Queue, new(spec.Queue))
	timeout, dedupe := &q.Policy.ConsumerTimeout, &q.Rules.DedupeFor
	c.additions(
		addition{1, timeout.Set, func(c *coder) { optional(c, timeout, signed[time.Duration]) }},
		addition{2, d.Schedule != nil, func(c *coder) { pointer(c, &d.Schedule, (*coder).schedule) }},
		addition{3, dedupe.Set, func(c *coder) { optional(c, dedupe, signed[time.Duration]) }},
	)
}

// addition is a field that was added to a record after version 1. It is stored
// only if it is set, so a build that lacks it can open the files that do not use it.
type addition struct {
	tag   uint64 // from 1, and never used again
	isSet bool
	code  func(*coder)
}

// additions ends a record with each field that is set, after its tag.
func (c *coder) additions(fields ...addition) {
	for _, f := range fields {
		if c.reading {
			next, size := binary.Uvarint(c.data[c.at:])
			f.isSet = size > 0 && next == f.tag
		}
		if f.isSet {
			unsigned(c, &f.tag)
			f.code(c)
		}
	}
	if c.reading && c.left() > 0 {
		c.fail(errUnknownField)
	}
}

func (c *coder) exchange(x *spec.Exchange) {
	c.texts(&x.Name, &x.Kind, &x.Alternate, &x.PolicyAlternate, &x.HashHeader, &x.HashProperty)
	c.flags(&x.Internal, &x.AutoDelete, &x.Transient, &x.Delayed)
	c.table(&x.Args, 0)
}

func (c *coder) queue(q *spec.Queue) {
	c.text(&q.Name)
	c.rules(&q.Rules)
	c.rules(&q.Policy)
	unsigned(c, &q.MaxPriority)
	c.flags(&q.NewestFirst, &q.AutoDelete, &q.Transient, &q.LikeRabbitMQ, &q.SingleActive, &q.Quorum)
	unsigned(c, &q.Owner)
	c.table(&q.Args, 0)
}

func (c *coder) rules(r *spec.Rules) {
	optional(c, &r.MessageTTL, signed[time.Duration])
	optional(c, &r.Expires, signed[time.Duration])
	optional(c, &r.DeadLetterExchange, (*coder).text)
	optional(c, &r.DeadLetterKey, (*coder).text)
	optional(c, &r.MaxLength, signed[int64])
	optional(c, &r.MaxBytes, signed[int64])
	optional(c, &r.DeliveryLimit, signed[int64])
	signed(c, &r.Overflow)
}

func (c *coder) binding(b *spec.Binding) {
	c.texts(&b.Exchange, &b.Key, &b.Queue, &b.ToExchange)
	c.table(&b.Args, 0)
}

func (c *coder) schedule(s *journal.Schedule) {
	c.text(&s.Name)
	signed(c, &s.Last)
}

// state is the part of a message that an update replaces.
func (c *coder) state(key uint64, s *journal.State) {
	moved := s.Order - key
	unsigned(c, &s.Phase)
	unsigned(c, &moved)
	signed(c, &s.Due)
	signed(c, &s.Expires)
	signed(c, &s.Failures)
	c.text(&s.Error)
	c.textList(&s.Served)
	if c.left() > 0 && c.reading || s.Crashes != 0 || s.InFlight { // version 1 ends here
		signed(c, &s.Crashes)
		c.flags(&s.InFlight)
	}
	if c.reading {
		s.Order = key + moved
	}
	if s.Phase > journal.Done {
		c.fail(errMalformed)
	}
}

// readState takes over c, which spares its caller an allocation.
func (c *coder) readState(key uint64, encoded []byte, s *journal.State) error {
	*s = journal.State{Order: key}
	if len(encoded) == 0 {
		return nil
	}
	*c = reader(encoded)
	c.state(key, s)
	return c.end()
}

// isFresh reports whether a state is the one that is stored as nothing.
func isFresh(key uint64, s *journal.State) bool {
	return s.Phase == journal.Ready && s.Order == key && s.Due == 0 && s.Expires == 0 && s.Failures == 0 &&
		s.Error == "" && s.Served == nil && s.Crashes == 0 && !s.InFlight
}

// identity is the part of an envelope that differs from message to message.
func (c *coder) identity(e *message.Envelope) { c.texts(&e.ID, &e.Group) }

// readIdentity copies nothing.
func readIdentity(encoded []byte) (id, group []byte, err error) {
	if len(encoded) == 0 {
		return nil, nil, nil
	}
	c := reader(encoded)
	id, group = c.part(), c.part()
	return id, group, c.end()
}

// labelOf codes the rest of an envelope. In the format, the headers are among the details.
func (c *coder) labelOf(e *message.Envelope) {
	c.texts(&e.Exchange, &e.Key)
	present := e.HasExtras()
	if c.flags(&present); !present {
		return
	}
	if c.reading {
		e.Details = new(message.Details)
	}
	c.details(e.Read(), &e.Headers)
}

func (c *coder) details(d *message.Details, headers *message.Headers) {
	c.texts(&d.CorrelationID, &d.ReplyTo, &d.Type, &d.AppID, &d.UserID, &d.ContentType, &d.ContentEncoding, &d.Expiration)
	c.time(&d.Timestamp)
	c.time(&d.Deadline)
	c.textList(&d.CC)
	c.textList(&d.BCC)
	c.flags(&d.Transient)
	c.fields(headers, 0)
	list(c, &d.Deaths, (*coder).death)
	c.additions(
		addition{1, d.FailedDeliveries != 0, func(c *coder) { signed(c, &d.FailedDeliveries) }},
		addition{2, d.LastExchange.Set, func(c *coder) { optional(c, &d.LastExchange, (*coder).text) }},
	)
}

func (c *coder) death(d *message.Death) {
	c.texts(&d.Queue, &d.Exchange, &d.Key, &d.Reason, &d.Error, &d.Expiration)
	signed(c, &d.Count)
	c.time(&d.Time)
	c.textList(&d.CC)
	c.flags(&d.First)
}
