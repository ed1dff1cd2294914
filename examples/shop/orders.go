package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"net/http"
	"strconv"

	"github.com/warren/warren"
)

// Order is a row, and the body of the events about it.
type Order struct {
	ID                int64
	Customer, Product string
	State             string // placed, and then paid or cancelled
}

// announce publishes o's state if and only if tx commits. With the ID, a queue that has
// DedupeFor drops the copy that a crash may bring. The group keeps a customer's events in order.
func (s *shop) announce(ctx context.Context, tx *sql.Tx, o Order) error {
	return warren.Publish(ctx, s.outbox.In(tx), "shop", "order."+o.State, o,
		warren.ID(fmt.Sprint(o.ID, "-", o.State)), warren.KeepFirst(), warren.Group(o.Customer))
}

func (s *shop) place(r *http.Request) (any, error) {
	ctx, o := r.Context(), Order{Customer: r.FormValue("customer"), Product: r.FormValue("product"), State: "placed"}
	if o.Customer == "" || len(o.Customer) > 100 {
		return nil, refusal{errors.New("a customer's name has 1 to 100 bytes")}
	}
	err := s.inTransaction(ctx, func(tx *sql.Tx) error {
		err := tx.QueryRowContext(ctx, "INSERT INTO orders (customer, product, state) VALUES (?, ?, ?) RETURNING id", o.Customer, o.Product, o.State).Scan(&o.ID)
		if err != nil {
			return err
		}
		if err := s.announce(ctx, tx, o); err != nil {
			return err
		}
		if err := warren.Publish(ctx, s.outbox.In(tx), "", "timeouts", o.ID, warren.Delay(*payWithin), warren.ID(fmt.Sprint(o.ID))); err != nil {
			return err
		}
		// If this fails, both messages go with the order.
		err = tx.QueryRowContext(ctx, "UPDATE products SET stock = stock - 1 WHERE name = ? AND stock > 0 RETURNING stock", o.Product).Scan(new(int))
		if errors.Is(err, sql.ErrNoRows) {
			return refusal{fmt.Errorf("%q is out of stock", o.Product)}
		}
		return err
	})
	return o.ID, err
}

var errNotOpen = refusal{errors.New("no such order is waiting for payment")}

// conclude gives an order its last state. Of a payment and a timeout, the first wins.
func (s *shop) conclude(ctx context.Context, id int64, state string) error {
	return s.inTransaction(ctx, func(tx *sql.Tx) error {
		o := Order{ID: id, State: state}
		err := tx.QueryRowContext(ctx, "UPDATE orders SET state = ? WHERE id = ? AND state = 'placed' RETURNING customer, product", state, id).Scan(&o.Customer, &o.Product)
		if errors.Is(err, sql.ErrNoRows) {
			return errNotOpen
		}
		if err == nil && state == "cancelled" {
			_, err = tx.ExecContext(ctx, "UPDATE products SET stock = stock + 1 WHERE name = ?", o.Product)
		}
		if err != nil {
			return err
		}
		return s.announce(ctx, tx, o)
	})
}

func (s *shop) pay(r *http.Request) (any, error) {
	id, err := strconv.ParseInt(r.PathValue("id"), 10, 64)
	if err != nil {
		return nil, errNotOpen
	}
	if err := s.conclude(r.Context(), id, "paid"); err != nil {
		return nil, err
	}
	_, _ = s.broker.Cancel(r.Context(), "timeouts", fmt.Sprint(id)) // it only saves room: a timeout that stays finds the order paid
	return "paid", nil
}

func (s *shop) cancelUnpaid(ctx context.Context, m warren.Message[int64]) error {
	if err := s.conclude(ctx, m.Body, "cancelled"); !errors.Is(err, errNotOpen) {
		return err
	}
	return nil
}

// sendReceipt stands for a mail service that takes ten a second.
func sendReceipt(_ context.Context, m warren.Message[Order]) error {
	log.Printf("receipt to %q for order %d", m.Body.Customer, m.Body.ID)
	return nil
}
