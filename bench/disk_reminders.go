package main

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime/metrics"
	"strconv"
	"sync"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/clock"
)

func init() {
	registerSize("disk/size-grouped", "in 1,000 groups", func(i int) []warren.PublishOption {
		return []warren.PublishOption{warren.Group(strconv.Itoa(i % 1000))}
	}, 0)
	register(benchmark{
		name: "disk/reminders", about: "10M reminders of 1 KB: scheduled over a month, reopened, a tenth cancelled, and delivered when all are overdue", maxRounds: 1,
		metrics:    []string{"peak MiB of the process", "peak file over the full backlog's", "s to schedule", "s to reopen", "s to cancel", "s to open overdue", "s to deliver", "MiB of file left"},
		contenders: []contender{{"warren", reminders, []float64{1536, 1.25}}},
	})
}

func reminders() []float64 {
	const month = 30 * 24 * time.Hour
	n := scaled(10 * million)
	step, undo := clock.FakeWall()
	defer undo()
	path, remove := scratchFile()
	defer remove()
	peaks := watchPeaks(filepath.Dir(path))
	var b *warren.Broker
	var seconds []float64
	timed := func(work func()) { seconds = append(seconds, nanosEach(1, work)/1e9) }
	reopen := func() { b = openDisk(path, warren.Queue{Name: "events"}) }
	id := func(i int) string { return "reminder-" + strconv.Itoa(i) }

	reopen()
	timed(func() {
		check(warren.Batch(ctx, b, func(batch warren.Bus) (err error) {
			body := make([]byte, 1000)
			for i := 0; i < n && err == nil; i++ {
				binary.LittleEndian.PutUint64(body, uint64(i))
				err = warren.Publish(ctx, batch, "", "events", body, warren.ID(id(i)), warren.Delay(24*time.Hour+rand.N(month)))
			}
			return err
		}))
	})
	check(b.Close())
	full := filesIn(filepath.Dir(path))
	timed(reopen)
	timed(func() {
		inParallel(1000, n/10, func(i int) { expect("cancelled", must(b.Cancel(ctx, "events", id(10*i))), true) })
	})
	check(b.Close())
	b = nil
	step(2 * month)
	timed(reopen)
	seen := make([]bool, n)
	timed(func() {
		must(warren.Consume(ctx, b, "events", func(_ context.Context, m warren.Message[[]byte]) error {
			i := int(binary.LittleEndian.Uint64(m.Body))
			expect("a new reminder that was not cancelled", !seen[i] && (i%10 != 0 || i/10 >= n/10) && m.ID() == id(i), true)
			seen[i] = true
			return nil
		}))
		check(b.Idle(ctx))
	})
	expect("acknowledged", int(b.Stats().Queues["events"].Acked), n-n/10)
	check(b.Close())
	memory, files := peaks()
	return append(append([]float64{memory / (1 << 20), files / full}, seconds...), filesIn(filepath.Dir(path))/(1<<20))
}

func filesIn(dir string) (bytes float64) {
	for _, entry := range must(os.ReadDir(dir)) {
		if info, err := entry.Info(); err == nil { // it may have been renamed
			bytes += float64(info.Size())
		}
	}
	return bytes
}

// watchPeaks samples the memory that Go holds from the system, and the size of a directory, until stop.
func watchPeaks(dir string) (stop func() (memory, files float64)) {
	var memory, files float64
	var wg sync.WaitGroup
	watching, end := context.WithCancel(ctx)
	wg.Go(func() {
		samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
		for ; watching.Err() == nil; time.Sleep(20 * time.Millisecond) {
			metrics.Read(samples)
			memory, files = max(memory, float64(samples[0].Value.Uint64()-samples[1].Value.Uint64())), max(files, filesIn(dir))
		}
	})
	return func() (_, _ float64) {
		end()
		wg.Wait()
		return memory, files
	}
}
