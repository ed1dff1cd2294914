package main

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/nats-io/nats.go"

	"github.com/warren/warren"
)

func init() {
	register(benchmark{
		name: "latency/rpc", about: "one call at a time", metrics: []string{"p50 ns"},
		contenders: []contender{
			{name: "warren", run: warrenRPC},
			{"channel round trip", channelRPC, []float64{3}},
			{"Watermill", watermillRPC, []float64{0.5}},
			{name: "NATS", run: natsRPC},
		},
	}, benchmark{
		name: "latency/wake-up", about: "from publish to handler, at 10,000 messages a second", metrics: []string{"p50 ns", "p99 ns"},
		contenders: []contender{{name: "warren", run: warrenWakeUp}, {"buffered channel", channelWakeUp, []float64{0, 2}}},
	}, benchmark{
		name: "latency/start-up", about: "a new broker, a declaration, one message and closing", metrics: []string{"µs"},
		contenders: []contender{{name: "warren", run: warrenStartUp}, {"NATS", natsStartUp, []float64{0.1}}},
	})
}

// roundTrips times calls that answer each number with the next.
func roundTrips(call func(i int) int) []float64 {
	samples := make([]float64, scaled(50_000))
	for i := range samples {
		samples[i] = nanosEach(1, func() { expect("reply", call(i), i+1) })
	}
	return []float64{percentile(samples, 50)}
}

func warrenRPC() []float64 {
	b := newBroker(warren.Queue{Name: "requests"})
	defer b.Close()
	must(warren.Serve(ctx, b, "requests", func(_ context.Context, m warren.Message[int]) (int, error) { return m.Body + 1, nil }))
	return roundTrips(func(i int) int { return must(warren.Call[int](ctx, b, "", "requests", i)) })
}

func channelRPC() []float64 {
	requests, replies := make(chan int, 1), make(chan int, 1)
	defer close(requests)
	go func() {
		for i := range requests {
			replies <- i + 1
		}
	}()
	return roundTrips(func(i int) int {
		requests <- i
		return <-replies
	})
}

func watermillRPC() []float64 {
	ps := newGoChannel()
	defer ps.Close()
	handleWatermill(ps, "requests", 1, func(m *message.Message) {
		check(ps.Publish("replies", message.NewMessage("", numbered(numberOf(m.Payload)+1, eventBytes))))
	})
	replies := must(ps.Subscribe(ctx, "replies"))
	return roundTrips(func(i int) int {
		check(ps.Publish("requests", message.NewMessage("", numbered(i, eventBytes))))
		reply := <-replies
		reply.Ack()
		return numberOf(reply.Payload)
	})
}

func natsRPC() []float64 {
	nc, stop := startNATS(nil)
	defer stop()
	subscribeNATS(nc, "requests", "", func(m *nats.Msg) { check(m.Respond(numbered(numberOf(m.Data)+1, eventBytes))) })
	return roundTrips(func(i int) int {
		return numberOf(must(nc.Request("requests", numbered(i, eventBytes), time.Minute)).Data)
	})
}

// wakeUps sends at a steady pace.
func wakeUps(by carrier) []float64 {
	const interval = 100 * time.Microsecond
	samples, start := make([]float64, scaled(10_000)), time.Now()
	arrived := newTally(len(samples), 1)
	send, stop := by(func(e event) {
		samples[e.N] = float64(int64(time.Since(start)) - e.At)
		arrived.add(e.N)
	})
	defer stop()
	for i := range samples {
		due := time.Since(start) + interval
		now := time.Since(start)
		for now < due { // a sleep this short would take a millisecond
			now = time.Since(start)
		}
		send(event{i, int64(now)})
	}
	arrived.wait()
	return []float64{percentile(samples, 50), percentile(samples, 99)}
}

func warrenWakeUp() []float64 { return wakeUps(warrenCarrier) }

func channelWakeUp() []float64 { return wakeUps(channelCarrier) }

func startUps(n int, once func(arrived *tally)) []float64 {
	return []float64{nanosEach(n, func() {
		for range n {
			once(newTally(1, 1))
		}
	}) / 1000}
}

func warrenStartUp() []float64 {
	return startUps(scaled(2000), func(arrived *tally) {
		b := newBroker(warren.Queue{Name: "events"})
		must(warren.Consume(ctx, b, "events", func(_ context.Context, m warren.Message[event]) error {
			arrived.add(m.Body.N)
			return nil
		}))
		check(warren.Publish(ctx, b, "", "events", event{}))
		arrived.wait()
		check(b.Close())
	})
}

func natsStartUp() []float64 {
	return startUps(scaled(50), func(arrived *tally) {
		nc, stop := startNATS(nil)
		defer stop()
		subscribeNATS(nc, "events", "", func(m *nats.Msg) { arrived.add(numberOf(m.Data)) })
		check(nc.Publish("events", numbered(0, eventBytes)))
		arrived.wait()
	})
}
