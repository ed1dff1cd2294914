package main

import (
	"database/sql"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"
	_ "modernc.org/sqlite" // registers the driver
)

type riverJob struct{ Body []byte }

func (riverJob) Kind() string { return "event" }

// openRiver returns a client that only inserts, on a new database.
func openRiver(path string) (*river.Client[*sql.Tx], *sql.DB) {
	db := must(sql.Open("sqlite", "file:"+path+"?_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)"))
	db.SetMaxOpenConns(1) // as River advises for SQLite
	driver := riversqlite.New(db)
	must(must(rivermigrate.New(driver, nil)).Migrate(ctx, rivermigrate.DirectionUp, nil))
	return must(river.NewClient(driver, &river.Config{})), db
}

// river inserts jobs into SQLite, which syncs its write-ahead log at each commit.
func (d durable) river() []float64 {
	path, remove := scratchFile()
	defer remove()
	client, db := openRiver(path)
	defer db.Close()

	n := scaled(min(d.messages, 2000)) // it syncs each job
	cost := d.time(n, func(body []byte) { must(client.Insert(ctx, riverJob{body}, nil)) })

	const full = 2
	var stored, synchronous int
	var journal string
	check(db.QueryRow("SELECT count(*) FROM river_job").Scan(&stored))
	check(db.QueryRow("PRAGMA synchronous").Scan(&synchronous))
	check(db.QueryRow("PRAGMA journal_mode").Scan(&journal))
	expect("stored", stored, n)
	expect("synchronous", synchronous, full)
	expect("journal mode", journal, "wal")
	return cost
}
