package warren_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/warren/warren"
)

func ExampleBackoff() {
	ctx, b, done := context.Background(), warren.New(warren.WithLogger(slog.New(slog.DiscardHandler))), make(chan struct{})
	defer b.Close()
	fatalIf(b.Declare(ctx, warren.Queue{Name: "webhooks"}))

	_, err := warren.Consume(ctx, b, "webhooks", func(_ context.Context, m warren.Message[string]) error {
		fmt.Println("attempt", m.Attempt())
		if m.Attempt() < 3 {
			return errors.New("connection refused") // waits 5 to 10 ms, then 10 to 20
		}
		close(done)
		return nil
	}, warren.Backoff(10, 10*time.Millisecond, time.Hour))
	fatalIf(err)
	fatalIf(warren.Publish(ctx, b, "", "webhooks", "order.paid"))
	<-done
	// Output:
	// attempt 1
	// attempt 2
	// attempt 3
}

func ExampleRetryAfter() {
	ctx, b := context.Background(), warren.New(warren.WithLogger(slog.New(slog.DiscardHandler)))
	defer b.Close()
	fatalIf(b.Declare(ctx, warren.Queue{Name: "webhooks"}))

	_, err := warren.Consume(ctx, b, "webhooks", func(context.Context, warren.Message[string]) error {
		return warren.RetryAfter(2*time.Hour, errors.New("429 Too Many Requests"))
	})
	fatalIf(err)
	fatalIf(warren.Publish(ctx, b, "", "webhooks", "order.paid"))
	fatalIf(b.Idle(ctx))

	waiting, err := b.Peek("webhooks", 1)
	fatalIf(err)
	fmt.Println("attempt", waiting[0].Attempt(), "in", time.Until(waiting[0].Due()).Round(time.Hour))
	// Output: attempt 2 in 2h0m0s
}

func ExampleStopping() {
	ctx, b, started := context.Background(), warren.New(), make(chan struct{})
	defer b.Close()
	fatalIf(b.Declare(ctx, warren.Queue{Name: "imports"}))

	importer, err := warren.Consume(ctx, b, "imports", func(ctx context.Context, m warren.Message[int]) error {
		close(started)
		for row := m.Body; ; row++ {
			select {
			case <-warren.Stopping(ctx):
				return warren.Publish(ctx, b, "", "imports", row)
			case <-time.After(time.Hour): // the work on one row
			}
		}
	})
	fatalIf(err)
	fatalIf(warren.Publish(ctx, b, "", "imports", 500))
	<-started
	fatalIf(importer.Stop(ctx))

	rest, err := warren.Get[int](ctx, b, "imports")
	fatalIf(err)
	fmt.Println("resume at row", rest.Body)
	fatalIf(rest.Ack())
	// Output: resume at row 500
}

func ExampleBatch() {
	ctx, b := context.Background(), warren.New() // it pays with disk.Open and rabbitmq.Dial
	defer b.Close()
	fatalIf(b.Declare(ctx, warren.Queue{Name: "rows"}))

	fatalIf(warren.Batch(ctx, b, func(batch warren.Bus) error {
		for row := range 1000 {
			if err := warren.Publish(ctx, batch, "", "rows", row); err != nil {
				return err
			}
		}
		return nil
	}))
	fmt.Println(b.Stats().Queues["rows"].Ready, "confirmed")
	// Output: 1000 confirmed
}
