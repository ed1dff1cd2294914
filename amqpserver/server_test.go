package amqpserver

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http/httptest"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
)

func listen(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return l
}

func (r rig) serve(l net.Listener) <-chan error {
	ended := make(chan error, 1)
	go func() { ended <- r.Serve(l) }()
	return ended
}

func TestServeSaysWhyItEnded(t *testing.T) {
	require.ErrorIs(t, new(Server).Serve(listen(t)), warren.ErrInvalid)
	require.NoError(t, new(Server).Close())

	r := newRig(t, warren.New(quiet))
	ended := r.serve(listen(t))
	require.NoError(t, r.Close())
	require.ErrorIs(t, <-ended, net.ErrClosed)
	require.ErrorIs(t, r.Serve(listen(t)), net.ErrClosed)

	r = newRig(t, warren.New(quiet))
	ended = r.serve(listen(t))
	require.NoError(t, r.Broker.Close())
	require.ErrorIs(t, <-ended, warren.ErrClosed)
}

func TestTLS(t *testing.T) {
	donor := httptest.NewTLSServer(nil) // of a certificate
	donor.Close()
	r, l := newRig(t, warren.New(quiet)), listen(t)
	r.serve(tls.NewListener(l, &tls.Config{Certificates: donor.TLS.Certificates}))
	config := &tls.Config{RootCAs: x509.NewCertPool()}
	config.RootCAs.AddCert(donor.Certificate())

	conn, err := amqp.DialTLS("amqps://guest:guest@"+l.Addr().String()+"/", config)
	require.NoError(t, err)
	ch, err := conn.Channel()
	require.NoError(t, err)
	require.NoError(t, ch.Publish("", "q", false, false, amqp.Publishing{Body: []byte("m")}))
	d, _, err := ch.Get("q", true)
	require.NoError(t, err)
	require.Equal(t, "m", string(d.Body))

	closed := conn.NotifyClose(make(chan *amqp.Error, 1))
	require.NoError(t, r.Close())
	require.Equal(t, amqp.ConnectionForced, (<-closed).Code)
}

func TestCatchUpTakesInWhatASocketHolds(t *testing.T) {
	r, l := newRig(t, warren.New(quiet)), listen(t)
	r.serve(l)
	conn, err := amqp.Dial("amqp://guest:guest@" + l.Addr().String() + "/")
	require.NoError(t, err)
	defer conn.Close()
	ch, err := conn.Channel()
	require.NoError(t, err)

	for round := 1; round <= 50; round++ {
		for range 20 {
			require.NoError(t, ch.Publish("", "q", false, false, amqp.Publishing{Body: make([]byte, 1000)}))
		}
		controls{r.Server}.CatchUp()
		require.Equal(t, 20*round, r.Broker.Stats().Queues["q"].Ready)
	}
}

func TestCloseGivesBackWhatClientsHold(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		r.fill("q", 2, 1)
		p, start := r.connect(), time.Now()
		private := p.call(wire.Method{ID: wire.QueueDeclare, Exclusive: true}, wire.QueueDeclareOk).Queue
		p.send(wire.Method{ID: wire.BasicConsume, Queue: "q"}) // and reads no more
		require.Equal(t, 2, r.stats("q").InFlight)

		require.NoError(t, r.Close())

		require.Equal(t, closeTimeout, time.Since(start))
		require.Equal(t, 2, r.stats("q").Ready)
		require.NotContains(t, r.Broker.Stats().Queues, private)
	})
}

func TestClosingTheBrokerClosesItsClients(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		p := r.connect()
		p.consume("q", false)
		require.NoError(t, r.Broker.Close())
		p.expectClose(connectionForced, "shutdown")
	})
}

func TestBothSidesMayCloseAChannelAtOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		p := r.connect()
		p.send(wire.Method{ID: wire.BasicGet, Queue: "missing"})
		p.send(wire.Method{ID: wire.ChannelClose})
		require.Equal(t, wire.BasicGet, p.expect(wire.ChannelClose).Cause)
		p.expect(wire.ChannelCloseOk)
		p.send(wire.Method{ID: wire.ChannelCloseOk})
		p.call(wire.Method{ID: wire.ChannelOpen}, wire.ChannelOpenOk)
	})
}

func TestAlarmBlocksOnlyPublishers(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		publisher, other, c := r.connect(), r.connect(), controls{r.Server}
		c.Block(true)
		publisher.publish("q", wire.Properties{}, "m")
		publisher.expect(wire.ConnectionBlocked)
		c.CatchUp()
		other.call(wire.Method{ID: wire.BasicGet, Queue: "q"}, wire.BasicGetEmpty)

		c.Block(false)
		c.CatchUp()

		require.Equal(t, 1, r.Broker.Stats().Queues["q"].Ready)
		publisher.expect(wire.ConnectionUnblocked)
	})
}

func TestDropCountsOneAttemptHoweverManyConsumers(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		for range 5 {
			r.connect().consume("q", false)
		}
		r.fill("q", 1, 1)

		controls{r.Server}.Drop()

		waiting, err := r.Broker.Peek("q", 1)
		require.NoError(t, err)
		require.Equal(t, 2, waiting[0].Attempt())
	})
}

