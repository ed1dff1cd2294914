// Package packed holds rows of numbers in a few bytes each, and with no pointers
// for the collector to follow. A block stores each column as offsets from a base,
// as wide as that column's spread needs, so a column that never differs is free.
package packed

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"sort"
)

// Columns is the length of a row.
const Columns = 8

// Row is a row. Its first two columns are its [Key].
type Row [Columns]uint64

// Key orders rows.
type Key [2]uint64

// Key returns the first two columns.
func (r *Row) Key() Key { return Key{r[0], r[1]} }

// Less reports whether k comes before other.
func (k Key) Less(other Key) bool { return k[0] < other[0] || k[0] == other[0] && k[1] < other[1] }

// Block is a short list of rows in order of key. The zero value is empty.
type Block struct {
	base          Row
	width, offset [Columns]uint8
	stride        int32
	length        int32
	data          []byte // the rows, and then padding
}

// padding lets every cell be read as eight bytes.
const padding = 8

// Pack returns a block of rows, which are in order.
func Pack(rows []Row) *Block {
	b := new(Block)
	b.fill(rows)
	return b
}

func (b *Block) fill(rows []Row) {
	*b = Block{length: int32(len(rows))}
	if len(rows) == 0 {
		return
	}
	low, high := rows[0], rows[0]
	for i := range rows {
		for c, v := range &rows[i] {
			low[c], high[c] = min(low[c], v), max(high[c], v)
		}
	}
	for c := range Columns {
		spread := high[c] - low[c]
		b.width[c], b.offset[c] = uint8((bits.Len64(spread)+7)/8), uint8(b.stride)
		b.base[c] = low[c] - (b.mask(c)-spread)/2 // later rows may lie on either side
		b.stride += int32(b.width[c])
	}
	b.data = slices.Grow(b.data, len(rows)*int(b.stride)+padding)[:len(rows)*int(b.stride)+padding]
	for i := range rows {
		b.set(i, &rows[i])
	}
}

func (b *Block) mask(column int) uint64 { return 1<<(8*b.width[column]) - 1 }

func (b *Block) set(i int, r *Row) {
	row := b.data[i*int(b.stride):]
	for c, v := range r {
		if b.width[c] > 0 {
			cell := row[b.offset[c]:]
			binary.LittleEndian.PutUint64(cell, binary.LittleEndian.Uint64(cell)&^b.mask(c)|(v-b.base[c]))
		}
	}
}

// Len returns the number of rows.
func (b *Block) Len() int { return int(b.length) }

// Cell returns one column of row i.
func (b *Block) Cell(i, column int) uint64 {
	return b.base[column] + binary.LittleEndian.Uint64(b.data[i*int(b.stride)+int(b.offset[column]):])&b.mask(column)
}

// At returns row i.
func (b *Block) At(i int) (r Row) {
	for c := range r {
		r[c] = b.Cell(i, c)
	}
	return r
}

func (b *Block) key(i int) Key { return Key{b.Cell(i, 0), b.Cell(i, 1)} }

// Search returns the number of rows before key, and whether the next has that key.
func (b *Block) Search(key Key) (i int, found bool) {
	i = sort.Search(b.Len(), func(i int) bool {
		first := b.Cell(i, 0)
		return first > key[0] || first == key[0] && b.Cell(i, 1) >= key[1]
	})
	return i, i < b.Len() && b.key(i) == key
}

func (b *Block) appendRows(to []Row) []Row {
	for i := range b.Len() {
		to = append(to, b.At(i))
	}
	return to
}

func (b *Block) fits(r *Row) bool {
	for c, v := range r {
		if v-b.base[c] > b.mask(c) {
			return false
		}
	}
	return b.length > 0
}

func (b *Block) insert(i int, r *Row) {
	if !b.fits(r) {
		var room [blockLength + 1]Row
		b.fill(slices.Insert(b.appendRows(room[:0]), i, *r))
		return
	}
	stride := int(b.stride)
	if size := len(b.data) + stride; size > cap(b.data) {
		const spare = 8 // rows; append would leave up to half unused
		b.data = append(slices.Grow([]byte(nil), size+spare*stride), b.data...)
	}
	b.data = b.data[:len(b.data)+stride]
	copy(b.data[(i+1)*stride:], b.data[i*stride:])
	b.set(i, r)
	b.length++
}

// Delete removes row i.
func (b *Block) Delete(i int) {
	stride := int(b.stride)
	b.data = b.data[:i*stride+copy(b.data[i*stride:], b.data[(i+1)*stride:])]
	b.length--
	if len(b.data) < cap(b.data)/4 {
		b.data = slices.Clone(b.data)
	}
}
