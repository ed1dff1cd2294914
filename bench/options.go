package main

import (
	"context"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/warren/warren"
)

// keys are made beforehand, since a service has its IDs whatever carries them.
var keys = names("key", 1000)

func keyOf(i int) string { return keys[i%len(keys)] }

func init() {
	registerOption("by-name", 0, warren.Queue{}, func(b *warren.Broker, _ *warren.Publisher[event], i int) error {
		return warren.Publish(ctx, b, "events", "created", event{N: i})
	})
	registerOption("priority", 2, warren.Queue{MaxPriority: 9}, func(_ *warren.Broker, p *warren.Publisher[event], i int) error {
		return p.Publish(ctx, event{N: i}, warren.Priority(uint8(i%10)))
	})
	registerOption("ttl", 2, warren.Queue{}, func(_ *warren.Broker, p *warren.Publisher[event], i int) error {
		return p.Publish(ctx, event{N: i}, warren.TTL(time.Hour))
	})
	registerOption("id", 2, warren.Queue{}, func(_ *warren.Broker, p *warren.Publisher[event], i int) error {
		return p.Publish(ctx, event{N: i}, warren.ID(keyOf(i)))
	})
	registerOption("group", 3, warren.Queue{}, func(_ *warren.Broker, p *warren.Publisher[event], i int) error {
		return p.Publish(ctx, event{N: i}, warren.Group(keyOf(i)))
	})
	registerOption("header", 3, warren.Queue{}, func(_ *warren.Broker, p *warren.Publisher[event], i int) error {
		return p.Publish(ctx, event{N: i}, warren.Header("tenant", keyOf(i)))
	})
	registerOption("every-option", 0, warren.Queue{MaxPriority: 9}, func(_ *warren.Broker, p *warren.Publisher[event], i int) error {
		return p.Publish(ctx, event{N: i}, warren.Priority(uint8(i%10)), warren.TTL(time.Hour),
			warren.ID(keyOf(i)), warren.Group(keyOf(i/7)), warren.Header("tenant", keyOf(i)))
	})
	register(benchmark{
		name: "flow/order", about: "a 256-byte struct with an ID, two headers that are read, and a timestamp", metrics: perMessage,
		contenders: []contender{{name: "warren", run: warrenOrders}, {"NATS", natsOrders, []float64{0.5}}},
	})
}

func registerOption(name string, ofChannel float64, q warren.Queue, publish publishFunc) {
	f := flow{1, 1, 1}
	register(benchmark{
		name: "flow/" + name, about: "flow/1-to-1 with that feature", metrics: perMessage,
		contenders: []contender{
			{name: "warren", run: func() []float64 { return f.warren(q, publish) }},
			{"buffered channel", f.channel, []float64{ofChannel}},
		},
	})
}

const orderBytes = 256

type order struct {
	N     int
	Lines [orderBytes - 8]byte
}

func warrenOrders() []float64 {
	f := flow{1, 1, 1}
	n, arrived := f.expecting(million)
	b := newBroker(warren.Queue{Name: "orders"})
	defer b.Close()
	must(warren.Consume(ctx, b, "orders", func(_ context.Context, m warren.Message[order]) error {
		i := m.Body.N
		expect("ID", m.ID(), keyOf(i))
		expect("tenant", m.Header("tenant").(string), keyOf(i+1))
		expect("request", m.Header("request").(string), keyOf(i+2))
		arrived.add(i)
		return nil
	}))
	p := warren.NewPublisher[order](b, "", "orders")
	return f.time(n, arrived, func(i int) {
		check(p.Publish(ctx, order{N: i}, warren.ID(keyOf(i)), warren.Header("tenant", keyOf(i+1)), warren.Header("request", keyOf(i+2)),
			warren.WithProperties(warren.Properties{Timestamp: time.Now()})))
	})
}

// natsOrders sends bytes, and so is spared the encoding of a struct.
func natsOrders() []float64 {
	f := flow{1, 1, 1}
	n, arrived := f.expecting(million / 2)
	nc, stop := startNATS(nil)
	defer stop()
	subscribeNATS(nc, "orders", "", func(m *nats.Msg) {
		i := numberOf(m.Data)
		expect("ID", m.Header.Get(nats.MsgIdHdr), keyOf(i))
		expect("tenant", m.Header.Get("tenant"), keyOf(i+1))
		expect("request", m.Header.Get("request"), keyOf(i+2))
		arrived.add(i)
	})
	check(nc.Flush())
	return f.time(n, arrived, func(i int) {
		check(nc.PublishMsg(&nats.Msg{Subject: "orders", Data: numbered(i, orderBytes), Header: nats.Header{
			nats.MsgIdHdr: {keyOf(i)}, "tenant": {keyOf(i + 1)}, "request": {keyOf(i + 2)},
			"timestamp": {strconv.FormatInt(time.Now().UnixNano(), 10)},
		}}))
	})
}
