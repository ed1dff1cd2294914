package warren

import (
	"cmp"
	"context"
	"sync"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/message"
)

// Batch calls publish with a bus whose publishes keep their order, but do not each
// wait for the disk or for RabbitMQ's confirm. Batch waits for them all instead,
// until ctx ends. It is not a transaction: consumers may start at once, and an
// error takes nothing back. Its memory does not grow with its length.
//
// A publish returns what is known at once, such as [ErrInvalid], and that error is
// publish's to handle. A failure that comes later fails the publishes that follow.
// Batch returns publish's error, or else the first such failure.
//
// In all else, and once Batch has returned, batch is bus.
func Batch(ctx context.Context, bus Bus, publish func(batch Bus) error) error {
	c, outer, err := publisherOf(bus)
	switch {
	case err != nil:
		return err
	case publish == nil:
		return errs.BadArgument("publish", "it is nil")
	}
	if err := c.usable(ctx); err != nil {
		return err
	}
	if outer != nil { // one pipeline keeps one order
		return cmp.Or(publish(bus), outer.confirm(ctx))
	}
	transport, ok := c.transport.(bridge.Pipeliner)
	if !ok {
		return publish(bus)
	}
	b := &batch{of: c, pipeline: transport.Pipeline(ctx)}
	defer b.end() // publish may panic
	err = publish(batchBus{bus, &busCore{batch: b}})
	b.end()
	return cmp.Or(err, b.confirm(ctx))
}

// batchBus is what Batch lends out. Its core leads a publish to the batch, even
// through a type that embeds it.
type batchBus struct {
	Bus
	standIn *busCore
}

func (b batchBus) core() *busCore { return b.standIn }

// batch follows the confirms of one Batch.
type batch struct {
	of       *busCore
	pipeline bridge.Pipeline

	mu          sync.Mutex
	unconfirmed []bridge.Commit // oldest first
	failure     error
	ended       bool
}

func (b *batch) end() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ended = true
}

func (b *batch) Publish(ctx context.Context, p *message.Publishing) error {
	b.mu.Lock()
	b.collect()
	ended, failure := b.ended, b.failure
	b.mu.Unlock()
	switch {
	case ended:
		return b.of.transport.Publish(ctx, p)
	case failure != nil:
		return errs.Errorf("not published, since an earlier message of the batch failed: %w", failure)
	}
	commit, err := b.pipeline.Send(ctx, p)
	if commit == nil || b.follow(commit) {
		return err
	}
	return cmp.Or(awaitCommit(ctx, commit), err)
}

// follow is false if Batch, on another goroutine, has stopped waiting for more.
func (b *batch) follow(commit bridge.Commit) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if n := len(b.unconfirmed); !b.ended && (n == 0 || b.unconfirmed[n-1] != commit) {
		b.unconfirmed = append(b.unconfirmed, commit)
	}
	return !b.ended
}

// collect takes in the results that have come.
func (b *batch) collect() {
	for len(b.unconfirmed) > 0 {
		select {
		case <-b.unconfirmed[0].Done():
			b.failure = cmp.Or(b.failure, b.unconfirmed[0].Err())
			b.unconfirmed[0], b.unconfirmed = nil, b.unconfirmed[1:]
		default:
			return
		}
	}
}

// confirm waits for all that has been sent, and returns the first failure.
func (b *batch) confirm(ctx context.Context) error {
	for {
		b.mu.Lock()
		b.collect()
		failure, oldest := b.failure, bridge.Commit(nil)
		if len(b.unconfirmed) > 0 {
			oldest = b.unconfirmed[0]
		}
		b.mu.Unlock()
		if oldest == nil {
			return failure
		}
		select {
		case <-oldest.Done():
		case <-ctx.Done():
			return cmp.Or(failure, unconfirmed(ctx))
		}
	}
}

func awaitCommit(ctx context.Context, commit bridge.Commit) error {
	select {
	case <-commit.Done():
		return commit.Err()
	case <-ctx.Done():
		return unconfirmed(ctx)
	}
}

func unconfirmed(ctx context.Context) error {
	return errs.Errorf("waiting for the confirms of a batch, whose messages may yet arrive: %w", ctx.Err())
}

// Pipeline implements [bridge.Pipeliner].
func (a adapter) Pipeline(context.Context) bridge.Pipeline { return brokerPipeline{a.b} }

// brokerPipeline needs no state: the journal keeps the order, and holds a publisher back.
type brokerPipeline struct{ *Broker }

func (b brokerPipeline) Send(ctx context.Context, p *message.Publishing) (bridge.Commit, error) {
	commit, err := b.send(ctx, p, true, nil)
	if commit == nil {
		return nil, err
	}
	return commit, err
}
