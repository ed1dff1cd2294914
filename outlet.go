package warren

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/logs"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

func (accessor) Outlet(bus any) (bridge.Outlet, error) {
	given, _ := bus.(Bus)
	c, err := coreOf(given)
	if err != nil {
		return nil, err
	}
	if _, ok := c.transport.(bridge.Pipeliner); !ok {
		return nil, errOnlyPublish
	}
	return outlet{c}, c.handlers.Err()
}

// outlet implements [bridge.Outlet], which documents its methods.
type outlet struct{ *busCore }

func (o outlet) Done() <-chan struct{} { return o.handlers.Closed() }

func (o outlet) LogRepeated(text string, attributes ...any) {
	o.log.Repeated(context.Background(), slog.LevelError, text, logs.Source{}, attributes...)
}

func (o outlet) Divert(keep func(context.Context, *message.Publishing) error) any {
	d := &diversion{from: o.busCore, keep: keep}
	d.bus.hooks, d.bus.coder.MaxBytes, d.bus.transport = o.hooks, o.coder.MaxBytes, divertedTransport{d}
	d.bus.handlers.Init(&o.log, nil)
	d.bus.handlers.Use(d.bus.transport)
	return d
}

var errOnlyPublish = errs.Errorf("%w: an outbox's transaction can only publish; use the bus that the outbox relays to", errors.ErrUnsupported)

// diversion is a Bus whose publishes are kept for later.
type diversion struct {
	bus  busCore
	from *busCore
	keep func(context.Context, *message.Publishing) error
}

func (d *diversion) core() *busCore                                        { return &d.bus }
func (*diversion) Declare(context.Context, ...Definition) error            { return errOnlyPublish }
func (*diversion) Delete(context.Context, ...Definition) error             { return errOnlyPublish }
func (*diversion) Purge(context.Context, string) (int, error)              { return 0, errOnlyPublish }
func (*diversion) Redrive(context.Context, string, ...string) (int, error) { return 0, errOnlyPublish }
func (*diversion) Shutdown(context.Context) error                          { return errOnlyPublish }
func (*diversion) Close() error                                            { return errOnlyPublish }

type divertedTransport struct{ d *diversion }

func (t divertedTransport) Publish(ctx context.Context, p *message.Publishing) error {
	c, kept := t.d.from, *p
	encode := c.coder.EncodeStored
	if c.coder.Remote {
		encode = c.coder.Encode
	}
	body, env, err := encode(p.Body, p.Envelope)
	if err = cmp.Or(err, c.coder.CheckSize(len(body))); err != nil {
		return err
	}
	kept.Body, kept.Envelope = body, env
	if p.Delay > 0 {
		kept.Delay, kept.At = 0, spec.Some(clock.Later(c.clock.Wall(), int64(p.Delay)))
	}
	if checker, ok := c.transport.(bridge.Checker); ok {
		if err := checker.Check(&kept); err != nil {
			return err
		}
	}
	return t.d.keep(ctx, &kept)
}

func (divertedTransport) Call(context.Context, *message.Publishing) (message.Message, error) {
	return message.Message{}, errOnlyPublish
}

func (divertedTransport) Get(context.Context, string) (message.Lease, error) {
	return nil, errOnlyPublish
}

func (divertedTransport) Consume(context.Context, bridge.ConsumeSpec) (bridge.Consumer, error) {
	return nil, errOnlyPublish
}

func (divertedTransport) Drain()                         {}
func (divertedTransport) Close() (map[string]int, error) { return nil, errOnlyPublish }

func (o outlet) Pipeline(ctx context.Context) bridge.Pipeline {
	l := &outletPipeline{bus: o.busCore, inner: o.transport.(bridge.Pipeliner).Pipeline(ctx)}
	var cancel context.CancelFunc
	l.ended, cancel = context.WithCancel(ctx)
	cancel()
	return l
}

// outletPipeline tells a message's faults from the bus's.
type outletPipeline struct {
	bus   *busCore
	inner bridge.Pipeline
	ended context.Context // with it, a Block queue answers at once
}

func (l *outletPipeline) Send(ctx context.Context, p *message.Publishing) (bridge.Commit, error) {
	body, _ := p.Body.([]byte)
	if err := l.bus.accepts(ctx, p.Envelope); err != nil {
		return nil, err
	}
	if err := l.bus.coder.CheckSize(len(body)); err != nil {
		return nil, &bridge.Refusal{Cause: err}
	}
	if l.bus.broker != nil {
		return l.sendToBroker(ctx, p)
	}
	confirm, err := l.inner.Send(ctx, p)
	if confirm != nil {
		confirm = remoteConfirm{confirm}
	}
	return confirm, remoteRefusal(err)
}

// sendToBroker waits for a store that is behind, though not for a queue that is full.
func (l *outletPipeline) sendToBroker(ctx context.Context, p *message.Publishing) (bridge.Commit, error) {
	p.Kept = true
	for b := l.bus.broker; ; {
		commit, err := l.inner.Send(l.ended, p)
		if !errors.Is(err, context.Canceled) || errors.Is(err, ErrFull) {
			return commit, b.refusalOf(p, err)
		}
		if err := cmp.Or(b.journal.Throttle(ctx), ctx.Err()); err != nil {
			return nil, err
		}
	}
}

// refusalOf sorts the answers of p's queues.
func (b *Broker) refusalOf(p *message.Publishing, err error) error {
	if err == nil {
		return nil
	}
	answers := slices.DeleteFunc(answersIn(err), isDuplicate)
	if len(answers) == 0 {
		return nil
	}
	var refused []string
	for _, answer := range answers {
		var q *errs.QueueError
		switch {
		case errors.As(answer, &q) && isAny(answer, ErrFull, ErrNotFound):
			refused = append(refused, q.Name)
		case !isAny(answer, ErrNotFound, ErrUnroutable, ErrInvalid, ErrTooLarge):
			return err // such as a failing store, or memory that is full
		}
	}
	r := b.routeOf(p)
	if r != nil && len(refused) == len(answers) && len(refused) < len(r.queues) {
		return &bridge.Refusal{Cause: err, Queues: refused}
	}
	ofRoute := (r == nil || r.byKey) && !isAny(err, errNeverFits, ErrTooLarge)
	return &bridge.Refusal{Cause: err, OfRoute: ofRoute}
}

// remoteRefusal counts on a remote bus to wait for a connection rather than fail.
func remoteRefusal(err error) error {
	if err == nil || isAny(err, ErrClosed, context.Canceled, context.DeadlineExceeded) {
		return err
	}
	return &bridge.Refusal{Cause: err, OfRoute: isAny(err, ErrFull, ErrNotFound)}
}

type remoteConfirm struct{ bridge.Commit }

func (c remoteConfirm) Err() error { return remoteRefusal(c.Commit.Err()) }

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}
