package main

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/nats-io/nats.go"

	"github.com/warren/warren"
)

const topicBindings, topicKeys = 10_000, 100_000

func init() {
	registerTopic(8, 0.25)
	registerTopic(100, 0.5)
}

func registerTopic(queues int, atMost float64) {
	register(benchmark{
		name: fmt.Sprintf("topic/%d-queues", queues), about: "10,000 wildcard bindings, and 100,000 keys in random order", metrics: perMessage,
		contenders: []contender{
			{name: "warren", run: func() []float64 { return warrenTopic(queues) }},
			{"NATS", func() []float64 { return natsTopic(queues) }, []float64{atMost}},
		},
	})
}

// topicPattern is the ith binding, with rest for the wildcard of many words.
// Every key matches exactly one.
func topicPattern(i int, rest string) string {
	if i%2 == 0 {
		return fmt.Sprintf("shop.region%d.store%d.%s", i%100, i/100, rest)
	}
	return fmt.Sprintf("shop.region%d.store%d.*.created", i%100, i/100)
}

func shuffledKeys() []string {
	keys := make([]string, topicKeys)
	for at, i := range rand.New(rand.NewPCG(1, 2)).Perm(topicKeys) {
		keys[at] = fmt.Sprintf("shop.region%d.store%d.item%d.created", i%100, i/100%100, i/topicBindings)
	}
	return keys
}

func warrenTopic(topicQueues int) []float64 {
	n, keys, queues := scaled(1_000_000), shuffledKeys(), names("queue", topicQueues)
	arrived := newTally(n, 1)
	b := newBroker(warren.Exchange{Name: "events", Kind: warren.Topic})
	defer b.Close()
	for _, queue := range queues {
		check(b.Declare(ctx, warren.Queue{Name: queue}))
		must(warren.Consume(ctx, b, queue, func(_ context.Context, m warren.Message[event]) error {
			arrived.add(m.Body.N)
			return nil
		}))
	}
	for i := range topicBindings {
		check(b.Declare(ctx, warren.Binding{Exchange: "events", Key: topicPattern(i, "#"), Queue: queues[i%topicQueues]}))
	}
	return flow{publishers: 1}.time(n, arrived, func(i int) { check(warren.Publish(ctx, b, "events", keys[i%topicKeys], event{N: i})) })
}

func natsTopic(topicQueues int) []float64 {
	n, keys := scaled(500_000), shuffledKeys()
	arrived := newTally(n, 1)
	nc, stop := startNATS(nil)
	defer stop()
	queues := make([]chan *nats.Msg, topicQueues)
	for i := range queues {
		queues[i] = make(chan *nats.Msg, n/topicQueues+topicKeys/topicQueues) // NATS drops what does not fit
		defer close(queues[i])
		go func() {
			for m := range queues[i] {
				arrived.add(numberOf(m.Data))
			}
		}()
	}
	for i := range topicBindings {
		must(nc.ChanSubscribe(topicPattern(i, ">"), queues[i%topicQueues]))
	}
	check(nc.Flush())
	return flow{publishers: 1}.time(n, arrived, func(i int) { check(nc.Publish(keys[i%topicKeys], numbered(i, eventBytes))) })
}
