package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/warren/warren"
)

// Order is every message in the shop.
type Order struct {
	Number int    `json:"number"`
	Item   string `json:"item"`
	Cents  int    `json:"cents"`
}

var toDeadLetters = warren.Route{Exchange: "failures"}

var topology = []warren.Definition{
	warren.Exchange{Name: "shop", Kind: warren.Topic, Alternate: "unmatched"},
	warren.Exchange{Name: "notify", Kind: warren.Fanout},
	warren.Exchange{Name: "unmatched", Kind: warren.Fanout},
	warren.Exchange{Name: "failures", Kind: warren.Fanout},

	warren.Queue{Name: "payments", DeadLetter: toDeadLetters},
	warren.Queue{Name: "shipping", DeadLetter: toDeadLetters, MaxPriority: 3},
	warren.Queue{Name: "email", DeadLetter: toDeadLetters, MessageTTL: time.Minute},
	warren.Queue{Name: "sms"},
	warren.Queue{Name: "reminders"},
	warren.Queue{Name: "audit", MaxLength: 5000, Overflow: warren.Evict},
	warren.Queue{Name: "lost-and-found", MaxLength: 1000, Overflow: warren.Evict},
	warren.Queue{Name: "dead-letters", MaxLength: 10_000, Overflow: warren.Evict},

	warren.Binding{Exchange: "shop", Key: "order.placed", Queue: "payments"},
	warren.Binding{Exchange: "shop", Key: "order.paid", Queue: "shipping"},
	warren.Binding{Exchange: "shop", Key: "*.shipped", ToExchange: "notify"},
	warren.Binding{Exchange: "shop", Key: "order.#", Queue: "audit"},
	warren.Binding{Exchange: "shop", Key: "cart.left", Queue: "reminders"},
	warren.Binding{Exchange: "notify", Queue: "email"},
	warren.Binding{Exchange: "notify", Queue: "sms"},
	warren.Binding{Exchange: "unmatched", Queue: "lost-and-found"},
	warren.Binding{Exchange: "failures", Queue: "dead-letters"},
}

type shop struct {
	broker *warren.Broker
	orders int
}

// openShop starts the workers, and places enough orders that there is something to see.
func openShop(ctx context.Context, b *warren.Broker) (*shop, error) {
	s := &shop{broker: b, orders: 1000}
	if err := b.Declare(ctx, topology...); err != nil {
		return nil, err
	}
	var err error
	work := func(queue string, takes time.Duration, handle warren.Handler[Order], opts ...warren.ConsumeOption) {
		_, failed := warren.Consume(ctx, b, queue, func(ctx context.Context, m warren.Message[Order]) error {
			time.Sleep(takes/2 + rand.N(takes))
			return handle(ctx, m)
		}, opts...)
		err = cmp.Or(err, failed)
	}
	done := func(context.Context, warren.Message[Order]) error { return nil }
	work("payments", 80*time.Millisecond, s.charge, warren.Concurrency(4), warren.Retry(5*time.Second, 30*time.Second))
	work("shipping", 90*time.Millisecond, s.ship, warren.Concurrency(2))
	work("email", 30*time.Millisecond, sendEmail, warren.Retry(time.Second))
	work("sms", 10*time.Millisecond, done)
	work("reminders", 10*time.Millisecond, done)

	_, failed := warren.Schedule(ctx, b, "stocktaking", warren.Every(5*time.Minute), warren.Route{Key: "audit"}, Order{Item: "stock"})
	err = cmp.Or(err, failed, s.place(ctx, "teapot"))
	for range 120 {
		err = cmp.Or(err, s.serveCustomer(ctx))
	}
	return s, err
}

// trade serves customers, who come in waves, until ctx ends.
func (s *shop) trade(ctx context.Context) error {
	for opened := time.Now(); ; {
		perSecond := 20 + 12*math.Sin(time.Since(opened).Seconds()/5)
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(time.Duration(float64(time.Second) / perSecond)):
		}
		if err := s.serveCustomer(ctx); err != nil {
			return err
		}
	}
}

func (s *shop) serveCustomer(ctx context.Context) error {
	items := []string{"kettle", "mug", "tea towel", "oolong", "biscuit tin"}
	return s.place(ctx, items[rand.N(len(items))])
}

func (s *shop) place(ctx context.Context, item string) error {
	s.orders++
	order := Order{Number: s.orders, Item: item, Cents: 500 + rand.N(6000)}
	switch {
	case order.Number%97 == 0:
		return s.announce(ctx, "ordre.placed", order) // a typo, which the alternate exchange catches
	case order.Number%10 == 0:
		return s.announce(ctx, "cart.left", order, warren.Delay(10*time.Minute+rand.N(time.Hour)))
	}
	return s.announce(ctx, "order.placed", order)
}

func (s *shop) announce(ctx context.Context, key string, order Order, opts ...warren.PublishOption) error {
	opts = append(opts, warren.ID(fmt.Sprint("order-", order.Number)), warren.Header("region", "eu"))
	return warren.Publish(ctx, s.broker, "shop", key, order, opts...)
}

func (s *shop) charge(ctx context.Context, m warren.Message[Order]) error {
	firstTime := len(m.Deaths()) == 0 // so that a redrive is the cure
	switch {
	case firstTime && (m.Body.Item == "teapot" || m.Body.Number%53 == 0):
		return warren.Reject(errors.New("card declined: insufficient funds"))
	case firstTime && m.Body.Number%41 == 0:
		return errors.New("payment gateway timed out")
	}
	return s.announce(ctx, "order.paid", m.Body, warren.Priority(uint8(m.Body.Cents/2000)))
}

func (s *shop) ship(ctx context.Context, m warren.Message[Order]) error {
	return s.announce(ctx, "order.shipped", m.Body)
}

func sendEmail(_ context.Context, m warren.Message[Order]) error {
	if m.Body.Number%89 == 0 {
		return errors.New("550 mailbox unavailable")
	}
	return nil
}
