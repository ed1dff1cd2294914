package warren_test

import (
	"context"
	"encoding/xml"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/warren/warren"
)

func ExampleBroker_Stats() {
	ctx, b := context.Background(), warren.New()
	defer b.Close()
	fatalIf(b.Declare(ctx, warren.Queue{Name: "jobs"}))
	fatalIf(warren.Publish(ctx, b, "", "jobs", "now"))
	fatalIf(warren.Publish(ctx, b, "", "jobs", "later", warren.Delay(time.Hour)))

	jobs := b.Stats().Queues["jobs"]
	fmt.Println(jobs.Ready, "ready,", jobs.Delayed, "delayed; behind:", time.Since(jobs.Oldest) > time.Minute)
	// Output: 1 ready, 1 delayed; behind: false
}

func ExampleBroker_Peek() {
	ctx, b := context.Background(), warren.New()
	defer b.Close()
	fatalIf(b.Declare(ctx, warren.Queue{Name: "reminders"}))
	for _, wait := range []time.Duration{48 * time.Hour, 24 * time.Hour} {
		fatalIf(warren.Publish(ctx, b, "", "reminders", "renew", warren.Delay(wait)))
	}

	waiting, err := b.Peek("reminders", 10)
	fatalIf(err)
	for _, m := range waiting {
		fmt.Println(m.Body, "in", time.Until(m.Due()).Round(time.Hour))
	}
	// Output:
	// renew in 24h0m0s
	// renew in 48h0m0s
}

func ExampleBroker_Purge() {
	ctx, b := context.Background(), warren.New()
	defer b.Close()
	fatalIf(b.Declare(ctx, warren.Queue{Name: "mail"}))
	fatalIf(warren.Publish(ctx, b, "", "mail", "ready"))
	fatalIf(warren.Publish(ctx, b, "", "mail", "delayed", warren.Delay(time.Hour)))

	fmt.Println(b.Purge(ctx, "mail"))
	// Output: 2 <nil>
}

func ExampleBroker_Pause() {
	ctx, b := context.Background(), warren.New()
	defer b.Close()
	fatalIf(b.Declare(ctx, warren.Queue{Name: "sms"}))
	fatalIf(b.Pause(ctx, "sms"))
	fatalIf(warren.Publish(ctx, b, "", "sms", "hello"))

	_, err := warren.Get[string](ctx, b, "sms")
	fmt.Println(err)
	fatalIf(b.Resume(ctx, "sms"))
	fmt.Println(awaitNext[string](b, "sms").Body)
	// Output:
	// warren: queue "sms": queue is empty
	// hello
}

func ExampleBroker_Update() {
	ctx, b := context.Background(), warren.New()
	defer b.Close()
	uploads := warren.Queue{Name: "uploads", MaxLength: 1}
	fatalIf(b.Declare(ctx, uploads))
	fatalIf(warren.Publish(ctx, b, "", "uploads", "a.png"))

	uploads.MaxLength = 100
	fatalIf(b.Update(ctx, uploads))
	fatalIf(warren.Publish(ctx, b, "", "uploads", "b.png"))
	printWaiting(b, "uploads")
	// Output: uploads [a.png b.png]
}

func ExampleBroker_Redrive() {
	ctx, b := context.Background(), warren.New()
	defer b.Close()
	fatalIf(b.Declare(ctx, warren.Queue{Name: "jobs", DeadLetter: warren.Route{Key: "dead"}}, warren.Queue{Name: "dead"}))
	fatalIf(warren.Publish(ctx, b, "", "jobs", "resize"))
	d, err := warren.Get[string](ctx, b, "jobs")
	fatalIf(err)
	fatalIf(d.Reject())
	fatalIf(b.Idle(ctx))
	printWaiting(b, "jobs", "dead")

	fmt.Println(b.Redrive(ctx, "dead"))
	printWaiting(b, "jobs", "dead")
	// Output:
	// jobs []
	// dead [resize]
	// 1 <nil>
	// jobs [resize]
	// dead []
}

