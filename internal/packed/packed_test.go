package packed

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func compareRows(a, b Row) int { return slices.Compare(a[:2], b[:2]) }

func TestTableAgreesWithASortedSlice(t *testing.T) {
	for seed := range uint64(8) {
		random := rand.New(rand.NewPCG(seed, 0))
		var table Table
		var want []Row
		for step := range 6000 {
			r := Row{random.Uint64N(50), random.Uint64N(50), uint64(step), -uint64(step), random.Uint64() >> random.IntN(64), math.MaxUint64}
			if seed%2 == 0 {
				r[0] = uint64(step / 10)
			}
			draining := step/1500%2 == 1
			if draining && len(want) > 0 {
				r = want[random.IntN(len(want))*random.IntN(2)]
			}
			i, present := slices.BinarySearchFunc(want, r, compareRows)
			got, found := table.Get(r.Key())
			require.Equal(t, present, found, "seed %d", seed)
			if present {
				require.Equal(t, want[i], got)
				got, _ = table.Delete(r.Key())
				require.Equal(t, want[i], got)
				want = slices.Delete(want, i, i+1)
			} else {
				_, found = table.Delete(r.Key())
				require.False(t, found)
				table.Insert(r)
				want = slices.Insert(want, i, r)
			}
			require.Equal(t, len(want), table.Len())
			if step%100 == 0 && i < len(want) {
				require.Equal(t, want[0].Key(), table.First())
				require.Equal(t, want[i:], slices.Collect(table.From(r.Key())), "seed %d", seed)
			}
		}
	}
}

func TestColumnTakesOnlyTheBytesOfItsSpread(t *testing.T) {
	rows := make([]Row, 100)
	for i := range rows {
		rows[i] = Row{1 << 60, 1<<40 + uint64(i), 7, uint64(i) << 8}
	}
	b := Pack(rows)
	assert.Len(t, b.data, len(rows)*(1+2)+padding)
	assert.Equal(t, rows, b.appendRows(nil))
}
