package disk

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"math/bits"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	bolt "go.etcd.io/bbolt"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
)

// Backup writes one consistent copy of a running broker, which [Open] opens as
// a file. It has all that was confirmed before the call. Publishing and consuming
// go on meanwhile, however slow w is. A broker in memory is [warren.ErrInvalid].
//
// If the file doubles while w lags, the rest of the copy waits in a
// temporary file beside the broker's own.
func Backup(ctx context.Context, b *warren.Broker, w io.Writer) error {
	if b == nil || w == nil {
		return fmt.Errorf("warren: %w backup: it needs a broker and a writer", warren.ErrInvalid)
	}
	s := bridge.Root.Store(b)
	if s == nil {
		return fmt.Errorf("warren: %w backup: the broker is in memory; open it with disk.Open", warren.ErrInvalid)
	}
	return s.Backup(ctx, w)
}

func (s *store) Backup(ctx context.Context, w io.Writer) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	b, err := s.beginBackup(ctx)
	if err == nil {
		err = b.sendTo(w, cancel)
	}
	if err != nil {
		return fmt.Errorf("warren: backing up %q: %w", s.main.path, err)
	}
	return nil
}

// backup carries a snapshot from the goroutine that reads it to the caller's.
//
// The snapshot is a bbolt transaction. While that is open, freed pages are not
// used again, and bbolt can neither close nor enlarge its memory map. So when the
// store cannot wait for the caller, the rest is spilled to a file.
type backup struct {
	ctx     context.Context
	closing <-chan struct{}
	hurry   chan struct{}
	path    string

	at, markAt int64  // in the snapshot: the next write, and the log's position
	mark       []byte // which replaces that

	chunks chan []byte // once it is closed, the fields below are set
	spill  *os.File
	err    error
}

func (s *store) beginBackup(ctx context.Context) (*backup, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if s.isClosing() {
		return nil, warren.ErrClosed
	}
	if err := s.flush(); err != nil {
		return nil, err
	}
	s.working.Lock()
	defer s.working.Unlock()
	if s.isClosing() {
		return nil, warren.ErrClosed
	}
	// The next checkpoint may have begun, and half of one is no consistent state.
	for _, frozen := s.overlays(); frozen != nil && s.isFrozen(frozen); {
		if err := s.checkpointStep(); err != nil {
			return nil, err
		}
	}
	if err := s.main.mapAhead(); err != nil {
		s.tidySoon()
		return nil, err
	}
	tx, err := s.main.begin(false)
	if err != nil {
		return nil, err
	}
	b := &backup{
		ctx: ctx, closing: s.closing, hurry: make(chan struct{}), path: s.main.path,
		mark: logPosition{}.sealed(), chunks: make(chan []byte),
	}
	file := s.main.file
	s.main.backups.add(b)
	s.background.Go(func() {
		b.err = guarded(tx, func(tx *bolt.Tx) (err error) {
			if b.markAt, err = findLogPosition(tx, file); err == nil {
				_, err = tx.WriteTo(b)
			}
			return cmp.Or(b.stopped(), err)
		})
		s.main.backups.remove(b)
		s.tidySoon() // shrinking has waited
		close(b.chunks)
	})
	return b, nil
}

// findLogPosition returns the offset in the file of the record that says that
// it needs its log. The header is the first bucket, and small enough to lie
// within the root bucket's first leaf.
func findLogPosition(tx *bolt.Tx, file io.ReaderAt) (int64, error) {
	p := make(page, tx.DB().Info().PageSize)
	for id := uint64(tx.Cursor().Bucket().Root()); ; id = p.child(0) {
		at := int64(id) * int64(len(p))
		if _, err := file.ReadAt(p, at); err != nil {
			return 0, err
		}
		if p.kind() == branchPage {
			continue
		}
		within := bytes.Index(p, tx.Bucket(headerBucket).Get(logKey))
		if within < 0 {
			return 0, badPage(id)
		}
		return at + int64(within), nil
	}
}

// stopped is why the backup must end early, if it must.
func (b *backup) stopped() error {
	select {
	case <-b.closing:
		return warren.ErrClosed
	default:
		return b.ctx.Err()
	}
}

// Write takes the snapshot from bbolt.
func (b *backup) Write(data []byte) (int, error) {
	chunk := bytes.Clone(data)
	if from := b.markAt - b.at; from < int64(len(chunk)) && from > -int64(len(b.mark)) {
		copy(chunk[max(from, 0):], b.mark[max(-from, 0):])
	}
	b.at += int64(len(chunk))
	if b.spill == nil {
		select {
		case b.chunks <- chunk:
			return len(chunk), nil
		case <-b.ctx.Done():
		case <-b.closing:
		case <-b.hurry:
		}
	}
	err := b.stopped()
	if err == nil && b.spill == nil {
		if b.spill, err = os.CreateTemp(filepath.Dir(b.path), filepath.Base(b.path)+"-backup"); err == nil {
			_ = os.Remove(b.spill.Name()) // now, so that a crash leaves nothing; Windows refuses
		}
	}
	if err != nil {
		return 0, err
	}
	return b.spill.Write(chunk)
}

func (b *backup) sendTo(w io.Writer, cancel func()) (err error) {
	for chunk := range b.chunks {
		if err == nil {
			if _, err = w.Write(chunk); err != nil {
				cancel()
			}
		}
	}
	if err == nil {
		err = b.err
	}
	if b.spill == nil {
		return err
	}
	defer os.Remove(b.spill.Name())
	defer b.spill.Close()
	const chunkSize = 1 << 20
	for rest := io.NewSectionReader(b.spill, 0, b.at); err == nil; {
		if err = b.ctx.Err(); err == nil {
			if _, err = io.CopyN(w, rest, chunkSize); err == io.EOF {
				return nil
			}
		}
	}
	return err
}

// backups are those that hold a transaction of the main file.
type backups struct {
	mu      sync.Mutex
	hurried map[*backup]bool
}

func (all *backups) add(b *backup) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.hurried == nil {
		all.hurried = make(map[*backup]bool)
	}
	all.hurried[b] = false
}

func (all *backups) remove(b *backup) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.hurried, b)
}

func (all *backups) running() bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	return len(all.hurried) > 0
}

// hurry makes them end their transactions as fast as the disk allows.
func (all *backups) hurry() {
	all.mu.Lock()
	defer all.mu.Unlock()
	for b, hurried := range all.hurried {
		if !hurried {
			all.hurried[b] = true
			close(b.hurry)
		}
	}
}

// mapAhead has bbolt map several times the file. That can then double before a
// backup has to spill, and grow on while it does.
func (m *mainFile) mapAhead() error {
	size := m.used.Load() + 16*int64(m.transactionBytes) // a small file soon doubles
	// Addresses are scarce in 32 bits, and on Windows the file is as long as its map.
	if m.mapSize < 3*size && !m.backups.running() && bits.UintSize == 64 && runtime.GOOS != "windows" {
		m.mapSize = 4 * size
		if m.updateLast(noChange) != nil || m.reopen(nil) != nil {
			m.mapSize = 0
		}
	}
	return m.mend()
}

// hurryBackupsNear hurries the backups if writing that many bytes brings bbolt
// near the end of its memory map, which doubles up to 1 GiB and then grows by that.
func (m *mainFile) hurryBackupsNear(bytes int64) {
	const step, margin = 1 << 30, 64 << 20
	used := m.used.Load()
	mapped := (used + step - 1) / step * step
	if used < step {
		mapped = 1 << bits.Len64(uint64(used-1))
	}
	if used+2*bytes > max(mapped-margin, m.mapSize/2) {
		m.backups.hurry()
	}
}
