package warrentest_test

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"path/filepath"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/amqpserver"
	"github.com/warren/warren/disk"
	"github.com/warren/warren/warrentest"
)

func TestDropConnectionsRedeliversWhatWasUnacknowledged(t *testing.T) {
	overBoth(t, func(t *testing.T, b fixture) {
		c := b.connect()
		closed := c.conn.NotifyClose(make(chan *amqp.Error, 1))
		c.declare("jobs", nil)
		_, err := c.QueueDeclare("mine", false, false, true, false, nil)
		require.NoError(t, err)
		c.send("jobs", "done")
		c.send("jobs", "held")
		deliveries := c.consume("jobs", false)
		done, held := next(t, deliveries), next(t, deliveries)
		require.NoError(t, done.Ack(false))

		b.DropConnections()
		assert.Equal(t, 1, b.Stats().Queues["jobs"].Ready)
		assert.NotContains(t, b.Stats().Queues, "mine")
		assert.Error(t, next(t, closed))
		again := next(t, b.connect().consume("jobs", true))
		assert.Equal(t, held.Body, again.Body)
		assert.Equal(t, []bool{false, true}, []bool{held.Redelivered, again.Redelivered})
	})
}

func TestDownRefusesClientsUntilEveryUp(t *testing.T) {
	overBoth(t, func(t *testing.T, b fixture) {
		c := b.connect()
		closed := c.conn.NotifyClose(make(chan *amqp.Error, 1))
		c.declare("jobs", nil)
		c.send("jobs", "before")

		up, upToo := b.Down(), b.Down()
		assert.Error(t, next(t, closed))
		publish(t, b, "", "jobs", []byte("from Go"))
		b.Restart()
		up()
		up()
		_, err := amqp.DialConfig(b.URL(), b.config)
		require.Error(t, err)

		upToo()
		deliveries := b.connect().consume("jobs", true)
		assert.Equal(t, "before", string(next(t, deliveries).Body))
		assert.Equal(t, "from Go", string(next(t, deliveries).Body))
	})
}

func TestBlockHoldsUpPublishersOnly(t *testing.T) {
	overBoth(t, func(t *testing.T, b fixture) {
		publisher, consumer := b.connect(), b.connect()
		blocked := publisher.conn.NotifyBlocked(make(chan amqp.Blocking, 2))
		require.NoError(t, publisher.Confirm(false))
		publisher.declare("jobs", nil)
		publisher.send("jobs", "before")

		unblock := b.Block()
		confirm := publisher.send("jobs", "during")
		assert.True(t, next(t, blocked).Active)
		deliveries := consumer.consume("jobs", true)
		assert.Equal(t, "before", string(next(t, deliveries).Body))
		b.Advance(time.Hour)
		assert.EqualValues(t, 1, b.Stats().Queues["jobs"].Enqueued)
		assert.False(t, confirm.Acked())

		unblock()
		assert.EqualValues(t, 2, b.Stats().Queues["jobs"].Enqueued)
		assert.False(t, next(t, blocked).Active)
		assert.True(t, confirm.Wait())
	})
}

func TestABlockedConnectionCanBeDropped(t *testing.T) {
	overBoth(t, func(t *testing.T, b fixture) {
		c := b.connect()
		require.NoError(t, c.Confirm(false))
		c.declare("jobs", nil)
		defer b.Block()()
		confirm := c.send("jobs", "")
		b.DropConnections()
		assert.False(t, confirm.Wait())
		assert.Zero(t, b.Stats().Queues["jobs"].Enqueued)
	})
}

func TestATestThatEndsWhileBlockedCanCloseItsClients(t *testing.T) {
	overBoth(t, func(t *testing.T, b fixture) {
		c := b.connect()
		blocked := c.conn.NotifyBlocked(make(chan amqp.Blocking, 2))
		t.Cleanup(func() { assert.NoError(t, c.conn.CloseDeadline(time.Now().Add(10*time.Second))) })
		b.Block()
		c.send("nowhere", "")
		assert.True(t, next(t, blocked).Active)
	})
}

