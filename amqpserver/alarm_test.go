package amqpserver

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/disk"
	"github.com/warren/warren/internal/amqp/wire"
)

var oneMiB = warren.WithLimits(warren.Limits{MemoryBytes: 1 << 20})

func TestFullMemoryBlocksPublishersAndLosesNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		publisher, consumer := r.connect(), r.connect()
		r.fill("q", 1, 1<<20)

		publisher.publish("q", wire.Properties{}, "held up")
		require.Equal(t, "low on memory", publisher.expect(wire.ConnectionBlocked).Text)
		require.Equal(t, 1, r.stats("q").Ready)

		consumer.call(wire.Method{ID: wire.QueuePurge, Queue: "q"}, wire.QueuePurgeOk)
		publisher.expect(wire.ConnectionUnblocked)
		consumer.consume("q", true)
		require.Equal(t, "held up", consumer.receive(wire.BasicDeliver).body)
	}, oneMiB)
}

func TestDelayedMessagesMoveWhileMemoryIsFull(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		r.connectToLater("q").publishDelayed(int32(1000), "later")
		r.stats("q")
		r.fill("q", 1, 1<<20)

		time.Sleep(2 * time.Second)

		require.Equal(t, 2, r.stats("q").Ready)
	}, oneMiB)
}

func TestBlockedPublisherIsToldWhenTheBrokerCloses(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		p := r.connect()
		r.fill("q", 1, 1<<20)
		p.publish("q", wire.Properties{}, "held up")
		p.expect(wire.ConnectionBlocked)

		require.NoError(t, r.Broker.Close())

		p.expectClose(connectionForced, "shutdown")
	}, oneMiB)
}

func TestBoundedQueueOnDiskStaysBoundedWithoutConfirms(t *testing.T) {
	b, err := disk.Open(filepath.Join(t.TempDir(), "file"), quiet)
	require.NoError(t, err)
	p := newRig(t, b).connect()
	p.call(wire.Method{ID: wire.QueueDeclare, Queue: "short", Durable: true, Args: map[string]any{"x-max-length": int32(10)}}, wire.QueueDeclareOk)

	body := strings.Repeat("x", 1<<20)
	for range 300 {
		p.publish("short", wire.Properties{DeliveryMode: wire.Persistent}, body)
		require.LessOrEqual(t, b.Stats().Queues["short"].Ready, 100)
	}
}
