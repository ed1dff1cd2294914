package main

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/warren/warren"
	"github.com/warren/warren/disk"
)

// durable is goroutines that each wait until one message is on disk before they
// send the next. The files are in TMPDIR, which has to be on a real disk.
type durable struct{ size, inFlight, messages int }

func init() {
	for _, d := range []durable{
		{64, 1, 2000}, {64, 64, 50_000}, {64, 1000, 400_000},
		{4 << 10, 1, 2000}, {4 << 10, 64, 30_000}, {4 << 10, 1000, 60_000},
		{1 << 20, 8, 240},
	} {
		var ofBareFile, ofJetStream, ofRiver []float64
		switch {
		case d.size == 64 && d.inFlight == 1:
			ofBareFile, ofJetStream, ofRiver = []float64{1}, []float64{0.75}, []float64{0.5}
		case d.size == 64 && d.inFlight == 64:
			ofBareFile, ofJetStream = []float64{2}, []float64{0.04}
		case d.inFlight >= 64:
			ofBareFile, ofJetStream = []float64{2}, []float64{0.5}
		}
		register(benchmark{
			name: fmt.Sprintf("disk/%dB-%d-in-flight", d.size, d.inFlight), about: "publish and wait for fsync", metrics: []string{"ns/message"},
			contenders: []contender{
				{name: "warren", run: d.warren},
				{"append and fsync", d.bareFile, ofBareFile},
				{"JetStream, sync always", d.jetStream, ofJetStream},
				{"River on SQLite", d.river, ofRiver},
			},
		})
	}
}

func scratchFile() (path string, remove func()) {
	directory := must(os.MkdirTemp("", "bench-disk"))
	return filepath.Join(directory, "data"), func() { check(os.RemoveAll(directory)) }
}

func openDisk(path string, defs ...warren.Definition) *warren.Broker {
	b := must(disk.Open(path))
	check(b.Declare(ctx, defs...))
	return b
}

func (d durable) time(n int, send func(body []byte)) []float64 {
	body := numbered(0, d.size)
	return []float64{nanosEach(n, func() { inParallel(d.inFlight, n, func(int) { send(body) }) })}
}

func (d durable) warren() []float64 {
	path, remove := scratchFile()
	defer remove()
	n, b := scaled(d.messages), openDisk(path, warren.Queue{Name: "events"})
	p := warren.NewPublisher[[]byte](b, "", "events")
	cost := d.time(n, func(body []byte) { check(p.Publish(ctx, body)) })
	check(b.Close())
	b = openDisk(path)
	defer b.Close()
	expect("stored", b.Stats().Queues["events"].Ready, n)
	return cost
}

// bareFile is the least that durability can cost: one write and one fsync for
// whatever arrived during the last, with no framing, no index and no way to delete.
func (d durable) bareFile() []float64 {
	path, remove := scratchFile()
	defer remove()
	n, file := scaled(d.messages), must(os.Create(path))
	defer file.Close()
	var mu sync.Mutex
	var waiting, writing []byte
	synced, wake := make(chan struct{}), make(chan struct{}, 1)
	var writer sync.WaitGroup
	writer.Go(func() {
		for range wake {
			mu.Lock()
			waiting, writing = writing[:0], waiting
			done := synced
			synced = make(chan struct{})
			mu.Unlock()
			must(file.Write(writing))
			check(file.Sync())
			close(done)
			runtime.Gosched() // lets the publishers join the next write
		}
	})
	cost := d.time(n, func(body []byte) {
		mu.Lock()
		if len(waiting) == 0 {
			wake <- struct{}{}
		}
		waiting = append(waiting, body...)
		done := synced
		mu.Unlock()
		<-done
	})
	close(wake)
	writer.Wait()
	expect("stored", must(file.Stat()).Size(), int64(n*d.size))
	return cost
}

func startSyncedStream() (js jetstream.JetStream, stream jetstream.Stream, stop func()) {
	nc, stop := startNATS(func(o *server.Options) { o.JetStream, o.SyncAlways, o.MaxPayload = true, true, 2<<20 })
	js = must(jetstream.New(nc))
	return js, must(js.CreateStream(ctx, jetstream.StreamConfig{
		Name: "events", Subjects: []string{"created"}, Storage: jetstream.FileStorage, Retention: jetstream.WorkQueuePolicy,
	})), stop
}

func (d durable) jetStream() []float64 {
	js, stream, stop := startSyncedStream()
	defer stop()
	n := scaled(min(d.messages, 4000)) // it syncs each message
	cost := d.time(n, func(body []byte) {
		sent := must(js.PublishAsync("created", body))
		select {
		case <-sent.Ok():
		case err := <-sent.Err():
			check(err)
		}
	})
	expect("stored", must(stream.Info(ctx)).State.Msgs, uint64(n))
	return cost
}