// Idle follows the messages that handlers publish in turn.
func ExampleBroker_Idle() {
	ctx, b := context.Background(), warren.New()
	defer b.Close()

	countdown := warren.NewPublisher[int](b, "amq.direct", "countdown")
	_, err := warren.Subscribe(ctx, b, "amq.direct", "countdown", func(ctx context.Context, m warren.Message[int]) error {
		if fmt.Println(m.Body); m.Body == 1 {
			return nil
		}
		return countdown.Publish(ctx, m.Body-1)
	})
	fatalIf(err)
	fatalIf(countdown.Publish(ctx, 3))
	fatalIf(b.Idle(ctx))
	fmt.Println("idle")
	// Output:
	// 3
	// 2
	// 1
	// idle
}

// Shutdown finishes what is ready, and says what it could not.
func ExampleBroker_Shutdown() {
	ctx, b := context.Background(), warren.New()
	fatalIf(b.Declare(ctx, warren.Queue{Name: "chores"}))
	_, err := warren.Consume(ctx, b, "chores", func(_ context.Context, m warren.Message[string]) error {
		fmt.Println("did", m.Body)
		return nil
	})
	fatalIf(err)
	fatalIf(warren.Publish(ctx, b, "", "chores", "today's"))
	fatalIf(warren.Publish(ctx, b, "", "chores", "tomorrow's", warren.Delay(24*time.Hour)))

	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	fmt.Println(b.Shutdown(ctx))
	// Output:
	// did today's
	// warren: messages lost: 1 in queue "chores"
}

func ExampleHooks() {
	ctx, b := context.Background(), warren.New(warren.WithHooks(warren.Hooks{
		Publish: func(ctx context.Context, _ warren.Route, p *warren.Properties, next func(context.Context) error) error {
			p.Headers["request"] = "request-42"
			return next(ctx)
		},
		Handle: func(ctx context.Context, m warren.Message[any], next func(context.Context) error) error {
			err := next(ctx)
			fmt.Println("handled", m.Key(), "for", m.Header("request"), "with error", err)
			return err
		},
	}))
	defer b.Close()

	_, err := warren.Subscribe(ctx, b, "amq.topic", "#", func(context.Context, warren.Message[int]) error { return nil })
	fatalIf(err)
	fatalIf(warren.Publish(ctx, b, "amq.topic", "order.placed", 7))
	fatalIf(b.Idle(ctx))
	// Output: handled order.placed for request-42 with error <nil>
}

func ExampleWithLimits() {
	b := warren.New(warren.WithLimits(warren.Limits{MessageBytes: 1024}))
	defer b.Close()

	fmt.Println(warren.Publish(context.Background(), b, "amq.fanout", "", make([]byte, 2048)))
	// Output: warren: message is too large: 2048 bytes, and Limits.MessageBytes is 1024
}

func ExampleWithLogger() {
	timeless := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}
	b := warren.New(warren.WithLogger(slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: timeless}))))
	defer b.Close()

	fatalIf(warren.Publish(context.Background(), b, "amq.direct", "nobody", "hello"))
	// Output: level=WARN msg="warren: dropped a message that reached no queue; further drops at this exchange are only counted" exchange=amq.direct key=nobody
}

// A value is encoded only where it meets bytes, and then its type's name goes along.
func ExampleWithType() {
	type Order struct{ ID int }
	ctx, b := context.Background(), warren.New(warren.WithType[Order]("shop.order.v1"))
	defer b.Close()
	fatalIf(b.Declare(ctx, warren.Queue{Name: "export"}))

	fatalIf(warren.Publish(ctx, b, "", "export", Order{7}))
	m := awaitNext[[]byte](b, "export")
	fmt.Printf("%s %s\n", m.Header("x-warren-type"), m.Body)
	// Output: shop.order.v1 {"ID":7}
}

type xmlCodec struct{}

func (xmlCodec) ContentType() string                { return "application/xml" }
func (xmlCodec) Marshal(v any) ([]byte, error)      { return xml.Marshal(v) }
func (xmlCodec) Unmarshal(data []byte, v any) error { return xml.Unmarshal(data, v) }

func ExampleWithCodec() {
	type Order struct{ ID int }
	ctx, b := context.Background(), warren.New(warren.WithCodec(xmlCodec{}))
	defer b.Close()
	fatalIf(b.Declare(ctx, warren.Queue{Name: "import"}))

	fatalIf(warren.Publish(ctx, b, "", "import", []byte("<Order><ID>7</ID></Order>")))
	fmt.Printf("%+v\n", awaitNext[Order](b, "import").Body)
	// Output: {ID:7}
}
