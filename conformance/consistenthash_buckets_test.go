package conformance

import (
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"
)

// spread publishes n messages, and returns a letter for the queue that each reached.
func (c *client) spread(exchange string, queues []string, n int, message func(i int) (key string, msg amqp.Publishing)) string {
	c.t.Helper()
	for i := range n {
		key, msg := message(i)
		msg.Body = []byte(strconv.Itoa(i))
		c.publish(exchange, key, msg)
	}
	letters := []byte(strings.Repeat("-", n))
	for at, queue := range queues {
		for _, body := range c.drain(queue) {
			i, err := strconv.Atoi(body)
			require.NoError(c.t, err)
			letters[i] = "abc"[at]
		}
	}
	return string(letters)
}

// growingKey has keys of every length.
func growingKey(i int) (string, amqp.Publishing) {
	return "the quick brown fox jumps over the lazy dog"[:i], amqp.Publishing{}
}

func TestConsistentHashPicksTheSameQueuesOnEveryBroker(t *testing.T) {
	t.Parallel()
	c := connect(t)
	x := c.exchange("x-consistent-hash", nil)
	queues := []string{c.boundQueue(x, "1"), c.boundQueue(x, "3"), c.boundQueue(x, "2")}
	require.Equal(t, "abccaacaccbbbbbacabccbcaabacbbccccabbcbb", c.spread(x, queues, 40, growingKey))

	require.NoError(t, c.QueueUnbind(queues[0], "1", x, nil))
	c.bind(queues[0], x, "4")
	require.Equal(t, "aaaaabcaaccabaababbacbcbbabcabacaabacaab", c.spread(x, queues, 40, growingKey))
}

func TestConsistentHashOfAHeaderOrAPropertyIsTheSameOnEveryBroker(t *testing.T) {
	t.Parallel()
	values := []any{nil, true, false, "", "text", []byte("bytes"), int8(-1), int16(7), int32(8), int64(1) << 40, time.Unix(1e9, 0)}
	message := func(i int) (string, amqp.Publishing) {
		if i == len(values) {
			return "key", amqp.Publishing{}
		}
		id := strconv.Itoa(i)
		return "key", amqp.Publishing{Headers: amqp.Table{"h": values[i]}, MessageId: id, CorrelationId: "c" + id, Timestamp: time.Unix(int64(1+i), 0)}
	}
	for _, tc := range []struct{ arg, value, want string }{
		{"hash-header", "h", "aabbcbcbaaca"},
		{"hash-property", "message_id", "cbcabcccbcca"},
		{"hash-property", "correlation_id", "caababaccaca"},
		{"hash-property", "timestamp", "bcabcccbccca"},
	} {
		t.Run(tc.value, func(t *testing.T) {
			t.Parallel()
			c := connect(t)
			x := c.exchange("x-consistent-hash", amqp.Table{tc.arg: tc.value})
			queues := []string{c.boundQueue(x, "100"), c.boundQueue(x, "100"), c.boundQueue(x, "100")}

			require.Equal(t, tc.want, c.spread(x, queues, len(values)+1, message))
		})
	}
}

func TestConsistentHashIgnoresAQueuesSecondWeight(t *testing.T) {
	t.Parallel()
	c := connect(t)
	x := c.exchange("x-consistent-hash", nil)
	queues := []string{c.boundQueue(x, "1"), c.boundQueue(x, "1")}
	before := c.spread(x, queues, 20, growingKey)
	require.Contains(t, before, "a")
	require.Contains(t, before, "b")

	c.bind(queues[0], x, "100")
	require.Equal(t, before, c.spread(x, queues, 20, growingKey))

	require.NoError(t, c.QueueUnbind(queues[0], "100", x, nil))
	require.Equal(t, strings.Repeat("b", 20), c.spread(x, queues, 20, growingKey), "the first weight goes with the second")
}
