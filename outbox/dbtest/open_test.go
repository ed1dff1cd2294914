package dbtest

import (
	"database/sql"
	"errors"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/warren/warren"
	"github.com/warren/warren/outbox"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func (r *rig) openError(db *sql.DB, dialect outbox.Dialect, bus warren.Bus) error {
	o, err := outbox.Open(r.Context(), db, dialect, bus)
	if err == nil {
		return o.Close()
	}
	return err
}

func TestOpenNamesWhatIsWrong(t *testing.T) {
	on(t, func(r *rig) {
		for name, err := range map[string]error{
			"db": r.openError(nil, r.Dialect, r.bus), "dialect": r.openError(r.db, 0, r.bus), "bus": r.openError(r.db, r.Dialect, nil),
		} {
			assert.ErrorIs(r, err, warren.ErrInvalid)
			assert.ErrorContains(r, err, "invalid "+name)
		}
		assert.ErrorContains(r, r.openError(r.db, r.Dialect%3+1, r.bus), "opening the outbox on ")

		r.writer()
		exec(r.T, r.db, "UPDATE warren_outbox_relay SET version = 2")
		assert.ErrorIs(r, r.openError(r.db, r.Dialect, r.bus), errors.ErrUnsupported)

		require.NoError(r, r.bus.Close())
		assert.ErrorIs(r, r.openError(r.db, r.Dialect, r.bus), warren.ErrClosed)
	})
}

func TestOpenRefusesSessionsThatWouldMisreadTheTable(t *testing.T) {
	on(t, func(r *rig) {
		for _, setting := range []string{"autocommit=0", "tx_isolation='READ-UNCOMMITTED'"} {
			d := r.database
			d.DSN += "?" + setting
			assert.ErrorIs(r, r.openError(d.connect(r.T), r.Dialect, r.bus), warren.ErrInvalid, setting)
		}
	}, outbox.MySQL)
}

func TestOpenWarnsOfSQLiteWithNoBusyTimeout(t *testing.T) {
	r := newRig(t, database{outbox.SQLite, "sqlite", filepath.Join(t.TempDir(), "app.db")})
	r.writer()
	r.db.SetMaxOpenConns(1)
	r.writer()
	assert.Equal(t, 1, r.log.count("busy_timeout"))
}

func TestManyOpenAtOnce(t *testing.T) {
	on(t, func(r *rig) {
		var all sync.WaitGroup
		for range 8 {
			db := r.connect(r.T)
			all.Go(func() { assert.NoError(r, r.openError(db, r.Dialect, r.bus)) })
		}
		all.Wait()
	})
}

func TestOpenCreatesOnlyWhatIsAbsent(t *testing.T) {
	on(t, func(r *rig) {
		r.writer()
		exec(r.T, r.db, "DROP TABLE warren_outbox")
		r.fill(r.writer(), "jobs", 1)
		r.openOn(r.intercept(r.T, func(query string, run func() error) error {
			assert.False(r, strings.Contains(query, "CREATE"), query)
			return run()
		}), r.bus)
		r.awaitRows(0)
	})
}

// These statements are what version 1 stored, and never change.
func TestVersion1TablesAreRelayed(t *testing.T) {
	on(t, func(r *rig) {
		for _, statement := range []string{
			`CREATE TABLE warren_outbox (id INTEGER PRIMARY KEY AUTOINCREMENT, hold INTEGER NOT NULL DEFAULT 0, envelope TEXT NOT NULL, error TEXT, body BLOB)`,
			`CREATE INDEX warren_outbox_hold ON warren_outbox (hold)`,
			`CREATE TABLE warren_outbox_relay (id INTEGER PRIMARY KEY, version INTEGER NOT NULL, holder INTEGER NOT NULL, beats INTEGER NOT NULL)`,
			`INSERT INTO warren_outbox_relay VALUES (1, 1, 0, 12)`,
			`INSERT INTO warren_outbox VALUES (1, 5668749248278188055, '{"version":1,"key":"jobs","group":"ann"}', 'not found', x'30')`,
			`INSERT INTO warren_outbox VALUES (2, 0, '{"version":1,"key":"jobs","group":"ann","content_type":"application/json",
				"headers":[{"name":"x-warren-type","type":"string","text":"int"}]}', NULL, x'31')`,
		} {
			exec(r.T, r.db, statement)
		}
		r.open()
		r.awaitRows(0)
		assert.Equal(r, below(2), r.take(r.bus, "jobs"))
	}, outbox.SQLite)
}