func TestFailPublishes(t *testing.T) {
	overBoth(t, func(t *testing.T, b fixture) {
		c := b.connect()
		require.NoError(t, c.Confirm(false))
		c.declare("jobs", nil)
		publisher := warren.NewPublisher[order](b, "", "jobs")
		require.NoError(t, publisher.Publish(t.Context(), order{}))
		before := c.send("jobs", "")

		heal := b.FailPublishes()
		assert.ErrorContains(t, publisher.Publish(t.Context(), order{}), "FailPublishes")
		during := c.send("jobs", "")
		heal()

		after := c.send("jobs", "")
		assert.Equal(t, []bool{true, false, true}, []bool{before.Wait(), during.Wait(), after.Wait()})
		assert.Equal(t, 3, b.Stats().Queues["jobs"].Ready)
		assert.Len(t, warrentest.Published[[]byte](b.Broker, "", "jobs"), 3)
	})
}

func TestGoConsumersGoOnAfterARestart(t *testing.T) {
	b := warrentest.New(t)
	declare(t, b, warren.Queue{Name: "jobs"})
	var got []order
	consume(t, b, "jobs", func(_ context.Context, m warren.Message[order]) error {
		got = append(got, m.Body)
		return nil
	})
	publish(t, b, "", "jobs", order{1}, warren.Delay(day))
	b.Restart()
	b.Advance(day)
	assert.Equal(t, []order{{1}}, got)
}

func TestRestartKeepsWhatTheDiskKeeps(t *testing.T) {
	path := filepath.Join(t.TempDir(), "warren.db")
	stored, url, stop := serveFile(t, path)
	fill(t, stored, connect(t, url, amqp.Config{}))
	stop()
	stored, url, stop = serveFile(t, path)
	defer stop()
	want := inventory(t, stored, connect(t, url, amqp.Config{}))

	b := warrentest.New(t)
	fill(t, b.Broker, connect(t, b.URL(), amqp.Config{}))
	b.Restart()
	got := inventory(t, b.Broker, connect(t, b.URL(), amqp.Config{}))

	assert.Equal(t, want, got)
	assert.Contains(t, fmt.Sprint(got), "persistent")
	assert.NotContains(t, fmt.Sprint(got), "transient")
}

