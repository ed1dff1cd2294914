// Package outbox publishes a message if and only if a database transaction
// commits. Publish writes a row in the transaction, and a relay moves committed
// rows to a bus. It works on SQLite, PostgreSQL and MySQL through database/sql,
// and imports no driver. docs/outbox.md is the manual.
package outbox

import (
	"context"
	"database/sql"
	"sync"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/message"
)

// Outbox relays each committed message at least once. Messages arrive in the
// order of their transaction, and before those of any that began after it
// committed. One that the bus refuses stays in the table, is logged and is tried
// again, while its [warren.Group] waits behind it.
//
// An Outbox is safe for concurrent use.
type Outbox struct {
	bus     bridge.Outlet
	table   *table
	commits *commits

	stop    context.CancelFunc
	running sync.WaitGroup
	err     error // the relay's, once it has ended
}

// Open creates the tables warren_outbox and warren_outbox_relay if they are absent,
// and relays to bus until the Outbox or the bus closes. ctx bounds only the opening.
// Processes that open the same table take turns, and each relays to its own bus.
func Open(ctx context.Context, db *sql.DB, dialect Dialect, bus warren.Bus) (*Outbox, error) {
	if db == nil {
		return nil, errs.BadArgument("db", "it is nil")
	}
	words, known := dialects[dialect]
	if !known {
		return nil, errs.BadArgument("dialect", "%d is not SQLite, Postgres or MySQL", dialect)
	}
	outlet, err := bridge.Root.Outlet(bus)
	if err != nil {
		return nil, err
	}
	t := &table{db: db, vocabulary: words}
	if err := t.open(ctx, outlet.Logger()); err != nil {
		return nil, errs.Errorf("opening the outbox on %s: %w", words.name, err)
	}
	o := &Outbox{bus: outlet, table: t, commits: newCommits()}
	ctx, o.stop = context.WithCancel(context.Background())
	o.running.Go(func() { o.err = newRelay(t, outlet, o.commits.ended).run(ctx) })
	o.running.Go(func() { o.commits.watch(ctx) })
	o.running.Go(func() {
		select {
		case <-outlet.Done():
			o.stop()
		case <-ctx.Done():
		}
	})
	return o, nil
}

// Execer runs a statement in a transaction. A *sql.Tx is one, and so are the
// types that sqlx, sqlc and GORM keep it in.
type Execer interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// In returns a bus for tx, which belongs to the database that o was opened on.
// A publish on it runs the hooks and the codec of o's bus, and writes the message
// with its options as a row. A Delay starts then, not when the row is relayed.
// Anything but publishing is [errors.ErrUnsupported].
func (o *Outbox) In(tx Execer) warren.Bus {
	return o.bus.Divert(func(ctx context.Context, p *message.Publishing) error {
		if sqlTx, ok := tx.(*sql.Tx); tx == nil || ok && sqlTx == nil {
			return errs.BadArgument("tx", "it is nil")
		}
		if err := o.table.insert(ctx, tx, p); err != nil {
			return errs.Errorf("writing to the outbox: %w", err)
		}
		o.commits.expect(tx)
		return nil
	}).(warren.Bus)
}

// Close stops the relay, and leaves the database and the bus open. Rows that are
// left or written later wait for the next Open, or for another process.
//
// It gives messages that are on their way a few seconds. An error says that some
// were published but are still in the table, and so will be published again.
func (o *Outbox) Close() error {
	o.stop()
	o.running.Wait()
	return o.err
}
