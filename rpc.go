package warren

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/warren/warren/internal/seam"
)

// RemoteError is what Call returns when the handler failed. Code and Message
// cross any bus, and a handler sets Code by returning a *RemoteError itself.
// Within one process it also unwraps to the handler's own error.
type RemoteError struct {
	Code, Message string
	cause         error
}

func (e *RemoteError) Error() string {
	if e.Code == "" {
		return e.Message
	}
	return e.Code + ": " + e.Message
}

// Unwrap returns the handler's error, if the handler ran on the same broker.
func (e *RemoteError) Unwrap() error { return e.cause }

// Call publishes req as mandatory and waits for the reply. ctx's deadline
// becomes the request's TTL and the handler's deadline, and once Call has
// returned the request is not started. If the request dies or is removed
// unanswered, Call fails then, with [ErrLost]. Requests are never stored.
func Call[Resp, Req any](ctx context.Context, bus Bus, exchange, key string, req Req, opts ...PublishOption) (resp Resp, err error) {
	h, err := hostOf(bus)
	if err != nil {
		return resp, err
	}
	if needsInspection[Req]() {
		if req, _, err = inspect(h, req); err != nil {
			return resp, err
		}
	}
	reply, err := h.call(ctx, Route{exchange, key}, req, opts)
	if err != nil {
		return resp, err
	}
	if data, _ := reply.Body.([]byte); string(data) == nilReply && typeName(reply.Envelope) == "" && any(resp) == nil {
		return resp, nil
	}
	var m Message[Resp]
	if err := m.fill(h, nil, &reply); err != nil {
		return resp, errorf("the reply from exchange %q with key %q: %w", exchange, key, err)
	}
	return m.Body, nil
}

func (h *host) call(ctx context.Context, to Route, req any, opts []PublishOption) (reply seam.Message, err error) {
	request := newPublishing(req)
	p, details := &request.Publishing, &request.details
	d := draft{details: details}
	d.apply(opts)
	d.terms.Mandatory = true
	if deadline, ok := ctx.Deadline(); ok {
		details.Deadline = deadline
		if left := time.Until(deadline); !d.terms.TTL.Set || left < d.terms.TTL.Value {
			d.terms.TTL = seam.Some(max(left, time.Nanosecond))
		}
	}
	p.Terms = d.terms
	if err = d.seal(p.Envelope, to.Exchange, to.Key); err == nil {
		err = h.accepts(ctx, p.Envelope)
	}
	if err != nil {
		return reply, err
	}
	if len(h.hooks) == 0 {
		return h.exchangeWith(ctx, p)
	}
	answer := new(seam.Message)
	err = h.throughPublishHooks(ctx, p, func(ctx context.Context, p *seam.Publishing) (err error) {
		*answer, err = h.exchangeWith(ctx, p)
		return err
	})
	if err == nil && answer.Envelope == nil {
		err = errorf("%w: a Publish hook returned nil without a reply", ErrLost)
	}
	return *answer, err
}

// exchangeWith sends a request and turns a reply that is an error into one.
func (h *host) exchangeWith(ctx context.Context, p *seam.Publishing) (seam.Message, error) {
	deadline := p.Envelope.Details.Deadline
	reply, err := h.transport.Call(ctx, p)
	details := reply.Envelope.Read()
	if text, failed := details.Headers[seam.HeaderError].(string); err == nil && failed {
		code, _ := details.Headers[seam.HeaderErrorCode].(string)
		err = &RemoteError{code, text, details.Cause}
	}
	// At the deadline the request expires and the handler gives up, and either
	// may be quicker than the context.
	if err != nil && !deadline.IsZero() && !time.Now().Before(deadline) {
		err = cmp.Or(ctx.Err(), context.DeadlineExceeded)
	}
	return reply, err
}

// Serve answers each request in queue at its ReplyTo, with its CorrelationID.
// An error or a panic goes to the caller and is not retried. A request with no
// ReplyTo has no caller, so there an error counts as in [Consume].
func Serve[Req, Resp any](ctx context.Context, bus Bus, queue string, h func(context.Context, Message[Req]) (Resp, error), opts ...ConsumeOption) (*Consumer, error) {
	host, err := hostOf(bus)
	if err = cmp.Or(err, checkHandler(queue, h == nil)); err != nil {
		return nil, err
	}
	respond := func(ctx context.Context, from *seam.Message) (_ any, err error) {
		defer recoverInto(&err)
		var m Message[Req]
		if err := m.fill(host, &queue, from); err != nil {
			return nil, wrongType{err}
		}
		resp, err := h(ctx, m)
		if err == nil && needsInspection[Resp]() && any(resp) != nil {
			resp, _, err = inspect(host, resp)
		}
		return resp, sound(err)
	}
	return host.start(ctx, seam.ConsumeSpec{Queue: queue}, opts, true, func(ctx context.Context, m *seam.Message, _ *runner) error {
		return host.serve(ctx, queue, m, respond)
	})
}

