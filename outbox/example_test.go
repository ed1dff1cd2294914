package outbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	"github.com/warren/warren"
	"github.com/warren/warren/outbox"
)

type Order struct{ ID int }

// An order's event is published only if the order is saved.
func Example() {
	ctx, b := context.Background(), warren.New()
	defer b.Close()
	db, err := sql.Open("sqlite", ":memory:") // with the driver modernc.org/sqlite
	check(err)
	defer db.Close()
	db.SetMaxOpenConns(1)
	_, err = db.ExecContext(ctx, "CREATE TABLE orders (id INTEGER, total INTEGER CHECK (total > 0))")
	check(err)
	check(b.Declare(ctx, warren.Queue{Name: "placed"}))

	box, err := outbox.Open(ctx, db, outbox.SQLite, b)
	check(err)
	defer box.Close()

	place := func(id, total int) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		if err := warren.Publish(ctx, box.In(tx), "", "placed", Order{id}); err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, "INSERT INTO orders VALUES (?, ?)", id, total); err != nil {
			return err
		}
		return tx.Commit()
	}
	fmt.Println("order 1 saved:", place(1, -5) == nil)
	fmt.Println("order 2 saved:", place(2, 30) == nil)

	for d, err := range warren.Deliveries[Order](ctx, b, "placed") {
		check(err)
		fmt.Println("event for order", d.Body.ID)
		check(d.Ack())
		break
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