func serveFile(t *testing.T, path string) (b *warren.Broker, url string, stop func()) {
	b, err := disk.Open(path, warren.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := &amqpserver.Server{Broker: b}
	served := make(chan error)
	go func() { served <- server.Serve(l) }()
	return b, "amqp://" + l.Addr().String(), func() {
		assert.NoError(t, server.Close())
		assert.ErrorIs(t, <-served, net.ErrClosed)
		assert.NoError(t, b.Close())
	}
}

// fill leaves something in each state. What must not survive has "transient" in its name.
func fill(t *testing.T, b *warren.Broker, c client) {
	declare(t, b,
		warren.Exchange{Name: "events", Kind: warren.Topic}, warren.Exchange{Name: "transient", Transient: true},
		warren.Exchange{Name: "left unbound", AutoDelete: true},
		warren.Queue{Name: "transient", Transient: true}, warren.Queue{Name: "ranked", MaxPriority: 5},
		warren.Queue{Name: "retrying"}, warren.Queue{Name: "paused"}, warren.Queue{Name: "dead"},
		warren.Queue{Name: "dying", DeadLetter: warren.Route{Key: "dead"}},
		warren.Queue{Name: "parking", DeadLetter: warren.Route{Key: "nowhere"}},
		warren.Binding{Exchange: "events", Key: "#", Queue: "ranked"},
		warren.Binding{Exchange: "events", Key: "#", Queue: "transient"},
		warren.Binding{Exchange: "events", Key: "#", ToExchange: "transient"},
		warren.Binding{Exchange: "transient", Queue: "ranked"},
		warren.Binding{Exchange: "left unbound", Queue: "transient"})
	publish(t, b, "events", "low", order{1}, warren.ID("one"), warren.Group("g"), warren.Header("n", int64(7)))
	publish(t, b, "events", "high", order{2}, warren.Priority(4))
	publish(t, b, "events", "delayed", order{3}, warren.Delay(day))
	consume(t, b, "retrying", failing[order]("try again"), warren.Retry(day))
	for _, queue := range []string{"dying", "parking"} {
		consume(t, b, queue, failing[order]("give up"), warren.Retry())
	}
	require.NoError(t, b.Pause(t.Context(), "paused"))
	for _, queue := range []string{"retrying", "dying", "parking", "paused"} {
		publish(t, b, "", queue, order{4})
	}
	require.NoError(t, b.Idle(t.Context()))

	for _, q := range []struct {
		name                           string
		durable, autoDelete, exclusive bool
		args                           amqp.Table
	}{
		{name: "classic", durable: true},
		{name: "quorum", durable: true, args: amqp.Table{"x-queue-type": "quorum"}},
		{name: "auto-delete", durable: true, autoDelete: true},
		{name: "transient and exclusive", durable: true, exclusive: true},
		{name: "transient over AMQP"},
	} {
		_, err := c.QueueDeclare(q.name, q.durable, q.autoDelete, q.exclusive, false, q.args)
		require.NoError(t, err)
		for _, state := range []string{"acknowledged", "in flight", "ready"} {
			c.send(q.name, "persistent, "+state)
			if q.name != "quorum" { // which keeps every message
				require.NoError(t, c.Publish("", q.name, false, false, amqp.Publishing{Body: []byte("transient, " + state)}))
			}
		}
		require.NoError(t, c.Qos(3, 0, false))
		deliveries := c.consume(q.name, false)
		require.NoError(t, next(t, deliveries).Ack(false))
	}
	require.NoError(t, c.Qos(0, 0, false)) // its answer follows the last ack
}

// inventory describes all that b holds, as Go and as AMQP see it.
func inventory(t *testing.T, b *warren.Broker, c client) (lines []string) {
	for _, def := range b.Topology() {
		lines = append(lines, fmt.Sprintf("%#v", def))
		q, ok := def.(warren.Queue)
		if !ok {
			continue
		}
		waiting, err := b.Peek(q.Name, 100)
		require.NoError(t, err)
		for _, m := range waiting {
			line := fmt.Sprintln(m.Key(), m.ID(), m.Group(), m.Attempt(), m.Due().IsZero(), m.Properties().Priority, m.Header("n"))
			for _, d := range m.Deaths() {
				line += fmt.Sprintln(d.Queue, d.Reason, d.Error, d.Count)
			}
			lines = append(lines, line)
		}
		for {
			d, ok, err := c.Get(q.Name, true)
			require.NoError(t, err)
			if !ok {
				break
			}
			lines = append(lines, fmt.Sprintln(string(d.Body), d.ContentType, d.DeliveryMode, d.Redelivered, d.Headers["x-delivery-count"]))
		}
	}
	return lines
}

func TestRestartEncodesAsTheDiskDoes(t *testing.T) {
	type draft struct {
		Title string
		Cache string `json:"-"`
	}
	inBubble(t, func(t *testing.T, b fixture) {
		const size = int64(len(`{"Title":"a"}`))
		declare(t, b, warren.Queue{Name: "jobs", MaxBytes: 2 * size})
		publish(t, b, "", "jobs", draft{"a", "not stored"})
		publish(t, b, "", "jobs", draft{"b", "not stored"}, warren.Delay(time.Second))
		b.Restart()
		b.Restart()
		assert.Equal(t, draft{Title: "a"}, warrentest.Receive[draft](b.Broker, "jobs").Body)
		assert.Equal(t, draft{Title: "b"}, warrentest.Receive[draft](b.Broker, "jobs").Body)

		// They gave back as many bytes as they took.
		publish(t, b, "", "jobs", make([]byte, 2*size))
		require.ErrorIs(t, warren.Publish(t.Context(), b, "", "jobs", []byte{0}), warren.ErrFull)
	})
}

func TestRestartFailsTheTestForABodyThatTheDiskWouldRefuse(t *testing.T) {
	for cause, body := range map[string]any{"chan int": make(chan int), warren.ErrTooLarge.Error(): make([]int, 100)} {
		log, failed := watch(t, func(t testing.TB) {
			b := warrentest.New(t, warren.WithLimits(warren.Limits{MessageBytes: 100}))
			declare(t, b, warren.Queue{Name: "jobs"})
			publish(t, b, "", "jobs", body)
			b.Restart()
		})
		assert.True(t, failed)
		assert.Contains(t, log, `Restart: queue "jobs"`)
		assert.Contains(t, log, cause)
	}
}
