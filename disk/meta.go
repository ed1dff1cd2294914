package disk

import (
	"hash/fnv"
	"io"
)

// meta is one of bbolt's first two pages, to which its commits are written in turn.
type meta struct {
	pageSize, root, freelist, pages, commit uint64
	hasMagic, valid                         bool
	raw                                     [metaSize]byte
}

func readMeta(file io.ReaderAt, offset uint64) (meta, error) {
	var page [metaSize]byte
	if _, err := file.ReadAt(page[:], int64(offset)); err != nil && err != io.EOF {
		return meta{}, err
	}
	m, sum := page[pageHeaderSize:], fnv.New64a()
	_, _ = sum.Write(m[:56])
	return meta{
		pageSize: uint64(native.Uint32(m[8:])), root: native.Uint64(m[16:]), freelist: native.Uint64(m[32:]),
		pages: native.Uint64(m[40:]), commit: native.Uint64(m[48:]),
		hasMagic: native.Uint32(m) == boltMagic, valid: sum.Sum64() == native.Uint64(m[56:]), raw: page,
	}, nil
}

// isBlank reports whether m is from before the file's first commit.
func (m meta) isBlank() bool { return m.commit <= 1 }

type metas [2]meta

func readMetas(file io.ReaderAt) (m metas, err error) {
	if m[0], err = readMeta(file, 0); err != nil {
		return m, err
	}
	if m[0].valid {
		m[1], err = readMeta(file, m[0].pageSize)
		return m, err
	}
	// bbolt's own tools give a copy the machine's page size.
	const largestPage = 64 << 10
	for size := uint64(pageSize); size <= largestPage; size *= 2 {
		second, err := readMeta(file, size)
		if second.valid || size == pageSize {
			m[1] = second
		}
		if second.valid || err != nil {
			return m, err
		}
	}
	return m, nil
}

func (m metas) areValid() bool { return m[0].valid && m[1].valid }

// newest is the one that bbolt uses.
func (m metas) newest() meta {
	if !m[0].valid || m[1].valid && m[1].commit > m[0].commit {
		return m[1]
	}
	return m[0]
}

func (m metas) pageSize() uint64 {
	if newest := m.newest(); newest.valid {
		return newest.pageSize
	}
	return pageSize
}

// settleMetas puts on disk the metas that the kernel shows, with a copy of the
// good one in place of one that is torn. It writes them again, since after a
// failed sync the kernel may show what it will never write.
func settleMetas(f file) error {
	m, err := readMetas(f)
	if err != nil || !m.newest().valid {
		return err
	}
	for id, page := range m {
		if !page.valid {
			page = m.newest()
			native.PutUint64(page.raw[:], uint64(id))
		}
		if _, err := f.WriteAt(page.raw[:], int64(id)*int64(m.pageSize())); err != nil {
			return err
		}
	}
	return f.syncData()
}
