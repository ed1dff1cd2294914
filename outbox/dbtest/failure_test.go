package dbtest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	osexec "os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/disk"
	"github.com/warren/warren/outbox"
	"github.com/warren/warren/warrentest"
)

var errDown = errors.New("the database is down")

func TestDatabaseThatGoesDownAfterAPublishCausesNoRepeat(t *testing.T) {
	on(t, func(r *rig) {
		r.fill(r.writer(), "jobs", 5)
		var down, healed atomic.Bool
		o := r.openOn(r.intercept(r.T, func(query string, run func() error) error {
			if strings.HasPrefix(query, "DELETE") {
				down.Store(true)
			}
			if down.Load() && !healed.Load() {
				return errDown
			}
			return run()
		}), r.bus)
		r.await(func() bool { return r.log.count(errDown.Error()) > 0 })
		r.commit(o, func(in warren.Bus) { r.send(in, "jobs", 5) })
		healed.Store(true)
		r.awaitRows(0)
		assert.Equal(r, below(6), r.take(r.bus, "jobs"))
	})
}

func TestEachStatementMayFailWithOrWithoutEffect(t *testing.T) {
	on(t, func(r *rig) {
		var opened atomic.Bool
		var calls atomic.Int32
		o := r.openOn(r.intercept(r.T, func(_ string, run func() error) error {
			switch n := calls.Add(1); {
			case opened.Load() && n%7 == 0:
				return errDown
			case opened.Load() && n%11 == 0:
				return errors.Join(run(), errDown)
			}
			return run()
		}), r.bus)
		opened.Store(true)
		const n = 40
		for i := range n {
			r.commit(o, func(in warren.Bus) { r.send(in, "jobs", i) })
			time.Sleep(time.Duration(i) * 2 * time.Millisecond)
		}
		r.awaitRows(0)
		assert.Equal(r, below(n), r.take(r.bus, "jobs"))
	})
}

func TestBusThatFailsForAWhile(t *testing.T) {
	on(t, func(r *rig) {
		bus := warrentest.New(r.T, r.logger())
		require.NoError(r, bus.Declare(r.Context(), warren.Queue{Name: "jobs"}))
		heal := bus.FailPublishes()
		r.fill(r.openOn(r.db, bus), "jobs", 5)
		r.await(func() bool { return r.log.count("outbox") > 0 })
		assert.Equal(r, 5, r.count("1 = 1"))
		heal()
		r.awaitRows(0)
		assert.Equal(r, below(5), r.take(bus, "jobs"))
	})
}

func TestRowsOutlastTheBus(t *testing.T) {
	on(t, func(r *rig) {
		o := r.open()
		require.NoError(r, r.bus.Shutdown(r.Context()))
		r.fill(o, "jobs", 3)
		successor := r.newBroker()
		r.openOn(r.db, successor)
		r.awaitRows(0)
		assert.Equal(r, below(3), r.take(successor, "jobs"))
		assert.NoError(r, o.Close())
	})
}

func TestCloseRepeatsNothing(t *testing.T) {
	on(t, func(r *rig) {
		const n = 1500
		r.fill(r.writer(), "jobs", n)
		for wait := time.Millisecond; r.count("1 = 1") > 0; wait += wait / 2 {
			o := r.open()
			time.Sleep(wait)
			require.NoError(r, o.Close())
		}
		assert.Equal(r, below(n), r.take(r.bus, "jobs"))
	})
}

func TestCloseSaysWhatWillRepeat(t *testing.T) {
	on(t, func(r *rig) {
		r.fill(r.writer(), "jobs", 1)
		o := r.openOn(r.intercept(r.T, func(query string, run func() error) error {
			if strings.HasPrefix(query, "DELETE") {
				return errDown
			}
			return run()
		}), r.bus)
		next[int](r, r.bus, "jobs")
		assert.ErrorContains(r, o.Close(), "will be again")
	}, outbox.SQLite)
}

func TestFullMemoryHoldsNoRowAndKeepsTheOrderOfGroups(t *testing.T) {
	on(t, func(r *rig) {
		const n = 40
		bus := r.newBroker(warren.WithLimits(warren.Limits{MemoryBytes: 4 << 20}))
		r.commit(r.openOn(r.db, bus), func(in warren.Bus) {
			for i := range n {
				require.NoError(r, warren.Publish(r.Context(), in, "", "jobs", make([]byte, 256<<10), warren.Group(fmt.Sprint(i))))
			}
		})
		r.await(func() bool { return r.log.count("cannot relay") > 0 })
		assert.Zero(r, r.count("hold > 0"))
		for i := range n {
			assert.Equal(r, fmt.Sprint(i), next[[]byte](r, bus, "jobs").Group())
		}
	}, outbox.SQLite)
}

func TestStoreThatIsBehindIsNoFailure(t *testing.T) {
	on(t, func(r *rig) {
		const n = 1000 // each page is more than one commit takes
		r.commit(r.writer(), func(in warren.Bus) {
			for i := range n {
				require.NoError(r, warren.Publish(r.Context(), in, "", "jobs", make([]byte, 16<<10), warren.ID(fmt.Sprint(i))))
			}
		})
		bus := r.openDisk(filepath.Join(r.TempDir(), "broker"), warren.Queue{Name: "jobs"})
		var deletes atomic.Int32
		r.openOn(r.intercept(r.T, func(query string, run func() error) error {
			if strings.HasPrefix(query, "DELETE") {
				deletes.Add(1)
			}
			return run()
		}), bus)
		r.awaitRows(0)
		assert.Equal(r, n, bus.Stats().Queues["jobs"].Ready)
		assert.EqualValues(r, 2, deletes.Load())
	}, outbox.SQLite)
}

