package rabbitmq

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
)

// queueScan takes each of the messages that are in a queue at its start. Those
// that are not acked are back in their places after close.
//
// A classic queue is read with basic.get. A quorum queue counts each of those as
// a consumer, and keeps order among at most 32 consumers when it requeues. So it
// is read in a few batches, each with one basic.consume.
type queueScan struct {
	channel   *getChannel
	left      int // to take
	held      int
	batchSize int // zero: use basic.get
	batches   int
	batch     []*delivery
}

func (s *session) scan(ctx context.Context, queue string) (*queueScan, error) {
	const minBatch, maxBatches = 256, 30
	ready, err := s.countReady(ctx, queue)
	if err != nil {
		return nil, err
	}
	scan := &queueScan{left: ready}
	if ready > 1 {
		q, err := new(queueInfoCache).get(ctx, s, queue, forever)
		if err != nil {
			return nil, err
		}
		if q.Quorum && !q.SingleActive {
			scan.batchSize = min(max(minBatch, ready/maxBatches+1), math.MaxUint16)
		}
	}
	discard := func(g *getChannel) { _ = g.Close() }
	scan.channel, err = cancellable(ctx, s, func() (*getChannel, error) { return openGetChannel(s, queue) }, discard)
	if err != nil || ready > 0 {
		return scan, err
	}
	// A quorum queue that is slow to answer is reported as empty.
	_, err = scan.channel.get(ctx)
	if err == warren.ErrEmpty {
		return scan, nil
	}
	scan.close(ctx)
	return nil, cmp.Or(err, errInterrupted)
}

// next returns ErrEmpty after the last message.
func (q *queueScan) next(ctx context.Context) (*delivery, error) {
	if len(q.batch) == 0 && q.left > 0 {
		if err := q.fetch(ctx); err != nil {
			return nil, err
		}
	}
	if len(q.batch) == 0 {
		return nil, warren.ErrEmpty
	}
	d := q.batch[0]
	q.batch[0], q.batch = nil, q.batch[1:]
	return d, ctx.Err()
}

func (q *queueScan) fetch(ctx context.Context) (err error) {
	want := min(q.left, max(q.batchSize, 1))
	if q.batchSize > 0 {
		q.batches++
		tag := fmt.Sprintf("warren-%05d", q.batches) // 3.13 requeues in the order of the tags
		read := func() ([]*delivery, error) { return q.channel.consumeBatch(ctx, tag, want) }
		q.batch, err = cancellable(ctx, q.channel.session, read, nil)
	} else {
		var d *delivery
		if d, err = q.channel.get(ctx); err == nil {
			q.batch = append(q.batch, d)
		}
	}
	q.held += len(q.batch)
	q.left -= want
	if len(q.batch) < want {
		q.left = 0 // others have taken the rest
	}
	return err
}

// consumeBatch returns n messages, or fewer if the queue runs out.
func (g *getChannel) consumeBatch(ctx context.Context, tag string, n int) (batch []*delivery, _ error) {
	const patience = time.Second
	g.mu.Lock()
	defer g.mu.Unlock()
	deliveries, err := consume(g.Channel, g.queue, tag, n)
	if err != nil {
		return nil, err
	}
	for more := true; more && len(batch) < n; {
		var raw amqp.Delivery
		select {
		case raw, more = <-deliveries:
			if more {
				batch = append(batch, g.accept(&raw))
			}
		case <-time.After(patience):
			ready, err := g.session.countReady(ctx, g.queue)
			if err != nil {
				return nil, err
			}
			more = ready > 0
		}
	}
	if err := g.Cancel(tag, false); err != nil {
		return nil, err
	}
	for raw := range deliveries {
		batch = append(batch, g.accept(&raw))
	}
	return batch, nil
}

func (q *queueScan) ack(d *delivery) error {
	q.held--
	return asInterruption(ack.send(q.channel.Channel, d.tag))
}

// close waits for the messages that it held to be ready. RabbitMQ answers the
// close before they are, and the next call would miss them. Others may take them
// first, so the wait has an end.
func (q *queueScan) close(ctx context.Context) {
	const patience = time.Second
	g, s, closed := q.channel, q.channel.session, make(chan struct{})
	before, err := s.countReady(ctx, g.queue)
	s.client.spawn(func() {
		defer close(closed)
		g.mu.Lock()
		defer g.mu.Unlock()
		if q.batchSize > 0 {
			awaitSettlements(g.Channel, g.queue)
		}
		_ = g.Channel.Close()
	})
	if s.await(ctx, closed) != nil || err != nil || q.held == 0 && q.batchSize == 0 {
		return
	}
	for giveUp := time.Now().Add(patience); time.Now().Before(giveUp); {
		ready, err := s.countReady(ctx, g.queue)
		if err != nil || ready >= before+q.held || sleep(ctx, pollInterval) != nil {
			return
		}
	}
}
