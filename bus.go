package warren

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/codec"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/handler"
	"github.com/warren/warren/internal/message"
)

// Bus is what the typed functions run on: a *[Broker], a *rabbitmq.Bus, or a
// type that embeds either. Its methods are documented on Broker.
type Bus interface {
	Declare(ctx context.Context, defs ...Definition) error
	Delete(ctx context.Context, defs ...Definition) error
	Purge(ctx context.Context, queue string) (int, error)
	Redrive(ctx context.Context, queue string, ids ...string) (int, error)
	Shutdown(ctx context.Context) error
	Close() error

	core() *busCore
}

// busCore is what every bus has, whatever carries its messages. It implements [bridge.Host].
type busCore struct {
	settings
	clock     clock.Clock
	transport bridge.Transport
	broker    *Broker // nil if the transport is remote
	direct    bool    // a publish needs nothing but a route: no hook or extension sees it
	batch     *batch  // if set, this core only stands for a Batch, and has nothing else
	handlers  handler.Supervisor
	timers    clock.Timers
}

func coreOf(bus Bus) (*busCore, error) {
	c, _, err := publisherOf(bus)
	return c, err
}

// publisherOf is coreOf, with the batch that bus is, or nil.
func publisherOf(bus Bus) (c *busCore, _ *batch, _ error) {
	if bus != nil {
		c = bus.core()
	}
	switch {
	case c == nil:
		return nil, nil, errs.BadArgument("bus", "it is nil")
	case c.batch != nil:
		return c.batch.of, c.batch, nil
	}
	return c, nil, nil
}

func (c *busCore) configure(opts []Option) {
	c.clock.Start()
	c.log.Clock = &c.clock
	c.coder.Format, c.coder.MaxBytes, c.queueLength = codec.JSON{}, defaultMessageBytes, defaultQueueLength
	c.handlers.Init(&c.log, c.applyAll(opts))
	c.timers.Clock, c.timers.Busy = &c.clock, c.handlers.Busy.Add
	c.handlers.OnClose(c.timers.Close)
}

// connect finishes the making of bus, whose core c is.
func (c *busCore) connect(bus Bus, transport bridge.Transport) {
	c.transport = transport
	c.handlers.Use(transport)
	if c.broker != nil {
		c.handlers.OnClose(c.broker.schedules.close)
	}
	c.direct = c.broker != nil && c.handlers.Err() == nil &&
		!slices.ContainsFunc(c.hooks, func(k Hooks) bool { return k.Publish != nil }) &&
		!slices.ContainsFunc(c.extensions, func(x bridge.Extension) bool { return x.Fault != nil || x.Published != nil })
	for _, x := range c.extensions {
		if x.Opened == nil {
			continue
		}
		if closed := x.Opened(bus); closed != nil {
			c.handlers.OnClose(closed)
		}
	}
}

func (c *busCore) Logger() *slog.Logger { return c.log.Logger() }
func (c *busCore) MaxMessageBytes() int { return c.coder.MaxBytes }

func (c *busCore) Encode(body any, env *message.Envelope) ([]byte, *message.Envelope, error) {
	return c.coder.Encode(body, env)
}

// usable is nil if a call with ctx may go on.
func (c *busCore) usable(ctx context.Context) error { return cmp.Or(c.handlers.Err(), ctx.Err()) }

// accepts is usable for a publish. A reply passes during a shutdown too, since
// somebody is waiting for it.
func (c *busCore) accepts(ctx context.Context, env *message.Envelope) error {
	if c.handlers.TurnsAway(ctx) && !env.IsReply() {
		return handler.ErrShuttingDown
	}
	return c.usable(ctx)
}

// remoteBus is a Bus whose messages are in another process.
type remoteBus struct {
	bus    busCore
	remote bridge.Remote
}

func dialRemote(opts []Option, dial func(bridge.Host) (bridge.Remote, error)) (*remoteBus, error) {
	b := new(remoteBus)
	b.bus.configure(opts)
	b.bus.coder.Remote = true
	err := b.bus.handlers.Err()
	if err == nil && b.bus.queueLength != defaultQueueLength {
		err = errs.Errorf("%w on RabbitMQ: Limits.QueueLength; give a queue a MaxLength", errors.ErrUnsupported)
	}
	if err == nil && b.bus.memoryBytes != 0 {
		err = errs.Errorf("%w on RabbitMQ: Limits.MemoryBytes; the node has a limit of its own", errors.ErrUnsupported)
	}
	if err == nil {
		b.remote, err = dial(&b.bus)
	}
	if err != nil {
		return nil, err
	}
	b.bus.remoteNode = b.remote.Node
	b.bus.connect(b, b.remote)
	return b, nil
}

func (b *remoteBus) core() *busCore                     { return &b.bus }
func (b *remoteBus) Shutdown(ctx context.Context) error { return b.bus.handlers.Shutdown(ctx) }
func (b *remoteBus) Close() error                       { return b.bus.handlers.Close() }

func (b *remoteBus) Declare(ctx context.Context, defs ...Definition) error {
	return b.bus.withTopology(ctx, defs, false, b.remote.Declare)
}

func (b *remoteBus) Delete(ctx context.Context, defs ...Definition) error {
	return b.bus.withTopology(ctx, defs, true, b.remote.Delete)
}

func (b *remoteBus) Purge(ctx context.Context, queue string) (int, error) {
	if err := b.bus.usable(ctx); err != nil {
		return 0, err
	}
	return b.remote.Purge(ctx, queue)
}

func (b *remoteBus) Redrive(ctx context.Context, queue string, ids ...string) (int, error) {
	if err := b.bus.usable(ctx); err != nil {
		return 0, err
	}
	return b.remote.Redrive(ctx, queue, ids...)
}
