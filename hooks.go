package warren

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/warren/warren/internal/handler"
	"github.com/warren/warren/internal/message"
)

// Hooks wrap every publish and every handler call: tracing, metrics, logging.
// Any may be nil. A hook calls next, or returns an error in its place.
type Hooks struct {
	// Publish wraps each Publish, Call and reply of the typed API. It may change
	// p before it calls next. For a Call, next returns once the reply is there, and
	// in a Batch it returns before the confirm.
	Publish func(ctx context.Context, to Route, p *Properties, next func(context.Context) error) error

	// Handle wraps each call of a Consume, Subscribe or Serve handler. next returns
	// the handler's error, a panic as an error, or ErrType. What the hook returns
	// settles the message. m's body is as in [Broker.Peek].
	Handle func(ctx context.Context, m Message[any], next func(context.Context) error) error

	// HandleBatch is Handle for each call of a ConsumeBatch handler. If it is nil,
	// Handle wraps those calls too, and is given the batch's first message.
	HandleBatch func(ctx context.Context, batch []Message[any], next func(context.Context) error) error
}

// WithHooks adds hooks. It may be given more than once: hooks nest, the first outermost.
func WithHooks(hooks Hooks) Option {
	return Option{func(s *settings) error {
		s.hooks = append(s.hooks, hooks)
		return nil
	}}
}

func (c *busCore) throughPublishHooks(ctx context.Context, p *message.Publishing, send func(context.Context, *message.Publishing) error) error {
	env := p.Envelope
	properties := propertiesOf(env, p.Priority)
	if properties.Headers == nil {
		properties.Headers = make(map[string]any)
	}
	next := func(ctx context.Context) (err error) {
		o := publishOptions{terms: p.Terms, group: env.Group}
		if was := env.Details; was != nil {
			o.details = &message.Details{Deadline: was.Deadline, Cause: was.Cause}
		}
		o.terms.Priority = 0
		o.merge(&properties)
		final := message.Publishing{Body: p.Body, Terms: o.terms}
		if final.Envelope, err = o.envelope(env.Exchange, env.Key); err != nil {
			return err
		}
		return send(ctx, &final)
	}
	for _, hooks := range slices.Backward(c.hooks) {
		if hooks.Publish != nil {
			inner := next
			next = func(ctx context.Context) error {
				return hooks.Publish(ctx, Route{env.Exchange, env.Key}, &properties, inner)
			}
		}
	}
	return next(ctx)
}

// withHandleHooks returns handle inside the Handle hooks, if there are any.
func (c *busCore) withHandleHooks(queue string, handle handler.Func) handler.Func {
	if !slices.ContainsFunc(c.hooks, func(k Hooks) bool { return k.Handle != nil }) {
		return handle
	}
	return func(ctx context.Context, m *message.Message) error {
		// A hook may keep next, and the worker uses m again.
		own := *m
		own.Body = unboxed(m.Body)
		view := c.view(&queue, detached(own))
		next := func(ctx context.Context) error { return handle.Protected(ctx, &own) }
		for _, hooks := range slices.Backward(c.hooks) {
			if hooks.Handle != nil {
				inner := next
				next = func(ctx context.Context) error { return hooks.Handle(ctx, view, inner) }
			}
		}
		return next(ctx)
	}
}

func (c *busCore) hasBatchHooks() bool {
	return slices.ContainsFunc(c.hooks, func(k Hooks) bool { return k.Handle != nil || k.HandleBatch != nil })
}

func (c *busCore) throughBatchHooks(ctx context.Context, queue *string, leases []message.Lease, next func(context.Context) error) error {
	views := make([]Message[any], 1)
	if slices.ContainsFunc(c.hooks, func(k Hooks) bool { return k.HandleBatch != nil }) {
		views = make([]Message[any], len(leases))
	}
	for i := range views {
		views[i] = c.view(queue, detached(*leases[i].Message()))
	}
	var skipped atomic.Bool
	for _, hooks := range slices.Backward(c.hooks) {
		switch inner := next; {
		case hooks.HandleBatch != nil:
			next = func(ctx context.Context) error { return hooks.HandleBatch(ctx, views, inner) }
		case hooks.Handle != nil:
			next = func(ctx context.Context) error {
				skipped.Store(true)
				return hooks.Handle(ctx, views[0], func(ctx context.Context) error {
					skipped.Store(false)
					return inner(ctx)
				})
			}
		}
	}
	err := next(ctx)
	if skipped.Load() && len(leases) > 1 {
		return handler.Apart{} // a hook that has seen one message must not settle the others
	}
	return err
}
