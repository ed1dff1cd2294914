package disk

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	bolt "go.etcd.io/bbolt"

	"github.com/warren/warren"
)

// resolve follows symbolic links, so that the log lies beside the file itself.
func resolve(path string) (string, error) {
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return resolveNew(path)
	case err != nil:
		return "", err
	case info.IsDir():
		return "", foreign("a directory")
	case !info.Mode().IsRegular():
		return "", foreign("not a regular file")
	case isMountPoint(path): // its log would be lost with the container
		return "", fmt.Errorf("%w path: the file is mounted by itself, and its log has to be kept with it; mount its directory", warren.ErrInvalid)
	}
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}

func resolveNew(path string) (string, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, fileMode)
	if err != nil {
		return "", err
	}
	if err := f.Close(); err != nil {
		return "", err
	}
	return resolve(path)
}

// inspection is what opening finds, before Load has checked the records.
type inspection struct {
	isNew bool // it holds nothing, and the fields below are not set

	file    *os.File
	db      *bolt.DB // for reading only; it keeps version 1 builds out
	pages   *pageCheck
	buckets map[string][]byte // their values in the root bucket
	header

	log      *foundLog // nil if the main file is whole by itself
	overlays []*overlay
}

func inspect(files fileSystem, path string, log *writeLog) (*inspection, error) {
	found, err := log.read()
	if err != nil {
		return nil, err
	}
	in := new(inspection)
	if in.file, err = os.Open(path); err != nil {
		return nil, err
	}
	if err = in.readMain(files, found); err == nil && in.log != nil {
		in.overlays, err = log.replay(found, in.position.next)
	}
	if err != nil {
		return nil, errors.Join(err, in.close())
	}
	return in, nil
}

func (in *inspection) close() (err error) {
	if in.db != nil {
		err = in.db.Close()
	}
	if in.file != nil {
		err = errors.Join(err, in.file.Close())
	}
	in.db, in.file = nil, nil
	return err
}

func (in *inspection) readMain(files fileSystem, log *foundLog) error {
	info, err := in.file.Stat()
	if in.isNew = err == nil && info.Size() == 0; in.isNew || err != nil {
		return err
	}
	// For reading, bbolt takes a lock and looks at nothing but the metas.
	var openErr error
	if in.db, openErr = openBolt(files, in.file.Name(), true, 0); errors.Is(openErr, ErrInUse) {
		return openErr
	}
	if info, err = in.file.Stat(); err != nil {
		return err
	}
	size := uint64(info.Size())
	metas, err := readMetas(in.file)
	if err != nil {
		return err
	}
	if in.isNew = isUnfinished(metas, size, log); in.isNew {
		return nil
	}
	newest := metas.newest()
	switch {
	case !metas[0].hasMagic && !metas[1].hasMagic:
		return foreign("some other kind of file")
	case size < metas.pageSize()+metaSize:
		return damaged("it is cut short, at %d bytes", size)
	case !newest.valid || newest.isBlank():
		return errBadMeta
	}
	if in.pages, err = newPageCheck(in.file, size, newest); err != nil {
		return err
	}
	if err := cmp.Or(in.readLayout(), openErr); err != nil {
		if !metas.areValid() && !errors.Is(err, ErrDamaged) {
			return errBadMeta
		}
		return err
	}
	return in.pairWith(log, metas.areValid())
}

var errBadMeta = damaged("one of its two meta pages is corrupt")

// isUnfinished reports whether a crash or a full disk cut short the creation of
// a file, which then holds nothing and can be started again.
func isUnfinished(m metas, size uint64, log *foundLog) bool {
	const mostCreated = 16 * pageSize
	switch newest := m.newest(); {
	case newest.valid && !newest.isBlank():
		return false
	case m.areValid():
		return true
	case m[0].valid && size < m[0].pages*m[0].pageSize:
		return true
	}
	return size <= mostCreated && log.isNewFor(tally{}) // the log is made first
}

// pairWith decides whether the log belongs to the main file.
//
// With one meta page torn, bbolt goes back to the commit before. That loses
// nothing only if the log has all that came after.
func (in *inspection) pairWith(log *foundLog, metasAreValid bool) error {
	switch id := in.position.id; {
	case id != 0 && id == log.id():
		in.log = log
	case id != 0:
		name := filepath.Base(in.file.Name())
		return damaged("it was not closed, and its log (%s and %s) is missing or corrupt", segmentPath(name, 0), segmentPath(name, 1))
	case !metasAreValid && !log.isNewFor(in.tally):
		return errBadMeta
	}
	return nil
}

// readLayout checks the root bucket and the header.
func (in *inspection) readLayout() error {
	in.buckets = make(map[string][]byte)
	err := in.pages.root(func(name, value []byte, isBucket bool) error {
		if !isBucket {
			return damaged("its root page holds records in place of buckets")
		}
		in.buckets[string(name)] = bytes.Clone(value)
		return nil
	})
	if err != nil {
		return err
	}
	has := func(name []byte) bool { return in.buckets[string(name)] != nil }
	if !has(headerBucket) {
		if has(definitionsBucket) || has(messagesBucket) || has(contentsBucket) {
			return errNoBucket
		}
		return foreign("another program's bbolt database")
	}
	records := make(map[string][]byte)
	err = in.walk(headerBucket, func(key, value []byte, _ bool) error {
		records[string(key)] = bytes.Clone(value)
		return nil
	})
	if err != nil {
		return err
	}
	if err := in.read(func(key []byte) []byte { return records[string(key)] }); err != nil {
		return err
	}
	for _, name := range recordBuckets {
		if has(name) != (in.version > 1 || isInVersion1(name)) {
			return errNoBucket
		}
	}
	return nil
}

var errNoBucket = damaged("its buckets are not those of its version")

// walk checks the pages of a bucket, once, and shows its records to visit.
func (in *inspection) walk(name []byte, visit visitor) error {
	value := in.buckets[string(name)]
	if value == nil {
		return nil
	}
	delete(in.buckets, string(name))
	return in.pages.bucket(value, in.pages.meta.root, 0, visit)
}

// checkRest checks the pages that no walk has reached.
func (in *inspection) checkRest() error {
	for name := range in.buckets {
		if err := in.walk([]byte(name), nil); err != nil {
			return err
		}
	}
	return in.pages.free()
}
