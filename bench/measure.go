package main

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/warren/warren"
)

var ctx = context.Background()

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func expect[T comparable](what string, got, want T) {
	if got != want {
		panic(fmt.Sprintf("%s: got %v, want %v", what, got, want))
	}
}

// scaled is a number of messages, under the -scale flag.
func scaled(n int) int { return max(8, int(float64(n)**scale)/8*8) }

// newBroker returns a quiet broker with defs declared.
func newBroker(defs ...warren.Definition) *warren.Broker {
	b := warren.New(warren.WithLogger(slog.New(slog.DiscardHandler)))
	check(b.Declare(ctx, defs...))
	return b
}

// nanosEach times work that does n things.
func nanosEach(n int, work func()) float64 {
	start := time.Now()
	work()
	return float64(time.Since(start)) / float64(n)
}

// costEach returns the nanoseconds and the allocations for each of n things.
func costEach(n int, work func()) []float64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	nanos := nanosEach(n, work)
	runtime.ReadMemStats(&after)
	return []float64{nanos, float64(after.Mallocs-before.Mallocs) / float64(n)}
}

// liveBytes collects garbage and returns the size of the heap.
func liveBytes() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the first leaves what pools held
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

func percentile(samples []float64, p float64) float64 {
	slices.Sort(samples)
	return samples[min(int(float64(len(samples))*p/100), len(samples)-1)]
}

// inParallel runs work for each of the numbers below n, shared among goroutines.
func inParallel(goroutines, n int, work func(i int)) {
	var wg sync.WaitGroup
	for g := range goroutines {
		wg.Go(func() {
			for i := g; i < n; i += goroutines {
				work(i)
			}
		})
	}
	wg.Wait()
}

// tally checks that the numbers below n each arrived, by their count and their sum.
type tally struct {
	n, copies int64
	_         [64]byte
	state     atomic.Int64 // the count in the low bits, so that one addition keeps both
	_         [64]byte
	done      chan struct{}
}

const (
	countBits = 27
	countMask = 1<<countBits - 1
)

// newTally expects each number below n to arrive copies times.
func newTally(n, copies int) *tally {
	return &tally{n: int64(n), copies: int64(copies), done: make(chan struct{})}
}

func (t *tally) add(i int) {
	if t.state.Add(int64(i)<<countBits+1)&countMask == t.n*t.copies {
		close(t.done)
	}
}

func (t *tally) wait() {
	select {
	case <-t.done:
	case <-time.After(5 * time.Minute):
	}
	expect("messages that arrived", t.state.Load()&countMask, t.n*t.copies)
	expect("sum of the messages", t.state.Load()&^countMask, t.n*(t.n-1)/2*t.copies<<countBits)
}

// cpuNanos returns the CPU time that the whole process uses during work.
func cpuNanos(work func()) float64 {
	var before, after syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &before))
	work()
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &after))
	return float64(after.Utime.Nano() + after.Stime.Nano() - before.Utime.Nano() - before.Stime.Nano())
}
