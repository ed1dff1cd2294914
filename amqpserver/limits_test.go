package amqpserver

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/message"
)

func announce(size uint64, properties []byte) []byte {
	return wire.AppendHeader((&wire.Method{ID: wire.BasicPublish, Key: "q"}).Append(nil, 1), 1, size, properties)
}

var noProperties = []byte{0, 0}

func TestMalformedInputEndsOnlyItsConnection(t *testing.T) {
	var deep any = true
	for range message.MaxTableDepth {
		deep = []any{deep}
	}
	method := func(channel uint16, id wire.ID) []byte { return (&wire.Method{ID: id}).Append(nil, channel) }
	frame := func(kind byte, channel uint16, payload string) []byte {
		return wire.AppendFrame(nil, kind, channel, []byte(payload))
	}
	for name, tc := range map[string]struct {
		input []byte
		code  replyCode
		text  string
	}{
		"huge frame":           {[]byte("\x03\x00\x01\xff\xff\xff\xff"), frameError, "frame_too_large"},
		"bad frame end":        {[]byte("\x08\x00\x00\x00\x00\x00\x00!"), frameError, "invalid_frame_end_marker"},
		"unknown frame":        {frame(9, 1, ""), frameError, "type 9"},
		"unknown method":       {frame(wire.FrameMethod, 1, "\x00\x63\x00\x01"), frameError, "99.1"},
		"short method":         {frame(wire.FrameMethod, 1, "\x00\x3c\x00\x50\x00"), frameError, "past the end"},
		"long method":          {frame(wire.FrameMethod, 1, "\x00\x5a\x00\x0a\x00"), frameError, "follow its last field"},
		"short properties":     {announce(0, []byte{0x80, 0}), frameError, "past the end"},
		"deep headers":         {announce(0, wire.Properties{Headers: map[string]any{"k": deep}}.Append(nil)), frameError, "nested"},
		"absurd body":          {announce(1<<63, noProperties), preconditionFailed, "message size"},
		"overlong body":        {append(announce(1, noProperties), frame(wire.FrameBody, 1, "ab")...), frameError, "longer"},
		"method for header":    {append(method(1, wire.BasicPublish), method(1, wire.TxSelect)...), unexpectedFrame, "expected content header"},
		"method for body":      {append(announce(1, noProperties), method(1, wire.TxSelect)...), unexpectedFrame, "expected content body"},
		"body for method":      {frame(wire.FrameBody, 1, "a"), unexpectedFrame, "expected method frame"},
		"content on channel 0": {frame(wire.FrameBody, 0, "a"), unexpectedFrame, "channel 0"},
		"channel heartbeat":    {frame(wire.FrameHeartbeat, 1, ""), unexpectedFrame, "heartbeat"},
		"unopened channel":     {method(2, wire.TxSelect), channelError, "expected 'channel.open'"},
		"second open":          {method(1, wire.ChannelOpen), channelError, "second 'channel.open'"},
		"too many channels":    {method(2, wire.ChannelOpen), notAllowed, "channel_max (1)"},
		"server's method":      {method(1, wire.BasicGetEmpty), commandInvalid, "unimplemented"},
		"prefetch size":        {(&wire.Method{ID: wire.BasicQos, PrefetchSize: 1}).Append(nil, 1), notImplemented, "prefetch_size!=0 (1)"},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r rig) {
				r.fill("q", 1, 1)
				bad, good := r.dial().open(wire.Method{FrameMax: maxFrame, ChannelMax: 1}), r.connect()
				bad.consume("q", false)
				bad.receive(wire.BasicDeliver)
				good.consume("q", false)

				bad.write(tc.input)

				bad.expectClose(tc.code, tc.text)
				require.True(t, good.receive(wire.BasicDeliver).Redelivered)
			})
		})
	}
}

func TestBodyLimit(t *testing.T) {
	const limit = 10_000
	inBubble(t, func(t *testing.T, r rig) {
		p := r.dial().open(wire.Method{FrameMax: minFrame, ChannelMax: 1})
		largest := strings.Repeat("0123456789", limit/10)
		p.publish("q", wire.Properties{}, largest)
		p.publish("q", wire.Properties{}, largest+"!")
		p.publish("q", wire.Properties{}, "sent before the client knew")

		require.Equal(t, preconditionFailed.number, p.expect(wire.ChannelClose).Code)
		p.send(wire.Method{ID: wire.ChannelCloseOk})
		p.call(wire.Method{ID: wire.ChannelOpen}, wire.ChannelOpenOk)
		p.send(wire.Method{ID: wire.BasicGet, Queue: "q"})
		got := p.receive(wire.BasicGetOk)
		require.Equal(t, largest, got.body)
		require.Zero(t, got.Messages)
	}, warren.WithLimits(warren.Limits{MessageBytes: limit}))
}

