package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren"
)

// service is a program that sends events at a steady rate while it does other work.
type service struct{ procs, perSecond int }

// carrier starts a consumer, and returns how to reach it and how to end it.
type carrier func(handle func(event)) (send func(event), stop func())

func init() {
	for _, procs := range []int{1, 2, 16} {
		for _, perSecond := range []int{1000, 50_000} {
			s := service{procs, perSecond}
			register(benchmark{
				name:    fmt.Sprintf("busy/%d-procs-%d-a-second", procs, perSecond),
				about:   "beside a large heap, and goroutines that keep every core busy and allocate",
				metrics: []string{"publish p99.9 ns", "to the handler p50 µs", "to the handler p99 µs", "CPU ns/message"}, maxRounds: 3,
				contenders: []contender{
					{name: "warren", run: func() []float64 { return s.measure(warrenCarrier) }},
					{"buffered channel", func() []float64 { return s.measure(channelCarrier) }, []float64{2, 2, 2, 2}},
				},
			})
		}
	}
}

func warrenCarrier(handle func(event)) (send func(event), stop func()) {
	b := newBroker(warren.Queue{Name: "events"})
	must(warren.Consume(ctx, b, "events", func(_ context.Context, m warren.Message[event]) error {
		handle(m.Body)
		return nil
	}))
	p := warren.NewPublisher[event](b, "", "events")
	return func(e event) { check(p.Publish(ctx, e)) }, func() { check(b.Close()) }
}

func channelCarrier(handle func(event)) (send func(event), stop func()) {
	events := make(chan event, channelBuffer)
	go func() {
		for e := range events {
			handle(e)
		}
	}()
	return func(e event) { events <- e }, func() { close(events) }
}

// measure takes the CPU from a run without the busy goroutines, whose own use would hide it.
func (s service) measure(by carrier) []float64 {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(s.procs))
	heap := largeHeap()
	defer runtime.KeepAlive(heap)
	runtime.GC()
	cpu := cpuNanos(func() { s.send(by, s.perSecond) }) / float64(scaled(s.perSecond))

	defer keepBusy(s.procs)()
	publishing, waiting := s.send(by, 4*s.perSecond)
	return []float64{percentile(publishing, 99.9), percentile(waiting, 50) / 1000, percentile(waiting, 99) / 1000, cpu}
}

// send returns the nanoseconds that each publish took, and those until its handler began.
func (s service) send(by carrier, n int) (publishing, waiting []float64) {
	n = scaled(n)
	publishing, waiting = make([]float64, n), make([]float64, n)
	arrived, start := newTally(n, 1), time.Now()
	send, stop := by(func(e event) {
		waiting[e.N] = float64(int64(time.Since(start)) - e.At)
		arrived.add(e.N)
	})
	defer stop()
	for i := range n {
		due := (time.Duration(i) * time.Second / time.Duration(s.perSecond)).Truncate(time.Millisecond)
		time.Sleep(due - time.Since(start))
		began := time.Since(start)
		send(event{i, int64(began)})
		publishing[i] = float64(time.Since(start) - began)
	}
	arrived.wait()
	return publishing, waiting
}

type record struct {
	next *record
	data [120]byte
}

// largeHeap is 256 MB that the collector has to follow.
func largeHeap() []*record {
	records := make([]*record, scaled(2*million))
	for i := range records {
		records[i] = &record{next: records[i/2]}
	}
	return records
}

// keepBusy starts goroutines that never wait, and make enough garbage to keep the collector coming.
func keepBusy(goroutines int) (stop func()) {
	var stopped atomic.Bool
	var wg sync.WaitGroup
	for range goroutines {
		wg.Go(func() {
			recent := make([]*record, 1000)
			for i := 0; !stopped.Load(); i++ {
				r := new(record)
				for range 4 {
					sum := sha256.Sum256(r.data[:])
					copy(r.data[:], sum[:])
				}
				recent[i%len(recent)] = r
			}
		})
	}
	return func() {
		stopped.Store(true)
		wg.Wait()
	}
}
