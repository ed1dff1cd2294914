package disk

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"
)

// writeLog is the write-ahead log. It has two segments: frames go to the active
// one while a checkpoint empties the other, and then the two change places.
//
// Only append may run beside other methods.
type writeLog struct {
	files fileSystem
	id    uint64 // random, and in every frame

	mu            sync.Mutex // never held during a sync
	active, other *segment
	next          uint64 // the number of the next frame
}

// segment is one of the log's files. It is filled with zeros ahead of its
// frames and then used again and again, so a sync has no metadata to write.
type segment struct {
	file file
	size int64
	end  int64 // of its frames

	// unsynced are its last frames. If a write or a sync fails, the kernel may
	// drop them and report the next sync as a success, so they are written again.
	unsynced   []frame
	suspect    bool // until they have been
	syncFailed bool // the last one did
}

const (
	// firstFrame leaves a sector to a segment's header.
	firstFrame   = 512
	smallSegment = 64 << 10
	mostGrowth   = 1 << 20
)

var errLogFull = errors.New("the log is full")

func segmentPath(path string, n int) string { return fmt.Sprint(path, "-log", n) }

// openLog takes the store's lock, which is that of the first segment: the main
// file's own is given up whenever that is reopened or replaced.
func openLog(files fileSystem, path string) (*writeLog, error) {
	first, err := openLocked(files, segmentPath(path, 0))
	if errors.Is(err, fs.ErrPermission) || errors.Is(err, syscall.EROFS) {
		return nil, fmt.Errorf("its log lies beside it, so its directory must be writable: %w", err)
	} else if err != nil {
		return nil, err
	}
	second, err := files.open(segmentPath(path, 1))
	if err != nil {
		return nil, errors.Join(err, first.Close())
	}
	return &writeLog{files: files, active: &segment{file: first}, other: &segment{file: second}}, nil
}

// lockWait outlasts the moment for which a starting child process holds a lock.
const lockWait = 300 * time.Millisecond

func openLocked(files fileSystem, path string) (file, error) {
	const tries = 10
	for range tries {
		f, err := files.open(path)
		if err != nil {
			return nil, err
		}
		locked, err := f.tryLock()
		if locked && hasItsName(f) { // the last holder removes the file
			return f, nil
		}
		if err = errors.Join(err, f.Close()); err != nil {
			return nil, err
		}
		time.Sleep(lockWait / tries)
	}
	return nil, errLocked
}

func hasItsName(f file) bool {
	opened, err := f.Stat()
	named, nameErr := os.Stat(f.Name())
	return err == nil && nameErr == nil && os.SameFile(opened, named)
}

func (l *writeLog) segments() [2]*segment { return [2]*segment{l.active, l.other} }

// start makes a new, empty log for a main file whose records have the tally base.
func (l *writeLog) start(base tally) error {
	l.id, l.next = rand.Uint64()|1, 1
	header := frame(base.appendTo(newFrame(0)))
	header.stamp(l.id, 0, 0)
	image := make([]byte, smallSegment)
	copy(image, header)
	for _, s := range l.segments() {
		if err := s.file.Truncate(0); err != nil {
			return err
		}
		if err := s.overwrite(image, firstFrame); err != nil {
			return err
		}
	}
	return l.files.syncDirectory(l.active.file.Name())
}

// overwrite makes image, whose frames stop at end, the segment's synced contents.
func (s *segment) overwrite(image []byte, end int64) error {
	s.size, s.end = int64(len(image)), end
	if _, err := s.file.WriteAt(image, 0); err != nil {
		return err
	}
	return s.file.syncData()
}

// append writes f without a sync. If the segment cannot grow, that is errLogFull.
func (l *writeLog) append(f frame) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.active
	if err := cmp.Or(l.other.rewrite(), s.rewrite()); err != nil { // replay would stop at a gap
		return err
	}
	at := s.end
	if err := s.grow(at + int64(len(f))); err != nil {
		return fmt.Errorf("%w: %w", errLogFull, err)
	}
	f.stamp(l.id, l.next, l.firstUnsynced())
	l.next++
	s.end, s.unsynced = at+int64(len(f)), append(s.unsynced, f)
	_, err := s.file.WriteAt(f, at)
	if err != nil {
		s.void(f)
	}
	return err
}

