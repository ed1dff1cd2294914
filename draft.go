package warren

import (
	"cmp"
	"maps"
	"time"

	"github.com/warren/warren/internal/seam"
)

// PublishOption says more about one message. Of two that say the same, the later wins.
type PublishOption struct {
	// It is plain data rather than a closure, so that using one allocates nothing.
	kind   optionKind
	number int64
	text   string
	value  any
}

type optionKind uint8

const (
	optionMandatory optionKind = iota + 1
	optionPriority
	optionTTL
	optionDelay
	optionAt
	optionID
	optionReplace
	optionKeepFirst
	optionGroup
	optionHeader
	optionProperties
)

// Mandatory makes the publish return [ErrUnroutable] if it reaches no queue.
func Mandatory() PublishOption { return PublishOption{kind: optionMandatory} }

// Priority puts the message ahead of lower ones, in a queue with a MaxPriority.
func Priority(p uint8) PublishOption { return PublishOption{kind: optionPriority, number: int64(p)} }

// TTL lets the message die once it has been ready for d, or for the queue's
// MessageTTL if that is shorter. With d <= 0 it is delivered now or never.
func TTL(d time.Duration) PublishOption { return PublishOption{kind: optionTTL, number: int64(d)} }

// Delay routes the message now and makes it ready after d, to the millisecond
// and never early.
func Delay(d time.Duration) PublishOption { return PublishOption{kind: optionDelay, number: int64(d)} }

// At is Delay until the wall clock shows t. A time that has passed is no delay.
func At(t time.Time) PublishOption { return PublishOption{kind: optionAt, number: unixNano(t)} }

// ID names the message, for [Broker.Cancel], [Replace] and [KeepFirst]. IDs need
// not be unique.
func ID(id string) PublishOption { return PublishOption{kind: optionID, text: id} }

// Replace also cancels the waiting messages with this ID, atomically in each
// queue. One that a handler has runs on, but is not retried.
func Replace() PublishOption { return PublishOption{kind: optionReplace} }

// KeepFirst makes the publish return [ErrDuplicate] while a message with this ID
// waits or is in flight. With [Delay] or [At] it looks only at those that wait, so
// that a job can schedule its own next run.
func KeepFirst() PublishOption { return PublishOption{kind: optionKeepFirst} }

// Group has the messages with this key handled one at a time and in order,
// across all of a queue's consumers and through retries.
func Group(key string) PublishOption { return PublishOption{kind: optionGroup, text: key} }

// Header sets one header. The value is nil, a bool, number, string, []byte,
// time.Time, time.Duration or []string, or a []any or map[string]any of those.
// A message's headers take at most 120 KiB.
func Header(name string, value any) PublishOption {
	return PublishOption{kind: optionHeader, text: name, value: value}
}

// WithProperties sets the properties that are not zero in p, and adds its headers.
func WithProperties(p Properties) PublishOption {
	return PublishOption{kind: optionProperties, value: &p}
}

// draft is what a message's options add up to.
type draft struct {
	terms     seam.Terms
	id, group string
	details   *seam.Details
	borrowed  bool // details are a Publisher's, and must be copied before a change
	addressed bool // some option is part of the envelope
}

func (d *draft) apply(opts []PublishOption) {
	for i := range opts {
		switch o := &opts[i]; o.kind {
		case optionMandatory:
			d.terms.Mandatory = true
		case optionPriority:
			d.terms.Priority = uint8(o.number)
		case optionTTL:
			d.terms.TTL = seam.Some(time.Duration(max(o.number, 0)))
		case optionDelay:
			// No delay is a time that has passed, which KeepFirst can tell from no option.
			d.terms.Delay, d.terms.At = time.Duration(max(o.number, 0)), seam.Optional[int64]{Set: o.number <= 0}
		case optionAt:
			d.terms.Delay, d.terms.At = 0, seam.Some(o.number)
		case optionReplace:
			d.terms.Replace = true
		case optionKeepFirst:
			d.terms.KeepFirst = true
		case optionID:
			d.id, d.addressed = o.text, true
		case optionGroup:
			d.group, d.addressed = o.text, true
		case optionHeader:
			d.setHeader(o.text, o.value)
		case optionProperties:
			p, _ := o.value.(*Properties)
			d.merge(p)
		}
	}
}

// own returns details that the draft may change.
func (d *draft) own() *seam.Details {
	if d.details == nil {
		d.details = new(seam.Details)
	} else if d.borrowed {
		copied := *d.details
		copied.Headers = maps.Clone(copied.Headers)
		d.details = &copied
	}
	d.borrowed, d.addressed = false, true
	return d.details
}

func (d *draft) setHeader(name string, value any) {
	details := d.own()
	if details.Headers == nil {
		details.Headers = make(map[string]any)
	}
	details.Headers[name] = value
}

func (d *draft) merge(p *Properties) {
	to := d.own()
	d.id, d.terms.Priority = cmp.Or(p.ID, d.id), cmp.Or(p.Priority, d.terms.Priority)
	to.CorrelationID, to.ReplyTo = cmp.Or(p.CorrelationID, to.CorrelationID), cmp.Or(p.ReplyTo, to.ReplyTo)
	to.Type, to.AppID, to.UserID = cmp.Or(p.Type, to.Type), cmp.Or(p.AppID, to.AppID), cmp.Or(p.UserID, to.UserID)
	to.ContentType, to.ContentEncoding = cmp.Or(p.ContentType, to.ContentType), cmp.Or(p.ContentEncoding, to.ContentEncoding)
	if !p.Timestamp.IsZero() {
		to.Timestamp = p.Timestamp
	}
	for name, value := range p.Headers {
		d.setHeader(name, value)
	}
}

// envelope checks the draft and returns an envelope that shares nothing with
// the caller's values.
func (d *draft) envelope(exchange, key string) (*seam.Envelope, error) {
	env := new(seam.Envelope)
	return env, d.seal(env, exchange, key)
}

// seal is envelope for a caller who has the room.
func (d *draft) seal(env *seam.Envelope, exchange, key string) error {
	if err := d.check(key); err != nil {
		return errorf("publishing to exchange %q with key %.64q: %w", exchange, key, err)
	}
	env.Exchange, env.Key, env.ID, env.Group, env.Details = exchange, key, d.id, d.group, d.details
	return nil
}

func (d *draft) check(key string) (err error) {
	switch {
	case d.terms.Replace && d.terms.KeepFirst:
		return invalid("options", "Replace and KeepFirst contradict each other")
	case (d.terms.Replace || d.terms.KeepFirst) && d.id == "":
		return invalid("ID", "Replace and KeepFirst need one")
	case max(len(key), len(d.id), len(d.group)) > seam.MaxName:
		return cmp.Or(checkText("key", key), checkText("ID", d.id), checkText("Group", d.group))
	case d.details == nil || d.borrowed:
		return nil
	}
	p := d.details
	if p.Headers, err = seam.CopyTable(p.Headers); err != nil {
		return invalid("header", "%v", err)
	}
	names := [...]string{"CorrelationID", "ReplyTo", "Type", "AppID", "UserID", "ContentType", "ContentEncoding"}
	for i, text := range [...]string{p.CorrelationID, p.ReplyTo, p.Type, p.AppID, p.UserID, p.ContentType, p.ContentEncoding} {
		if len(text) > seam.MaxName {
			return checkText(names[i], text)
		}
	}
	return nil
}
