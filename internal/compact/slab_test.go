package compact

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSlabKeepsEachValueAtItsOwnAddress(t *testing.T) {
	var slab Slab[int]
	held := make([]*int, 1000)
	for i := range held {
		held[i] = slab.Hold(i)
	}
	for i, value := range held {
		require.Equal(t, i, *value)
	}
}

// slabLengths returns how many values each of a Slab's first allocations holds.
func slabLengths[T any](allocations int) (lengths []int) {
	var slab Slab[T]
	var zero T
	for len(lengths) < allocations {
		slab.Hold(zero)
		if slab.used == 1 {
			lengths = append(lengths, len(slab.values))
		}
	}
	return lengths
}

func TestSlabGrowsWithUseUpToAFewThousandBytes(t *testing.T) {
	assert.Equal(t, []int{1, 2, 4, 8, 16, 32, 64, 128, 128}, slabLengths[byte](9))
	assert.Equal(t, []int{1, 2, 4, 4}, slabLengths[[1000]byte](4))
	assert.Equal(t, []int{1, 1}, slabLengths[[5000]byte](2))
	assert.Equal(t, []int{1, 2}, slabLengths[struct{}](2))
}
