package disk

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/journal"
)

var (
	cuts      = flag.Int("cuts", 600, "power cuts to simulate")
	firstSeed = flag.Uint64("seed", 0, "of the first run of power cuts")
)

func TestAnyPowerCutOpensWithAllThatWasConfirmed(t *testing.T) {
	during, total := make(map[string]int), 0
	for seed := *firstSeed; total < *cuts && !t.Failed(); seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r := newCutRun(t, seed)
			for range 5 {
				r.life()
			}
			for activity, n := range r.cuts {
				during[activity], total = during[activity]+n, total+n
			}
		})
	}
	t.Logf("%d cuts: %v", total, during)
	if *cuts >= 600 {
		for _, activity := range []string{"creation", "migration", "opening", "commit", "note", "checkpoint", "sweeping", "shrinking", "closing"} {
			require.NotZero(t, during[activity], "no cut during %s", activity)
		}
	}
}

// cutRun uses a store on a volatileDisk, and at random moments checks what a
// power cut would leave. In every other run, writes and syncs also fail.
type cutRun struct {
	*model
	t       *testing.T
	dice    *rand.Rand // the disk's: how often it is thrown depends on bbolt
	disk    *volatileDisk
	store   *store // while it takes notes
	scratch string
	faulty  bool

	activity  string
	cuts      map[string]int
	keptPower bool // since the last process

	// A cut must leave one of these: the last state that was confirmed, or that
	// after a commit which has begun since. But it may undo notes, and so bring
	// back the earlier forms of their messages.
	allowed []map[uint64]journal.Record
	earlier map[uint64][]journal.Record
	unsaved []journal.Change // of commits that have failed
}

func newCutRun(t *testing.T, seed uint64) *cutRun {
	r := &cutRun{
		model: newModel(seed), t: t, dice: rand.New(rand.NewPCG(seed, 1)), scratch: newPath(t), faulty: seed%2 == 1,
		activity: "creation", cuts: make(map[string]int), earlier: make(map[uint64][]journal.Record),
	}
	var files image
	if seed%4 >= 2 {
		r.activity, files = "migration", image{"": read(t, version1Path)}
		r.resume(version1Sample())
	}
	r.allowed = []map[uint64]journal.Record{maps.Clone(r.records)}
	directory, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	r.plugIn(filepath.Join(directory, "warren.db"), files)
	return r
}

func (r *cutRun) plugIn(path string, files image) {
	r.disk = newVolatileDisk(r.t, r.dice, path, files)
	r.disk.moment = r.maybeCut
	r.disk.fails = func() bool { return r.faulty && r.dice.IntN(30) == 0 }
	r.disk.during = func() {
		if r.store != nil && r.dice.IntN(3) == 0 {
			r.note()
		}
	}
}

// maybeCut runs under the store's locks, so it must not end the test at once.
func (r *cutRun) maybeCut() {
	odds := map[string]int{"commit": 25, "note": 25, "checkpoint": 10, "sweeping": 10, "opening": 8}[r.activity]
	if r.dice.IntN(max(odds, 3)) != 0 || r.t.Failed() {
		return
	}
	r.cuts[r.activity]++
	r.disk.cut().writeTo(r.t, r.scratch)
	got, err := load(r.scratch)
	if assert.NoError(r.t, err, "after a cut during %s", r.activity) {
		r.assertAllowed(got)
	}
}

func (r *cutRun) assertAllowed(holds stored) {
	got := make(map[uint64]journal.Record)
	for _, record := range holds.records {
		got[record.Key] = record
	}
	var wrong []uint64
	for _, want := range r.allowed {
		key, differs := r.firstDifference(want, got)
		if !differs {
			return
		}
		wrong = append(wrong, key)
	}
	assert.Failf(r.t, "wrong contents", "after %s, each allowed state differs, at the keys %v", r.activity, wrong)
}

