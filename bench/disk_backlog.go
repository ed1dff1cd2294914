package main

import (
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/warren/warren"
)

const storedBytes = 64

func init() {
	opening := func(n int, options func(i int) []warren.PublishOption) func() []float64 {
		return func() []float64 { return openBacklog(scaled(n), storedBytes, options) }
	}
	register(benchmark{
		name: "disk/open", about: "opening a file with 1M messages of 64 B", metrics: []string{"ns/message"}, maxRounds: 3,
		contenders: []contender{
			{name: "warren", run: opening(million, plainMessage)},
			{"one checksummed read", func() []float64 { return readBacklog(scaled(million), storedBytes, plainMessage) }, []float64{3}},
			{"among 100,000", opening(100_000, plainMessage), []float64{1.5}},
		},
	}, benchmark{
		name: "disk/open-delayed", about: "the same, each with an ID and a delay", metrics: []string{"ns/message"}, maxRounds: 3,
		contenders: []contender{{name: "warren", run: opening(million, delayedMessage)}, {name: "among 100,000", run: opening(100_000, delayedMessage)}},
	}, benchmark{
		name: "disk/open-1KB", about: "the same, with 500,000 messages of 1 KB", metrics: []string{"ns/message"}, maxRounds: 3,
		contenders: []contender{
			{name: "warren", run: func() []float64 { return openBacklog(scaled(million/2), 1000, delayedMessage) }},
			{"one checksummed read", func() []float64 { return readBacklog(scaled(million/2), 1000, delayedMessage) }, []float64{3}},
		},
	}, benchmark{
		name: "disk/purge", about: "purging 1M stored messages", metrics: []string{"ns/message"}, maxRounds: 1,
		contenders: []contender{
			{name: "warren", run: func() []float64 { return purgeBacklog(scaled(million)) }},
			{name: "among 100,000", run: func() []float64 { return purgeBacklog(scaled(100_000)) }},
		},
	}, benchmark{
		name: "disk/queues", about: "100,000 stored queues with a message each", maxRounds: 1,
		metrics: []string{"ns to declare", "ns to open", "ns to delete"},
		contenders: []contender{
			{name: "warren", run: func() []float64 { return storedQueues(scaled(100_000)) }},
			{name: "among 10,000", run: func() []float64 { return storedQueues(scaled(10_000)) }},
		},
	})
	register(benchmark{
		name: "disk/open-overdue", about: "opening 100,000 queues, each with three delays that are overdue", metrics: []string{"CPU ns/queue"}, maxRounds: 1,
		contenders: []contender{
			{name: "warren", run: func() []float64 { return openOverdue(scaled(100_000)) }},
			{"among 10,000", func() []float64 { return openOverdue(scaled(10_000)) }, []float64{2}},
		},
	}, benchmark{
		name: "disk/work-off", about: "handling a backlog of 64 B messages after reopening, until the last ack is stored", metrics: []string{"ns/message"}, maxRounds: 3,
		contenders: []contender{{name: "warren", run: workOff}, {"JetStream, sync always", workOffJetStream, []float64{0.03}}},
	})
	registerSize("disk/size", "with a header", messageWithHeader, 16)
	registerSize("disk/size-delayed", "with a header, an ID and a delay", func(i int) []warren.PublishOption {
		return append(messageWithHeader(i), delayedMessage(i)...)
	}, 64)
}

func registerSize(name, about string, options func(i int) []warren.PublishOption, heap float64) {
	register(benchmark{
		name: name, about: "what the second half of 1M stored messages of 1 KB adds, " + about, maxRounds: 1,
		metrics:    []string{"heap bytes/message", "heap bytes/message, reopened", "bytes/message in the file, less the body"},
		contenders: []contender{{"warren", func() []float64 { return sizeOfBacklog(scaled(million), options) }, []float64{heap, heap}}},
	})
}

func messageWithHeader(i int) []warren.PublishOption {
	return []warren.PublishOption{warren.Header("customer", fmt.Sprint(i))}
}

func plainMessage(int) []warren.PublishOption { return nil }

func delayedMessage(i int) []warren.PublishOption {
	return []warren.PublishOption{warren.ID(fmt.Sprint("order", i)), warren.Delay(7 * 24 * time.Hour)}
}

// storeBacklog returns an open broker with n messages in its queue "events".
func storeBacklog(path string, n, size int, options func(i int) []warren.PublishOption) *warren.Broker {
	b := openDisk(path, warren.Queue{Name: "events"})
	p := warren.NewPublisher[[]byte](b, "", "events")
	inParallel(2000, n, func(i int) { check(p.Publish(ctx, numbered(i, size), options(i)...)) })
	return b
}

func expectBacklog(b *warren.Broker, n int) {
	stats := b.Stats().Queues["events"]
	expect("waiting", stats.Ready+stats.Delayed, n)
}

func openBacklog(n, size int, options func(i int) []warren.PublishOption) []float64 {
	path, remove := scratchFile()
	defer remove()
	check(storeBacklog(path, n, size, options).Close())
	debug.FreeOSMemory() // as in a new process
	var b *warren.Broker
	nanos := nanosEach(n, func() { b = openDisk(path) })
	defer b.Close()
	expectBacklog(b, n)
	return []float64{nanos}
}

