package dbtest

import (
	"bytes"
	"context"
	"crypto/rand"
	"database/sql"
	"database/sql/driver"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite"

	"github.com/warren/warren"
	"github.com/warren/warren/outbox"
)

// The databases run on real time, so these tests cannot use testing/synctest.
const patience, tick = 60 * time.Second, 5 * time.Millisecond

// database is an empty one, for one test.
type database struct {
	Dialect     outbox.Dialect
	Driver, DSN string
}

var dialectNames = map[outbox.Dialect]string{outbox.SQLite: "SQLite", outbox.Postgres: "Postgres", outbox.MySQL: "MySQL"}

func newDatabase(t *testing.T, dialect outbox.Dialect) database {
	if dialect == outbox.SQLite {
		return database{dialect, "sqlite", "file:" + filepath.Join(t.TempDir(), "app.db") + "?_pragma=busy_timeout(30000)&_pragma=journal_mode(WAL)&_txlock=immediate"}
	}
	variable, name := "WARREN_TEST_"+strings.ToUpper(dialectNames[dialect]), "test_"+strings.ToLower(rand.Text())
	server := database{dialect, "mysql", os.Getenv(variable)}
	if server.DSN == "" {
		t.Skipf("%s is not set", variable)
	}
	own, kind, cascade := server, "DATABASE ", ""
	if dialect == outbox.Postgres {
		u, err := url.Parse(server.DSN)
		require.NoError(t, err)
		u.RawQuery += "&search_path=" + name
		server.Driver, own.Driver, own.DSN, kind, cascade = "pgx", "pgx", u.String(), "SCHEMA ", " CASCADE"
	} else {
		config, err := mysql.ParseDSN(server.DSN)
		require.NoError(t, err)
		config.DBName = name
		own.DSN = config.FormatDSN()
	}
	admin := server.connect(t)
	exec(t, admin, "CREATE "+kind+name)
	t.Cleanup(func() { exec(t, admin, "DROP "+kind+name+cascade) })
	return own
}

func (d database) connect(t *testing.T) *sql.DB {
	db, err := sql.Open(d.Driver, d.DSN)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	return db
}

// interceptor stands around each statement, and calls run to let it through.
type interceptor func(query string, run func() error) error

// intercept returns a pool whose statements go through around.
func (d database) intercept(t *testing.T, around interceptor) *sql.DB {
	if d.Dialect == outbox.MySQL {
		d.DSN += "?interpolateParams=true" // so that no statement is prepared
	}
	db := sql.OpenDB(connector{d.connect(t).Driver(), d.DSN, around})
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	return db
}

type connector struct {
	driver driver.Driver
	dsn    string
	around interceptor
}

func (c connector) Driver() driver.Driver { return c.driver }

func (c connector) Connect(context.Context) (driver.Conn, error) {
	inner, err := c.driver.Open(c.dsn)
	if err != nil {
		return nil, err
	}
	return conn{inner.(fullConn), c.around}, nil
}

type fullConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ExecerContext
	driver.QueryerContext
	driver.SessionResetter
}

type conn struct {
	fullConn
	around interceptor
}

