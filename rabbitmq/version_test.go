package rabbitmq_test

import (
	"context"
	"errors"
	"math"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/test/bustest"
	"github.com/warren/warren/rabbitmq"
	"github.com/warren/warren/warrentest"
)

// posingAs returns the URL of node behind a relay that changes its properties.
func posingAs(t *testing.T, node *warrentest.Broker, from, to string) string {
	network := newRelay(t, node.URL(), nil)
	network.misreport(from, to)
	return network.url
}

func TestDialRefusesAServerThatWouldBreakItsPromises(t *testing.T) {
	t.Parallel()
	node := warrentest.New(t)
	for to, from := range map[string]string{"3.12.": "4.2.5", "3.9.1": "4.2.5", "later": "4.2.5", "LavinMQ ": "RabbitMQ"} {
		_, err := rabbitmq.Dial(t.Context(), rabbitmq.Config{URLs: []string{posingAs(t, node, from, to)}})
		assert.ErrorIs(t, err, errors.ErrUnsupported, to)
		assert.ErrorContains(t, err, to)
	}
}

func TestQueuesOutliveAnUpgradeFrom3(t *testing.T) {
	r, node := newFaultyRig(t)
	q, current := warren.Queue{Name: "q"}, r.Bus
	r.Bus = opener(posingAs(t, node, "4.2.5", "3.13."))(t)
	r.Declare(q)
	r.Send("", "q", "before", warren.Delay(bustest.Moment))
	require.NoError(t, r.Bus.Close())

	r.Bus = current
	r.Declare(q)
	r.Send("", "q", "after", warren.Delay(bustest.Moment))
	assert.ElementsMatch(t, []string{"before", "after"}, []string{r.Receive("q").Body, r.Receive("q").Body})
	assert.ErrorContains(t, r.Bus.Declare(r.Ctx, warren.Queue{Name: "q", MaxLength: 1}), "MaxLength")
}

func TestOn3ADelayQueueMayHaveEitherDeliveryLimit(t *testing.T) {
	r, node := newFaultyRig(t)
	r.Send("", r.Queue("q"), "declares them with -1", warren.Delay(time.Second))
	bus := opener(posingAs(t, node, "4.2.5", "3.13."))(t)
	defer bus.Close()
	assert.NoError(t, warren.Publish(r.Ctx, bus, "", r.Name("q"), "", warren.Delay(time.Second)))
}

func TestAQueueWithADeliveryLimitThatDropsIsAConflict(t *testing.T) {
	r, ch := newRig(t)
	limit, cause := 5, "the delivery limit"
	if isVersion3(t) {
		limit, cause = -1, "delete it and declare it again"
	}
	err := r.Bus.Declare(r.Ctx, warren.Queue{Name: foreignQueue(r, ch, amqp.Table{"x-delivery-limit": limit})})
	assert.ErrorIs(t, err, warren.ErrConflict)
	assert.ErrorContains(t, err, cause)
}

func TestOn3NothingIsTakenFromAQueueThatDropsWhatIsRequeued(t *testing.T) {
	r, ch := newRig(t)
	if !isVersion3(t) {
		node := warrentest.New(t)
		r, ch = bustest.NewRig(t, opener(posingAs(t, node, "4.2.5", "3.13."))), plainChannel(t, node.URL())
	}
	q := foreignQueue(r, ch, amqp.Table{"x-delivery-limit": -1, "x-max-length": 10})
	r.Send("", q, "m")

	_, consumeErr := warren.Consume(r.Ctx, r.Bus, q, func(context.Context, warren.Message[string]) error { return nil })
	_, getErr := warren.Get[string](r.Ctx, r.Bus, q)
	_, redriveErr := r.Bus.Redrive(r.Ctx, q)

	for _, err := range []error{consumeErr, getErr, redriveErr} {
		assert.ErrorIs(t, err, warren.ErrConflict)
		assert.ErrorContains(t, err, "drops every message that is requeued")
	}
	assert.False(t, plainGet(r, ch, q).Redelivered)
}

func TestFrom43LowPrioritiesAreKeptFromQuorumQueues(t *testing.T) {
	t.Parallel()
	node := warrentest.New(t)
	r := bustest.NewRig(t, opener(posingAs(t, node, "4.2.5", "4.3.0")))
	ch := plainChannel(t, node.URL())
	r.Declare(warren.Queue{Name: "quorum"}, warren.Queue{Name: "classic", MaxPriority: 9})

	for _, c := range []struct {
		queue        string
		sent, onWire uint8
	}{{"quorum", 1, 0}, {"quorum", 3, 0}, {"quorum", 4, 4}, {"quorum", math.MaxUint8, math.MaxUint8}, {"classic", 1, 1}} {
		for _, delay := range []time.Duration{0, time.Millisecond} {
			for range 2 {
				r.Send("", c.queue, "", warren.Priority(c.sent), warren.Delay(delay))
			}
			assert.Equal(t, c.onWire, plainGet(r, ch, c.queue).Priority, "%+v", c)
			assert.Equal(t, c.sent, r.Receive(c.queue).Properties().Priority, "%+v", c)
		}
	}
}

// CI runs this on a node that denies transient queues, as 4.3 does, and on one that does not.
func TestATransientQueueWorksAndEndsNoConnection(t *testing.T) {
	r, _ := newRig(t)
	q, transient := r.Queue("q"), warren.Queue{Name: r.Name("transient"), Transient: true}
	r.Send("", q, "held")
	held := r.Take(q)
	r.Declare(transient)
	require.NoError(t, r.Another().Declare(r.Ctx, transient))
	r.Send("", transient.Name, "m")
	assert.Equal(t, "m", r.Receive(transient.Name).Body)
	assert.NoError(t, held.Ack())
}
