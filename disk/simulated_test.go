package disk

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// unsyncedFiles is quick, for the tests that cut no power.
type unsyncedFiles struct{ osFiles }

type unsyncedFile struct{ file }

func (unsyncedFile) syncData() error             { return nil }
func (unsyncedFiles) syncDirectory(string) error { return nil }

func (u unsyncedFiles) open(path string) (file, error) {
	f, err := u.osFiles.open(path)
	if err != nil {
		return nil, err
	}
	return unsyncedFile{f}, nil
}

func (unsyncedFiles) commit(tx *bolt.Tx) error {
	tx.DB().NoSync = true
	return tx.Commit()
}

// fullDisk lets no file grow past a limit on the sum of their sizes.
type fullDisk struct {
	unsyncedFiles
	path  string
	limit int64 // zero: none
}

func (d *fullDisk) used() (sum int64) {
	for _, suffix := range suffixes {
		if info, err := os.Stat(d.path + suffix); err == nil {
			sum += info.Size()
		}
	}
	return sum
}

// largest is the size that the file at path may reach.
func (d *fullDisk) largest(path string) int64 {
	if d.limit == 0 {
		return 1 << 30
	}
	var size int64
	if info, err := os.Stat(path); err == nil {
		size = info.Size()
	}
	return size + max(d.limit-d.used(), 0)
}

func (d *fullDisk) open(path string) (file, error) {
	f, err := d.unsyncedFiles.open(path)
	return limitedFile{f, d}, err
}

func (d *fullDisk) openBolt(path string, options *bolt.Options) (*bolt.DB, error) {
	if d.largest(path) < 4*pageSize {
		return nil, syscall.ENOSPC
	}
	return d.unsyncedFiles.openBolt(path, options)
}

func (d *fullDisk) commit(tx *bolt.Tx) error {
	tx.DB().MaxSize = int(d.largest(tx.DB().Path()))
	err := d.unsyncedFiles.commit(tx)
	if errors.Is(err, bolterrors.ErrMaxSizeReached) {
		return syscall.ENOSPC
	}
	return err
}

type limitedFile struct {
	file
	disk *fullDisk
}

func (f limitedFile) WriteAt(data []byte, at int64) (int, error) {
	if at+int64(len(data)) > f.disk.largest(f.Name()) {
		return 0, syscall.ENOSPC
	}
	return f.file.WriteAt(data, at)
}

// allocate does as ext4 does, which keeps what it could get.
func (f limitedFile) allocate(from, to int64) error {
	if largest := f.disk.largest(f.Name()); to > largest {
		if from < largest {
			_ = f.file.allocate(from, largest)
		}
		return syscall.ENOSPC
	}
	return f.file.allocate(from, to)
}

// volatileDisk knows what a power cut could leave. The real files stand for the
// kernel's cache, and it keeps beside them what is on the disk and what is on its way.
type volatileDisk struct {
	unsyncedFiles
	t      *testing.T
	random *rand.Rand
	path   string

	// names has, for each suffix, the files that it has named since the last
	// sync of the directory. Nil is no file.
	names map[string][]*inode

	moment func()      // is called whenever the disk has changed
	fails  func() bool // is asked before each write and sync
	during func()      // is called during each sync of the log
}

type inode struct {
	durable []byte
	pending []write
}

// write with no data sets the size to at.
type write struct {
	at   int
	data []byte
}

const sectorSize = 512

var errIO = errors.New("input/output error")

func newVolatileDisk(t *testing.T, random *rand.Rand, path string, files image) *volatileDisk {
	files.writeTo(t, path)
	d := &volatileDisk{
		t: t, random: random, path: path, names: make(map[string][]*inode),
		moment: func() {}, fails: func() bool { return false }, during: func() {},
	}
	for _, suffix := range suffixes {
		d.names[suffix] = []*inode{nil}
		if data, ok := files[suffix]; ok {
			d.names[suffix][0] = &inode{durable: bytes.Clone(data)}
		}
	}
	return d
}

func (d *volatileDisk) inodeAt(path string) *inode {
	history := d.names[strings.TrimPrefix(path, d.path)]
	return history[len(history)-1]
}

func (d *volatileDisk) name(path string, n *inode) {
	suffix := strings.TrimPrefix(path, d.path)
	d.names[suffix] = append(d.names[suffix], n)
}

// cut returns one of the things that a power cut could leave now.
func (d *volatileDisk) cut() image {
	files := make(image)
	for _, suffix := range suffixes {
		history := d.names[suffix]
		if n := history[d.random.IntN(len(history))]; n != nil {
			files[suffix] = d.land(bytes.Clone(n.durable), n.pending)
		}
	}
	return files
}

// land applies some of writes to data: any of their sectors, whatever the order
// in which they were written, and some sectors only in part.
func (d *volatileDisk) land(data []byte, writes []write) []byte {
	chance := []float64{0, 0.1, 0.5, 0.9, 0.99, 1}[d.random.IntN(6)]
	tears := d.random.IntN(2) == 0
	for _, w := range writes {
		if w.data == nil && d.random.Float64() < chance {
			data = w.apply(data)
		}
		for len(w.data) > 0 {
			size := min(len(w.data), sectorSize-w.at%sectorSize)
			sector := write{w.at, w.data[:size]}
			w = write{w.at + size, w.data[size:]}
			if d.random.Float64() < chance {
				data = sector.apply(data)
			} else if tears {
				sector.data = sector.data[:d.random.IntN(min(size, 2*metaSize))]
				data = sector.apply(data)
			}
		}
	}
	return data
}

