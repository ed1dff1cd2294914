package outbox

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// mute is a database that has transactions, and panics at any statement.
type mute struct {
	driver.Connector
	driver.Conn
}

func (m mute) Connect(context.Context) (driver.Conn, error) { return m, nil }
func (m mute) Begin() (driver.Tx, error)                    { return m, nil }
func (mute) Commit() error                                  { return nil }
func (mute) Rollback() error                                { return nil }
func (mute) Close() error                                   { return nil }

func watched(t *testing.T) (*commits, *sql.Tx) {
	db := sql.OpenDB(mute{})
	t.Cleanup(func() { assert.NoError(t, db.Close()) })
	tx, err := db.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	c := newCommits()
	go c.watch(t.Context())
	return c, tx
}

func TestEndOfATransactionWakesTheRelayWithNoQuery(t *testing.T) {
	type embedding struct{ *sql.Tx }
	for _, end := range []func(*sql.Tx) error{(*sql.Tx).Commit, (*sql.Tx).Rollback} {
		synctest.Test(t, func(t *testing.T) {
			c, tx := watched(t)
			c.expect(embedding{tx})
			time.Sleep(time.Second)
			assert.Empty(t, c.ended)
			require.NoError(t, end(tx))
			time.Sleep(watchEvery)
			synctest.Wait()
			assert.Len(t, c.ended, 1)
			assert.Empty(t, c.open)
		})
	}
}

func TestTransactionThatNeverEndsIsForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, tx := watched(t)
		c.expect(tx)
		time.Sleep(watchFor + watchEvery)
		synctest.Wait()
		assert.Empty(t, c.open)
	})
}
