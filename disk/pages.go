package disk

import (
	"bytes"
	"encoding/binary"
	"io"
	"math"
)

// bbolt trusts its file. On a damaged one it may crash, loop for ever, panic on
// a goroutine of its own, or give out a page that is in use, and its own check
// does the same. So the structure of the pages is checked here first, with
// plain reads. The numbers below are those of bbolt's file format 2.

const (
	boltMagic = 0xED0CDAED

	pageHeaderSize   = 16
	elementSize      = 16
	bucketHeaderSize = 16
	metaSize         = pageHeaderSize + 64

	branchPage   = 0x01
	leafPage     = 0x02
	freelistPage = 0x10
	bucketLeaf   = 0x01

	noFreelist = math.MaxUint64
)

var native = binary.NativeEndian

type page []byte

func (p page) id() uint64       { return native.Uint64(p) }
func (p page) kind() uint16     { return native.Uint16(p[8:]) }
func (p page) count() uint64    { return uint64(native.Uint16(p[10:])) }
func (p page) overflow() uint64 { return uint64(native.Uint32(p[12:])) }

// child and childKey are for a branch. The key is the first under that child.
func (p page) child(i int) uint64 { return native.Uint64(p[pageHeaderSize+i*elementSize+8:]) }

func (p page) childKey(i int) uint64 {
	element := p[pageHeaderSize+i*elementSize:]
	return binary.BigEndian.Uint64(element[native.Uint32(element):])
}

// visitor is shown a bucket's records in order. Their bytes are reused afterwards.
type visitor func(key, value []byte, isBucket bool) error

// pageCheck walks the pages of one commit.
type pageCheck struct {
	meta    meta
	file    io.ReaderAt
	claimed []bool
	room    []page // for each depth
}

func newPageCheck(file io.ReaderAt, size uint64, m meta) (*pageCheck, error) {
	if m.pageSize < metaSize || m.pages > size/m.pageSize {
		return nil, damaged("it is cut short, at %d of %d bytes", size, m.pages*m.pageSize)
	}
	const deepest = 64
	return &pageCheck{m, file, make([]bool, m.pages), make([]page, deepest)}, nil
}

// root checks the bucket that holds the others.
func (c *pageCheck) root(visit visitor) error {
	_, err := c.tree(c.meta.root, nil, 0, visit)
	return err
}

func badPage(id uint64) error { return damaged("page %d is corrupt", id) }

// claim fails for a page that is outside the file or has a use already.
func (c *pageCheck) claim(id uint64) bool {
	if id < 2 || id >= c.meta.pages || c.claimed[id] {
		return false
	}
	c.claimed[id] = true
	return true
}

// read claims and returns a page, with those that it overflows into.
func (c *pageCheck) read(id uint64, depth int) (page, error) {
	if depth >= len(c.room) || !c.claim(id) {
		return nil, badPage(id)
	}
	readFrom := func(have, want uint64) (page, error) {
		if uint64(len(c.room[depth])) < want {
			c.room[depth] = append(c.room[depth][:have], make(page, want-have)...)
		}
		_, err := c.file.ReadAt(c.room[depth][have:want], int64(id*c.meta.pageSize+have))
		return c.room[depth][:want], err
	}
	p, err := readFrom(0, c.meta.pageSize)
	if err != nil {
		return nil, err
	}
	for i := range p.overflow() {
		if !c.claim(id + 1 + i) {
			return nil, badPage(id)
		}
	}
	if p.id() != id {
		return nil, badPage(id)
	}
	return readFrom(c.meta.pageSize, (1+p.overflow())*c.meta.pageSize)
}

// tree checks the pages under id, and returns their last key. Unless they are a
// whole bucket, they must start with the key first.
func (c *pageCheck) tree(id uint64, first []byte, depth int, visit visitor) (last []byte, err error) {
	p, err := c.read(id, depth)
	if err != nil {
		return nil, err
	}
	return c.node(p, id, first, depth, visit)
}

func (c *pageCheck) node(p page, id uint64, first []byte, depth int, visit visitor) (last []byte, err error) {
	size, isLeaf := uint64(len(p)), p.kind() == leafPage
	if !isLeaf && p.kind() != branchPage || pageHeaderSize+p.count()*elementSize > size || p.count() == 0 && (first != nil || !isLeaf) {
		return nil, badPage(id)
	}
	for i := range p.count() {
		at := pageHeaderSize + i*elementSize
		element, flags, valueSize := p[at:at+elementSize], uint32(0), uint64(0)
		if isLeaf {
			flags, valueSize, element = native.Uint32(element), uint64(native.Uint32(element[12:])), element[4:]
		}
		keyAt := at + uint64(native.Uint32(element))
		valueAt := keyAt + uint64(native.Uint32(element[4:]))
		if valueAt+valueSize > size {
			return nil, badPage(id)
		}
		key := p[keyAt:valueAt]
		if bytes.Compare(last, key) >= 0 || i == 0 && first != nil && !bytes.Equal(first, key) || flags > bucketLeaf {
			return nil, badPage(id)
		}
		last = key
		switch value := p[valueAt : valueAt+valueSize]; {
		case !isLeaf:
			last, err = c.tree(native.Uint64(element[8:]), key, depth+1, visit)
		case visit != nil:
			err = visit(key, value, flags == bucketLeaf)
		case flags == bucketLeaf:
			err = c.bucket(value, id, depth+1, nil)
		}
		if err != nil {
			return nil, err
		}
	}
	return last, nil
}

// bucket checks a value in page id that names a root page, or holds a small one.
func (c *pageCheck) bucket(value []byte, id uint64, depth int, visit visitor) (err error) {
	switch {
	case len(value) == bucketHeaderSize:
		_, err = c.tree(native.Uint64(value), nil, depth, visit)
	case len(value) < bucketHeaderSize+pageHeaderSize, native.Uint64(value) != 0, depth >= len(c.room),
		page(value[bucketHeaderSize:]).kind() != leafPage:
		err = badPage(id)
	default:
		_, err = c.node(value[bucketHeaderSize:], id, nil, depth, visit)
	}
	return err
}

// free checks that no page on the list of free ones is in use.
func (c *pageCheck) free() error {
	if c.meta.freelist == noFreelist {
		return nil
	}
	p, err := c.read(c.meta.freelist, 0)
	if err != nil {
		return err
	}
	count, ids := p.count(), p[pageHeaderSize:]
	if count == math.MaxUint16 {
		count, ids = native.Uint64(ids), ids[8:]
	}
	if p.kind() != freelistPage || count > uint64(len(ids)/8) {
		return badPage(c.meta.freelist)
	}
	for i := range count {
		if !c.claim(native.Uint64(ids[8*i:])) {
			return badPage(c.meta.freelist)
		}
	}
	return nil
}
