package warren

import (
	"bytes"
	"context"
	"reflect"
	"sync/atomic"

	"github.com/warren/warren/internal/seam"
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
	h, err := hostOf(bus)
	if err != nil {
		return err
	}
	var r *route
	if h.direct.Load() {
		r = h.broker.route(exchange, key, nil)
	}
	if len(opts) == 0 && r.isSimple() && len(key) <= seam.MaxName && !needsInspection[T]() && ctx.Err() == nil &&
		offer(r.queues[0], body, &entry{content: content{env: r.bare}}, r.exchange) {
		return nil
	}
	var d draft
	d.apply(opts)
	return publish(ctx, h, r, &Route{exchange, key}, body, &d, nil)
}

// Publisher fixes the type, the route and default options once, which makes it
// the quickest way to publish. It follows later changes to the topology, and is
// safe for concurrent use.
type Publisher[T any] struct {
	host     *host
	to       Route
	defaults draft
	envelope *seam.Envelope // for messages whose options leave it as it is
	plain    bool           // its messages need nothing but a place in an inbox
	err      error
	route    atomic.Pointer[route]
}

// NewPublisher returns a Publisher. If an argument is bad, each Publish says so.
func NewPublisher[T any](bus Bus, exchange, key string, opts ...PublishOption) *Publisher[T] {
	p := &Publisher[T]{to: Route{exchange, key}}
	p.host, p.err = hostOf(bus)
	p.defaults.apply(opts)
	// The ID that Replace and KeepFirst need may come with each message.
	fixed := p.defaults
	fixed.terms.Replace, fixed.terms.KeepFirst = false, false
	if p.err == nil {
		p.envelope, p.err = fixed.envelope(exchange, key)
	}
	p.plain = !needsInspection[T]() && p.defaults.terms == seam.Terms{Mandatory: p.defaults.terms.Mandatory}
	p.defaults.borrowed, p.defaults.addressed = true, false
	return p
}

// Publish is [Publish], with opts after the Publisher's own.
func (p *Publisher[T]) Publish(ctx context.Context, body T, opts ...PublishOption) error {
	if p.err != nil {
		return p.err
	}
	h, d := p.host, &p.defaults
	var r *route
	if h.direct.Load() {
		if r = p.route.Load(); r == nil || r.version != h.broker.version.Load() {
			r = h.broker.route(p.to.Exchange, p.to.Key, nil)
			p.route.Store(r)
		}
	}
	if len(opts) > 0 {
		own := p.defaults
		own.apply(opts)
		d = &own
	} else if p.plain && r.isSimple() && ctx.Err() == nil && offer(r.queues[0], body, &entry{content: content{env: p.envelope}}, r.exchange) {
		return nil
	}
	return publish(ctx, h, r, &p.to, body, d, p.envelope)
}

// publish takes the fast lane if r allows. env, unless nil, serves a draft that
// is not addressed.
func publish[T any](ctx context.Context, h *host, r *route, to *Route, body T, d *draft, env *seam.Envelope) (err error) {
	byID := d.terms.Replace || d.terms.KeepFirst
	direct := r != nil && r.direct && !byID
	switch {
	case d.addressed || byID || env == nil && (!direct || len(to.Key) > seam.MaxName):
		if env, err = d.envelope(to.Exchange, to.Key); err != nil {
			return err
		}
	case env == nil:
		env = r.bare
	}
	isBytes := false
	if needsInspection[T]() {
		if body, isBytes, err = inspect(h, body); err != nil {
			return err
		}
	}
	if direct && ctx.Err() == nil {
		var e entry
		h.broker.applyTerms(&e, &d.terms)
		if e.env = env; isBytes && len(r.queues) > 1 {
			e.rank |= sharedBytes
		}
		// In a slab, the few delays that are not cancelled would keep the others'
		// room, and bytes inside an interface would not be weighed.
		if e.due != 0 && env.ID != "" || isBytes && reflect.TypeFor[T]() != bytesType {
			e.body = body
		}
		if e.expires != nowOrNever && offer(r.queues[0], body, &e, r.exchange) {
			if len(r.queues) == 1 {
				return nil
			}
			return offerToRest(ctx, h.broker, r.queues[1:], body, &e)
		}
	}
	return h.publish(ctx, &seam.Publishing{Body: body, Envelope: env, Terms: d.terms})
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
func inspect[T any](h *host, body T) (_ T, isBytes bool, err error) {
	switch v := any(body).(type) {
	case nil:
		err = badArgument("body", "it is a nil %v", reflect.TypeFor[T]())
	case string:
		err = h.checkSize(len(v))
	case []byte:
		if err = h.checkSize(len(v)); err != nil {
			break
		}
		if own, ok := any(&body).(*[]byte); ok {
			*own = bytes.Clone(v)
		} else {
			body, _ = any(bytes.Clone(v)).(T)
		}
		isBytes = true
	}
	return body, isBytes, err
}

func (h *host) publish(ctx context.Context, p *seam.Publishing) error {
	if err := h.accepts(ctx, p.Envelope); err != nil {
		return err
	}
	if len(h.hooks) == 0 {
		return h.transport.Publish(ctx, p)
	}
	return h.throughPublishHooks(ctx, p, h.transport.Publish)
}
