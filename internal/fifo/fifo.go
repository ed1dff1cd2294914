// Package fifo is a first-in, first-out list whose items can also be removed by
// key. Items are held by value in chunks, so a long list costs no allocation
// per item, never copies itself to grow, and gives memory back as it shrinks.
package fifo

import (
	"cmp"
	"iter"
	"slices"
	"sort"
)

const chunkLength = 64

type item[T any] struct {
	value T // first, or an empty one would be padded
	key   uint64
}

// List holds values in rising order of key. The zero value is empty.
type List[T any] struct {
	chunks [][]item[T] // none is empty, unless the list is
	popped int         // from the first chunk
	length int
}

// Len returns the number of values.
func (l *List[T]) Len() int { return l.length }

// Push adds value at the back. Its key must be greater than those in the list.
func (l *List[T]) Push(key uint64, value T) {
	last := len(l.chunks) - 1
	if last < 0 {
		l.chunks, last = append(l.chunks, nil), 0
	} else if c := l.chunks[last]; len(c) == cap(c) && len(c) >= chunkLength {
		l.chunks, last = append(l.chunks, slices.Grow([]item[T](nil), chunkLength)), last+1
	}
	l.chunks[last] = append(l.chunks[last], item[T]{value, key})
	l.length++
}

// PushFront adds value at the front. Its key must be less than those in the list.
func (l *List[T]) PushFront(key uint64, value T) {
	switch {
	case l.length == 0:
		l.Push(key, value)
		return
	case l.popped > 0:
		l.popped--
		l.chunks[0][l.popped] = item[T]{value, key}
	default:
		l.chunks = slices.Insert(l.chunks, 0, []item[T]{{value, key}})
	}
	l.length++
}

// Front returns the first value of a list that is not empty.
func (l *List[T]) Front() (uint64, *T) {
	first := &l.chunks[0][l.popped]
	return first.key, &first.value
}

// Pop removes the first value of a list that is not empty.
func (l *List[T]) Pop() (uint64, T) {
	first := l.chunks[0][l.popped]
	l.chunks[0][l.popped] = item[T]{}
	l.length--
	if l.popped++; l.popped == len(l.chunks[0]) {
		l.dropChunk(0)
	}
	return first.key, first.value
}

// Remove takes out the value with that key, if there is one.
func (l *List[T]) Remove(key uint64) (value T, found bool) {
	if l.length == 0 {
		return value, false
	}
	at, i, found := l.search(key)
	if !found {
		return value, false
	}
	live := l.live(at)
	value = live[i].value
	l.length--
	if live = slices.Delete(live, i, i+1); len(live) == 0 {
		l.dropChunk(at)
		return value, true
	}
	if len(live) <= cap(l.chunks[at])/4 {
		l.chunks[at] = slices.Clone(live)
		if at == 0 {
			l.popped = 0
		}
	} else {
		l.chunks[at] = l.chunks[at][:len(l.chunks[at])-1]
	}
	return value, true
}

// search returns where key is or would be, in a list that is not empty.
func (l *List[T]) search(key uint64) (at, i int, found bool) {
	at = sort.Search(len(l.chunks)-1, func(i int) bool { return l.chunks[i+1][0].key > key })
	i, found = slices.BinarySearchFunc(l.live(at), key, func(it item[T], key uint64) int { return cmp.Compare(it.key, key) })
	return at, i, found
}

// Find returns the value with that key, in place, or nil.
func (l *List[T]) Find(key uint64) *T {
	if l.length > 0 {
		if at, i, found := l.search(key); found {
			return &l.live(at)[i].value
		}
	}
	return nil
}

// All yields the values from front to back. The list must not change meanwhile.
func (l *List[T]) All() iter.Seq2[uint64, *T] { return l.From(0) }

// From is All for the values whose keys are not less than key.
func (l *List[T]) From(key uint64) iter.Seq2[uint64, *T] {
	return func(yield func(uint64, *T) bool) {
		if l.length == 0 {
			return
		}
		for at, i, _ := l.search(key); at < len(l.chunks); at, i = at+1, 0 {
			for live := l.live(at); i < len(live); i++ {
				if !yield(live[i].key, &live[i].value) {
					return
				}
			}
		}
	}
}

func (l *List[T]) live(at int) []item[T] {
	if at == 0 {
		return l.chunks[0][l.popped:]
	}
	return l.chunks[at]
}

func (l *List[T]) dropChunk(at int) {
	switch {
	case l.length == 0 && cap(l.chunks) == 1:
		// A list that is often empty and never long keeps its one chunk.
		l.chunks[0], l.popped = l.chunks[0][:0], 0
	case l.length == 0:
		*l = List[T]{}
	case at == 0:
		l.chunks[0] = nil
		l.chunks, l.popped = l.chunks[1:], 0
	default:
		l.chunks = slices.Delete(l.chunks, at, at+1)
	}
}