// readBacklog times the least that checking a file can cost: one read of it, with a checksum.
func readBacklog(n, size int, options func(i int) []warren.PublishOption) []float64 {
	path, remove := scratchFile()
	defer remove()
	check(storeBacklog(path, n, size, options).Close())
	debug.FreeOSMemory()
	var read int64
	nanos := nanosEach(n, func() {
		file := must(os.Open(path))
		defer file.Close()
		read = must(io.Copy(crc32.New(crc32.MakeTable(crc32.Castagnoli)), file))
	})
	expect("read every body", read >= int64(n*size), true)
	return []float64{nanos}
}

// sizeOfBacklog compares n messages with half as many, which leaves out the
// caches and buffers of a fixed size.
func sizeOfBacklog(n int, options func(i int) []warren.PublishOption) []float64 {
	const size = 1000
	measure := func(n int) (published, reopened, file float64) {
		path, remove := scratchFile()
		defer remove()
		heapOf := func(open func() *warren.Broker) float64 {
			before, b := liveBytes(), open()
			defer b.Close()
			time.Sleep(3 * time.Second) // for the last checkpoint
			expectBacklog(b, n)
			return liveBytes() - before
		}
		published = heapOf(func() *warren.Broker { return storeBacklog(path, n, size, options) })
		reopened = heapOf(func() *warren.Broker { return openDisk(path) })
		return published, reopened, float64(must(os.Stat(path)).Size())
	}
	published, reopened, file := measure(n)
	halfPublished, halfReopened, halfFile := measure(n / 2)
	added := float64(n - n/2)
	return []float64{(published - halfPublished) / added, (reopened - halfReopened) / added, (file-halfFile)/added - size}
}

func openOverdue(queues int) []float64 {
	const each = 3
	path, remove := scratchFile()
	defer remove()
	var defs []warren.Definition
	all := names("queue", queues)
	for _, name := range all {
		defs = append(defs, warren.Queue{Name: name})
	}
	b := openDisk(path, defs...)
	due := time.Now().Add(time.Second + time.Duration(queues)*100*time.Microsecond) // after it has closed
	inParallel(2000, queues*each, func(i int) {
		check(warren.Publish(ctx, b, "", all[i%queues], numbered(i, storedBytes), warren.At(due.Add(-time.Duration(i)))))
	})
	check(b.Close())
	expect("closed before any fell due", time.Until(due) > time.Duration(queues*each), true)
	time.Sleep(time.Until(due))
	nanos := cpuNanos(func() { b = openDisk(path) })
	defer b.Close()
	for _, q := range b.Stats().Queues {
		expect("ready", q.Ready, each)
	}
	return []float64{nanos / float64(queues)}
}

func workOff() []float64 {
	path, remove := scratchFile()
	defer remove()
	n := scaled(million / 2)
	check(storeBacklog(path, n, storedBytes, plainMessage).Close())
	b, arrived := openDisk(path), newTally(n, 1)
	nanos := nanosEach(n, func() {
		must(warren.Consume(ctx, b, "events", func(_ context.Context, m warren.Message[[]byte]) error {
			arrived.add(numberOf(m.Body))
			return nil
		}))
		arrived.wait()
		check(b.Shutdown(ctx))
	})
	b = openDisk(path)
	defer b.Close()
	expectBacklog(b, 0)
	return []float64{nanos}
}

func workOffJetStream() []float64 {
	js, stream, stop := startSyncedStream()
	defer stop()
	n := scaled(4000) // it syncs each message
	for i := range n {
		must(js.Publish(ctx, "created", numbered(i, storedBytes)))
	}
	consumer := must(stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: "queue", MaxAckPending: -1, AckWait: time.Hour}))
	arrived := newTally(n, 1)
	return []float64{nanosEach(n, func() {
		defer must(consumer.Consume(func(m jetstream.Msg) {
			i := numberOf(m.Data())
			check(m.Ack())
			arrived.add(i)
		})).Stop()
		arrived.wait()
		for must(stream.Info(ctx)).State.Msgs > 0 {
			time.Sleep(time.Millisecond)
		}
	})}
}

func purgeBacklog(n int) []float64 {
	path, remove := scratchFile()
	defer remove()
	b := storeBacklog(path, n, storedBytes, plainMessage)
	defer b.Close()
	return []float64{nanosEach(n, func() { expect("purged", must(b.Purge(ctx, "events")), n) })}
}

func storedQueues(n int) []float64 {
	path, remove := scratchFile()
	defer remove()
	var queues, bindings []warren.Definition
	for _, name := range names("queue", n) {
		queues, bindings = append(queues, warren.Queue{Name: name}), append(bindings, warren.Binding{Exchange: "amq.fanout", Queue: name})
	}
	b := openDisk(path)
	declare := nanosEach(n, func() { check(b.Declare(ctx, slices.Concat(queues, bindings)...)) })
	check(warren.Publish(ctx, b, "amq.fanout", "", numbered(0, storedBytes)))
	check(b.Close())
	open := nanosEach(n, func() { b = openDisk(path) })
	defer b.Close()
	stats := b.Stats().Queues
	expect("queues", len(stats), n)
	for _, q := range stats {
		expect("waiting", q.Ready, 1)
	}
	return []float64{declare, open, nanosEach(n, func() { check(b.Delete(ctx, queues...)) })}
}
