package definitions_test

import (
	"context"
	"fmt"
	"log"

	"github.com/warren/warren"
	"github.com/warren/warren/definitions"
)

func ExampleLoadFile() {
	ctx := context.Background()
	b := warren.New()
	defer b.Close()

	skipped, err := definitions.LoadFile(ctx, b, "testdata/shop.json", definitions.VirtualHost("shop"))
	if err != nil {
		log.Fatal(err)
	}
	for _, s := range skipped {
		fmt.Println("skipped", s)
	}
	if err := warren.Publish(ctx, b, "events", "order.placed", 7); err != nil {
		log.Fatal(err)
	}
	fmt.Println("orders:", b.Stats().Queues["orders"].Ready)
	// Output:
	// skipped key "target-group-size" of policy "patient": it has no effect in warren
	// orders: 1
}
