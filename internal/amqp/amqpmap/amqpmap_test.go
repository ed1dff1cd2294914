package amqpmap

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

type table = map[string]any

func TestQueueArgumentsRoundTrip(t *testing.T) {
	args := table{
		"x-message-ttl": int64(0), "x-expires": int64(5), "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "k",
		"x-max-length": int64(1), "x-max-length-bytes": int64(2), "x-overflow": "reject-publish-dlx",
		"x-max-priority": int64(9), "x-single-active-consumer": true,
	}
	q, err := Queue("q", false, true, args)
	require.NoError(t, err)
	require.Equal(t, spec.Queue{
		Name: "q", Transient: true, AutoDelete: true, LikeRabbitMQ: true, MaxPriority: 9, SingleActive: true, Args: args,
		Rules: spec.Rules{
			MessageTTL: spec.Some(time.Duration(0)), Expires: spec.Some(5 * time.Millisecond),
			DeadLetterExchange: spec.Some(""), DeadLetterKey: spec.Some("k"),
			MaxLength: spec.Some[int64](1), MaxBytes: spec.Some[int64](2), Overflow: spec.RefuseAndDeadLetter,
		},
	}, q)

	q.Args = nil
	require.Equal(t, args, QueueArgs(q))
}

func TestQueueArgsFollowTheRulesAndKeepTheRest(t *testing.T) {
	q := spec.Queue{
		Args:  table{"x-max-length": int8(1), "x-expires": 5, "team": "a"},
		Rules: spec.Rules{MaxLength: spec.Some[int64](1), MessageTTL: spec.Some(time.Microsecond), Overflow: spec.Block},
	}
	require.Equal(t, table{"x-max-length": int8(1), "x-message-ttl": int64(1), "x-overflow": "reject-publish", "team": "a"}, QueueArgs(q))
}

func TestPolicyKeysHaveNoPrefix(t *testing.T) {
	definition := table{"max-length": int64(3), "delivery-limit": int64(-1), "overflow": "drop-head"}
	r, err := PolicyRules(definition)
	require.NoError(t, err)
	require.Equal(t, spec.Rules{MaxLength: spec.Some[int64](3), DeliveryLimit: spec.Some[int64](-1), Overflow: spec.Evict}, r)
	require.Equal(t, definition, PolicyDefinition(r))

	_, err = PolicyRules(table{"message-ttl": "soon"})
	require.EqualError(t, err, `message-ttl: "soon" is not a whole number`)
	_, err = PolicyRules(table{"message-ttl": 1.5})
	require.EqualError(t, err, `message-ttl: 1.5 is not a whole number`)
	_, err = PolicyRules(table{"overflow": 12})
	require.EqualError(t, err, `overflow: 12 is not a string`)
}

func TestExchangeArgumentsRoundTrip(t *testing.T) {
	args := table{"x-delayed-type": "x-consistent-hash", "alternate-exchange": "other", "hash-header": "h"}
	x, err := Exchange("x", "x-delayed-message", true, false, false, args)
	require.NoError(t, err)
	require.Equal(t, spec.Exchange{Name: "x", Kind: "x-consistent-hash", Delayed: true, Alternate: "other", HashHeader: "h", Args: args}, x)

	x.Args = nil
	require.Equal(t, "x-delayed-message", ExchangeType(x))
	require.Equal(t, args, ExchangeArgs(x))

	_, err = Exchange("x", "x-random", true, false, false, nil)
	require.ErrorIs(t, err, ErrExchangeType)
	_, err = Exchange("x", "x-delayed-message", true, false, false, nil)
	require.ErrorAs(t, err, new(*ArgError))
}

func TestGoOnlyValuesBecomeAMQPs(t *testing.T) {
	require.Equal(t,
		table{"i": int64(1), "huge": "18446744073709551615", "in": table{"list": []any{int64(time.Second), []any{"s"}}}},
		Table(table{"i": 1, "huge": uint64(math.MaxUint64), "in": table{"list": []any{time.Second, []string{"s"}}}}))
}

func TestEnvelopeSurvivesItsHeaders(t *testing.T) {
	sent := &message.Envelope{Group: "g", Headers: message.HeadersOf(table{"CC": []any{"c"}}), Details: &message.Details{
		CC: []string{"c"}, Deadline: time.UnixMilli(1234),
		Deaths: []message.Death{
			{Queue: "a", Exchange: "x", Key: "k", Reason: "rejected", Error: "boom", Count: 2, Time: time.Unix(2, 0), First: true},
			{Queue: "b", Key: "k", CC: []string{"c"}, Reason: "expired", Count: 1, Time: time.Unix(1, 0), Expiration: "5"},
		},
	}}
	headers := Headers(sent)
	require.Equal(t, "a", headers["x-first-death-queue"])

	got := &message.Envelope{Details: &message.Details{Deaths: TakeDeaths(headers)}}
	require.NoError(t, SetHeaders(got, headers))
	require.Equal(t, sent, got)
}

func TestConsumerTimeoutIsTheSmallerOfArgumentAndPolicy(t *testing.T) {
	definition := table{"consumer-timeout": int64(2000)}
	policy, err := PolicyRules(definition)
	require.NoError(t, err)
	require.Equal(t, definition, PolicyDefinition(policy))

	for declared, want := range map[any]time.Duration{int16(1000): time.Second, int64(1) << 62: 2 * time.Second, "soon": 2 * time.Second} {
		q := spec.Queue{Policy: policy, Args: table{"x-consumer-timeout": declared}}
		require.Equal(t, spec.Some(want), ConsumerTimeout(q), declared)
	}
	require.False(t, ConsumerTimeout(spec.Queue{}).Set)

	_, err = PolicyRules(table{"consumer-timeout": int64(-1)})
	require.ErrorContains(t, err, "consumer-timeout: -1 is negative")
}
