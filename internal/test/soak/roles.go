//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	queues   = 16
	exchange = "amq.direct"
	// A sound client is not dropped, however busy the machine.
	slowHeartbeat = time.Minute
	// Of each hundred visits.
	publisherShare = 35
	meanBurst      = 4
)

// role is what a client does until its context ends.
type role struct {
	name  string
	share int // of each hundred visits
	act   func(*client, context.Context) error
}

var roles = []role{
	{"publish", publisherShare, (*client).publish},
	{"consume", 35, (*client).consume},
	{"subscribe", 12, (*client).subscribe},
	{"stop reading", 8, (*client).stopReading},
	{"freeze", 5, (*client).freeze},
	{"never log in", 5, (*client).neverLogIn},
}

func queueName(i int) string { return fmt.Sprint("soak-", i) }

func (c *client) anyQueue() string { return queueName(c.IntN(queues)) }

// publish sends bursts, and leaves without waiting for the last one's confirms.
func (c *client) publish(ctx context.Context) error {
	if err := c.open(slowHeartbeat); err != nil {
		return err
	}
	if err := c.channel.Confirm(false); err != nil {
		return err
	}
	between := time.Second * time.Duration(c.connections*publisherShare*meanBurst) / time.Duration(100*c.rate)
	for {
		staying := pause(ctx, time.Duration(c.Float64()*2*float64(between)))
		burst := map[uint64]*amqp.DeferredConfirmation{}
		for range 1 + c.IntN(2*meanBurst-1) {
			n := c.ledger.issue()
			m := amqp.Publishing{Body: bodyOf(n), DeliveryMode: amqp.Persistent}
			confirm, err := c.channel.PublishWithDeferredConfirm(exchange, c.anyQueue(), false, false, m)
			if err != nil {
				return err
			}
			burst[n] = confirm
		}
		if !staying {
			return nil
		}
		for n, confirm := range burst {
			if !confirm.Wait() {
				return fmt.Errorf("message %d was not confirmed", n)
			}
			c.ledger.mark(n, confirmed)
		}
	}
}

// consume acknowledges most messages, requeues some and leaves with others.
func (c *client) consume(ctx context.Context) error {
	deliveries, err := c.startConsumer(slowHeartbeat, 1+c.IntN(50))
	if err != nil {
		return err
	}
	return receive(ctx, deliveries, func(d amqp.Delivery) error {
		switch luck := c.IntN(100); {
		case luck < 5:
			c.ledger.arrived(d)
			return d.Nack(false, true)
		case luck < 7:
			c.ledger.arrived(d)
			return nil
		}
		return c.handle(d)
	})
}

func (t *traffic) handle(d amqp.Delivery) error {
	if n, ok := t.ledger.arrived(d); ok {
		t.ledger.mark(n, handled)
	}
	return d.Ack(false)
}

// subscribe has a queue of its own, which must go when it does.
func (c *client) subscribe(ctx context.Context) error {
	if err := c.open(slowHeartbeat); err != nil {
		return err
	}
	q, err := c.channel.QueueDeclare("", false, false, true, false, amqp.Table{"x-message-ttl": 3_600_000})
	if err != nil {
		return err
	}
	c.lastSubscription.Store(q.Name)
	key := c.anyQueue()
	if c.IntN(4) > 0 {
		key = q.Name // most are quiet, to spare the processors
	}
	if err := c.channel.QueueBind(q.Name, key, exchange, false, nil); err != nil {
		return err
	}
	deliveries, err := c.channel.Consume(q.Name, "", true, false, false, false, nil)
	if err != nil {
		return err
	}
	return receive(ctx, deliveries, func(amqp.Delivery) error { return nil })
}

// stopReading has no prefetch limit, and keeps up its heartbeats. Some also ask for
// more returns than the socket's buffers hold.
func (c *client) stopReading(ctx context.Context) error {
	if _, err := c.startConsumer(slowHeartbeat, 0); err != nil {
		return err
	}
	c.socket.deaf.Store(true)
	if c.IntN(20) == 0 {
		unroutable := amqp.Publishing{Body: make([]byte, 256<<10)}
		for i := 0; i < 64 && ctx.Err() == nil; i++ {
			if err := c.channel.Publish(exchange, "nowhere", true, false, unroutable); err != nil {
				return err
			}
		}
	}
	<-ctx.Done()
	return nil
}

// freeze falls silent with messages in hand, so the server drops it.
func (c *client) freeze(ctx context.Context) error {
	if _, err := c.startConsumer(5*time.Second, 100); err != nil {
		return err
	}
	c.socket.deaf.Store(true)
	c.socket.dumb.Store(true)
	<-ctx.Done()
	return nil
}

// neverLogIn sends part of a greeting, and waits to be dropped.
func (c *client) neverLogIn(ctx context.Context) error {
	if _, err := io.WriteString(c.socket, "AMQP\x00\x00\x09\x01\x01\x00"[:c.IntN(11)]); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = c.socket.SetReadDeadline(time.Now()) })()
	if _, err := io.Copy(io.Discard, c.socket); !errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	return nil
}

func (c *client) startConsumer(heartbeat time.Duration, prefetch int) (<-chan amqp.Delivery, error) {
	if err := c.open(heartbeat); err != nil {
		return nil, err
	}
	if err := c.channel.Qos(prefetch, 0, false); err != nil {
		return nil, err
	}
	return c.channel.Consume(c.anyQueue(), "", false, false, false, false, nil)
}

func receive(ctx context.Context, deliveries <-chan amqp.Delivery, each func(amqp.Delivery) error) error {
	for {
		select {
		case d, open := <-deliveries:
			if !open {
				return errors.New("the server dropped a sound consumer")
			}
			if err := each(d); err != nil {
				return err
			}
		case <-ctx.Done():
			return nil
		}
	}
}
