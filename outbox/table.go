package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/message"
)

const (
	schemaVersion = 1

	pageRows   = 500
	pageBytes  = 8 << 20  // once so much is sent, a page ends
	smallBytes = 16 << 10 // a larger body is read apart, if it is to be sent

	// queryTimeout ends a wait on a connection that has died in silence.
	queryTimeout = 30 * time.Second
)

// table is the outbox's SQL. No method keeps a connection or a lock once it has
// returned, so a slow bus holds up none of the program's own queries.
type table struct {
	db *sql.DB
	vocabulary
	maxRowBytes int // zero: no limit
}

// open tries for a while, since IF NOT EXISTS can fail as another process creates the same table.
func (t *table) open(ctx context.Context, log *slog.Logger) error {
	const patience, wait = 2 * time.Second, 50 * time.Millisecond
	for began := time.Now(); ; {
		err := t.prepare(ctx, log)
		isFinal := err == nil || errors.Is(err, errs.ErrInvalid) || errors.Is(err, errors.ErrUnsupported)
		if isFinal || time.Since(began) > patience || !sleep(ctx, wait, nil) {
			return err
		}
	}
}

// prepare creates the tables only if it must, so a user with no right to can still use them.
func (t *table) prepare(ctx context.Context, log *slog.Logger) (err error) {
	if t.maxRowBytes, err = t.inspect(ctx, t.db, log); err != nil {
		return err
	}
	if _, err = t.look(ctx); err == nil || errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	if err = t.create(ctx); err == nil {
		_, err = t.look(ctx)
	}
	return err
}

func (t *table) create(ctx context.Context) error {
	for statement := range strings.SplitSeq(strings.TrimSuffix(strings.TrimSpace(t.schema), ";"), ";") {
		if _, err := t.db.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return nil
}

// bind gives a query the dialect's placeholders.
func (t *table) bind(query string) string {
	for n := 1; t.numbered && strings.Contains(query, "?"); n++ {
		query = strings.Replace(query, "?", "$"+strconv.Itoa(n), 1)
	}
	return query
}

func (t *table) scan(ctx context.Context, query string, args []any, into ...any) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	return t.db.QueryRowContext(ctx, t.bind(query), args...).Scan(into...)
}

// update reports whether it changed a row.
func (t *table) update(ctx context.Context, query string, args ...any) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	result, err := t.db.ExecContext(ctx, t.bind(query), args...)
	if err != nil {
		return false, err
	}
	n, err := result.RowsAffected()
	return n > 0, err
}

func (t *table) insert(ctx context.Context, tx Execer, p *message.Publishing) error {
	envelope, err := encodeEnvelope(p)
	if err != nil {
		return err
	}
	body, _ := p.Body.([]byte)
	if size := len(envelope) + len(body); t.maxRowBytes > 0 && size > t.maxRowBytes {
		return fmt.Errorf("%w: its row has %d bytes, and the database's max_allowed_packet leaves room for %d", errs.ErrTooLarge, size, t.maxRowBytes)
	}
	_, err = tx.ExecContext(ctx, t.bind("INSERT INTO warren_outbox (envelope, body) VALUES (?, ?)"), envelope, body)
	return err
}

// overview is what one cheap query tells of both tables.
type overview struct {
	holder, beats       int64
	someFresh, someHeld bool
}

func (t *table) look(ctx context.Context) (o overview, _ error) {
	var version int
	var lowest, highest sql.NullInt64
	err := t.scan(ctx, `SELECT version, holder, beats,
		(SELECT min(hold) FROM warren_outbox), (SELECT max(hold) FROM warren_outbox) FROM warren_outbox_relay`,
		nil, &version, &o.holder, &o.beats, &lowest, &highest)
	if err == nil && version != schemaVersion {
		err = fmt.Errorf("%w: its tables are of version %d, and this release knows version %d", errors.ErrUnsupported, version, schemaVersion)
	}
	o.someFresh, o.someHeld = lowest.Valid && lowest.Int64 == fresh, highest.Int64 > fresh
	return o, err
}

// fresh reads the first rows that are not held. It keeps no place in the table,
// since a row with a low ID may commit late. With "hold = 0", PostgreSQL would be
// free to go by ID, past every held row.
func (t *table) fresh(ctx context.Context) ([]*row, error) { return t.page(ctx, "hold < ?", fresh+1) }

// heldAfter reads the first rows of the holds that follow hold.
func (t *table) heldAfter(ctx context.Context, hold int64) ([]*row, error) {
	return t.page(ctx, "hold > ?", hold)
}

func (t *table) page(ctx context.Context, where string, hold int64) (page []*row, _ error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	rows, err := t.db.QueryContext(ctx, t.bind(fmt.Sprintf(
		`SELECT id, hold, envelope, coalesce(error, ''), coalesce(length(body), 0), CASE WHEN length(body) <= %d THEN body END
		FROM %s WHERE %s ORDER BY hold, id LIMIT %d`, smallBytes, t.byHold, where, pageRows)), hold)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		r := new(row)
		if err := rows.Scan(&r.id, &r.was.hold, &r.was.envelope, &r.was.failure, &r.size, &r.body); err != nil {
			return nil, err
		}
		r.now = r.was
		page = append(page, r)
	}
	return page, rows.Err()
}

func (t *table) readBody(ctx context.Context, r *row) error {
	return t.scan(ctx, "SELECT body FROM warren_outbox WHERE id = ?", []any{r.id}, &r.body)
}

// nextHold returns the lowest hold that a row has, of from and those above it.
func (t *table) nextHold(ctx context.Context, from int64) (hold int64, found bool, _ error) {
	var lowest sql.NullInt64
	err := t.scan(ctx, "SELECT min(hold) FROM warren_outbox WHERE hold >= ?", []any{from}, &lowest)
	return lowest.Int64, lowest.Valid, err
}

// settle deletes the rows that were published and updates those that are held, in
// one commit. It is safe to repeat.
func (t *table) settle(ctx context.Context, page []*row) error {
	var published []string
	changed := make(map[rowState][]string)
	for _, r := range page {
		id, change := strconv.FormatInt(r.id, 10), r.now
		if change.envelope == r.was.envelope {
			change.envelope = ""
		}
		if r.published {
			published = append(published, id)
		} else if r.now != r.was {
			changed[change] = append(changed[change], id)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	remove := func(in Execer) (err error) {
		if len(published) > 0 {
			_, err = in.ExecContext(ctx, t.remove(published))
		}
		return err
	}
	if len(changed) == 0 {
		return remove(t.db)
	}
	tx, err := t.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	for to, ids := range changed {
		update := t.change(ids, "hold = ?, error = nullif(?, ''), envelope = coalesce(nullif(?, ''), envelope)")
		if _, err := tx.ExecContext(ctx, t.bind(update), to.hold, to.failure, to.envelope); err != nil {
			return err
		}
	}
	if err := remove(tx); err != nil {
		return err
	}
	return tx.Commit()
}
