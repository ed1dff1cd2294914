package warren_test

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/warren/warren"
)

func ExampleBroker_Declare() {
	ctx, b := context.Background(), warren.New()
	defer b.Close()
	fatalIf(b.Declare(ctx, warren.Queue{Name: "jobs", MaxLength: 100}))

	fmt.Println(b.Declare(ctx, warren.Queue{Name: "jobs", MaxLength: 100}))
	fmt.Println(b.Declare(ctx, warren.Queue{Name: "jobs", MaxLength: 5}))
	// Output:
	// <nil>
	// warren: queue "jobs": already declared differently: MaxLength is 100, not 5; use the same value, or change it with Broker.Update or Broker.Apply, which keep the messages
}

func ExampleBroker_Delete() {
	ctx, b := context.Background(), warren.New()
	defer b.Close()
	binding := warren.Binding{Exchange: "amq.fanout", Queue: "audit"}
	fatalIf(b.Declare(ctx, warren.Queue{Name: "audit"}, binding))

	fatalIf(warren.Publish(ctx, b, "amq.fanout", "", "while bound"))
	fatalIf(b.Delete(ctx, binding))
	fmt.Println(warren.Publish(ctx, b, "amq.fanout", "", "afterwards", warren.Mandatory()))
	printWaiting(b, "audit")
	// Output:
	// warren: exchange "amq.fanout": no route for key ""
	// audit [while bound]
}

func ExampleBroker_Topology() {
	ctx, b := context.Background(), warren.New()
	defer b.Close()
	fatalIf(b.Declare(ctx,
		warren.Binding{Exchange: "shop", Key: "paid", Queue: "billing"},
		warren.Queue{Name: "billing"},
		warren.Exchange{Name: "shop"},
	))

	for _, def := range b.Topology() {
		switch d := def.(type) {
		case warren.Exchange:
			fmt.Println("exchange", d.Name, d.Kind)
		case warren.Queue:
			fmt.Println("queue", d.Name)
		case warren.Binding:
			fmt.Println("binding", d.Exchange, d.Key, d.Queue)
		}
	}
	// Output:
	// exchange shop direct
	// queue billing
	// binding shop paid billing
}

func ExampleExchange_direct() {
	ctx, b := context.Background(), warren.New()
	defer b.Close()
	fatalIf(b.Declare(ctx,
		warren.Exchange{Name: "logs", Kind: warren.Direct},
		warren.Queue{Name: "pager"}, warren.Binding{Exchange: "logs", Key: "error", Queue: "pager"},
		warren.Queue{Name: "file"}, warren.Binding{Exchange: "logs", Key: "info", Queue: "file"},
	))

	fatalIf(warren.Publish(ctx, b, "logs", "info", "started"))
	fatalIf(warren.Publish(ctx, b, "logs", "error", "crashed"))
	printWaiting(b, "pager", "file")
	// Output:
	// pager [crashed]
	// file [started]
}

func ExampleExchange_fanout() {
	ctx, b := context.Background(), warren.New()
	defer b.Close()
	fatalIf(b.Declare(ctx,
		warren.Exchange{Name: "signups", Kind: warren.Fanout},
		warren.Queue{Name: "mail"}, warren.Binding{Exchange: "signups", Queue: "mail"},
		warren.Queue{Name: "billing"}, warren.Binding{Exchange: "signups", Queue: "billing"},
	))

	fatalIf(warren.Publish(ctx, b, "signups", "", "user-1"))
	printWaiting(b, "mail", "billing")
	// Output:
	// mail [user-1]
	// billing [user-1]
}

// In a pattern * is one word, and # is any number of them.
func ExampleExchange_topic() {
	ctx, b := context.Background(), warren.New()
	defer b.Close()
	fatalIf(b.Declare(ctx,
		warren.Exchange{Name: "shop", Kind: warren.Topic},
		warren.Queue{Name: "orders"}, warren.Binding{Exchange: "shop", Key: "order.*", Queue: "orders"},
		warren.Queue{Name: "europe"}, warren.Binding{Exchange: "shop", Key: "#.eu", Queue: "europe"},
	))

	for _, key := range []string{"order.us", "order.eu", "order.refund.eu"} {
		fatalIf(warren.Publish(ctx, b, "shop", key, key))
	}
	printWaiting(b, "orders", "europe")
	// Output:
	// orders [order.us order.eu]
	// europe [order.eu order.refund.eu]
}

