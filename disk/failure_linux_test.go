package disk

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

// ranElsewhere runs a test in a process of its own, unless this is that process.
// A limit on files would also stop the go command's log of this one.
func ranElsewhere(t *testing.T) bool {
	const variable = "WARREN_OWN_PROCESS"
	if os.Getenv(variable) != "" {
		return false
	}
	t.Setenv(variable, "1")
	output, err := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$").CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS: "+t.Name())
	return true
}

// limitFiles makes the kernel refuse to let a file grow past size, until lift.
func limitFiles(t *testing.T, size uint64) (lift func()) {
	var usual syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: size, Max: usual.Max}))
	lift = func() { require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual)) }
	t.Cleanup(lift)
	return lift
}

func TestFullDiskIsAnError(t *testing.T) {
	if ranElsewhere(t) {
		return
	}
	path := newPath(t)
	b, lift := open(t, path), limitFiles(t, 1<<20)
	var reached progress
	err := newProgram(1, b).run(10_000, func(at progress) { reached = at })
	require.ErrorContains(t, err, syscall.EFBIG.Error())
	_ = b.Close() // an error if the step that failed cannot be withdrawn
	lift()
	requireRecovered(t, open(t, path), 1, reached)
}

func TestFullDiskHealsOnceItIsDrainedOrFreed(t *testing.T) {
	if ranElsewhere(t) {
		return
	}
	synctest.Test(t, func(t *testing.T) {
		ctx, path, lift := t.Context(), newPath(t), limitFiles(t, 12<<20)
		b := open(t, path, warren.Queue{Name: "jobs"})
		fill := func() (n int) {
			for ; warren.Publish(ctx, b, "", "jobs", strings.Repeat("x", 10_000)) == nil; n++ {
				time.Sleep(10 * time.Millisecond)
			}
			require.ErrorContains(t, b.Err(), syscall.EFBIG.Error())
			return n
		}
		accepted := fill()
		assert.Len(t, drain(t, b, "jobs"), accepted)
		time.Sleep(time.Minute)
		require.NoError(t, b.Err())

		accepted = fill()
		assert.Greater(t, accepted, 100)
		lift()
		time.Sleep(time.Minute)
		publish(t, b, "jobs", "last")
		require.NoError(t, b.Close())
		assert.Equal(t, accepted+1, open(t, path).Stats().Queues["jobs"].Ready)
	})
}

func TestOverdueDelaysDrainOnANearlyFullDisk(t *testing.T) {
	if ranElsewhere(t) {
		return
	}
	const count = 5000
	synctest.Test(t, func(t *testing.T) {
		ctx, path := t.Context(), newPath(t)
		b := open(t, path, warren.Queue{Name: "jobs"})
		require.NoError(t, errors.Join(warren.Batch(ctx, b, func(batch warren.Bus) (err error) {
			for i := 0; i < count && err == nil; i++ {
				err = warren.Publish(ctx, batch, "", "jobs", strings.Repeat("x", 1000), warren.Delay(time.Duration(1+i*7%600)*time.Minute))
			}
			return err
		}), b.Close()))
		time.Sleep(24 * time.Hour)
		info, err := os.Stat(path)
		require.NoError(t, err)
		limitFiles(t, uint64(info.Size()))
		b = open(t, path)
		assert.Len(t, drain(t, b, "jobs"), count)
		require.NoError(t, b.Close())
		assert.Zero(t, open(t, path).Stats().Queues["jobs"].Ready)
	})
}

func TestFullDiskDuringCreation(t *testing.T) {
	if ranElsewhere(t) {
		return
	}
	for pages := range uint64(6) {
		path, lift := newPath(t), limitFiles(t, pages*pageSize)
		_, err := Open(path)
		lift()
		require.ErrorContains(t, err, syscall.EFBIG.Error())
		open(t, path, warren.Queue{Name: "jobs"})
	}
}

func TestFailedSyncIsAnError(t *testing.T) {
	s, err := openStore(newPath(t), osFiles{}, defaults)
	require.NoError(t, err)
	b := brokerOn(t, s)
	declare(t, b, warren.Queue{Name: "jobs"})
	for range 3 { // so that the file need not grow
		publish(t, b, "jobs", "safe")
	}
	// The null device takes every write, and refuses to sync.
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	require.NoError(t, err)
	defer null.Close()
	s.committing.Lock()
	for _, segment := range s.log.segments() {
		f, _ := segment.file.(osFile)
		require.NoError(t, syscall.Dup3(int(null.Fd()), int(f.Fd()), syscall.O_CLOEXEC))
	}
	s.committing.Unlock()
	require.ErrorIs(t, warren.Publish(t.Context(), b, "", "jobs", "unsafe"), syscall.EINVAL)
	assert.Equal(t, []string{"safe", "safe", "safe"}, drain(t, b, "jobs"))
	assert.ErrorIs(t, b.Close(), syscall.EINVAL)
}

func TestTruncationUnderAnOpenBrokerIsAnError(t *testing.T) {
	for _, size := range []int64{0, 2 * pageSize} {
		path := newPath(t)
		b := open(t, path, warren.Queue{Name: "jobs"})
		require.NoError(t, os.Truncate(path, size))
		assert.ErrorIs(t, warren.Publish(t.Context(), b, "", "jobs", 1), ErrDamaged)
		assert.ErrorIs(t, b.Close(), ErrDamaged)
	}
}
