package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/cskr/pubsub/v2"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/warren/warren"
)

const channelBuffer = 1024

var perMessage = []string{"ns/message", "allocations"}

// flow is publishers and consumers working at once, on queues that each get every message.
type flow struct{ publishers, consumers, queues int }

func init() {
	for _, size := range []struct {
		n         int
		ofChannel float64
	}{{1, 0.8}, {4, 1}} {
		n := size.n
		f := flow{n, n, 1}
		register(benchmark{
			name: fmt.Sprintf("flow/%d-to-%d", n, n), about: "publish, route, handle and ack", metrics: perMessage,
			contenders: []contender{
				{name: "warren", run: f.publisher},
				{"buffered channel", f.channel, []float64{size.ofChannel}},
				{"cskr/pubsub", f.cskr, []float64{0.5}},
				{"NATS", f.nats, []float64{0.5}},
				{"JetStream", f.jetStream, []float64{0.5}},
				{"Watermill", f.watermill, []float64{0.1}},
			},
		})
	}
	fanOut := flow{1, 1, 8}
	register(benchmark{
		name: "flow/fan-out-to-8", about: "one publish, eight queues", metrics: perMessage,
		contenders: []contender{{name: "warren", run: fanOut.publisher}, {"cskr/pubsub", fanOut.cskr, []float64{0.5}}, {name: "NATS", run: fanOut.nats}},
	})
}

func names(prefix string, n int) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = prefix + strconv.Itoa(i)
	}
	return all
}

type publishFunc func(b *warren.Broker, p *warren.Publisher[event], i int) error

// time publishes n messages and waits until each queue has handled them all.
func (f flow) time(n int, arrived *tally, publish func(i int)) []float64 {
	return costEach(n, func() {
		inParallel(f.publishers, n, publish)
		arrived.wait()
	})
}

func (f flow) expecting(n int) (int, *tally) {
	n = scaled(n / f.queues)
	return n, newTally(n, f.queues)
}

func (f flow) publisher() []float64 {
	return f.warren(warren.Queue{}, func(_ *warren.Broker, p *warren.Publisher[event], i int) error { return p.Publish(ctx, event{N: i}) })
}

func (f flow) warren(q warren.Queue, publish publishFunc) []float64 {
	n, arrived := f.expecting(4_000_000)
	b := newBroker(warren.Exchange{Name: "events"})
	defer b.Close()
	for _, q.Name = range names("queue", f.queues) {
		check(b.Declare(ctx, q, warren.Binding{Exchange: "events", Key: "created", Queue: q.Name}))
		must(warren.Consume(ctx, b, q.Name, func(_ context.Context, m warren.Message[event]) error {
			arrived.add(m.Body.N)
			return nil
		}, warren.Concurrency(f.consumers)))
	}
	p := warren.NewPublisher[event](b, "events", "created")
	cost := f.time(n, arrived, func(i int) { check(publish(b, p, i)) })
	check(b.Idle(ctx))
	expect("acknowledged", b.Stats().Queues[q.Name].Acked, uint64(n))
	return cost
}

func (f flow) drain(events <-chan event, arrived *tally) {
	for range f.consumers {
		go func() {
			for e := range events {
				arrived.add(e.N)
			}
		}()
	}
}

func (f flow) channel() []float64 {
	n, arrived := f.expecting(4_000_000)
	events := make(chan event, channelBuffer)
	defer close(events)
	f.drain(events, arrived)
	return f.time(n, arrived, func(i int) { events <- event{N: i} })
}

func (f flow) cskr() []float64 {
	n, arrived := f.expecting(2_000_000)
	ps := pubsub.New[string, event](channelBuffer)
	defer ps.Shutdown()
	for range f.queues {
		f.drain(ps.Sub("created"), arrived)
	}
	return f.time(n, arrived, func(i int) { ps.Pub(event{N: i}, "created") })
}

func (f flow) nats() []float64 {
	n, arrived := f.expecting(1_000_000)
	nc, stop := startNATS(nil)
	defer stop()
	for _, group := range names("queue", f.queues) {
		for range f.consumers {
			subscribeNATS(nc, "created", group, func(m *nats.Msg) { arrived.add(numberOf(m.Data)) })
		}
	}
	check(nc.Flush())
	return f.time(n, arrived, func(i int) { check(nc.Publish("created", numbered(i, eventBytes))) })
}

func newWorkStream(nc *nats.Conn) (jetstream.JetStream, jetstream.Stream) {
	js := must(jetstream.New(nc, jetstream.WithPublishAsyncMaxPending(channelBuffer)))
	return js, must(js.CreateStream(ctx, jetstream.StreamConfig{
		Name: "events", Subjects: []string{"created"}, Storage: jetstream.MemoryStorage, Retention: jetstream.WorkQueuePolicy,
	}))
}

func publishToStream(js jetstream.JetStream, i int) {
	must(js.PublishAsync("created", numbered(i, eventBytes), jetstream.WithStallWait(time.Minute)))
}

func (f flow) jetStream() []float64 {
	n, arrived := f.expecting(100_000)
	nc, stop := startNATS(withJetStream)
	defer stop()
	js, stream := newWorkStream(nc)
	consumer := must(stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "queue", MaxAckPending: -1, AckWait: time.Hour}))
	for range f.consumers {
		defer must(consumer.Consume(func(m jetstream.Msg) {
			i := numberOf(m.Data())
			check(m.Ack())
			arrived.add(i)
		})).Stop()
	}
	return f.time(n, arrived, func(i int) { publishToStream(js, i) })
}

func (f flow) watermill() []float64 {
	n, arrived := f.expecting(100_000)
	ps := newGoChannel()
	defer ps.Close()
	handleWatermill(ps, "created", f.consumers, func(m *message.Message) { arrived.add(numberOf(m.Payload)) })
	return f.time(n, arrived, func(i int) { check(ps.Publish("created", message.NewMessage("", numbered(i, eventBytes)))) })
}
