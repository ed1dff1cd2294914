package disk

import (
	"bytes"
	"errors"
	"os"
	"runtime"
	"time"

	bolt "go.etcd.io/bbolt"
)

// bbolt never gives pages back. So once most of the main file is free, its
// records are copied to a new file, which then takes its name. The copy is made
// in steps between checkpoints, and catches up with what those change.

// shrinking is guarded by store.working.
type shrinking struct {
	copy *bolt.DB // nil unless one is being made

	// The records up to this one are copied, apart from the stale ones.
	bucket int
	key    []byte
	stale  map[record]bool

	// After a failure the next try waits for a time, or until less is left to copy.
	retryAt    time.Time
	retryBelow int64
}

type record struct{ bucket, key string }

// copyPath is removed on opening, so it is no name that a user would give a copy.
func copyPath(path string) string { return path + "-shrinking" }

// touch is told of every record that a checkpoint changes.
func (c *shrinking) touch(bucket, key []byte) {
	if c.copy == nil {
		return
	}
	// recordBuckets is in order.
	if order := bytes.Compare(bucket, recordBuckets[c.bucket]); order < 0 || order == 0 && bytes.Compare(key, c.key) <= 0 {
		c.stale[record{string(bucket), string(key)}] = true
	}
}

func (c *shrinking) hasFailed() bool { return time.Now().Before(c.retryAt) }

// shouldShrink keeps the copy to a quarter of a small file and a sixteenth of a
// large one, so that the two together take little more room than the backlog did.
func (s *store) shouldShrink() bool {
	const smallCopy = 4 << 20
	used, live := s.main.used.Load(), s.main.live()
	return !s.main.suspect && !s.main.backups.running() && used >= 4*live+s.leastReserve && live <= max(used/16, smallCopy)
}

func (s *store) shrinkAtOnce() {
	for more := true; more; {
		more = s.shrinkStep()
	}
}

// shrinkStep reports whether there is more to do. A failure only leaves the
// file as large as it was.
func (s *store) shrinkStep() bool {
	const retryAfter = time.Minute
	var old *os.File
	defer func() {
		if old != nil {
			_ = old.Close()
			s.keepReserve()
		}
	}()
	s.working.Lock()
	defer s.working.Unlock()
	if !s.shouldShrink() {
		s.abandonCopy()
		return false
	}
	if s.shrinking.hasFailed() && s.main.live() >= s.shrinking.retryBelow {
		return false
	}
	done, err := s.copySome()
	if done && err == nil {
		old, err = s.adoptCopy()
	}
	if err != nil {
		s.abandonCopy()
		s.keepReserve()
		s.shrinking.retryAt, s.shrinking.retryBelow = time.Now().Add(retryAfter), s.main.live()/2
	}
	return !done && err == nil
}

func (s *store) beginCopy() error {
	if s.main.live() < s.main.tail() {
		s.main.trim(0) // on a full disk the copy needs its room, and free pages will do as the reserve
	}
	f, err := s.main.files.open(copyPath(s.main.path))
	if err != nil {
		return err
	}
	_ = copyAccess(s.main.path, f) // as far as it is allowed
	if err := errors.Join(f.Truncate(0), f.Close()); err != nil {
		return err
	}
	db, err := openBolt(s.main.files, f.Name(), false, 0)
	s.shrinking = shrinking{copy: db, stale: make(map[record]bool)}
	return err
}

func (s *store) abandonCopy() {
	if c := &s.shrinking; c.stale != nil {
		if c.copy != nil {
			_ = c.copy.Close()
		}
		_ = s.main.files.remove(copyPath(s.main.path))
		*c = shrinking{}
	}
}

// copySome makes one transaction in the copy, and reports whether that is now
// the same as the main file.
func (s *store) copySome() (done bool, err error) {
	c := &s.shrinking
	if c.copy == nil {
		if err := s.beginCopy(); err != nil {
			return false, err
		}
	}
	to, err := c.copy.Begin(true)
	if err != nil {
		return false, err
	}
	err = guarded(to, func(to *bolt.Tx) error {
		return s.main.view(func(from *bolt.Tx) (err error) {
			if err := writeLayout(to); err != nil {
				return err
			}
			if err := c.copyStale(from, to); err != nil {
				return err
			}
			// More than a checkpoint adds, or the copy might never catch up.
			budget := 2 * s.segmentBytes
			if done, err = c.copyNext(from, to, budget); err != nil {
				return err
			}
			s.main.touch(from, budget/blockSize)
			if err := from.Bucket(headerBucket).ForEach(to.Bucket(headerBucket).Put); err != nil {
				return err
			}
			c.copy.NoFreelistSync = !done
			return s.main.files.commit(to) // while the values, which are from's, are mapped
		})
	})
	return done, err
}

func (c *shrinking) copyStale(from, to *bolt.Tx) error {
	for r := range c.stale {
		name, key := []byte(r.bucket), []byte(r.key)
		var err error
		if value := from.Bucket(name).Get(key); value != nil {
			err = bucketToWrite(to, name).Put(key, value)
		} else {
			err = bucketToWrite(to, name).Delete(key)
		}
		if err != nil {
			return err
		}
	}
	clear(c.stale)
	return nil
}

// copyNext copies about budget bytes, and reports whether it reached the end.
func (c *shrinking) copyNext(from, to *bolt.Tx, budget int) (bool, error) {
	for ; c.bucket < len(recordBuckets); c.bucket, c.key = c.bucket+1, nil {
		name := recordBuckets[c.bucket]
		cursor, bucket := from.Bucket(name).Cursor(), bucketToWrite(to, name)
		key, value := cursor.Seek(c.key)
		if key != nil && bytes.Equal(key, c.key) {
			key, value = cursor.Next()
		}
		for ; key != nil; key, value = cursor.Next() {
			if budget <= 0 {
				return false, nil
			}
			if err := bucket.Put(key, value); err != nil {
				return false, err
			}
			c.key, budget = append(c.key[:0], key...), budget-elementSize-len(key)-len(value)
		}
	}
	return true, nil
}

// adoptCopy puts the copy in the main file's place. Both hold the same, so it
// does not matter which of them a power cut leaves there. It returns the
// old file, for the caller to close.
func (s *store) adoptCopy() (old *os.File, err error) {
	if err := s.shrinking.copy.Close(); err != nil {
		return nil, err
	}
	// Freeing a large file is slow, and keeping it open puts that off until nobody
	// has to wait. Windows cannot replace an open file.
	if runtime.GOOS != "windows" {
		old, _ = os.Open(s.main.path)
	}
	err = s.main.reopen(func() error {
		err := s.main.files.rename(copyPath(s.main.path), s.main.path)
		if err == nil {
			s.main.used.Store(0)
			s.main.mapSize = 0
		}
		return err
	})
	if err == nil {
		s.shrinking = shrinking{}
	}
	return old, err
}
