package main

import (
	"container/heap"
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/warren/warren"
)

const million = 1_000_000

func init() {
	registerMemory("memory", "", nil)
	registerMemory("memory-header", ", with the same header", func(int) string { return "acme" })
	registerMemory("memory-own-header", ", each with a header of its own", func(i int) string { return fmt.Sprintf("%032x", i) })
	register(benchmark{
		name: "backlog/priorities", about: "1M messages over 10 priorities, filled and then drained", metrics: []string{"ns/message"},
		contenders: []contender{{name: "warren", run: warrenPriorities}, {"container/heap and a mutex", heapPriorities, []float64{0.5}}},
	}, benchmark{
		name: "backlog/delays", about: "1M delays that fall due at random over two seconds", maxRounds: 3,
		metrics:    []string{"ns to schedule", "CPU ns to schedule and fire", "bytes/message", "p99 ms late"},
		contenders: []contender{{name: "warren", run: warrenDelays}, {"time.AfterFunc", afterFuncDelays, []float64{0.5, 0.5, 0.5}}},
	})
	for _, byID := range []struct {
		name string
		use  func(b *warren.Broker, id string)
	}{
		{"cancel", func(b *warren.Broker, id string) { expect("cancelled", must(b.Cancel(ctx, "timeouts", id)), true) }},
		{"replace", func(b *warren.Broker, id string) { schedule(b, id, warren.Replace()) }},
	} {
		among := func(pending int, hot bool) func() []float64 {
			return func() []float64 { return useByID(scaled(pending), hot, byID.use) }
		}
		register(benchmark{
			name: "backlog/" + byID.name, about: "among 1M pending, on the same few IDs so that the cache does not count", metrics: []string{"ns"}, maxRounds: 3,
			contenders: []contender{{name: "warren", run: among(million, true)}, {"among 10,000", among(10_000, true), []float64{2}}},
		}, benchmark{
			name: "backlog/" + byID.name + "-cold", about: "among 1M pending, on random IDs", metrics: []string{"ns"}, maxRounds: 3,
			contenders: []contender{{name: "warren", run: among(million, false)}, {name: "among 10,000", run: among(10_000, false)}},
		})
	}
}

// registerMemory takes the value of each message's header, or nil for none.
func registerMemory(name, with string, header func(i int) string) {
	register(benchmark{
		name: "backlog/" + name, about: "1M waiting messages" + with, metrics: []string{"bytes/message, less the body"}, maxRounds: 1,
		contenders: []contender{
			{name: "warren", run: func() []float64 { return warrenMemory(header) }},
			{"JetStream", func() []float64 { return jetStreamMemory(header) }, []float64{0.5}},
		},
	})
}

func warrenMemory(header func(int) string) []float64 {
	n, b := scaled(million), newBroker(warren.Queue{Name: "events"})
	defer b.Close()
	before := liveBytes()
	for i := range n {
		var opts []warren.PublishOption
		if header != nil {
			opts = append(opts, warren.Header("tenant", header(i)))
		}
		check(warren.Publish(ctx, b, "", "events", event{N: i}, opts...))
	}
	expect("waiting", b.Stats().Queues["events"].Ready, n)
	return []float64{(liveBytes()-before)/float64(n) - eventBytes}
}

func jetStreamMemory(header func(int) string) []float64 {
	n := scaled(million)
	nc, stop := startNATS(withJetStream)
	defer stop()
	js, stream := newWorkStream(nc)
	before := liveBytes()
	for i := range n {
		m := &nats.Msg{Subject: "created", Data: numbered(i, eventBytes)}
		if header != nil {
			m.Header = nats.Header{"tenant": {header(i)}}
		}
		must(js.PublishMsgAsync(m, jetstream.WithStallWait(time.Minute)))
	}
	<-js.PublishAsyncComplete()
	expect("waiting", must(stream.Info(ctx)).State.Msgs, uint64(n))
	return []float64{(liveBytes()-before)/float64(n) - eventBytes}
}

// inPriorityOrder returns a handler that checks the order and counts.
func inPriorityOrder(arrived *tally) func(event) {
	last := event{N: -1, At: 9}
	return func(e event) {
		expect("in order", e.At < last.At || e.At == last.At && e.N > last.N, true)
		last = e
		arrived.add(e.N)
	}
}