func (r *cutRun) firstDifference(want, got map[uint64]journal.Record) (uint64, bool) {
	for key := range want {
		if _, found := got[key]; !found {
			return key, true
		}
	}
	for key, record := range got {
		matches := sameRecord(want[key], record)
		for _, earlier := range r.earlier[key] {
			matches = matches || sameRecord(earlier, record)
		}
		if !matches {
			return key, true
		}
	}
	return 0, false
}

func sameRecord(a, b journal.Record) bool {
	return a.Key == b.Key && a.Queue == b.Queue && a.Priority == b.Priority && bytes.Equal(a.Body, b.Body) &&
		reflect.DeepEqual(a.State, b.State) && reflect.DeepEqual(a.Envelope, b.Envelope)
}

// check lets through only the errors that the disk was told to make.
func (r *cutRun) check(err error) bool {
	if err != nil {
		require.ErrorIs(r.t, err, errIO, r.activity)
	}
	return err == nil
}

// life runs one process, from opening the store to its end.
func (r *cutRun) life() {
	s := r.open()
	defer kill(s)
	r.store = s
	for _, removals := range []int{2, 4, 9}[:1+r.IntN(3)] {
		for range 10 {
			r.commit(removals)
			r.activity = "note"
			for range r.IntN(3) {
				r.note()
			}
			r.maintain()
		}
	}
	r.store = nil
	if r.IntN(3) == 0 {
		r.activity = "closing"
		r.check(s.Close())
	}
	kill(s)
	r.activity, r.keptPower = "opening", r.IntN(2) == 0
	if !r.keptPower {
		r.plugIn(r.disk.path, r.disk.cut())
	}
}

func (r *cutRun) open() *store {
	for {
		s, err := openStore(r.disk.path, r.disk, small)
		require.NoError(r.t, err, r.activity)
		holds, err := loadFrom(s)
		if !r.check(err) {
			require.NoError(r.t, s.Close())
			continue
		}
		if r.keptPower {
			clear(r.earlier) // the death of a process loses no note
		}
		r.assertAllowed(holds)
		r.resume(holds)
		r.allowed, r.unsaved = []map[uint64]journal.Record{maps.Clone(r.records)}, nil
		clear(r.earlier)
		return s
	}
}

func (r *cutRun) commit(removals int) {
	r.activity = "commit"
	r.unsaved = append(r.unsaved, r.model.commit(1<<r.IntN(7), removals)...)
	r.allowed = append(r.allowed, maps.Clone(r.records))
	noted := make(map[uint64]int)
	for key, forms := range r.earlier {
		noted[key] = len(forms)
	}
	if !r.check(r.store.Commit(r.unsaved)) {
		return
	}
	r.allowed, r.unsaved = r.allowed[len(r.allowed)-1:], nil
	for key, n := range noted {
		r.earlier[key] = r.earlier[key][n:]
	}
	if r.IntN(5) == 0 {
		r.checkReads(r.t, r.store)
	}
}

// note picks a message that no unconfirmed commit has changed.
func (r *cutRun) note() {
	if len(r.live) == 0 {
		return
	}
	change := r.model.note(r.dice.IntN(len(r.live)))
	key := change.Record.Key
	was := r.records[key]
	if !sameRecord(r.allowed[0][key], was) {
		return
	}
	r.earlier[key] = append(r.earlier[key], was)
	for _, state := range r.allowed {
		applyNote(state, change)
	}
	if err := r.store.Note([]journal.Change{change}); !errors.Is(err, errLogFull) && r.check(err) {
		r.noted(change)
		return
	}
	for _, state := range r.allowed {
		state[key] = was
	}
}

// maintain does at random what a store does in the background.
func (r *cutRun) maintain() {
	s := r.store
	if r.IntN(3) == 0 {
		r.activity = "checkpoint"
		if r.IntN(8) == 0 {
			s.halvings = mostHalvings // which leaves work for a sweep
		}
		s.freeze()
		r.check(s.checkpoint())
		s.halvings = 0
	}
	r.activity = "sweeping"
	s.sweepStep()
	r.activity = "shrinking"
	s.trimIfIdle()
	s.shrinkStep()
}
