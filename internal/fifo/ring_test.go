package fifo

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

type member struct {
	number int
	links  Links[member]
}

func (m *member) Links() *Links[member] { return &m.links }

func TestRingFollowsASlice(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	members := make([]member, 5)
	var ring Ring[member, *member]
	want := []int{}
	for range 2000 {
		number := random.IntN(len(members))
		m, at := &members[number], slices.Index(want, number)
		m.number = number
		require.Equal(t, at >= 0, m.links.Linked())
		require.Equal(t, at >= 0, ring.Remove(m))
		if at >= 0 {
			want = slices.Delete(want, at, at+1)
		} else {
			ring.Push(m)
			want = append(want, number)
		}

		got := []int{}
		for m := ring.First(); m != nil && len(got) <= len(members); m = ring.After(m) {
			got = append(got, m.number)
		}
		require.Equal(t, want, got)
	}
}
