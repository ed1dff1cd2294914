package warren

import (
	"bytes"
	"cmp"
	"context"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

// Publish routes body and returns once every queue it reaches has it (on a
// stored queue, once it is on disk), so a nil error is the publisher confirm.
// If one queue refuses, the others keep their copies and the error names it.
// A []byte body and the headers are copied; any other value is shared with its
// consumers, as on a channel.
//
// A message that reaches no queue is dropped and counted, unless it is
// [Mandatory]. The default exchange "" routes to the queue named key.
func Publish[T any](ctx context.Context, bus Bus, exchange, key string, body T, opts ...PublishOption) error {
	c, batch, err := publisherOf(bus)
	if err != nil {
		return err
	}
	var r *route
	if c.direct {
		r = c.broker.route(exchange, key, nil)
	}
	isPlain := len(opts) == 0 && len(key) <= spec.MaxName && !needsInspection[T]()
	if isPlain && r.isSimple() && ctx.Err() == nil && offer(r.queues[0], body, 0, &entry{content: content{env: r.bare}}, r.exchange) {
		return nil
	}
	o := publishOptions{batch: batch}
	o.apply(opts)
	return publish(ctx, c, r, &Route{exchange, key}, body, &o, nil)
}

// Publisher fixes the type, the route and default options once, which makes it
// the quickest way to publish. It follows later changes to the topology, and is
// safe for concurrent use.
type Publisher[T any] struct {
	bus      *busCore
	to       Route
	defaults publishOptions
	envelope *message.Envelope // for messages whose options leave it as it is
	isPlain  bool              // its messages need nothing but a place in an inbox
	err      error
	route    atomic.Pointer[route]
}

// NewPublisher returns a Publisher. If an argument is bad, each Publish says so.
func NewPublisher[T any](bus Bus, exchange, key string, opts ...PublishOption) *Publisher[T] {
	p := &Publisher[T]{to: Route{exchange, key}}
	p.bus, p.defaults.batch, p.err = publisherOf(bus)
	p.defaults.apply(opts)
	// The ID that Replace and KeepFirst need may come with each message.
	fixed := p.defaults
	fixed.terms.Replace, fixed.terms.KeepFirst = false, false
	if p.err == nil {
		p.envelope, p.err = fixed.envelope(exchange, key)
	}
	p.isPlain = !needsInspection[T]() && p.defaults.terms == message.Terms{Mandatory: p.defaults.terms.Mandatory}
	if p.err == nil {
		p.defaults.headers = p.envelope.Headers
	}
	p.defaults.room, p.defaults.borrowed, p.defaults.addressed = nil, true, false
	return p
}

// Publish is [Publish], with opts after the Publisher's own.
func (p *Publisher[T]) Publish(ctx context.Context, body T, opts ...PublishOption) error {
	if p.err != nil {
		return p.err
	}
	c, o := p.bus, &p.defaults
	var r *route
	if c.direct {
		if r = p.route.Load(); r == nil || r.version != c.broker.version.Load() {
			r = c.broker.route(p.to.Exchange, p.to.Key, nil)
			p.route.Store(r)
		}
	}
	if len(opts) > 0 {
		own := p.defaults
		own.apply(opts)
		o = &own
	} else if p.isPlain && r.isSimple() && ctx.Err() == nil && offer(r.queues[0], body, 0, &entry{content: content{env: p.envelope}}, r.exchange) {
		return nil
	}
	return publish(ctx, c, r, &p.to, body, o, p.envelope)
}

// publish goes through the queues' inboxes if r allows, and otherwise the long way.
// env, unless nil, serves for options that leave the envelope as it is.
func publish[T any](ctx context.Context, c *busCore, r *route, to *Route, body T, o *publishOptions, env *message.Envelope) (err error) {
	byID := o.terms.Replace || o.terms.KeepFirst
	direct := r != nil && r.direct && !byID
	switch {
	case o.addressed || byID || env == nil && (!direct || len(to.Key) > spec.MaxName):
		if env, err = o.envelope(to.Exchange, to.Key); err != nil {
			return err
		}
	case env == nil:
		env = r.bare
	}
	size, isBytes := 0, false
	if needsInspection[T]() {
		if body, size, isBytes, err = inspect(c, body); err != nil {
			return err
		}
		direct = direct && size <= inboxBodyWeight
	}
	if direct && ctx.Err() == nil {
		var e entry
		e.env = env
		e.applyTerms(&o.terms, &c.clock)
		if isBytes && len(r.queues) > 1 {
			e.rank |= sharedBytes
		}
		// In a block of cells, the few delays that are not cancelled would keep the others'
		// room, and bytes or a string inside an interface would not be weighed.
		if e.due != 0 && env.ID != "" || (isBytes || size > 0) && reflect.TypeFor[T]().Kind() == reflect.Interface {
			e.body = body
		}
		if e.expires != nowOrNever && offer(r.queues[0], body, size, &e, r.exchange) {
			if len(r.queues) == 1 {
				return nil
			}
			return offerToRest(ctx, c.broker, r.queues[1:], body, size, &e)
		}
	}
	p := &message.Publishing{Body: body, Envelope: env, Terms: o.terms}
	if o.batch != nil {
		return c.publishBy(ctx, p, o.batch)
	}
	return c.publish(ctx, p)
}

// needsInspection reports whether a T can be bytes, a string or nil.
func needsInspection[T any]() bool {
	var zero T
	switch any(zero).(type) {
	case nil, []byte, string:
		return true
	}
	return false
}

// inspect checks a body's size, and copies it if it is bytes.
func inspect[T any](c *busCore, body T) (_ T, size int, isBytes bool, err error) {
	switch v := any(body).(type) {
	case nil:
		err = errs.BadArgument("body", "it is a nil %v", reflect.TypeFor[T]())
	case string:
		size, err = len(v), c.coder.CheckSize(len(v))
	case []byte:
		if err = c.coder.CheckSize(len(v)); err != nil {
			break
		}
		if own, ok := any(&body).(*[]byte); ok {
			*own = bytes.Clone(v)
		} else {
			body, _ = any(bytes.Clone(v)).(T)
		}
		size, isBytes = len(v), true
	}
	return body, size, isBytes, err
}

// sender is the last step of a publish.
type sender interface {
	Publish(context.Context, *message.Publishing) error
}

func (c *busCore) publish(ctx context.Context, p *message.Publishing) error {
	return c.publishBy(ctx, p, c.transport)
}

func (c *busCore) publishBy(ctx context.Context, p *message.Publishing, by sender) error {
	if err := c.accepts(ctx, p.Envelope); err != nil {
		return err
	}
	if len(c.hooks) == 0 {
		return by.Publish(ctx, p)
	}
	return c.throughPublishHooks(ctx, p, by.Publish)
}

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

// publishOptions is what a message's options add up to.
type publishOptions struct {
	terms     message.Terms
	id, group string
	headers   []message.Header  // a Publisher's, until there is room
	room      *message.Envelope // nil until a header is added
	details   *message.Details
	batch     *batch // that the message goes through, or nil
	borrowed  bool   // details are a Publisher's, and must be copied before a change
	addressed bool   // some option is part of the envelope
}

func (o *publishOptions) apply(opts []PublishOption) {
	for i := range opts {
		switch opt := &opts[i]; opt.kind {
		case optionMandatory:
			o.terms.Mandatory = true
		case optionPriority:
			o.terms.Priority = uint8(opt.number)
		case optionTTL:
			o.terms.TTL = spec.Some(time.Duration(max(opt.number, 0)))
		case optionDelay:
			// No delay is a time that has passed, which KeepFirst can tell from no option.
			o.terms.Delay, o.terms.At = time.Duration(max(opt.number, 0)), spec.Optional[int64]{Set: opt.number <= 0}
		case optionAt:
			o.terms.Delay, o.terms.At = 0, spec.Some(opt.number)
		case optionReplace:
			o.terms.Replace = true
		case optionKeepFirst:
			o.terms.KeepFirst = true
		case optionID:
			o.id, o.addressed = opt.text, true
		case optionGroup:
			o.group, o.addressed = opt.text, true
		case optionHeader:
			if o.room == nil {
				o.makeRoom(countHeaders(opts))
			}
			o.headers = append(o.headers, message.Header{Name: opt.text, Value: opt.value})
		case optionProperties:
			p, _ := opt.value.(*Properties)
			o.merge(p)
		}
	}
}

// own returns details that the publishOptions may change.
func (o *publishOptions) own() *message.Details {
	if o.details == nil {
		o.details = new(message.Details)
	} else if o.borrowed {
		copied := *o.details
		o.details = &copied
	}
	o.borrowed = false
	return o.details
}

// makeRoom gives the message headers of its own, with room for more.
func (o *publishOptions) makeRoom(more int) {
	o.room, o.addressed = message.NewEnvelope(len(o.headers)+more), true
	o.headers = append(o.room.Headers, o.headers...)
}

func countHeaders(opts []PublishOption) (n int) {
	for i := range opts {
		if opts[i].kind == optionHeader {
			n++
		}
	}
	return n
}

func (o *publishOptions) merge(p *Properties) {
	o.id, o.terms.Priority, o.addressed = cmp.Or(p.ID, o.id), cmp.Or(p.Priority, o.terms.Priority), true
	if o.room == nil && len(p.Headers) > 0 {
		o.makeRoom(len(p.Headers))
	}
	for name, value := range p.Headers {
		o.headers = append(o.headers, message.Header{Name: name, Value: value})
	}
	if p.Timestamp.IsZero() && cmp.Or(p.CorrelationID, p.ReplyTo, p.Type, p.AppID, p.UserID, p.ContentType, p.ContentEncoding) == "" {
		return
	}
	to := o.own()
	to.CorrelationID, to.ReplyTo = cmp.Or(p.CorrelationID, to.CorrelationID), cmp.Or(p.ReplyTo, to.ReplyTo)
	to.Type, to.AppID, to.UserID = cmp.Or(p.Type, to.Type), cmp.Or(p.AppID, to.AppID), cmp.Or(p.UserID, to.UserID)
	to.ContentType, to.ContentEncoding = cmp.Or(p.ContentType, to.ContentType), cmp.Or(p.ContentEncoding, to.ContentEncoding)
	if !p.Timestamp.IsZero() {
		to.Timestamp = p.Timestamp
	}
}

// envelope checks the publishOptions and returns an envelope that shares nothing with
// the caller's values.
func (o *publishOptions) envelope(exchange, key string) (*message.Envelope, error) {
	env := o.room
	if env == nil {
		env = new(message.Envelope)
	}
	return env, o.seal(env, exchange, key)
}

// seal is envelope for a caller who has the room.
func (o *publishOptions) seal(env *message.Envelope, exchange, key string) error {
	if err := o.check(key); err != nil {
		return errs.Errorf("publishing to exchange %q with key %.64q: %w", exchange, key, err)
	}
	env.Exchange, env.Key = exchange, key
	// While the collector runs, even storing nil costs time.
	if o.id != "" {
		env.ID = o.id
	}
	if o.group != "" {
		env.Group = o.group
	}
	if o.headers != nil {
		env.Headers = o.headers
	}
	if o.details != nil {
		env.Details = o.details
	}
	return nil
}

func (o *publishOptions) check(key string) (err error) {
	switch {
	case o.terms.Replace && o.terms.KeepFirst:
		return errs.Invalid("options", "Replace and KeepFirst contradict each other")
	case (o.terms.Replace || o.terms.KeepFirst) && o.id == "":
		return errs.Invalid("ID", "Replace and KeepFirst need one")
	case max(len(key), len(o.id), len(o.group)) > spec.MaxName:
		return cmp.Or(spec.CheckText("key", key), spec.CheckText("ID", o.id), spec.CheckText("Group", o.group))
	case o.room != nil:
		if o.headers, err = message.OwnHeaders(o.headers); err != nil {
			return errs.Invalid("header", "%v", err)
		}
	}
	p := o.details
	if p == nil || o.borrowed {
		return nil
	}
	names := [...]string{"CorrelationID", "ReplyTo", "Type", "AppID", "UserID", "ContentType", "ContentEncoding"}
	for i, text := range [...]string{p.CorrelationID, p.ReplyTo, p.Type, p.AppID, p.UserID, p.ContentType, p.ContentEncoding} {
		if len(text) > spec.MaxName {
			return spec.CheckText(names[i], text)
		}
	}
	return nil
}