func warrenPriorities() []float64 {
	n, b := scaled(million), newBroker(warren.Queue{Name: "jobs", MaxPriority: 9})
	defer b.Close()
	arrived, random, p := newTally(n, 1), rand.New(rand.NewPCG(1, 2)), warren.NewPublisher[event](b, "", "jobs")
	handle := inPriorityOrder(arrived)
	return []float64{nanosEach(n, func() {
		for i := range n {
			priority := random.Int64N(10)
			check(p.Publish(ctx, event{i, priority}, warren.Priority(uint8(priority))))
		}
		must(warren.Consume(ctx, b, "jobs", func(_ context.Context, m warren.Message[event]) error {
			handle(m.Body)
			return nil
		}))
		arrived.wait()
	})}
}

// eventHeap has the priority in At.
type eventHeap []event

func (h eventHeap) Len() int      { return len(h) }
func (h eventHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h eventHeap) Less(i, j int) bool {
	return h[i].At > h[j].At || h[i].At == h[j].At && h[i].N < h[j].N
}
func (h *eventHeap) Push(e any) { *h = append(*h, e.(event)) }
func (h *eventHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}

func heapPriorities() []float64 {
	var mu sync.Mutex
	var jobs eventHeap
	n, random := scaled(million), rand.New(rand.NewPCG(1, 2))
	arrived := newTally(n, 1)
	handle := inPriorityOrder(arrived)
	return []float64{nanosEach(n, func() {
		for i := range n {
			mu.Lock()
			heap.Push(&jobs, event{i, random.Int64N(10)})
			mu.Unlock()
		}
		for range n {
			mu.Lock()
			e := heap.Pop(&jobs).(event)
			mu.Unlock()
			handle(e)
		}
		arrived.wait()
	})}
}

// delays measures a scheduler. start takes what to run when an event is due.
func delays(start func(fire func(event)) (schedule func(event, time.Duration))) []float64 {
	const lead, spread = 2 * time.Second, 2 * time.Second
	n, random, epoch := scaled(million), rand.New(rand.NewPCG(1, 2)), time.Now()
	late, arrived := make([]float64, n), newTally(n, 1)
	schedule := start(func(e event) {
		late[e.N] = float64(int64(time.Since(epoch))-e.At) / 1e6
		arrived.add(e.N)
	})
	before := liveBytes()
	var nanos float64
	cpu := cpuNanos(func() {
		nanos = nanosEach(n, func() {
			for i := range n {
				wait := lead + time.Duration(random.Int64N(int64(spread)))
				schedule(event{i, int64(time.Since(epoch) + wait)}, wait)
			}
		})
	})
	size := (liveBytes() - before) / float64(n)
	cpu += cpuNanos(arrived.wait)
	expect("none was early", percentile(late, 0) >= 0, true)
	return []float64{nanos, cpu / float64(n), size, percentile(late, 99)}
}

func warrenDelays() []float64 {
	b := newBroker(warren.Queue{Name: "timeouts"})
	defer b.Close()
	return delays(func(fire func(event)) func(event, time.Duration) {
		must(warren.Consume(ctx, b, "timeouts", func(_ context.Context, m warren.Message[event]) error {
			fire(m.Body)
			return nil
		}))
		p := warren.NewPublisher[event](b, "", "timeouts")
		return func(e event, wait time.Duration) { check(p.Publish(ctx, e, warren.Delay(wait))) }
	})
}

func afterFuncDelays() []float64 {
	return delays(func(fire func(event)) func(event, time.Duration) {
		return func(e event, wait time.Duration) { time.AfterFunc(wait, func() { fire(e) }) }
	})
}

func schedule(b *warren.Broker, id string, more warren.PublishOption) {
	check(warren.Publish(ctx, b, "", "timeouts", event{}, warren.ID(id), warren.Delay(time.Hour+rand.N(time.Hour)), more))
}

// useByID times use in batches, and between them puts back what it removed.
func useByID(pending int, hot bool, use func(b *warren.Broker, id string)) []float64 {
	b, ids := newBroker(warren.Queue{Name: "timeouts"}), names("order", pending)
	defer b.Close()
	for _, id := range ids {
		schedule(b, id, warren.KeepFirst())
	}
	rand.Shuffle(pending, func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	const batches = 400
	size, total := min(pending, 200), 0.0
	for i := range batches {
		batch := ids[:size]
		if !hot {
			batch = ids[i*size%(pending-size+1):][:size]
		}
		total += nanosEach(size, func() {
			for _, id := range batch {
				use(b, id)
			}
		})
		for _, id := range batch {
			schedule(b, id, warren.Replace())
		}
	}
	expect("pending", b.Stats().Queues["timeouts"].Delayed, pending)
	return []float64{total / batches}
}