// victim is a process that relays to a broker on disk, and kills itself at a step.
// The steps are before and after each statement, and each line that it logs.
type victim struct {
	database
	File  string
	Step  int32
	After string // steps count from the first statement that starts so
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestVictim(t *testing.T) {
	var v victim
	if json.Unmarshal([]byte(os.Getenv("OUTBOX_VICTIM")), &v) != nil {
		t.Skip("other tests run this one, in a process of its own")
	}
	var counting atomic.Bool
	var steps atomic.Int32
	step := func() {
		if counting.Load() && steps.Add(1) == v.Step {
			self, err := os.FindProcess(os.Getpid())
			require.NoError(t, err)
			require.NoError(t, self.Kill())
			select {}
		}
	}
	log := writerFunc(func(p []byte) (int, error) { step(); return len(p), nil })
	bus, err := disk.Open(v.File, warren.WithLogger(slog.New(slog.NewTextHandler(log, nil))))
	require.NoError(t, err)
	_, err = outbox.Open(t.Context(), v.intercept(t, func(query string, run func() error) error {
		counting.CompareAndSwap(false, strings.HasPrefix(query, v.After))
		step()
		defer step()
		return run()
	}), v.Dialect, bus)
	require.NoError(t, err)
	time.Sleep(patience)
}

func (r *rig) kill(v victim) {
	config, err := json.Marshal(v)
	require.NoError(r, err)
	cmd := osexec.CommandContext(r.Context(), os.Args[0], "-test.run=^TestVictim$")
	cmd.Env = append(os.Environ(), "OUTBOX_VICTIM="+string(config))
	output, err := cmd.CombinedOutput()
	require.ErrorContains(r, err, "killed", "%s", output)
}

func (r *rig) openDisk(file string, defs ...warren.Definition) *warren.Broker {
	b, err := disk.Open(file, r.logger())
	require.NoError(r, err)
	r.Cleanup(func() { b.Close() })
	require.NoError(r, b.Declare(context.Background(), defs...))
	return b
}

func TestRelayKilledAtEachStepLosesNothing(t *testing.T) {
	on(t, func(r *rig) {
		const steps, n = 16, 6 // from the claim to past the delete
		writer, file := r.writer(), filepath.Join(r.TempDir(), "broker")
		require.NoError(r, r.openDisk(file, warren.Queue{Name: "jobs"}, warren.Queue{Name: "once"}).Close())
		for step := range int32(steps) {
			exec(r.T, r.db, "DELETE FROM warren_outbox")
			r.commit(writer, func(in warren.Bus) {
				for i := range n {
					r.send(in, "jobs", i)
					r.send(in, "once", i, warren.ID(fmt.Sprint(i)), warren.KeepFirst())
					if i == n/2 {
						r.send(in, "missing", i) // its log line is a step amid the publishes
					}
				}
			})
			r.kill(victim{r.database, file, step + 1, "UPDATE"})
			if step != steps/2 { // waiting out the lease once is enough
				exec(r.T, r.db, "UPDATE warren_outbox_relay SET holder = 0")
			}
			bus := r.openDisk(file)
			o := r.openOn(r.db, bus)
			r.awaitRows(1)
			require.NoError(r, o.Close())
			got := r.take(bus, "jobs")
			require.GreaterOrEqual(r, len(got), n, "step %d", step)
			assert.Equal(r, append(below(len(got)-n), below(n)...), got, "step %d", step)
			assert.Equal(r, below(n), r.take(bus, "once"), "step %d", step)
			require.NoError(r, bus.Close())
			exec(r.T, r.db, "UPDATE warren_outbox_relay SET holder = 0")
		}
	})
}

func TestReplayAfterACrashRepeatsNoWork(t *testing.T) {
	on(t, func(r *rig) {
		const n = 5
		file := filepath.Join(r.TempDir(), "broker")
		require.NoError(r, r.openDisk(file, warren.Queue{Name: "deduped", DedupeFor: time.Hour}, warren.Queue{Name: "plain"}).Close())
		r.commit(r.writer(), func(in warren.Bus) {
			for i := range n {
				r.send(in, "deduped", i, warren.ID(fmt.Sprint(i)), warren.KeepFirst())
				r.send(in, "plain", i, warren.ID(fmt.Sprint(i)), warren.KeepFirst())
			}
		})
		r.kill(victim{r.database, file, 1, "DELETE"})
		require.Equal(r, 2*n, r.count("1 = 1"))

		bus := r.openDisk(file)
		assert.Equal(r, below(n), r.take(bus, "deduped"))
		assert.Equal(r, below(n), r.take(bus, "plain"))
		require.NoError(r, bus.Close())

		bus = r.openDisk(file)
		r.openOn(r.db, bus)
		r.awaitRows(0)
		assert.Empty(r, r.take(bus, "deduped"))
		assert.Equal(r, below(n), r.take(bus, "plain"), "the rows were replayed")
	})
}
