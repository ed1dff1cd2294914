package warren

import (
	"context"
	"slices"

	"github.com/warren/warren/internal/seam"
)

// Hooks wrap every publish and every handler call: tracing, metrics, logging.
// Either may be nil. A hook calls next, or returns an error in its place.
type Hooks struct {
	// Publish wraps each Publish, Call and reply of the typed API. It may change
	// p before it calls next. For a Call, next returns once the reply is there.
	Publish func(ctx context.Context, to Route, p *Properties, next func(context.Context) error) error

	// Handle wraps each call of a Consume, Subscribe or Serve handler. next returns
	// the handler's error, a panic as an error, or ErrType. What the hook returns
	// settles the message. m's body is as in [Broker.Peek].
	Handle func(ctx context.Context, m Message[any], next func(context.Context) error) error
}

func (h *host) throughPublishHooks(ctx context.Context, p *seam.Publishing, send func(context.Context, *seam.Publishing) error) error {
	env := p.Envelope
	properties := propertiesOf(env, p.Priority)
	if properties.Headers == nil {
		properties.Headers = make(map[string]any)
	}
	next := func(ctx context.Context) (err error) {
		was := env.Read()
		d := draft{terms: p.Terms, group: env.Group, details: &seam.Details{Deadline: was.Deadline, Cause: was.Cause}}
		d.terms.Priority = 0
		d.merge(&properties)
		final := seam.Publishing{Body: p.Body, Terms: d.terms}
		if final.Envelope, err = d.envelope(env.Exchange, env.Key); err != nil {
			return err
		}
		return send(ctx, &final)
	}
	for _, hooks := range slices.Backward(h.hooks) {
		if inner := next; hooks.Publish != nil {
			next = func(ctx context.Context) error {
				return hooks.Publish(ctx, Route{env.Exchange, env.Key}, &properties, inner)
			}
		}
	}
	return next(ctx)
}

// withHandleHooks returns process inside the Handle hooks, if there are any.
func (h *host) withHandleHooks(queue string, process processor) processor {
	if !slices.ContainsFunc(h.hooks, func(k Hooks) bool { return k.Handle != nil }) {
		return process
	}
	return func(ctx context.Context, m *seam.Message, _ *runner) error {
		// A hook may keep next, and the worker uses m again.
		own := *m
		own.Body = plain(m.Body)
		view := h.view(&queue, detached(own))
		next := func(ctx context.Context) error { return process.protected(ctx, &own, nil) }
		for _, hooks := range slices.Backward(h.hooks) {
			if inner := next; hooks.Handle != nil {
				next = func(ctx context.Context) error { return hooks.Handle(ctx, view, inner) }
			}
		}
		return next(ctx)
	}
}