func TestAnnouncedBodyTakesNoMemoryUntilItArrives(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		p := r.connect()
		p.write(wire.AppendFrame(announce(16<<20, noProperties), wire.FrameBody, 1, []byte("a")))
		synctest.Wait()
		require.Less(t, cap(r.connections()[0].channels[1].incoming.body), 1024)
	})
}

func TestEndlessTransactionIsRefused(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		p := r.connect()
		p.call(wire.Method{ID: wire.TxSelect}, wire.TxSelectOk)
		p.publish("q", wire.Properties{}, "rolled back")
		p.call(wire.Method{ID: wire.TxRollback}, wire.TxRollbackOk)
		synctest.Wait()
		c := r.connections()[0]
		require.Zero(t, c.pendingBytes)

		c.pendingBytes = minPendingBytes - 1000 // as if that much had come already
		for range 10 {
			p.publish("q", wire.Properties{}, "m")
		}
		p.expectClose(resourceError, "commit more often")
	})
}

func TestConsumerThatStopsReadingHoldsOnlyItsWindow(t *testing.T) {
	const n, size = 1000, 16 << 10
	for name, noAck := range map[string]bool{"manual ack": false, "auto ack": true} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r rig) {
				stuck := r.connect()
				stuck.consume("q", noAck)
				r.fill("q", n, size)
				held := n - r.stats("q").Ready
				require.LessOrEqual(t, held, deliveryWindow/size)

				other := r.connect()
				other.consume("q", true)
				for range n - held {
					other.receive(wire.BasicDeliver)
				}
				other.call(wire.Method{ID: wire.ChannelClose}, wire.ChannelCloseOk)

				require.NoError(t, stuck.Close())
				if noAck {
					held -= writeSize / size // at most these were being written
				}
				require.GreaterOrEqual(t, r.stats("q").Ready, held)
				require.Zero(t, r.stats("q").InFlight)
			})
		})
	}
}

func TestConsumersOfOneConnectionShareItsRoom(t *testing.T) {
	const n, size = 100, deliveryWindow / 4
	inBubble(t, func(t *testing.T, r rig) {
		r.declare(warren.Queue{Name: "other"})
		r.fill("q", n, size)
		r.fill("other", 1, 1)
		p := r.connect()
		for _, queue := range []string{"q", "other"} {
			p.send(wire.Method{ID: wire.BasicConsume, Queue: queue, NoAck: true, NoWait: true})
		}
		synctest.Wait()
		for before := 0; p.receive(wire.BasicDeliver).Key != "other"; before++ {
			require.Less(t, before, n/4)
		}
	})
}

func TestConsumersOfOneChannelShareItsPrefetch(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		r.declare(warren.Queue{Name: "other"})
		r.fill("q", 10, 1)
		r.fill("other", 10, 1)
		p := r.connect()
		p.call(wire.Method{ID: wire.BasicQos, PrefetchCount: 1, Global: true}, wire.BasicQosOk)
		for _, queue := range []string{"q", "other"} {
			p.send(wire.Method{ID: wire.BasicConsume, Queue: queue, NoWait: true})
		}
		served := map[string]int{}
		for range 9 {
			m := p.receive(wire.BasicDeliver)
			served[m.Key]++
			p.send(wire.Method{ID: wire.BasicAck, DeliveryTag: m.DeliveryTag})
		}
		require.Equal(t, map[string]int{"q": 5, "other": 4}, served)
	})
}

func TestClientThatIgnoresItsAnswersIsReadNoFurther(t *testing.T) {
	const n, size = 200, 64 << 10
	inBubble(t, func(t *testing.T, r rig) {
		p := r.connect()
		unroutable := publishing(wire.Method{Key: "nowhere", Mandatory: true}, wire.Properties{}, make([]byte, size))
		require.InDelta(t, answerWindow/size, p.flood(unroutable, n), 3)
		controls{r.Server}.CatchUp()

		for range n {
			p.receive(wire.BasicReturn)
		}
	})
}