// answered is a handler's error that has gone to its caller.
type answered struct{ error }

func (a answered) Unwrap() error { return a.error }

func (h *host) serve(ctx context.Context, queue string, m *seam.Message, respond func(context.Context, *seam.Message) (any, error)) error {
	request := m.Envelope.Read()
	var caller *call
	if h.broker != nil {
		var ours bool
		if caller, ours = h.broker.replies.callAt(request.ReplyTo); ours && caller == nil {
			return nil // its Call has returned
		}
		if caller != nil && caller.by != nil {
			caller.server.Store(h.handlerOf(ctx))
		}
	}
	handlerCtx := ctx
	if !request.Deadline.IsZero() {
		var cancel context.CancelFunc
		handlerCtx, cancel = context.WithDeadline(ctx, request.Deadline)
		defer cancel()
		if handlerCtx.Err() != nil && ctx.Err() == nil {
			return nil
		}
	}
	resp, failure := respond(handlerCtx, m)
	if request.ReplyTo == "" || says[snooze](failure) {
		return failure
	}
	if caller != nil && failure == nil && resp != nil && h.direct.Load() && len(h.hooks) == 0 {
		h.broker.answer(caller, resp)
		return nil
	}
	if call := h.handlerOf(ctx); call != nil {
		call.runner.replied.Store(true)
	}
	return h.reply(ctx, queue, m, resp, failure)
}

// reply answers a request, and returns the failure that its caller was told of.
func (h *host) reply(ctx context.Context, queue string, m *seam.Message, resp any, failure error) error {
	request := m.Envelope.Read()
	if ctx.Err() != nil {
		ctx = context.WithoutCancel(ctx) // the caller should hear of a timeout too
	}
	err := h.publish(ctx, replyTo(request, resp, failure))
	if failure == nil && (errors.Is(err, ErrInvalid) || errors.Is(err, ErrTooLarge)) {
		return h.reply(ctx, queue, m, nil, err)
	}
	if errors.Is(err, ErrClosed) {
		return err
	}
	if err != nil && !errors.Is(err, ErrNotFound) {
		h.logRepeated(ctx, slog.LevelError, "warren: a reply was not sent", origin{queue: queue}, failureAttributes(m, err, "reply_to", request.ReplyTo)...)
	}
	return failure
}

// failRequest sees to it that a failure, whether the handler's or a hook's,
// goes to the caller and is not retried.
func (h *host) failRequest(r *runner, m *seam.Message, failure error) error {
	if m.Envelope.Read().ReplyTo == "" || says[snooze](failure) {
		return failure
	}
	if !r.replied.Load() {
		failure = h.reply(r.current.Load(), r.consumer.queue, m, nil, failure)
	}
	switch {
	case says[rejection](failure), h.usable() != nil: // if closed, it is unanswered and stays
		return failure
	case says[wrongType](failure):
		return Reject(failure)
	}
	return answered{failure}
}

// nilReply is the body for a nil interface, which has no type to send.
const nilReply = "null"

// wholePublishing is a message with details, in one allocation.
type wholePublishing struct {
	seam.Publishing
	envelope seam.Envelope
	details  seam.Details
}

func newPublishing(body any) *wholePublishing {
	p := new(wholePublishing)
	p.Body, p.Envelope, p.envelope.Details = body, &p.envelope, &p.details
	return p
}

func replyTo(request *seam.Details, resp any, failure error) *seam.Publishing {
	reply := newPublishing(resp)
	reply.envelope.Key, reply.details.CorrelationID = request.ReplyTo, request.CorrelationID
	if failure != nil {
		text, code := errorText(failure), ""
		var remote *RemoteError
		if reply.details.Cause = failure; errors.As(failure, &remote) {
			code = remote.Code
		}
		if error(remote) == failure {
			text, reply.details.Cause = errorText(errors.New(remote.Message)), remote.cause
		}
		reply.Body, reply.details.ContentType = []byte(text), "text/plain"
		reply.details.Headers = map[string]any{seam.HeaderError: text, seam.HeaderErrorCode: code}
	} else if resp == nil {
		reply.Body, reply.details.ContentType = []byte(nilReply), jsonCodec{}.ContentType()
	}
	return &reply.Publishing
}