func TestFullBlockQueueHoldsUpItsPublisherButNotItsConfirms(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		r.declare(warren.Queue{Name: "narrow", MaxLength: 1, Overflow: warren.Block})
		p, one := r.connect(), publishing(wire.Method{Key: "narrow"}, wire.Properties{}, nil)
		p.call(wire.Method{ID: wire.ConfirmSelect}, wire.ConfirmSelectOk)

		p.write(slices.Repeat(one, 3))
		require.EqualValues(t, 1, p.expect(wire.BasicAck).DeliveryTag)
		controls{r.Server}.CatchUp()

		_, err := r.Broker.Purge(t.Context(), "narrow")
		require.NoError(t, err)
		require.EqualValues(t, 2, p.expect(wire.BasicAck).DeliveryTag)
		// The third still waits when the server closes.
	})
}

func TestFaultIsANack(t *testing.T) {
	fault := bridge.Root.Option(bridge.Extension{Fault: func() error { return errors.New("staged") }}).(warren.Option)
	inBubble(t, func(_ *testing.T, r rig) {
		p := r.connect()
		p.call(wire.Method{ID: wire.ConfirmSelect}, wire.ConfirmSelectOk)
		p.publish("q", wire.Properties{}, "m")
		p.expect(wire.BasicNack)
	}, fault)
}

// slowStore ends each commit that has a message with what it is sent.
type slowStore chan error

func (slowStore) Load(func(journal.Definition), func(*journal.Summary)) error  { return nil }
func (slowStore) Read([]uint64, func(uint64, []byte, *message.Envelope)) error { return nil }
func (slowStore) Note([]journal.Change) error                                  { return nil }
func (slowStore) Backup(context.Context, io.Writer) error                      { return nil }
func (slowStore) Close() error                                                 { return nil }

func (s slowStore) Commit(changes []journal.Change) error {
	if slices.ContainsFunc(changes, func(c journal.Change) bool { return c.Op == journal.PutMessage }) {
		return <-s
	}
	return nil
}

func TestConfirmsWaitForTheStoreAndKeepTheirOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := make(slowStore)
		broker, err := bridge.Root.Open(store, []warren.Option{quiet})
		require.NoError(t, err)
		p, persistent := newRig(t, broker.(*warren.Broker)).connect(), wire.Properties{DeliveryMode: wire.Persistent}
		p.call(wire.Method{ID: wire.ConfirmSelect}, wire.ConfirmSelectOk)
		p.publish("q", wire.Properties{}, "not stored")
		require.EqualValues(t, 1, p.expect(wire.BasicAck).DeliveryTag)

		p.publish("q", persistent, "stored")
		p.publish("q", wire.Properties{}, "behind it")
		p.call(wire.Method{ID: wire.BasicQos}, wire.BasicQosOk) // with no confirm before it
		store <- nil
		require.EqualValues(t, 2, p.expect(wire.BasicAck).DeliveryTag)
		require.EqualValues(t, 3, p.expect(wire.BasicAck).DeliveryTag)

		p.publish("q", persistent, "lost")
		store <- errors.New("the disk is full")
		require.EqualValues(t, 4, p.expect(wire.BasicNack).DeliveryTag)
	})
}

func TestLongConnectionForgetsExclusiveQueuesThatAreGone(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		p := r.connect()
		for range 200 {
			p.call(wire.Method{ID: wire.QueueDeclare, Exclusive: true}, wire.QueueDeclareOk)
			p.call(wire.Method{ID: wire.QueueDelete}, wire.QueueDeleteOk)
		}
		require.Less(t, len(r.connections()[0].exclusive.names), 50)
	})
}

// RabbitMQ does the same, but a conformance test cannot wait that long.
func TestAtLeastOnceDeadLetterWaitsForItsTarget(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		p := r.connect()
		p.call(wire.Method{ID: wire.QueueDeclare, Queue: "work", Durable: true, Args: map[string]any{
			"x-queue-type": "quorum", "x-overflow": "reject-publish", "x-dead-letter-strategy": "at-least-once",
			"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead", "x-message-ttl": int8(0),
		}}, wire.QueueDeclareOk)
		p.publish("work", wire.Properties{}, "m")
		synctest.Wait()

		time.Sleep(4 * time.Minute) // a second attempt fails too

		r.declare(warren.Queue{Name: "dead"})

		time.Sleep(2*time.Minute - time.Second)
		require.Zero(t, r.stats("dead").Ready)
		time.Sleep(2 * time.Second)
		require.Equal(t, 1, r.stats("dead").Ready)
	})
}

// slowLog makes each warning take longer than a client has to close.
type slowLog struct{}

func (slowLog) Write(b []byte) (int, error) {
	time.Sleep(2 * closeTimeout)
	return len(b), nil
}

func TestSlowReleaseDoesNotCostTheClientItsGoodbye(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, warren.New(warren.WithLogger(slog.New(slog.NewTextHandler(slowLog{}, nil)))))
		p := r.connect()
		args := map[string]any{
			"x-queue-type": "quorum", "x-delivery-limit": int32(0), "x-overflow": "reject-publish",
			"x-dead-letter-exchange": "missing", "x-dead-letter-strategy": "at-least-once",
		}
		p.call(wire.Method{ID: wire.QueueDeclare, Queue: "work", Durable: true, Args: args}, wire.QueueDeclareOk)
		r.fill("work", 1, 1)
		p.consume("work", false)
		p.receive(wire.BasicDeliver)

		p.sendOn(0, wire.Method{ID: wire.ConnectionClose}) // the requeue parks the message, which is logged
		time.Sleep(2*closeTimeout + closeTimeout/2)

		p.expect(wire.ConnectionCloseOk)
	})
}
