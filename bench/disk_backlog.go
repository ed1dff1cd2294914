package main

import (
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"time"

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
	registerSize("disk/size", plainMessage)
	registerSize("disk/size-delayed", delayedMessage)
}

func registerSize(name string, options func(i int) []warren.PublishOption) {
	register(benchmark{
		name: name, about: "1M stored messages, less their bodies", maxRounds: 1,
		metrics:    []string{"bytes/message in memory", "bytes/message in memory, reopened", "bytes/message in the file"},
		contenders: []contender{{name: "warren", run: func() []float64 { return sizeOfBacklog(scaled(million), options) }}},
	})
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

func sizeOfBacklog(n int, options func(i int) []warren.PublishOption) []float64 {
	path, remove := scratchFile()
	defer remove()
	inMemory := func(open func() *warren.Broker) float64 {
		before, b := liveBytes(), open()
		defer b.Close()
		size := liveBytes() - before
		expectBacklog(b, n)
		return size/float64(n) - storedBytes
	}
	return []float64{
		inMemory(func() *warren.Broker { return storeBacklog(path, n, storedBytes, options) }),
		inMemory(func() *warren.Broker { return openDisk(path) }),
		float64(must(os.Stat(path)).Size())/float64(n) - storedBytes,
	}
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
