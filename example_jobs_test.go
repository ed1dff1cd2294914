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

func ExampleConsumeBatch() {
	ctx, b := context.Background(), warren.New(warren.WithLogger(slog.New(slog.DiscardHandler)))
	fatalIf(b.Declare(ctx, warren.Queue{Name: "rows"}))
	for _, row := range []int{1, 2, 3, -4, 5, 6} {
		fatalIf(warren.Publish(ctx, b, "", "rows", row))
	}

	_, err := warren.ConsumeBatch(ctx, b, "rows", 4, time.Minute, func(_ context.Context, batch []warren.Message[int]) error {
		var rows []int
		for _, m := range batch {
			if m.Body < 0 {
				return warren.Reject(errors.New("negative")) // it counts once this row is alone
			}
			rows = append(rows, m.Body)
		}
		fmt.Println("inserted", rows)
		return nil
	})
	fatalIf(err)
	fatalIf(b.Idle(ctx))
	fmt.Println("shutting down")
	fatalIf(b.Shutdown(ctx))
	// Output:
	// inserted [1 2]
	// inserted [3]
	// shutting down
	// inserted [5 6]
}

func ExampleSchedule() {
	ctx, b := context.Background(), warren.New()
	defer b.Close()
	fatalIf(b.Declare(ctx, warren.Queue{Name: "reports"}))

	const period = 20 * time.Millisecond
	stop, err := warren.Schedule(ctx, b, "sales report", warren.Every(period), warren.Route{Key: "reports"}, "sales")
	fatalIf(err)
	defer stop()

	for d, err := range warren.Deliveries[string](ctx, b, "reports") {
		fatalIf(err)
		fmt.Println(d.Body, "is due on the dot:", d.Due().Equal(d.Due().Truncate(period)))
		fatalIf(d.Ack())
		break
	}
	// Output: sales is due on the dot: true
}

func ExampleEvery() {
	after := time.Date(2030, time.May, 1, 9, 41, 0, 0, time.UTC)
	fmt.Println(warren.Every(15 * time.Minute).Next(after))
	// Output: 2030-05-01 09:45:00 +0000 UTC
}
