package warren

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/codec"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/handler"
	"github.com/warren/warren/internal/logs"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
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
	c, err := coreOf(bus)
	if err != nil {
		return resp, err
	}
	if needsInspection[Req]() {
		if req, _, _, err = inspect(c, req); err != nil {
			return resp, err
		}
	}
	reply, err := c.call(ctx, Route{exchange, key}, req, opts)
	if err != nil {
		return resp, err
	}
	if data, _ := reply.Body.([]byte); string(data) == nilReply && reply.Envelope.TypeName() == "" && any(resp) == nil {
		return resp, nil
	}
	var m Message[Resp]
	if err := m.fill(c, nil, &reply); err != nil {
		return resp, errs.Errorf("the reply from exchange %q with key %q: %w", exchange, key, err)
	}
	return m.Body, nil
}

func (c *busCore) call(ctx context.Context, to Route, req any, opts []PublishOption) (reply message.Message, err error) {
	request := newPublishing(req)
	p, details := &request.Publishing, &request.details
	o := publishOptions{details: details}
	o.apply(opts)
	o.terms.Mandatory = true
	if deadline, ok := ctx.Deadline(); ok {
		details.Deadline = deadline
		if left := time.Until(deadline); !o.terms.TTL.Set || left < o.terms.TTL.Value {
			o.terms.TTL = spec.Some(max(left, time.Nanosecond))
		}
	}
	p.Terms = o.terms
	if err = o.seal(p.Envelope, to.Exchange, to.Key); err == nil {
		err = c.accepts(ctx, p.Envelope)
	}
	if err != nil {
		return reply, err
	}
	if len(c.hooks) == 0 {
		return c.roundTrip(ctx, p)
	}
	answer := new(message.Message)
	err = c.throughPublishHooks(ctx, p, func(ctx context.Context, p *message.Publishing) (err error) {
		*answer, err = c.roundTrip(ctx, p)
		return err
	})
	if err == nil && answer.Envelope == nil {
		err = errs.Errorf("%w: a Publish hook returned nil without a reply", ErrLost)
	}
	return *answer, err
}

