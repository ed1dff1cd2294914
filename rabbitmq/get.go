package rabbitmq

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/message"
)

// Get implements [bridge.Transport].
func (c *client) Get(ctx context.Context, queue string) (message.Lease, error) {
	var d *delivery
	err := c.withQueue(ctx, queue, func(s *session) error {
		for {
			entry, err := s.getChannels.acquire(ctx, s, queue, openGetChannel)
			if err != nil {
				return err
			}
			d, err = entry.channel.get(ctx)
			if err != nil {
				s.getChannels.release(entry)
				return err
			}
			d.source = getSource{entry.channel, entry}
			if !d.intercept() {
				return nil
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return d, nil
}

// getChannel is the channel for one queue's Gets. If queues shared it, a Get from
// a missing queue would close it, and requeue what others have not settled.
type getChannel struct {
	*amqp.Channel
	session *session
	queue   string
	info    queueInfoCache
	mu      sync.Mutex // a channel takes one request at a time

	settlements atomic.Int64 // since the last get
}

func openGetChannel(s *session, queue string) (*getChannel, error) {
	if err := s.checkSurvivesRequeue(s.ctx, queue); err != nil {
		return nil, err
	}
	ch, err := s.consuming.Channel()
	return &getChannel{Channel: ch, session: s, queue: queue}, err
}

// get returns the next delivery, or ErrEmpty.
func (g *getChannel) get(ctx context.Context) (*delivery, error) {
	return cancellable(ctx, g.session, func() (*delivery, error) {
		g.mu.Lock()
		defer g.mu.Unlock()
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		g.settlements.Store(0)
		raw, found, err := g.Get(g.queue, false)
		if err != nil {
			return nil, err
		}
		if !found {
			return nil, warren.ErrEmpty
		}
		return g.accept(&raw), nil
	}, func(d *delivery) { _ = g.settle(d.tag, requeue) })
}

func (g *getChannel) accept(raw *amqp.Delivery) *delivery {
	d := &delivery{session: g.session, source: g, queue: g.queue, tag: raw.DeliveryTag}
	d.read(raw)
	return d
}

func (g *getChannel) settle(tag uint64, s settlement) error {
	g.settlements.Add(1)
	return asInterruption(s.send(g.Channel, tag))
}

// Close first has the queue take every settlement: see quorumCommandLimit. It
// cannot use awaitSettlements, whose cancel would delete an AutoDelete queue.
func (g *getChannel) Close() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.settlements.Load() >= quorumCommandLimit {
		for range 2 {
			_, _, _ = g.Get(g.queue, false)
		}
	}
	return g.Channel.Close()
}

// queueInfo soon asks again, since nothing tells this channel that its queue was replaced.
func (g *getChannel) queueInfo() (queueInfo, error) {
	return g.info.get(g.session.ctx, g.session, g.queue, time.Second)
}

func (*getChannel) republished() {}

// getSource keeps a getChannel in the cache until its delivery is settled.
type getSource struct {
	*getChannel
	entry *cacheEntry[*getChannel]
}

func (g getSource) settle(tag uint64, s settlement) error {
	defer g.session.getChannels.release(g.entry)
	return g.getChannel.settle(tag, s)
}
