package rabbitmq

import (
	"cmp"
	"context"
	"math"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/message"
)

// gatherer is a [bridge.Gatherer]. To its consumer, each place in a batch is a worker,
// which makes the prefetch one batch for each real one. The prefetch stays at that,
// since a batch shares the cost of a round trip.
type gatherer struct {
	*consumer
	workers int
	nudged  bool // under the consumer's lock
}

// ConsumeBatches implements [bridge.Batcher].
func (c *client) ConsumeBatches(ctx context.Context, want bridge.ConsumeSpec) (bridge.Gatherer, error) {
	places := want
	places.Workers = min(want.Workers*want.Batch, math.MaxUint16)
	places.Awake = func(worker int, awake bool) {
		if worker < want.Workers {
			want.Awake(worker, awake)
		}
	}
	k, err := c.Consume(ctx, places)
	if err != nil {
		return nil, err
	}
	return &gatherer{consumer: k.(*consumer), workers: want.Workers}, nil
}

// Gather implements [bridge.Gatherer].
func (g *gatherer) Gather(worker int, to []message.Lease, most int) ([]message.Lease, error) {
	taken, err := g.takeUpTo(worker, most)
	for _, d := range taken {
		if !d.Lapsed() && !d.intercept() {
			to = append(to, d)
		}
	}
	return to, err
}

// Lapsed implements [bridge.Lapsing].
func (d *delivery) Lapsed() bool { return d.source.IsClosed() }

func (g *gatherer) takeUpTo(worker, most int) ([]*delivery, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	var taken []*delivery
	for g.end == nil {
		for len(taken) < most && g.mayStart() {
			taken, g.buffer[0], g.buffer = append(taken, g.buffer[0]), nil, g.buffer[1:]
		}
		if len(taken) > 0 || g.nudged {
			break
		}
		if !g.holdsShutdown() {
			g.spec.Awake(worker, false)
		}
		g.arrival.Wait()
	}
	if g.end != nil {
		return nil, g.end
	}
	g.spec.Awake(worker, true)
	g.nudged = false
	return taken, nil
}

// Nudge implements [bridge.Gatherer].
func (g *gatherer) Nudge() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.nudged = true
	for worker := range g.workers {
		g.spec.Awake(worker, true)
	}
	g.arrival.Broadcast()
}

// Ack implements [bridge.Gatherer].
func (g *gatherer) Ack(leases []message.Lease) (err error) {
	for _, l := range leases {
		err = cmp.Or(err, l.Settle(message.Outcome{Verb: message.Ack}))
	}
	return err
}