// roundTrip sends a request, and turns a reply that is an error into one.
func (c *busCore) roundTrip(ctx context.Context, p *message.Publishing) (message.Message, error) {
	deadline := p.Envelope.Details.Deadline
	reply, err := c.transport.Call(ctx, p)
	if text, failed := reply.Envelope.Header(message.HeaderError).(string); err == nil && failed {
		code, _ := reply.Envelope.Header(message.HeaderErrorCode).(string)
		err = &RemoteError{code, text, reply.Envelope.Read().Cause}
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
	c, err := coreOf(bus)
	if err == nil {
		err = cmp.Or(checkHandler(queue, h == nil), checkConsumable[Req](c, queue))
	}
	if err != nil {
		return nil, err
	}
	s := &server{bus: c, queue: queue, respond: func(ctx context.Context, from *message.Message) (_ any, err error) {
		defer errs.Recover(&err)
		var m Message[Req]
		if err := m.fill(c, &queue, from); err != nil {
			return nil, wrongType{err}
		}
		resp, err := h(ctx, m)
		if err == nil && needsInspection[Resp]() && any(resp) != nil {
			resp, _, _, err = inspect(c, resp)
		}
		return resp, handler.Exercise(err)
	}}
	return c.start(ctx, bridge.ConsumeSpec{Queue: queue}, opts, s.fail, s.serve)
}

// server is one Serve, on any bus.
type server struct {
	bus     *busCore
	queue   string
	respond func(context.Context, *message.Message) (any, error)
}

func (s *server) serve(ctx context.Context, m *message.Message) error {
	c, request := s.bus, m.Envelope.Read()
	var caller *call
	if c.broker != nil {
		var ours bool
		if caller, ours = c.broker.replies.callAt(request.ReplyTo); ours && caller == nil {
			return nil // its Call has returned
		}
	}
	if caller != nil && caller.by != nil {
		caller.server.Store(c.handlers.CallOf(ctx))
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
	resp, failure := s.respond(handlerCtx, m)
	if request.ReplyTo == "" || failure != nil && goesBack(c.handlers.CallOf(ctx), failure) {
		return failure
	}
	if caller != nil && failure == nil && resp != nil && c.direct && len(c.hooks) == 0 {
		// Nothing else would see the reply, so it needs no envelope.
		c.broker.defaultExchange.published.Add(1)
		caller.end(message.Message{Body: resp, Envelope: &noEnvelope}, nil)
		return nil
	}
	if call := c.handlers.CallOf(ctx); call != nil {
		call.MarkReplied()
	}
	return s.reply(ctx, m, resp, failure)
}

// goesBack reports whether a request returns to its queue unanswered: it was
// snoozed, or its handler was cut short and another server may take it.
func goesBack(call *handler.Call, failure error) bool {
	isVerdict := says[rejection](failure) || says[wrongType](failure) || says[*errs.Panic](failure)
	return says[snooze](failure) || call != nil && call.Err() != nil && !isVerdict
}

// reply answers a request, and returns the failure that its caller was told of.
func (s *server) reply(ctx context.Context, m *message.Message, resp any, failure error) error {
	request := m.Envelope.Read()
	if ctx.Err() != nil {
		ctx = context.WithoutCancel(ctx) // the caller should hear of a timeout too
	}
	err := s.bus.publish(ctx, replyTo(request, resp, failure))
	switch {
	case failure == nil && (errors.Is(err, ErrInvalid) || errors.Is(err, ErrTooLarge)):
		return s.reply(ctx, m, nil, err)
	case errors.Is(err, ErrClosed):
		return err
	case err != nil && !errors.Is(err, ErrNotFound):
		attributes := failureAttributes(m, err, "reply_to", request.ReplyTo)
		s.bus.log.Repeated(ctx, slog.LevelError, "warren: a reply was not sent", logs.Source{Queue: s.queue}, attributes...)
	}
	return failure
}

// fail sees to it that a failure, whether the handler's or a hook's, goes to the
// caller and is not retried.
func (s *server) fail(call *handler.Call, m *message.Message, failure error) error {
	if m.Envelope.Read().ReplyTo == "" || !call.Replied() && goesBack(call, failure) {
		return failure
	}
	if !call.Replied() {
		failure = s.reply(call, m, nil, failure)
	}
	switch {
	case says[rejection](failure), s.bus.handlers.Err() != nil: // if closed, it is unanswered and stays
		return failure
	case says[wrongType](failure):
		return Reject(failure)
	}
	return answered{failure}
}

// answered is a handler's error that has gone to its caller.
type answered struct{ error }

func (a answered) Unwrap() error { return a.error }

// nilReply is the body for a nil interface, which has no type to send.
const nilReply = "null"

// wholePublishing is a message with details, in one allocation.
type wholePublishing struct {
	message.Publishing
	envelope message.Envelope
	details  message.Details
}

func newPublishing(body any) *wholePublishing {
	p := new(wholePublishing)
	p.Body, p.Envelope, p.envelope.Details = body, &p.envelope, &p.details
	return p
}

func replyTo(request *message.Details, resp any, failure error) *message.Publishing {
	reply := newPublishing(resp)
	details := &reply.details
	reply.envelope.Key, details.CorrelationID = request.ReplyTo, request.CorrelationID
	if failure == nil {
		if resp == nil {
			reply.Body, details.ContentType = []byte(nilReply), codec.JSON{}.ContentType()
		}
		return &reply.Publishing
	}
	text, code := errs.Text(failure), ""
	details.Cause = failure
	var remote *RemoteError
	if errors.As(failure, &remote) {
		code = remote.Code
	}
	if error(remote) == failure {
		text, details.Cause = errs.Text(errors.New(remote.Message)), remote.cause
	}
	reply.Body, details.ContentType = []byte(text), "text/plain"
	reply.envelope.Headers = message.HeadersOf(map[string]any{message.HeaderError: text, message.HeaderErrorCode: code})
	return &reply.Publishing
}
