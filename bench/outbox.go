package main

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"time"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/warren/warren"
	"github.com/warren/warren/disk"
	"github.com/warren/warren/outbox"
)

func init() {
	for _, w := range []struct{ each, jobs int }{{1, 5000}, {100, 20_000}} {
		register(benchmark{
			name: fmt.Sprintf("outbox/%d-per-commit", w.each), about: "from a transaction on SQLite to a handler", metrics: []string{"ns/job"},
			contenders: []contender{
				{name: "warren", run: func() []float64 { return jobsThrough(outboxJobs(0), w.each, w.jobs) }},
				{"River on SQLite", func() []float64 { return jobsThrough(riverJobs{river.FetchCooldownDefault}.start, w.each, w.jobs) }, []float64{0.5}},
				{"River, eager", func() []float64 { return jobsThrough(riverJobs{river.FetchCooldownMin}.start, w.each, w.jobs) }, []float64{0.5}},
			},
		})
	}
	register(benchmark{
		name: "outbox/latency", about: "from a commit on SQLite to its handler, when idle", metrics: []string{"p50 ms", "p99 ms"}, maxRounds: 1,
		contenders: []contender{
			{name: "warren", run: func() []float64 { return commitToHandler(outboxJobs(0)) }},
			{"the target", func() []float64 { return []float64{0, 20} }, []float64{0, 1}},
		},
	}, benchmark{
		name: "outbox/held-rows", about: "relaying beside 100,000 rows that cannot be published", metrics: []string{"ns/job"}, maxRounds: 3,
		contenders: []contender{
			{name: "warren", run: func() []float64 { return jobsThrough(outboxJobs(scaled(100_000)), 1, 5000) }},
			{"none held", func() []float64 { return jobsThrough(outboxJobs(0), 1, 5000) }, []float64{2}},
		},
	})
}

type numberedJob struct {
	N    int
	Body []byte
}

func (numberedJob) Kind() string { return "numbered" }

// jobSystem starts to give handle the jobs that are added in db's transactions.
type jobSystem func(db *sql.DB, handle func(n int)) (add func(*sql.Tx, []numberedJob), stop func())

// startJobs runs system on an SQLite file that syncs each commit. commit adds n jobs,
// and calls before just ahead of the Commit.
func startJobs(system jobSystem, handle func(n int)) (commit func(from, n int, before func()), stop func()) {
	path, remove := scratchFile()
	db := must(sql.Open("sqlite", "file:"+path+"?_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)"))
	db.SetMaxOpenConns(1) // as River advises for SQLite
	add, stopSystem := system(db, handle)
	body := numbered(0, 256)
	commit = func(from, n int, before func()) {
		jobs := make([]numberedJob, n)
		for i := range jobs {
			jobs[i] = numberedJob{from + i, body}
		}
		tx := must(db.BeginTx(ctx, nil))
		add(tx, jobs)
		before()
		check(tx.Commit())
	}
	return commit, func() { stopSystem(); check(db.Close()); remove() }
}

func jobsThrough(system jobSystem, each, jobs int) []float64 {
	n := scaled(jobs)
	handled := newTally(n, 1)
	commit, stop := startJobs(system, handled.add)
	defer stop()
	return []float64{nanosEach(n, func() {
		for from := 0; from < n; from += each {
			commit(from, min(each, n-from), func() {})
		}
		handled.wait()
	})}
}

// commitToHandler times from the call of Commit. Transactions stay open for up to
// 90 ms after their publish, and every tenth finds the relay fast asleep.
func commitToHandler(system jobSystem) []float64 {
	handled := make(chan int)
	commit, stop := startJobs(system, func(n int) { handled <- n })
	defer stop()
	samples := make([]float64, scaled(200))
	for i := range samples {
		if i%10 == 0 {
			time.Sleep(700 * time.Millisecond)
		}
		var began time.Time
		commit(i, 1, func() {
			time.Sleep(time.Duration(i%7) * 15 * time.Millisecond)
			began = time.Now()
		})
		expect("job", <-handled, i)
		samples[i] = time.Since(began).Seconds() * 1000
	}
	return []float64{percentile(samples, 50), percentile(samples, 99)}
}

// outboxJobs relays to a broker on disk, beside so many rows for a queue that is missing.
func outboxJobs(held int) jobSystem {
	return func(db *sql.DB, handle func(int)) (func(*sql.Tx, []numberedJob), func()) {
		path, remove := scratchFile()
		b := must(disk.Open(path, warren.WithLogger(slog.New(slog.DiscardHandler))))
		check(b.Declare(ctx, warren.Queue{Name: "jobs"}))
		must(warren.Consume(ctx, b, "jobs", func(_ context.Context, m warren.Message[numberedJob]) error {
			handle(m.Body.N)
			return nil
		}))
		box := must(outbox.Open(ctx, db, outbox.SQLite, b))
		tx := must(db.BeginTx(ctx, nil))
		for i := range held {
			check(warren.Publish(ctx, box.In(tx), "", "missing", i, warren.Group(fmt.Sprint(i))))
		}
		check(tx.Commit())
		for fresh := true; fresh; time.Sleep(50 * time.Millisecond) {
			check(db.QueryRow("SELECT EXISTS (SELECT 1 FROM warren_outbox WHERE hold = 0)").Scan(&fresh))
		}
		add := func(tx *sql.Tx, jobs []numberedJob) {
			in := box.In(tx)
			for _, job := range jobs {
				check(warren.Publish(ctx, in, "", "jobs", job))
			}
		}
		return add, func() { check(box.Close()); check(b.Close()); remove() }
	}
}

// riverJobs waits so long between fetches. Which wait is quicker depends on the work.
type riverJobs struct{ cooldown time.Duration }

func (r riverJobs) start(db *sql.DB, handle func(int)) (func(*sql.Tx, []numberedJob), func()) {
	driver, workers := riversqlite.New(db), river.NewWorkers()
	must(must(rivermigrate.New(driver, nil)).Migrate(ctx, rivermigrate.DirectionUp, nil))
	river.AddWorker(workers, river.WorkFunc(func(_ context.Context, job *river.Job[numberedJob]) error {
		handle(job.Args.N)
		return nil
	}))
	client := must(river.NewClient(driver, &river.Config{
		Workers: workers, Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 1000}},
		FetchCooldown: r.cooldown, FetchPollInterval: max(r.cooldown, 10*time.Millisecond), Logger: slog.New(slog.DiscardHandler),
	}))
	check(client.Start(ctx))
	add := func(tx *sql.Tx, jobs []numberedJob) {
		many := make([]river.InsertManyParams, len(jobs))
		for i, job := range jobs {
			many[i].Args = job
		}
		must(client.InsertManyTx(ctx, tx, many))
	}
	return add, func() { check(client.Stop(ctx)) }
}