// void makes an unsynced frame change nothing. The last one is also cut short,
// since on some file systems writing it again takes room.
func (s *segment) void(f frame) {
	if last := &s.unsynced[len(s.unsynced)-1]; last.number() == f.number() {
		*last = slices.Clone(f[:framePayload+1])
		s.end -= int64(len(f) - len(*last))
		f = *last
	}
	f.void()
	s.suspect = true
}

func (l *writeLog) firstUnsynced() uint64 {
	first := l.next
	for _, s := range l.segments() {
		if len(s.unsynced) > 0 {
			first = min(first, s.unsynced[0].number())
		}
	}
	return first
}

func (s *segment) grow(need int64) error {
	if need <= s.size {
		return nil
	}
	before := s.size
	for want := need + min(s.size, mostGrowth); s.size < want; s.size += int64(len(zeros)) {
		if _, err := s.file.WriteAt(zeros[:], s.size); err != nil && s.size < need {
			s.cutTo(before) // smaller frames may need that room in the main file
			return err
		} else if err != nil {
			break // the rest was only to spare
		}
	}
	return nil
}

func (s *segment) cutTo(size int64) {
	if s.file.Truncate(size) == nil {
		s.size = size
	}
}

// rewrite writes again what a failure has put in doubt.
func (s *segment) rewrite() error {
	if !s.suspect {
		return nil
	}
	data := slices.Concat(s.unsynced...)
	_, err := s.file.WriteAt(data, s.end-int64(len(data)))
	s.suspect = err != nil
	return err
}

// commit appends f, and returns once it and all earlier frames are on disk.
func (l *writeLog) commit(f frame) error {
	if err := l.sync(l.other, nil); err != nil { // it may have ended with notes
		return err
	}
	if l.active.syncFailed { // or each retry would add a frame to those that are written again
		if err := l.sync(l.active, nil); err != nil {
			return err
		}
	}
	if err := l.append(f); err != nil {
		return err
	}
	return l.sync(l.active, f)
}

// sync makes the frames of s durable. If it cannot, it voids the frame own.
func (l *writeLog) sync(s *segment, own frame) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	frames := len(s.unsynced)
	if frames == 0 {
		return nil
	}
	err := s.rewrite()
	if err == nil {
		l.mu.Unlock()
		err = s.file.syncData()
		l.mu.Lock()
	}
	if s.syncFailed = err != nil; err == nil {
		s.unsynced = slices.Delete(s.unsynced, 0, frames)
		return nil
	}
	if own != nil {
		s.void(own)
	}
	s.suspect = true
	return err
}

func (l *writeLog) isEmpty() bool { return l.active.end == firstFrame }

// swap starts the other segment afresh, and returns the number of its first
// frame. All that it held must be in the main file.
func (l *writeLog) swap() uint64 {
	l.active, l.other = l.other, l.active
	l.active.reset()
	return l.next
}

func (s *segment) reset() { *s = segment{file: s.file, size: s.size, end: firstFrame} }

func (l *writeLog) isLargerThan(size int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return max(l.active.size, l.other.size) > size
}

// trim shortens the segments, whose frames must all be in the main file.
func (l *writeLog) trim(size int64) {
	for _, s := range l.segments() {
		s.reset()
		if s.size > size {
			s.cutTo(size)
		}
	}
}

// regrow takes back the room that the log has lent, if that is still there.
func (l *writeLog) regrow() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.segments() {
		_ = s.grow(smallSegment)
	}
}

// close gives up the store's lock. It removes the segments if they are spent,
// or if they are empty because the store was never started.
func (l *writeLog) close(spent bool) (err error) {
	segments := l.segments()
	if l.active.file.Name() < l.other.file.Name() {
		slices.Reverse(segments[:]) // the locked one goes last
	}
	for _, s := range segments {
		size, sizeErr := sizeOf(s.file)
		keep := !spent && (size > 0 || sizeErr != nil)
		err = errors.Join(err, closeFile(l.files, s.file, keep))
	}
	return err
}