func (w write) apply(data []byte) []byte {
	if end := w.at + len(w.data); end > len(data) {
		data = append(data, make([]byte, end-len(data))...)
	}
	if w.data == nil {
		return data[:w.at]
	}
	copy(data[w.at:], w.data)
	return data
}

func (d *volatileDisk) record(n *inode, writes ...write) {
	n.pending = append(n.pending, writes...)
	d.moment()
}

// sync does as Linux does when it fails: it drops some of the writes for good,
// though the cache still shows them, and does not tell the next sync.
func (d *volatileDisk) sync(n *inode, writes int) error {
	syncing := n.pending[:writes]
	failed := d.fails()
	if failed {
		for _, w := range syncing {
			if w.data == nil {
				n.durable = w.apply(n.durable)
			} else {
				n.durable = d.land(n.durable, []write{w})
			}
		}
	} else {
		for _, w := range syncing {
			n.durable = w.apply(n.durable)
		}
	}
	n.pending = slices.Clone(n.pending[writes:])
	d.moment()
	if failed {
		return errIO
	}
	return nil
}

func (d *volatileDisk) open(path string) (file, error) {
	f, err := d.osFiles.open(path)
	if err != nil {
		return nil, err
	}
	if d.inodeAt(path) == nil {
		d.name(path, new(inode))
	}
	return volatileFile{f, d, d.inodeAt(path)}, nil
}

func (d *volatileDisk) rename(from, to string) error {
	if d.fails() {
		return errIO
	}
	d.name(to, d.inodeAt(from))
	d.name(from, nil)
	d.moment()
	return os.Rename(from, to)
}

func (d *volatileDisk) remove(path string) error {
	d.name(path, nil)
	d.moment()
	return os.Remove(path)
}

func (d *volatileDisk) syncDirectory(string) error {
	if d.fails() {
		return errIO
	}
	for suffix, history := range d.names {
		d.names[suffix] = history[len(history)-1:]
	}
	d.moment()
	return nil
}

// openBolt follows bbolt, which writes four pages to an empty file and syncs them.
func (d *volatileDisk) openBolt(path string, options *bolt.Options) (*bolt.DB, error) {
	isNew := fileSize(d.t, path) == 0
	db, err := d.osFiles.openBolt(path, options)
	if err != nil || !isNew {
		return db, err
	}
	n := d.inodeAt(path)
	d.record(n, write{0, read(d.t, path)})
	if err := d.sync(n, len(n.pending)); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// commit follows bbolt, which writes its pages and syncs them, and then does
// the same with a meta page. It finds those by comparing the file with itself.
func (d *volatileDisk) commit(tx *bolt.Tx) error {
	path := tx.DB().Path()
	n, before := d.inodeAt(path), read(d.t, path)
	if err := d.unsyncedFiles.commit(tx); err != nil {
		return err
	}
	after := read(d.t, path)
	var pages, metas []write
	if len(after) != len(before) {
		pages = append(pages, write{at: len(after)})
	}
	for at := 0; at < len(after); at += pageSize {
		end := min(at+pageSize, len(after))
		cached := end <= len(before) && bytes.Equal(before[at:end], after[at:end])
		if at < 2*pageSize && !cached {
			metas = append(metas, write{at, after[at:end]})
		} else if at >= 2*pageSize && (!cached || n.differs(at, after[at:end])) {
			// A page that was lost in a failed sync may be written again unchanged.
			pages = append(pages, write{at, after[at:end]})
		}
	}
	d.record(n, pages...)
	if err := d.sync(n, len(n.pending)); err != nil {
		// bbolt would have stopped before the meta page.
		f, openErr := os.OpenFile(path, os.O_WRONLY, 0)
		require.NoError(d.t, openErr)
		_, writeErr := f.WriteAt(before[:2*pageSize], 0)
		require.NoError(d.t, errors.Join(writeErr, f.Close()))
		return err
	}
	d.record(n, metas...)
	return d.sync(n, len(n.pending))
}

func (n *inode) differs(at int, data []byte) bool {
	return at+len(data) <= len(n.durable) && !bytes.Equal(n.durable[at:at+len(data)], data)
}

type volatileFile struct {
	file
	disk  *volatileDisk
	inode *inode
}

func (f volatileFile) WriteAt(data []byte, at int64) (n int, err error) {
	if f.disk.fails() {
		data, err = data[:min(len(data)/2, framePayload/2)], errIO
	}
	n, writeErr := f.file.WriteAt(data, at)
	f.disk.record(f.inode, write{int(at), append([]byte{}, data...)})
	return n, errors.Join(err, writeErr)
}

func (f volatileFile) Truncate(size int64) error {
	f.disk.record(f.inode, write{at: int(size)})
	return f.file.Truncate(size)
}

func (f volatileFile) allocate(_, to int64) error {
	if size, err := sizeOf(f); err != nil || size >= to {
		return err
	}
	return f.Truncate(to)
}

func (f volatileFile) syncData() error {
	writes := len(f.inode.pending)
	if strings.Contains(f.Name(), "-log") {
		f.disk.during()
	}
	return f.disk.sync(f.inode, writes)
}
