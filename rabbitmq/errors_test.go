package rabbitmq

import (
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
)

// The race cannot be forced, so this has the text that 4.2 gave for it.
func TestAHalfDeletedQueueIsToldFromOtherFailures(t *testing.T) {
	failure := func(cause string) error {
		reason := "INTERNAL_ERROR - failed consuming from quorum queue 'q' in vhost '/': " + cause
		return &amqp.Error{Code: amqp.InternalError, Server: true, Reason: reason}
	}
	assert.True(t, isBeingDeleted(failure("{shutdown,\n      delete}")))
	assert.True(t, isBeingDeleted(failure("{shutdown,delete}")))
	assert.False(t, isBeingDeleted(failure("noproc")))
}
