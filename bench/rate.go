package main

import (
	"strconv"
	"time"

	"github.com/warren/warren"
)

func init() {
	register(benchmark{
		name: "wide/rate-per-group-100000", about: "RatePerGroup with 100,000 groups", metrics: []string{"CPU ns/message"}, maxRounds: 3,
		contenders: []contender{
			{name: "with 100000", run: func() []float64 { return ratePerGroup(scaled(100_000)) }},
			{name: "with 100", run: func() []float64 { return ratePerGroup(100) }, atMost: []float64{2}},
		},
	})
}

// ratePerGroup counts CPU, since few groups spend most of their time waiting.
func ratePerGroup(groups int) []float64 {
	b, n := newBroker(warren.Queue{Name: "q"}), scaled(300_000)
	defer b.Close()
	keys := make([]string, groups)
	for i := range keys {
		keys[i] = strconv.Itoa(i)
	}
	arrived := newTally(n, 1)
	return []float64{cpuNanos(func() {
		for i := range n {
			check(warren.Publish(ctx, b, "", "q", event{N: i}, warren.Group(keys[i%groups])))
		}
		countInto(b, "q", arrived, warren.RatePerGroup(1, time.Millisecond))
		arrived.wait()
	}) / float64(n)}
}
