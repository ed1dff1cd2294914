package rabbitmq

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAnAckNeverStandsForADeliveryThatWasOvertaken(t *testing.T) {
	var u unackedTags
	deliver := func(tags ...uint64) {
		for _, tag := range tags {
			u.add(tag, true)
		}
	}
	deliver(1, 2, 5)
	upTo, singly := u.remove([]settledTag{{1, ack}, {2, ack}, {5, ack}})
	assert.EqualValues(t, 2, upTo)
	assert.Equal(t, []settledTag{{5, ack}}, singly)

	deliver(6, 3, 4)
	upTo, singly = u.remove([]settledTag{{6, ack}, {4, requeue}, {3, ack}})
	assert.EqualValues(t, 6, upTo)
	assert.Equal(t, []settledTag{{4, requeue}}, singly)
	assert.Zero(t, u.prefetched)
}
