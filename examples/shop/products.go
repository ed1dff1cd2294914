package main

import (
	"context"
	"database/sql"
	"encoding/csv"
	"fmt"
	"io"
	"net/http"
	"strconv"

	"github.com/warren/warren"
)

// Product is one line of an import.
type Product struct {
	Name  string
	Stock int
}

// importProducts queues lines of "name,stock", however many, and answers once all are on disk.
func (s *shop) importProducts(r *http.Request) (any, error) {
	ctx, lines, queued := r.Context(), csv.NewReader(r.Body), 0
	lines.FieldsPerRecord = 2
	err := warren.Batch(ctx, s.broker, func(batch warren.Bus) error {
		for ; ; queued++ {
			p, err := readProduct(lines)
			if err == io.EOF {
				return nil
			}
			if err != nil {
				return refusal{fmt.Errorf("after %d products: %w", queued, err)}
			}
			if err := warren.Publish(ctx, batch, "", "products", p); err != nil {
				return err
			}
		}
	})
	return queued, err
}

func readProduct(lines *csv.Reader) (Product, error) {
	fields, err := lines.Read()
	if err != nil {
		return Product{}, err
	}
	stock, err := strconv.Atoi(fields[1])
	return Product{fields[0], stock}, err
}

// storeProducts stores all or none. A line that the database refuses, as for a negative
// stock, ends up alone, and is retried and dead-lettered while the others go in.
func (s *shop) storeProducts(ctx context.Context, batch []warren.Message[Product]) error {
	return s.inTransaction(ctx, func(tx *sql.Tx) error {
		for _, m := range batch {
			if _, err := tx.ExecContext(ctx, "REPLACE INTO products (name, stock) VALUES (?, ?)", m.Body.Name, m.Body.Stock); err != nil {
				return err
			}
		}
		return nil
	})
}
