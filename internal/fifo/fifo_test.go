package fifo

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// pair is a List beside its model, a slice of keys. A key's value is its negation.
type pair struct {
	t    *testing.T
	list List[int]
	keys []uint64
}

func (p *pair) push(gap uint64) {
	key := uint64(1 << 30)
	if len(p.keys) > 0 {
		key = p.keys[len(p.keys)-1] + gap
	}
	p.list.Push(key, -int(key))
	p.keys = append(p.keys, key)
}

func (p *pair) pushFront(gap uint64) {
	key := uint64(1 << 30)
	if len(p.keys) > 0 {
		key = p.keys[0] - gap
	}
	p.list.PushFront(key, -int(key))
	p.keys = slices.Insert(p.keys, 0, key)
}

func (p *pair) pop() {
	frontKey, front := p.list.Front()
	require.Equal(p.t, item[int]{-int(p.keys[0]), p.keys[0]}, item[int]{*front, frontKey})
	key, value := p.list.Pop()
	require.Equal(p.t, item[int]{-int(p.keys[0]), p.keys[0]}, item[int]{value, key})
	p.keys = p.keys[1:]
}

func (p *pair) remove(key uint64) {
	i, want := slices.BinarySearch(p.keys, key)
	value, found := p.list.Remove(key)
	require.Equal(p.t, want, found, "key %d", key)
	if found {
		require.Equal(p.t, -int(key), value)
		p.keys = slices.Delete(p.keys, i, i+1)
	}
}

func (p *pair) compare() {
	var keys []uint64
	for key := range p.list.All() {
		keys = append(keys, key)
	}
	require.True(p.t, slices.Equal(p.keys, keys), "want %v, got %v", p.keys, keys)
	require.Equal(p.t, len(keys), p.list.Len())
}

func TestListFollowsASlice(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r, p := rand.New(rand.NewPCG(seed, 0)), pair{t: t}
			// Bursts of one operation make the list cross chunks and run empty.
			for range 150 {
				op := r.IntN(6)
				for range 1 + r.IntN(1<<r.IntN(9)) {
					switch {
					case op <= 1:
						p.push(1 + r.Uint64N(2))
					case op == 2:
						p.pushFront(1 + r.Uint64N(2))
					case len(p.keys) == 0:
						p.remove(1 << 30)
					case op == 3:
						p.pop()
					case op == 4:
						p.remove(p.keys[r.IntN(len(p.keys))])
					default: // near the front, and perhaps absent or popped
						p.remove(p.keys[0] + r.Uint64N(8) - 2)
					}
				}
				p.compare()
			}
		})
	}
}

func TestValuesChangeInPlace(t *testing.T) {
	var l List[string]
	l.Push(1, "a")
	l.Push(2, "b")
	_, front := l.Front()
	*front += "!"
	for _, value := range l.All() {
		*value += "?"
		break
	}
	_, first := l.Pop()
	_, second := l.Pop()
	assert.Equal(t, []string{"a!?", "b"}, []string{first, second})
}

func TestListGivesBackRoomAndValues(t *testing.T) {
	const length, kept = 100 * chunkLength, 100
	var l List[*int]
	for key := range uint64(length) {
		l.Push(key, new(int))
	}
	l.Pop()
	for key := range uint64(length) {
		if key%chunkLength != 1 {
			l.Remove(key)
		}
	}
	room, held := 0, 0
	for _, chunk := range l.chunks {
		room += cap(chunk)
		for _, it := range chunk[:cap(chunk)] {
			if it.value != nil {
				held++
			}
		}
	}
	assert.Equal(t, kept, held)
	assert.LessOrEqual(t, room, 4*kept)
}

func TestShortListDoesNotAllocate(t *testing.T) {
	var l List[int]
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		l.Push(1, 1)
		l.Push(2, 2)
		l.Pop()
		l.Pop()
	}))
}
