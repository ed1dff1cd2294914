package pace

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLateTimersNeitherBreakTheLimitNorHalveTheRate(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, r := range []Rate{{3, time.Second}, {100, time.Second}, {5000, time.Second}, {7, 30 * time.Millisecond}} {
		p, now, starts := New(r), int64(time.Hour), []int64(nil)
		for range 20 * r.N {
			if now < p.Next() {
				now = p.Next() + random.Int64N(int64(time.Millisecond))
			}
			p.Start(now)
			starts = append(starts, now)
		}
		for i := r.N; i < len(starts); i++ {
			require.GreaterOrEqual(t, starts[i]-starts[i-r.N], int64(r.Per), "%v", r)
		}
		assert.Less(t, now-starts[0], int64(22*r.Per), "%v", r)
	}
}
