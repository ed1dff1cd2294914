package amqpserver

import (
	"math/rand/v2"
	"strconv"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestNothingIsLostOrRepeatedWhileConsumersComeAndGo(t *testing.T) {
	const n, workers = 2000, 4
	r, l := newRig(t, warren.New(quiet)), listen(t)
	r.serve(l)
	dial := func() (*amqp.Connection, *amqp.Channel) {
		conn, err := amqp.Dial("amqp://guest:guest@" + l.Addr().String() + "/")
		require.NoError(t, err)
		ch, err := conn.Channel()
		require.NoError(t, err)
		return conn, ch
	}
	var mu sync.Mutex
	acked, finished := map[string]bool{}, make(chan struct{})
	note := func(body string) {
		mu.Lock()
		defer mu.Unlock()
		if assert.False(t, acked[body], "%s came again after its ack", body) {
			acked[body] = true
			if len(acked) == n {
				close(finished)
			}
		}
	}
	// A session ends with deliveries in hand and on their way.
	session := func(random *rand.Rand) {
		conn, ch := dial()
		defer conn.Close()
		assert.NoError(t, ch.Qos(random.IntN(30), 0, random.IntN(2) == 0))
		deliveries, err := ch.Consume("q", "", false, false, false, false, nil)
		assert.NoError(t, err)
		for range random.IntN(200) {
			select {
			case <-finished:
				return
			case d := <-deliveries:
				if random.IntN(5) == 0 {
					assert.NoError(t, d.Nack(false, true))
				} else if assert.NoError(t, d.Ack(false)) {
					note(string(d.Body))
				}
			}
		}
	}

	var all sync.WaitGroup
	for seed := range uint64(workers) {
		all.Go(func() {
			for random := rand.New(rand.NewPCG(seed, 0)); !isClosed(finished) && !t.Failed(); {
				session(random)
			}
		})
	}
	conn, ch := dial()
	defer conn.Close()
	for i := range n {
		require.NoError(t, ch.Publish("", "q", false, false, amqp.Publishing{Body: []byte(strconv.Itoa(i))}))
	}
	all.Wait()

	q := r.Broker.Stats().Queues["q"]
	require.EqualValues(t, n, q.Acked)
	require.Zero(t, q.Ready+q.InFlight+q.Consumers)
}