func (c conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (result driver.Result, err error) {
	err = c.around(query, func() (err error) {
		result, err = c.fullConn.ExecContext(ctx, query, args)
		return err
	})
	return result, err
}

func (c conn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (rows driver.Rows, err error) {
	err = c.around(query, func() (err error) {
		rows, err = c.fullConn.QueryContext(ctx, query, args)
		return err
	})
	if err != nil && rows != nil {
		rows.Close()
	}
	return rows, err
}

func exec(t *testing.T, db *sql.DB, query string) {
	t.Helper()
	_, err := db.Exec(query)
	require.NoError(t, err)
}

// rig is a database, and a broker with the queue "jobs".
type rig struct {
	*testing.T
	database
	db  *sql.DB
	bus *warren.Broker
	log *logBuffer
}

func newRig(t *testing.T, d database, opts ...warren.Option) *rig {
	r := &rig{T: t, database: d, db: d.connect(t), log: new(logBuffer)}
	r.bus = r.newBroker(opts...)
	return r
}

func (r *rig) logger() warren.Option {
	return warren.WithLogger(slog.New(slog.NewTextHandler(r.log, nil)))
}

func (r *rig) newBroker(opts ...warren.Option) *warren.Broker {
	b := warren.New(append(opts, r.logger())...)
	r.Cleanup(func() { b.Close() })
	require.NoError(r, b.Declare(r.Context(), warren.Queue{Name: "jobs"}))
	return b
}

// on runs test on each of dialects, or on all.
func on(t *testing.T, test func(*rig), dialects ...outbox.Dialect) {
	t.Parallel()
	if dialects == nil {
		dialects = []outbox.Dialect{outbox.SQLite, outbox.Postgres, outbox.MySQL}
	}
	for _, dialect := range dialects {
		t.Run(dialectNames[dialect], func(t *testing.T) {
			t.Parallel()
			test(newRig(t, newDatabase(t, dialect)))
		})
	}
}

func (r *rig) open() *outbox.Outbox { return r.openOn(r.db, r.bus) }

func (r *rig) openOn(db *sql.DB, bus warren.Bus) *outbox.Outbox {
	o, err := outbox.Open(r.Context(), db, r.Dialect, bus)
	require.NoError(r, err)
	r.Cleanup(func() { o.Close() })
	return o
}

// writer is an outbox that does not relay.
func (r *rig) writer() *outbox.Outbox {
	o := r.open()
	require.NoError(r, o.Close())
	return o
}

func (r *rig) declare(defs ...warren.Definition) {
	require.NoError(r, r.bus.Declare(r.Context(), defs...))
}

func (r *rig) begin() *sql.Tx {
	tx, err := r.db.BeginTx(r.Context(), nil)
	require.NoError(r, err)
	return tx
}

// commit runs publish in a transaction.
func (r *rig) commit(o *outbox.Outbox, publish func(in warren.Bus)) {
	tx := r.begin()
	publish(o.In(tx))
	require.NoError(r, tx.Commit())
}

func (r *rig) send(in warren.Bus, queue string, n int, opts ...warren.PublishOption) {
	require.NoError(r, warren.Publish(r.Context(), in, "", queue, n, opts...))
}

// fill commits the numbers below n for queue.
func (r *rig) fill(o *outbox.Outbox, queue string, n int, opts ...warren.PublishOption) {
	r.commit(o, func(in warren.Bus) {
		for i := range n {
			r.send(in, queue, i, opts...)
		}
	})
}

func (r *rig) count(where string) (n int) {
	assert.NoError(r, r.db.QueryRow("SELECT count(*) FROM warren_outbox WHERE "+where).Scan(&n))
	return n
}

// awaitRows waits until the table has n rows, all of them held.
func (r *rig) awaitRows(n int) {
	r.Helper()
	r.await(func() bool { return r.count("hold = 0") == 0 && r.count("1 = 1") == n })
}

func (r *rig) await(condition func() bool) {
	r.Helper()
	require.Eventually(r, condition, patience, tick, "the log:\n%v", r.log)
}

// take empties a queue.
func (r *rig) take(bus warren.Bus, queue string) (all []int) {
	for {
		d, err := warren.Get[int](r.Context(), bus, queue)
		if err != nil {
			require.ErrorIs(r, err, warren.ErrEmpty)
			return all
		}
		require.NoError(r, d.Ack())
		all = append(all, d.Body)
	}
}

// next waits for a message.
func next[T any](r *rig, bus warren.Bus, queue string) (d warren.Delivery[T]) {
	r.Helper()
	r.await(func() bool {
		var err error
		d, err = warren.Get[T](r.Context(), bus, queue)
		return err == nil
	})
	require.NoError(r, d.Ack())
	return d
}

func below(n int) []int {
	all := make([]int, n)
	for i := range all {
		all[i] = i
	}
	return all
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *logBuffer) count(text string) int { return strings.Count(l.String(), text) }
