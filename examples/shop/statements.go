package main

import (
	"context"
	"database/sql"
	"errors"
	"log"
	"time"

	"github.com/warren/warren"
)

// Statements is the nightly job, or what is left of it.
type Statements struct{ After string } // the last customer who has had one

// mailTime stands for the work on one statement.
const mailTime = 50 * time.Millisecond

// sendStatements may take hours, so at a shutdown it leaves the rest to the next run.
func (s *shop) sendStatements(ctx context.Context, m warren.Message[Statements]) error {
	for job := m.Body; ; {
		var orders int
		err := s.db.QueryRowContext(ctx, "SELECT customer, count(*) FROM orders WHERE customer > ? GROUP BY customer ORDER BY customer LIMIT 1", job.After).
			Scan(&job.After, &orders)
		if errors.Is(err, sql.ErrNoRows) {
			return nil
		}
		if err != nil {
			return err
		}
		log.Printf("statement to %q: %d orders", job.After, orders)
		select {
		case <-warren.Stopping(ctx):
			return warren.Publish(ctx, s.broker, "", m.Queue(), job)
		case <-time.After(mailTime):
		}
	}
}
