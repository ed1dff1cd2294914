package main

import (
	"context"
	"runtime/metrics"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/riverqueue/river"

	"github.com/warren/warren"
)

const importedBytes, batchSize = 256, 100

func init() {
	importing := func(n int) func() []float64 { return func() []float64 { return importHeap(scaled(n)) } }
	register(benchmark{
		name: "batch/publish", about: "1M jobs of 256 B from one goroutine with Batch, on disk", metrics: []string{"ns/message"}, maxRounds: 3,
		contenders: []contender{
			{name: "warren", run: importWithBatch},
			{"River's InsertMany on SQLite", importWithRiver, []float64{0.1}},
			{"JetStream, asynchronous and never synced", importWithJetStream, []float64{0.5}},
		},
	}, benchmark{
		name: "batch/publish-memory", about: "the most live heap during that", metrics: []string{"MB"}, maxRounds: 1,
		contenders: []contender{{name: "warren", run: importing(million)}, {"a quarter as many", importing(million / 4), []float64{1.5}}},
	}, benchmark{
		name: "batch/flow", about: "flow/1-to-1 with Batch, and ConsumeBatch of 100", metrics: perMessage,
		contenders: []contender{{name: "warren", run: batchToBatch}, {"buffered channel", flow{1, 1, 1}.channel, []float64{0.5}}},
	}, benchmark{
		name: "batch/consume", about: "flow/1-to-1 with ConsumeBatch of 100", metrics: perMessage,
		contenders: []contender{
			{name: "warren", run: func() []float64 { return streamTo(consumeBatches) }},
			{"Consume", func() []float64 { return streamTo(consumeSingly) }, []float64{1}},
		},
	}, benchmark{
		name: "batch/consume-backlog", about: "the same, for messages that are all waiting", metrics: []string{"CPU ns/message"},
		contenders: []contender{
			{name: "warren", run: func() []float64 { return backlogTo(consumeBatches) }},
			{"Consume", func() []float64 { return backlogTo(consumeSingly) }, []float64{1}},
		},
	})
}

// importJobs stores n jobs in one Batch, and has measure run that.
func importJobs(n int, measure func(work func()) float64) []float64 {
	path, remove := scratchFile()
	defer remove()
	b, body := openDisk(path, warren.Queue{Name: "events"}), numbered(0, importedBytes)
	figure := measure(func() {
		check(warren.Batch(ctx, b, func(batch warren.Bus) error {
			p := warren.NewPublisher[[]byte](batch, "", "events")
			for range n {
				check(p.Publish(ctx, body))
			}
			return nil
		}))
	})
	check(b.Close())
	b = openDisk(path)
	defer b.Close()
	expectBacklog(b, n)
	return []float64{figure}
}

func importWithBatch() []float64 {
	n := scaled(million)
	return importJobs(n, func(work func()) float64 { return nanosEach(n, work) })
}

func importHeap(n int) []float64 {
	return importJobs(n, func(work func()) (most float64) {
		before, done := liveBytes(), make(chan struct{})
		go func() {
			defer close(done)
			work()
		}()
		live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		for tick := time.Tick(time.Millisecond); ; {
			select {
			case <-tick:
				metrics.Read(live)
				most = max(most, float64(live[0].Value.Uint64()))
			case <-done:
				return (max(most, liveBytes()) - before) / 1e6
			}
		}
	})
}

// importWithRiver commits 1,000 jobs at a time, and does fewer in all, since it is slow.
func importWithRiver() []float64 {
	const together = 1000
	path, remove := scratchFile()
	defer remove()
	client, db := openRiver(path)
	defer db.Close()

	n, jobs := scaled(50_000), make([]river.InsertManyParams, together)
	for i := range jobs {
		jobs[i].Args = riverJob{numbered(i, importedBytes)}
	}
	nanos := nanosEach(n, func() {
		for left := n; left > 0; left -= together {
			must(client.InsertMany(ctx, jobs[:min(left, together)]))
		}
	})
	var stored int
	check(db.QueryRow("SELECT count(*) FROM river_job").Scan(&stored))
	expect("stored", stored, n)
	return []float64{nanos}
}

// importWithJetStream has JetStream's defaults, under which an ack does not wait for a sync.
func importWithJetStream() []float64 {
	nc, stop := startNATS(withJetStream)
	defer stop()
	js := must(jetstream.New(nc))
	stream := must(js.CreateStream(ctx, jetstream.StreamConfig{
		Name: "events", Subjects: []string{"created"}, Storage: jetstream.FileStorage, Retention: jetstream.WorkQueuePolicy,
	}))
	n, body := scaled(million), numbered(0, importedBytes)
	nanos := nanosEach(n, func() {
		for range n {
			must(js.PublishAsync("created", body, jetstream.WithStallWait(time.Minute)))
		}
		<-js.PublishAsyncComplete()
	})
	expect("stored", must(stream.Info(ctx)).State.Msgs, uint64(n))
	return []float64{nanos}
}

type attachFunc func(b *warren.Broker, arrived *tally)

func consumeSingly(b *warren.Broker, arrived *tally) {
	must(warren.Consume(ctx, b, "events", func(_ context.Context, m warren.Message[event]) error {
		arrived.add(m.Body.N)
		return nil
	}))
}

func consumeBatches(b *warren.Broker, arrived *tally) {
	must(warren.ConsumeBatch(ctx, b, "events", batchSize, time.Millisecond, func(_ context.Context, batch []warren.Message[event]) error {
		for i := range batch {
			arrived.add(batch[i].Body.N)
		}
		return nil
	}))
}

func streamTo(attach attachFunc) []float64 {
	return consumeEvents(func(n int, b *warren.Broker, arrived *tally, publish func()) []float64 {
		attach(b, arrived)
		return costEach(n, func() {
			publish()
			arrived.wait()
		})
	})
}

func batchToBatch() []float64 {
	return consumeEvents(func(n int, b *warren.Broker, arrived *tally, _ func()) []float64 {
		consumeBatches(b, arrived)
		return costEach(n, func() {
			check(warren.Batch(ctx, b, func(batch warren.Bus) error {
				publishEvents(batch, n)
				return nil
			}))
			arrived.wait()
		})
	})
}

func publishEvents(bus warren.Bus, n int) {
	p := warren.NewPublisher[event](bus, "", "events")
	for i := range n {
		check(p.Publish(ctx, event{N: i}))
	}
}

func backlogTo(attach attachFunc) []float64 {
	return consumeEvents(func(n int, b *warren.Broker, arrived *tally, publish func()) []float64 {
		publish()
		liveBytes() // so that neither pays for the publisher's garbage
		return []float64{cpuNanos(func() {
			attach(b, arrived)
			arrived.wait()
		}) / float64(n)}
	})
}

func consumeEvents(measure func(n int, b *warren.Broker, arrived *tally, publish func()) []float64) []float64 {
	n, b := scaled(4*million), newBroker(warren.Queue{Name: "events"})
	defer b.Close()
	cost := measure(n, b, newTally(n, 1), func() { publishEvents(b, n) })
	check(b.Idle(ctx))
	expect("acknowledged", b.Stats().Queues["events"].Acked, uint64(n))
	return cost
}
