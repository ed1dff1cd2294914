// Shop is a small back end on SQLite, with warren for all that happens outside a
// request: order timeouts, webhooks, receipts, an import and a nightly job. Kill it at
// any point and start it again, and it carries on.
//
//	go run . -pay-within 20s
//	curl localhost:8080/products --data-binary $'tea,5\ncake,-1\njam,2'
//	curl localhost:8080/orders -d customer=ann -d product=tea
//	curl localhost:8080/orders/1/payment -X POST
//	curl localhost:8080/health
//
// It has no logins, so it listens on loopback.
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/robfig/cron/v3"
	_ "modernc.org/sqlite" // registers the driver

	"github.com/warren/warren"
	"github.com/warren/warren/disk"
	"github.com/warren/warren/outbox"
)

var (
	data       = flag.String("data", "shop-data", "the `directory` for the database and the broker")
	address    = flag.String("listen", "127.0.0.1:8080", "the `address` to serve HTTP on")
	webhookURL = flag.String("webhook", "", "the `URL` to post customers' events to; without one they are logged")
	payWithin  = flag.Duration("pay-within", 30*time.Minute, "how long a customer has to pay")
	nightly    = flag.String("statements", "CRON_TZ=UTC 0 4 * * *", "when statements go out, as a cron `expression`")
)

const schema = `
CREATE TABLE IF NOT EXISTS products (name TEXT PRIMARY KEY, stock INTEGER NOT NULL CHECK (stock >= 0));
CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, customer TEXT NOT NULL, product TEXT NOT NULL, state TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS orders_by_customer ON orders (customer);`

var toDead = warren.Route{Key: "dead"}

// topology is this release's. Apply brings the broker in line with it, whatever the last release had.
var topology = []warren.Definition{
	warren.Exchange{Name: "shop", Kind: warren.Topic},
	warren.Queue{Name: "webhooks", DeadLetter: toDead, DedupeFor: 24 * time.Hour},
	warren.Binding{Exchange: "shop", Key: "order.*", Queue: "webhooks"},
	warren.Queue{Name: "receipts", DeadLetter: toDead, DedupeFor: 24 * time.Hour},
	warren.Binding{Exchange: "shop", Key: "order.paid", Queue: "receipts"},
	warren.Queue{Name: "timeouts"},
	warren.Queue{Name: "products", DeadLetter: toDead},
	warren.Queue{Name: "statements"},
	warren.Queue{Name: "dead"},
}

type shop struct {
	db     *sql.DB
	broker *warren.Broker
	outbox *outbox.Outbox
}

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	if stop(); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	if err := os.MkdirAll(*data, 0o700); err != nil {
		return err
	}
	var s shop
	if s.db, err = sql.Open("sqlite", filepath.Join(*data, "shop.db")+"?_pragma=journal_mode(WAL)"); err != nil {
		return err
	}
	defer s.db.Close()
	s.db.SetMaxOpenConns(1) // SQLite has one writer
	if _, err := s.db.ExecContext(ctx, schema); err != nil {
		return err
	}

	if s.broker, err = disk.Open(filepath.Join(*data, "warren.db")); err != nil {
		return err
	}
	defer s.broker.Close()
	leftover, err := s.broker.Apply(ctx, topology...)
	if err != nil {
		return err
	}
	for _, definition := range leftover {
		if q, ok := definition.(warren.Queue); ok {
			log.Printf("queue %s is no longer used", q.Name)
		}
	}
	if s.outbox, err = outbox.Open(ctx, s.db, outbox.SQLite, s.broker); err != nil {
		return err
	}
	defer s.outbox.Close()

	if err := s.startJobs(ctx); err != nil {
		return err
	}
	return s.serve(ctx)
}

func (s *shop) startJobs(ctx context.Context) error {
	b := s.broker
	when, err := cron.ParseStandard(*nightly)
	if err != nil {
		return fmt.Errorf("-statements: %w", err)
	}
	_, statementsDue := warren.Schedule(ctx, b, "statements", when, warren.Route{Key: "statements"}, Statements{})
	_, statements := warren.Consume(ctx, b, "statements", s.sendStatements)
	_, timeouts := warren.Consume(ctx, b, "timeouts", s.cancelUnpaid)
	_, products := warren.ConsumeBatch(ctx, b, "products", 500, 100*time.Millisecond, s.storeProducts)
	_, receipts := warren.Consume(ctx, b, "receipts", sendReceipt, warren.Rate(10, time.Second))
	_, webhooks := warren.Consume(ctx, b, "webhooks", postEvent,
		warren.Concurrency(8), warren.Timeout(10*time.Second), warren.RatePerGroup(20, time.Second), warren.Backoff(12, time.Second, time.Hour))
	return errors.Join(statementsDue, statements, timeouts, products, receipts, webhooks)
}

// serve runs until ctx ends, and then lets requests and handlers finish.
func (s *shop) serve(ctx context.Context) error {
	mux := http.NewServeMux()
	mux.Handle("POST /products", endpoint(s.importProducts))
	mux.Handle("POST /orders", endpoint(s.place))
	mux.Handle("POST /orders/{id}/payment", endpoint(s.pay))
	mux.Handle("POST /redrive", endpoint(func(r *http.Request) (any, error) { return s.broker.Redrive(r.Context(), "dead") }))
	mux.Handle("GET /health", endpoint(s.health))
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		return err
	}
	log.Printf("listening on http://%s", listener.Addr())
	server := &http.Server{Handler: http.NewCrossOriginProtection().Handler(mux), ReadHeaderTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err = <-failed:
	case <-ctx.Done():
	}

	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 15*time.Second)
	defer cancel()
	return errors.Join(err, server.Shutdown(grace), s.outbox.Close(), s.broker.Shutdown(grace))
}

func (s *shop) health(*http.Request) (any, error) {
	if oldest := s.broker.Stats().Queues["receipts"].Oldest; !oldest.IsZero() && time.Since(oldest) > 10*time.Minute {
		return nil, fmt.Errorf("a receipt has waited since %v", oldest)
	}
	return "ok", s.broker.Err()
}

// refusal is an error that is the client's.
type refusal struct{ error }

// endpoint answers with a line of text.
type endpoint func(*http.Request) (any, error)

func (e endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch answer, err := e(r); {
	case errors.As(err, new(refusal)):
		http.Error(w, err.Error(), http.StatusUnprocessableEntity)
	case err != nil:
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	default:
		fmt.Fprintln(w, answer)
	}
}

func (s *shop) inTransaction(ctx context.Context, work func(*sql.Tx) error) error {
	tx, err := s.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // it fails after a commit
	if err := work(tx); err != nil {
		return err
	}
	return tx.Commit()
}
