package definitions_test

import (
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/definitions"
	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/warrentest"
)

func TestOnePolicyAndOneOperatorPolicyGovernAQueue(t *testing.T) {
	b := loaded(t, sample(t, "shop.json"))
	for name, want := range map[string]object{
		"orders":      {"dead-letter-exchange": "dlx", "message-ttl": int64(60000), "max-length": int64(500), "overflow": "reject-publish"},
		"orders.dead": {"max-length": int64(500), "overflow": "reject-publish"},
		"mail":        {"delivery-limit": int64(3), "consumer-timeout": int64(900000)},
		// A classic queue passes over a policy with a delivery limit.
		"mail.urgent": {"dead-letter-exchange": "dlx", "message-ttl": int64(60000), "max-length": int64(1000)},
		// A policy that does nothing here still hides those below it.
		"slow.café":  {},
		"tmp.report": {"expires": int64(1800000)},
	} {
		assert.Equal(t, want, amqpmap.PolicyDefinition(queueOf(t, b, name).Policy), name)
	}
}

func TestPoliciesGovernWhatTheApplicationDeclares(t *testing.T) {
	ctx, b := t.Context(), newBroker(t)
	own := []warren.Definition{warren.Queue{Name: "early"}, warren.Exchange{Name: "early"}}
	require.NoError(t, b.Declare(ctx, own...))
	_, err := definitions.Load(ctx, b, strings.NewReader(`{"queues": [{"name": "loaded"}], "policies": [
		{"name": "p", "pattern": "^(early|late|loaded)$", "definition": {"message-ttl": 1000, "alternate-exchange": "strays"}}]}`))
	require.NoError(t, err)
	own = append(own, warren.Queue{Name: "late"}, warren.Exchange{Name: "late"}, warren.Queue{Name: "loaded"}, warren.Queue{Name: "other"})
	for range 2 {
		require.NoError(t, b.Declare(ctx, own...))
	}
	assert.Equal(t, []warren.Definition{
		warren.Exchange{Name: "early", Kind: warren.Direct, Alternate: "strays"}, warren.Exchange{Name: "late", Kind: warren.Direct, Alternate: "strays"},
		warren.Queue{Name: "early", MessageTTL: time.Second}, warren.Queue{Name: "late", MessageTTL: time.Second},
		warren.Queue{Name: "loaded", MessageTTL: time.Second, LikeRabbitMQ: true}, warren.Queue{Name: "other"},
	}, b.Topology())
}

func TestALaterLoadAddsPoliciesAndReplacesThemByName(t *testing.T) {
	b := loaded(t, `{"queues": [{"name": "a"}, {"name": "b"}], "policies": [
		{"name": "a", "pattern": "a", "definition": {"max-length": 1}}, {"name": "b", "pattern": "b", "definition": {"max-length": 2}}]}`)
	_, err := definitions.Load(t.Context(), b, strings.NewReader(`{"queues": [{"name": "a"}, {"name": "c"}], "policies": [
		{"name": "rest", "pattern": "", "definition": {"max-length": 3}}, {"name": "b", "pattern": "b", "definition": {"max-length": 4}}]}`))
	require.NoError(t, err)
	for name, want := range map[string]int64{"a": 1, "b": 4, "c": 3} {
		assert.Equal(t, want, queueOf(t, b, name).Policy.MaxLength.Value, name)
	}
}

func TestAnAMQPClientDeclaresAsInProduction(t *testing.T) {
	b := warrentest.New(t)
	_, err := definitions.LoadFile(t.Context(), b.Broker, "testdata/shop.json")
	require.NoError(t, err)
	conn, err := amqp.Dial(b.URL())
	require.NoError(t, err)
	defer conn.Close()
	ch, err := conn.Channel()
	require.NoError(t, err)

	require.NoError(t, ch.ExchangeDeclare("events", "topic", true, false, false, false, nil))
	for name, autoDelete := range map[string]bool{"orders": false, "tmp.report": true, "mail.new": false} {
		_, err = ch.QueueDeclare(name, true, autoDelete, false, false, nil)
		require.NoError(t, err, name)
	}
	_, err = ch.QueueDeclare("mail.urgent", true, false, false, false, amqp.Table{"x-queue-type": "classic", "x-max-priority": uint8(5), "x-message-ttl": int32(5000)})
	require.NoError(t, err)
	added := queueOf(t, b.Broker, "mail.new")
	assert.True(t, added.Quorum)
	assert.Equal(t, int64(3), added.Policy.DeliveryLimit.Value)
}

func TestAPolicyTimesOutAConsumer(t *testing.T) {
	b := warrentest.New(t)
	_, err := definitions.Load(t.Context(), b.Broker, strings.NewReader(`{"queues": [{"name": "jobs"}],
		"policies": [{"name": "p", "pattern": "", "definition": {"consumer-timeout": 60000}}]}`))
	require.NoError(t, err)
	conn, err := amqp.Dial(b.URL())
	require.NoError(t, err)
	defer conn.Close()
	ch, err := conn.Channel()
	require.NoError(t, err)
	closed := ch.NotifyClose(make(chan *amqp.Error, 1))
	deliveries, err := ch.Consume("jobs", "", false, false, false, false, nil)
	require.NoError(t, err)
	require.NoError(t, warren.Publish(t.Context(), b, "", "jobs", "held"))
	<-deliveries

	b.Advance(2 * time.Minute)
	assert.Equal(t, amqp.PreconditionFailed, (<-closed).Code)
}
