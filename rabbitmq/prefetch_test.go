package rabbitmq

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestPrefetchFollowsTheHandlers(t *testing.T) {
	p, prefetch := prefetchTuner{workers: 2, floor: 2}, 2
	settleAt := func(each time.Duration) int {
		for range 200 {
			p.observe(each)
			prefetch = p.next(prefetch)
		}
		return prefetch
	}
	assert.Equal(t, 2, settleAt(time.Second))
	assert.GreaterOrEqual(t, settleAt(time.Microsecond), maxAhead/2)
	assert.LessOrEqual(t, prefetch, 2+maxAhead)

	p, prefetch = prefetchTuner{workers: 2, floor: 2}, 2
	p.observe(time.Microsecond)
	assert.Equal(t, 2, p.next(2), "one quick message says too little")

	p, prefetch = prefetchTuner{workers: 2, floor: 2, noLookAhead: true}, 2
	assert.Equal(t, 2, settleAt(time.Microsecond))
}
