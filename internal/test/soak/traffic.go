//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// How long the server has to settle once the clients have left.
	patience = time.Minute
	samples  = 300
)

// traffic is what the clients share.
type traffic struct {
	config
	url              string
	ledger           ledger
	lastSubscription atomic.Value // the name of an exclusive queue
}

// run returns an error if the soak could not be held, and otherwise what it saw.
func run(ctx context.Context, c config) (r report, err error) {
	// Killing the server frees every client, whatever it waits for.
	ctx, cancel := context.WithTimeout(ctx, c.duration+3*patience)
	defer cancel()
	s, err := startServer(ctx, c.command)
	if err != nil {
		return r, err
	}
	defer func() { err = errors.Join(err, s.stop()) }()

	t := &traffic{config: c, url: s.url, ledger: ledger{visits: map[string]int{}}}
	conn, err := amqp.DialConfig(s.url, amqp.Config{Heartbeat: slowHeartbeat})
	if err != nil {
		return r, err
	}
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return r, err
	}
	if err := declare(ch); err != nil {
		return r, err
	}
	if r.before, err = s.sample(); err != nil {
		return r, err
	}
	if r.during, err = t.flow(ctx, s); err != nil {
		return r, err
	}
	await(ctx, func() bool {
		r.after, err = s.sample()
		return err != nil || r.after.files <= r.before.files
	})
	if err != nil {
		return r, err
	}
	if err := t.drain(ctx, ch); err != nil {
		return r, err
	}
	if name, ok := t.lastSubscription.Load().(string); ok {
		_, err := ch.QueueDeclarePassive(name, false, false, true, false, nil)
		if e := new(amqp.Error); !errors.As(err, &e) || e.Code != amqp.NotFound {
			t.ledger.fault(fmt.Errorf("exclusive queue %s outlived its connection", name))
		}
	}
	r.counts, r.visits, r.faults = t.ledger.total(), t.ledger.visits, t.ledger.err()
	return r, nil
}

// declare makes classic and quorum queues. None may drop a message, however often it comes back.
func declare(ch *amqp.Channel) error {
	for i := range queues {
		var args amqp.Table
		if i%2 == 1 {
			args = amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": -1}
		}
		if _, err := ch.QueueDeclare(queueName(i), true, false, false, false, args); err != nil {
			return err
		}
		if err := ch.QueueBind(queueName(i), queueName(i), exchange, false, nil); err != nil {
			return err
		}
	}
	return nil
}

// flow runs the clients, and samples the server meanwhile.
func (t *traffic) flow(ctx context.Context, s *server) (during []sample, err error) {
	var clients sync.WaitGroup
	defer clients.Wait()
	ctx, cancel := context.WithTimeout(ctx, t.duration)
	defer cancel()
	for seat := range t.connections {
		clients.Go(func() {
			seeds := rand.New(rand.NewPCG(t.seed, uint64(seat)))
			for pause(ctx, time.Duration(seeds.Int64N(int64(t.visit/200)))) {
				t.pay(ctx, rand.New(rand.NewPCG(seeds.Uint64(), 0)))
			}
		})
	}
	for start := time.Now(); pause(ctx, t.duration/samples); {
		now, err := s.sample()
		if err != nil {
			return nil, err
		}
		now.at = time.Since(start)
		during = append(during, now)
	}
	return during, nil
}

// pay pays the server one visit.
func (t *traffic) pay(ctx context.Context, luck *rand.Rand) {
	r := pickRole(luck.IntN(100))
	ctx, cancel := context.WithTimeout(ctx, time.Duration(luck.Int64N(int64(t.visit))))
	c := &client{traffic: t, Rand: luck}
	err := c.dial(ctx)
	if err == nil {
		defer c.leave()
		err = r.act(c, ctx)
	}
	cancel()
	if err != nil {
		t.ledger.fault(fmt.Errorf("%s: %w", r.name, err))
	}
	t.ledger.visited(r.name)
}

func pickRole(percentile int) role {
	for _, r := range roles {
		if percentile -= r.share; percentile < 0 {
			return r
		}
	}
	panic("the shares of the roles add up to less than 100")
}

// drain handles what the clients left, until nothing is missing or patience runs out.
func (t *traffic) drain(ctx context.Context, ch *amqp.Channel) error {
	var consumers sync.WaitGroup
	defer consumers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for i := range queues {
		deliveries, err := ch.Consume(queueName(i), "", false, false, false, false, nil)
		if err != nil {
			return err
		}
		consumers.Go(func() {
			if err := receive(ctx, deliveries, t.handle); err != nil {
				t.ledger.fault(fmt.Errorf("drain: %w", err))
			}
		})
	}
	await(ctx, func() bool { return t.ledger.total().missing == 0 })
	return nil
}

// await leaves it to the verdict to say what never came about.
func await(ctx context.Context, done func() bool) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for !done() && pause(ctx, 20*time.Millisecond) {
		continue
	}
}
