package packed

import (
	"iter"

	"github.com/google/btree"
)

const blockLength = 128

// Table is any number of rows in order of key, which is unique. It is a B-tree of
// blocks. The zero value is empty.
type Table struct {
	blocks *btree.BTreeG[leaf]
	length int
}

// leaf has the keys from its own up to the next leaf's. Its block is not empty.
type leaf struct {
	from Key
	*Block
}

// Len returns the number of rows.
func (t *Table) Len() int { return t.length }

func (t *Table) floor(key Key) (found leaf) {
	if t.length > 0 {
		t.blocks.DescendLessOrEqual(leaf{from: key}, func(l leaf) bool {
			found = l
			return false
		})
	}
	return found
}

// Insert adds a row whose key is new.
func (t *Table) Insert(r Row) {
	if t.blocks == nil {
		const degree = 16
		t.blocks = btree.NewWithFreeListG(degree, func(a, b leaf) bool { return a.from.Less(b.from) }, btree.NewFreeListG[leaf](1))
	}
	l := t.floor(r.Key())
	t.length++
	if l.Block == nil {
		l.Block = new(Block)
		t.blocks.ReplaceOrInsert(l)
	}
	i, _ := l.Search(r.Key())
	l.insert(i, &r)
	if l.Len() <= blockLength {
		return
	}
	var room [blockLength + 1]Row
	rows, at := l.appendRows(room[:0]), blockLength/2
	if i == blockLength { // rows that come in order should leave full blocks
		at = blockLength - blockLength/8
	}
	l.fill(rows[:at])
	t.blocks.ReplaceOrInsert(leaf{rows[at].Key(), Pack(rows[at:])})
}

// Get returns the row with that key, if there is one.
func (t *Table) Get(key Key) (r Row, found bool) {
	for r = range t.From(key) {
		return r, r.Key() == key
	}
	return r, false
}

// Delete removes the row with that key, if there is one.
func (t *Table) Delete(key Key) (r Row, found bool) {
	l := t.floor(key)
	if l.Block == nil {
		return r, false
	}
	i, found := l.Search(key)
	if !found {
		return r, false
	}
	r = l.At(i)
	l.Delete(i)
	if t.length--; t.length == 0 {
		t.blocks = nil
	} else if l.Len() == 0 {
		t.blocks.Delete(l)
	}
	return r, true
}

// First returns the least key of a table that is not empty.
func (t *Table) First() Key {
	l, _ := t.blocks.Min()
	return l.key(0)
}

// From yields the rows whose keys are not less than key. The table must not change meanwhile.
func (t *Table) From(key Key) iter.Seq[Row] {
	return func(yield func(Row) bool) {
		if t.length == 0 {
			return
		}
		t.blocks.AscendGreaterOrEqual(t.floor(key), func(l leaf) bool {
			for i, _ := l.Search(key); i < l.Len(); i++ {
				if !yield(l.At(i)) {
					return false
				}
			}
			return true
		})
	}
}

// Blocks yields the blocks that hold the rows.
func (t *Table) Blocks(yield func(*Block) bool) {
	if t.length > 0 {
		t.blocks.Ascend(func(l leaf) bool { return yield(l.Block) })
	}
}
