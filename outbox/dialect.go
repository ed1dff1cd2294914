package outbox

import (
	"context"
	"database/sql"
	_ "embed" // for the schemas
	"errors"
	"log/slog"
	"strconv"
	"strings"

	"github.com/warren/warren/internal/errs"
)

// Dialect is the SQL that a database speaks.
type Dialect int

// The dialects. MySQL serves for MariaDB too.
const (
	SQLite Dialect = iota + 1
	Postgres
	MySQL
)

// vocabulary is all that differs between dialects.
type vocabulary struct {
	name, schema string
	numbered     bool   // placeholders are $1, $2
	byHold       string // the table, to be read in the order of its holds
	// remove and change are statements on the rows with some IDs.
	remove func(ids []string) string
	change func(ids []string, set string) string
	// inspect looks for settings that an outbox cannot work with, and returns the
	// most bytes that a row may have, or zero.
	inspect func(context.Context, *sql.DB, *slog.Logger) (maxRowBytes int, _ error)
}

var (
	//go:embed schema/sqlite.sql
	sqliteSchema string
	//go:embed schema/postgres.sql
	postgresSchema string
	//go:embed schema/mysql.sql
	mysqlSchema string
)

var dialects = map[Dialect]vocabulary{
	SQLite: {
		name: "SQLite", schema: sqliteSchema, inspect: inspectSQLite,
		byHold: "warren_outbox", remove: removeIn, change: changeIn,
	},
	Postgres: {
		name: "PostgreSQL", schema: postgresSchema, inspect: inspectPostgres, numbered: true,
		byHold: "warren_outbox", remove: removeIn, change: changeIn,
	},
	MySQL: {
		name: "MySQL", schema: mysqlSchema, inspect: inspectMySQL,
		byHold: "warren_outbox FORCE INDEX (warren_outbox_hold)",
		remove: func(ids []string) string { return "DELETE warren_outbox FROM " + joinedTo(ids) },
		change: func(ids []string, set string) string { return "UPDATE " + joinedTo(ids) + " SET " + set },
	},
}

func removeIn(ids []string) string { return "DELETE FROM warren_outbox" + whereIn(ids) }

func changeIn(ids []string, set string) string {
	return "UPDATE warren_outbox SET " + set + whereIn(ids)
}

func whereIn(ids []string) string { return " WHERE id IN (" + strings.Join(ids, ",") + ")" }

// joinedTo has MySQL look up each row by its key. Given IN, it scans a small table
// whatever the hint, and so waits for open transactions and locks the gaps between rows.
func joinedTo(ids []string) string {
	return "(SELECT " + strings.Join(ids, " AS id UNION ALL SELECT ") +
		" AS id) chosen STRAIGHT_JOIN warren_outbox FORCE INDEX (PRIMARY) ON warren_outbox.id = chosen.id"
}

func inspectSQLite(ctx context.Context, db *sql.DB, log *slog.Logger) (int, error) {
	var busyTimeout int
	err := db.QueryRowContext(ctx, "PRAGMA busy_timeout").Scan(&busyTimeout)
	if err == nil && busyTimeout == 0 && db.Stats().MaxOpenConnections != 1 {
		log.Warn("warren: SQLite has no busy_timeout, so a transaction fails if the outbox's relay is writing; set one, or SetMaxOpenConns(1)")
	}
	return 0, err
}

func inspectPostgres(ctx context.Context, db *sql.DB, _ *slog.Logger) (int, error) {
	var readOnly string
	err := db.QueryRowContext(ctx, "SHOW transaction_read_only").Scan(&readOnly)
	if readOnly == "on" {
		err = errs.Invalid("db", "it is read-only")
	}
	return 0, err
}

// inspectMySQL learns the packet size, since a larger row would end its connection and its transaction.
func inspectMySQL(ctx context.Context, db *sql.DB, _ *slog.Logger) (int, error) {
	const restOfPacket = 1024
	rows, err := db.QueryContext(ctx,
		"SHOW VARIABLES WHERE Variable_name IN ('max_allowed_packet', 'autocommit', 'transaction_isolation', 'tx_isolation')")
	if err != nil {
		return 0, err
	}
	defer rows.Close()
	var packet int
	for err == nil && rows.Next() {
		var name, value string
		switch err = rows.Scan(&name, &value); {
		case name == "max_allowed_packet":
			packet, err = strconv.Atoi(value)
		case value == "OFF" || value == "READ-UNCOMMITTED":
			err = errs.Invalid("db", "its %s is %s, so the relay would not see just what is committed", name, value)
		}
	}
	return packet - restOfPacket, errors.Join(err, rows.Err())
}
