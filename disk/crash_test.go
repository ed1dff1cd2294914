package disk

import (
	"bufio"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/journal"
)

var crashes = flag.Int("crashes", 8, "times to kill a process that is using a file")

const (
	victimVariable = "WARREN_CRASH_VICTIM"
	programsAtOnce = 4
)

// runVictim runs programs on a file, and prints their progress, until it is killed.
func runVictim() {
	path, firstSeed := os.Args[1], os.Getenv(victimVariable)
	first, err := strconv.ParseUint(firstSeed, 10, 64)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("opening")
	sizes := defaults
	if first/programsAtOnce%2 == 0 { // so that it also dies in checkpoints and while shrinking
		sizes = small
		sizes.segmentAge = time.Millisecond
	}
	b, err := openWith(path, sizes, quiet)
	if err != nil {
		log.Fatal(err)
	}
	for seed := first; seed < first+programsAtOnce; seed++ {
		go func() {
			log.Fatal(newProgram(seed, b).run(math.MaxInt, func(at progress) { fmt.Println(seed, at.confirmed, at.begun) }))
		}()
	}
	_, _ = io.Copy(io.Discard, os.Stdin) // which ends if the test has died
	os.Exit(1)
}

// crash kills a victim at a random moment, and returns how far it had got.
func crash(t *testing.T, path string, firstSeed uint64) map[uint64]progress {
	victim := exec.Command(os.Args[0], path)
	victim.Env, victim.Stderr = append(os.Environ(), fmt.Sprint(victimVariable, "=", firstSeed)), t.Output()
	_, err := victim.StdinPipe()
	require.NoError(t, err)
	output, err := victim.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, victim.Start())

	reached, lines, killAfter := make(map[uint64]progress), 0, 1+rand.IntN(600)
	if rand.IntN(8) == 0 {
		killAfter = 1 // while it creates or opens the file
	}
	for scanner := bufio.NewScanner(output); scanner.Scan(); {
		var seed uint64
		var at progress
		if lines++; lines > 1 {
			_, err := fmt.Sscan(scanner.Text(), &seed, &at.confirmed, &at.begun)
			assert.NoError(t, err)
			reached[seed] = at
		}
		if lines == killAfter {
			time.AfterFunc(rand.N(2*time.Millisecond), func() { _ = victim.Process.Kill() })
		}
	}
	require.Error(t, victim.Wait())
	require.GreaterOrEqual(t, lines, killAfter, "the victim ended by itself")
	return reached
}

func TestKillingTheProcessLosesNothing(t *testing.T) {
	var path string
	var recovered map[uint64]string
	steps := 0
	for round := range *crashes {
		if round%4 == 0 {
			path, recovered = newPath(t), make(map[uint64]string)
			require.NoError(t, os.WriteFile(path, nil, 0o600))
		}
		reached := crash(t, path, uint64(rand.Uint32())*programsAtOnce)
		// The next victim gets the file as the crash left it.
		copied := snapshot(t, path).write(t)
		b := open(t, copied)
		require.NoError(t, b.Idle(t.Context()))
		for seed, state := range recovered {
			require.Equal(t, state, newProgram(seed, b).state(), "after a later crash")
		}
		for seed, at := range reached {
			recovered[seed], steps = requireRecovered(t, b, seed, at), steps+at.confirmed
		}
		require.NoError(t, b.Close())
		require.NoError(t, os.Remove(copied))
	}
	t.Logf("%d crashes, %d confirmed steps", *crashes, steps)
	assert.NotZero(t, steps)
}

func brokerOn(t *testing.T, s journal.Store) *warren.Broker {
	opened, err := bridge.Root.Open(s, []warren.Option{quiet})
	require.NoError(t, err)
	b, _ := opened.(*warren.Broker)
	return b
}

var errDiskOnFire = errors.New("disk on fire")

// failingStore fails from one commit on.
type failingStore struct {
	*store
	before int  // commits that succeed
	kept   bool // the first that fails reaches the file all the same
}

func (s *failingStore) Commit(changes []journal.Change) error {
	if s.before--; s.before >= 0 {
		return s.store.Commit(changes)
	}
	if s.kept && s.before == -1 {
		return errors.Join(errDiskOnFire, s.store.Commit(changes))
	}
	return errDiskOnFire
}

func TestFailingEachCommitInTurnLosesNothing(t *testing.T) {
	const seed, steps = 7, 60
	for _, kept := range []bool{false, true} {
		for before, failed := 0, true; failed; before++ {
			path := newPath(t)
			s, err := openStore(path, unsyncedFiles{}, small)
			require.NoError(t, err)
			failing := &failingStore{s, before, kept}
			b := brokerOn(t, failing)

			var reached progress
			if err := newProgram(seed, b).run(steps, func(at progress) { reached = at }); err != nil {
				require.ErrorIs(t, err, errDiskOnFire)
			}
			err = b.Close()
			if failed = failing.before < 0; !failed {
				require.NoError(t, err)
				require.Greater(t, before, steps/4)
				reached.confirmed = steps // closing stores the last acks
			}
			b = open(t, path)
			requireRecovered(t, b, seed, reached)
			require.NoError(t, b.Close())
		}
	}
}