func ExampleExchange_headers() {
	ctx, b := context.Background(), warren.New()
	defer b.Close()
	fatalIf(b.Declare(ctx,
		warren.Exchange{Name: "print", Kind: warren.Headers},
		warren.Queue{Name: "all"}, warren.Queue{Name: "any"},
		warren.Binding{Exchange: "print", Queue: "all", Args: map[string]any{"size": "A3", "duplex": true}},
		warren.Binding{Exchange: "print", Queue: "any", Args: map[string]any{"size": "A3", "duplex": true, "x-match": "any"}},
	))

	a3 := warren.NewPublisher[string](b, "print", "", warren.Header("size", "A3"))
	fatalIf(a3.Publish(ctx, "poster"))
	fatalIf(a3.Publish(ctx, "map", warren.Header("duplex", true)))
	printWaiting(b, "all", "any")
	// Output:
	// all [map]
	// any [poster map]
}

// One key always goes to the same queue. A binding's Key is its weight.
func ExampleExchange_consistentHash() {
	ctx, b := context.Background(), warren.New()
	defer b.Close()
	fatalIf(b.Declare(ctx,
		warren.Exchange{Name: "colors", Kind: warren.ConsistentHash},
		warren.Queue{Name: "shard-a"}, warren.Binding{Exchange: "colors", Key: "1", Queue: "shard-a"},
		warren.Queue{Name: "shard-b"}, warren.Binding{Exchange: "colors", Key: "1", Queue: "shard-b"},
	))

	for _, color := range []string{"red", "green", "blue", "red", "green", "blue"} {
		fatalIf(warren.Publish(ctx, b, "colors", color, color))
	}
	printWaiting(b, "shard-a", "shard-b")
	// Output:
	// shard-a [green green]
	// shard-b [red blue red blue]
}

// An alternate exchange gets what no binding matches, with its key unchanged.
func ExampleExchange_alternate() {
	ctx, b := context.Background(), warren.New()
	defer b.Close()
	fatalIf(b.Declare(ctx,
		warren.Exchange{Name: "shop", Alternate: "unmatched"},
		warren.Exchange{Name: "unmatched", Kind: warren.Fanout},
		warren.Queue{Name: "strays"}, warren.Binding{Exchange: "unmatched", Queue: "strays"},
	))

	fatalIf(warren.Publish(ctx, b, "shop", "no-such-key", "order-7"))
	m := awaitNext[string](b, "strays")
	fmt.Println(m.Body, m.Exchange(), m.Key())
	// Output: order-7 shop no-such-key
}

func ExampleBinding_toExchange() {
	ctx, b := context.Background(), warren.New()
	defer b.Close()
	fatalIf(b.Declare(ctx,
		warren.Exchange{Name: "shop", Kind: warren.Topic},
		warren.Exchange{Name: "money", Kind: warren.Fanout, Internal: true},
		warren.Binding{Exchange: "shop", Key: "*.paid", ToExchange: "money"},
		warren.Queue{Name: "ledger"}, warren.Binding{Exchange: "money", Queue: "ledger"},
	))

	fatalIf(warren.Publish(ctx, b, "shop", "order.paid", "order-7"))
	printWaiting(b, "ledger")
	// Output: ledger [order-7]
}

func ExampleMandatory() {
	ctx, b := context.Background(), warren.New()
	defer b.Close()

	err := warren.Publish(ctx, b, "amq.topic", "order.placed", "order-7", warren.Mandatory())
	fmt.Println(errors.Is(err, warren.ErrUnroutable))
	fmt.Println(err)
	// Output:
	// true
	// warren: exchange "amq.topic": no route for key "order.placed"
}

func ExampleBroker_Explain() {
	ctx, b := context.Background(), warren.New()
	defer b.Close()
	fatalIf(b.Declare(ctx,
		warren.Exchange{Name: "shop", Alternate: "amq.topic"},
		warren.Queue{Name: "strays"}, warren.Binding{Exchange: "amq.topic", Key: "order.#", Queue: "strays"},
	))

	why, err := b.Explain("shop", "order.placed")
	fatalIf(err)
	fmt.Println(why.Queues)
	fmt.Println(strings.Join(why.Steps, "\n"))
	// Output:
	// [strays]
	// exchange "shop" has no binding that matches the message with key "order.placed", so it goes to the alternate exchange "amq.topic"
	// exchange "amq.topic": the binding "order.#" matches and leads to queue "strays"
}
