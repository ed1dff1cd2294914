// Command failover kills the node that a Bus is connected to while messages
// flow, and fails unless each confirmed one is handled. scripts/failover runs it
// on a cluster of its own.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/rabbitmq"
)

var (
	messages = flag.Int("messages", 100_000, "how many to publish")
	pid      = flag.Int("kill", 0, "process ID of the first URL's node")
	patience = flag.Duration("patience", 10*time.Minute, "how long to wait for every message")
)

const publishers, workers = 64, 16

// job is delayed or fails, for one in ten each.
type job struct {
	N   int
	Due time.Time
}

func (j job) delay() time.Duration {
	if j.N%10 != 1 {
		return 0
	}
	return time.Duration(1+j.N%3000) * time.Millisecond
}

func (j job) failures() int {
	if j.N%10 != 2 {
		return 0
	}
	return 1 + j.N/10%2
}

// ledger is what became of each job.
type ledger struct {
	mu                 sync.Mutex
	confirmed, handled []bool
	owed               int // confirmed and not handled

	delayed, retried, repeats, early, refused int
	lastHandled                               time.Time
	longestGap                                time.Duration
}

func (l *ledger) published(j job, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil {
		l.refused++
		if l.refused == 1 {
			log.Print("the first publish to fail: ", err)
		}
		return
	}
	l.confirmed[j.N] = true
	if !l.handled[j.N] {
		l.owed++
	}
	if j.delay() > 0 {
		l.delayed++
	}
}

func (l *ledger) handle(_ context.Context, m warren.Message[job]) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	j, now := m.Body, time.Now()
	if now.Before(j.Due) {
		l.early++
	}
	if m.Attempt() <= j.failures() {
		l.retried++
		return errors.New("a planned failure")
	}
	if !l.lastHandled.IsZero() {
		l.longestGap = max(l.longestGap, now.Sub(l.lastHandled))
	}
	l.lastHandled = now
	switch {
	case l.handled[j.N]:
		l.repeats++
	case l.confirmed[j.N]:
		l.owed--
	}
	l.handled[j.N] = true
	return nil
}

func (l *ledger) outstanding() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.owed
}

// connectionLog shows what the bus says of its connection, and counts reconnects.
type connectionLog struct {
	slog.Handler
	reconnects atomic.Int32
}

func (c *connectionLog) Handle(ctx context.Context, r slog.Record) error {
	switch {
	case strings.HasPrefix(r.Message, "warren: handler failed"), strings.HasPrefix(r.Message, "warren: a message was not settled"):
		return nil
	case r.Message == "warren: reconnected to RabbitMQ":
		c.reconnects.Add(1)
	}
	return c.Handler.Handle(ctx, r)
}

func main() {
	flag.Parse()
	if *pid <= 0 || flag.NArg() < 2 {
		log.Fatal("usage: failover -kill PID URL URL...")
	}
	ctx, cancel := context.WithTimeout(context.Background(), *patience)
	err := run(ctx)
	cancel()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	victim, err := os.FindProcess(*pid)
	if err != nil {
		return err
	}
	logs := &connectionLog{Handler: slog.NewTextHandler(os.Stderr, nil)}
	bus, err := rabbitmq.Dial(ctx, rabbitmq.Config{URLs: flag.Args(), Options: []warren.Option{warren.WithLogger(slog.New(logs))}})
	if err != nil {
		return err
	}
	defer bus.Close()
	if err := bus.Declare(ctx,
		warren.Exchange{Name: "failover"}, warren.Queue{Name: "failover"},
		warren.Binding{Exchange: "failover", Key: "job", Queue: "failover"},
	); err != nil {
		return err
	}
	l := &ledger{confirmed: make([]bool, *messages), handled: make([]bool, *messages)}
	if _, err := warren.Consume(ctx, bus, "failover", l.handle, warren.Concurrency(workers), warren.Retry(200*time.Millisecond, time.Second)); err != nil {
		return err
	}

	start := time.Now()
	var next atomic.Int64
	var wg sync.WaitGroup
	var killErr error
	for range publishers {
		wg.Go(func() {
			for n := int(next.Add(1) - 1); n < *messages; n = int(next.Add(1) - 1) {
				if n == *messages/2 {
					log.Printf("killing the node at message %d, with %d confirmed and not yet handled", n, l.outstanding())
					killErr = victim.Kill()
				}
				j := job{N: n}
				j.Due = time.Now().Add(j.delay())
				l.published(j, warren.Publish(ctx, bus, "failover", "job", j, warren.Delay(j.delay())))
			}
		})
	}
	wg.Wait()
	for l.outstanding() > 0 && ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
	if err := errors.Join(killErr, l.report(time.Since(start)), bus.Shutdown(ctx)); err != nil {
		return err
	}
	if logs.reconnects.Load() == 0 {
		return errors.New("the bus never reconnected, so the wrong node was killed")
	}
	return nil
}

func (l *ledger) report(took time.Duration) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	confirmed := len(l.confirmed) - l.refused
	fmt.Printf("confirmed    %d of %d, %d of them delayed\n", confirmed, len(l.confirmed), l.delayed)
	fmt.Printf("handled      %d of those, after %d retries\n", confirmed-l.owed, l.retried)
	fmt.Printf("lost         %d\nrepeated     %d\nearly        %d\n", l.owed, l.repeats, l.early)
	fmt.Printf("longest gap  %v\ntook         %v\n", l.longestGap.Round(time.Millisecond), took.Round(time.Millisecond))
	if l.owed+l.early+l.refused > 0 {
		return errors.New("messages were lost, early or refused")
	}
	return nil
}