func TestClientThatNeitherReadsNorIsReadTimesOut(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		r.fill("q", 1, answerWindow)
		p := r.dial().open(wire.Method{FrameMax: maxFrame, ChannelMax: 1, Heartbeat: 1})
		p.send(wire.Method{ID: wire.BasicGet, Queue: "q"})
		for range 5 { // slow, but alive
			time.Sleep(time.Second)
			_, err := io.CopyN(io.Discard, p, 2*writeSize)
			require.NoError(t, err)
		}
		require.Equal(t, 1, r.stats("q").InFlight)

		time.Sleep(2 * time.Second)
		require.Equal(t, 1, r.stats("q").Ready)
	})
}

func TestDirectRepliesToAStuckCallerAreDropped(t *testing.T) {
	const size = 1 << 20
	inBubble(t, func(t *testing.T, r rig) {
		p := r.connect()
		p.consume(directReplyTo, true)
		p.publish("q", wire.Properties{ReplyTo: directReplyTo}, "request")
		p.send(wire.Method{ID: wire.BasicGet, Queue: "q"})

		r.fill(p.receive(wire.BasicGetOk).properties.ReplyTo, 2*replyWindow/size, size)

		synctest.Wait()
		require.InDelta(t, replyWindow, r.connections()[0].deliveryBytes, size)
	})
}

// FuzzConnection sends anything on an open channel. The server must end the
// connection when the client does, and hold no message after.
func FuzzConnection(f *testing.F) {
	script := func(methods ...wire.Method) (b []byte) {
		for _, m := range methods {
			if m.ID == wire.BasicPublish {
				properties := wire.Properties{Expiration: "5", Headers: map[string]any{"BCC": []any{"q"}}}
				b = append(b, publishing(m, properties, []byte("m"))...)
			} else {
				b = m.Append(b, 1)
			}
		}
		return b
	}
	publish, get := wire.Method{ID: wire.BasicPublish, Key: "q", Mandatory: true}, wire.Method{ID: wire.BasicGet, Queue: "q"}
	nack := wire.Method{ID: wire.BasicNack, DeliveryTag: 1, Requeue: true}
	f.Add(script(wire.Method{ID: wire.ConfirmSelect}, publish, wire.Method{ID: wire.BasicConsume, Queue: "q"}, nack, wire.Method{ID: wire.BasicRecover, Requeue: true}))
	f.Add(script(wire.Method{ID: wire.TxSelect}, publish, get, nack, wire.Method{ID: wire.TxRollback}, nack, wire.Method{ID: wire.TxCommit}))
	f.Add(script(
		wire.Method{ID: wire.QueueDeclare, Exclusive: true, Args: map[string]any{"x-max-length": int8(1), "x-dead-letter-exchange": "x"}},
		wire.Method{ID: wire.ExchangeDeclare, Exchange: "x", Type: "topic"}, wire.Method{ID: wire.QueueBind, Exchange: "x", Key: "#"},
		wire.Method{ID: wire.BasicQos, PrefetchCount: 1, Global: true}, wire.Method{ID: wire.BasicConsume, ConsumerTag: "c"},
		wire.Method{ID: wire.BasicPublish, Exchange: "x"}, wire.Method{ID: wire.BasicCancel, ConsumerTag: "c"}, wire.Method{ID: wire.QueueDelete},
	))
	f.Add(script(wire.Method{ID: wire.BasicConsume, Queue: directReplyTo, NoAck: true}, get, wire.Method{ID: wire.ChannelClose}, wire.Method{ID: wire.ChannelOpen}))

	f.Fuzz(func(t *testing.T, input []byte) {
		inBubble(t, func(t *testing.T, r rig) {
			r.fill("q", 3, 1)
			p := r.connect()
			go func() { _, _ = io.Copy(io.Discard, p) }()
			_, _ = io.Copy(p, bytes.NewReader(input))
			require.NoError(t, p.Close())
			time.Sleep(time.Minute)

			require.Empty(t, r.connections())
			for name, q := range r.Broker.Stats().Queues {
				require.Zero(t, q.InFlight+q.Consumers, name)
			}
		})
	})
}
