package amqpserver

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/message"
)

type order struct{ N int }

func TestTypedPublishArrivesAsJSON(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		p := r.connect()
		p.consume("q", true)

		require.NoError(t, warren.Publish(t.Context(), r.Broker, "", "q", order{7},
			warren.ID("id"), warren.Priority(3), warren.Group("g"), warren.Header("tags", []string{"a"}), warren.Header("n", 1)))

		m := p.receive(wire.BasicDeliver)
		require.JSONEq(t, `{"N":7}`, m.body)
		m.properties.Present = 0
		require.Equal(t, wire.Properties{
			ContentType: "application/json", DeliveryMode: wire.Persistent, Priority: 3, MessageID: "id",
			Headers: map[string]any{"x-warren-type": "order", "x-warren-group": "g", "tags": []any{"a"}, "n": int64(1)},
		}, m.properties)
	})
}

func TestJSONFromTheWireArrivesTyped(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		got := make(chan warren.Message[order], 2)
		_, err := warren.Consume(t.Context(), r.Broker, "q", func(_ context.Context, m warren.Message[order]) error {
			got <- m
			return nil
		})
		require.NoError(t, err)
		p := r.connect()

		p.publish("q", wire.Properties{MessageID: "first", Headers: map[string]any{"k": "v"}}, `{"N":1}`)
		first := <-got
		p.publish("q", wire.Properties{MessageID: "second"}, `{"N":2}`)
		second := <-got

		require.Equal(t, []any{order{1}, "first", "v"}, []any{first.Body, first.ID(), first.Header("k")})
		require.Equal(t, []any{order{2}, "second", nil}, []any{second.Body, second.ID(), second.Header("k")})
	})
}

func TestHandlersErrorIsInTheDeath(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		r.declare(warren.Queue{Name: "work", DeadLetter: warren.Route{Key: "q"}})
		_, err := warren.Consume(t.Context(), r.Broker, "work", func(context.Context, warren.Message[[]byte]) error {
			return warren.Reject(errors.New("no stock"))
		})
		require.NoError(t, err)
		p := r.connect()
		p.consume("q", true)

		p.publish("work", wire.Properties{}, "m")

		death := p.receive(wire.BasicDeliver).properties.Headers["x-death"].([]any)[0].(map[string]any)
		require.Contains(t, death["x-warren-error"], "no stock")
	})
}

func TestCallReachesAnAMQPServer(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		p, answer := r.connect(), make(chan order, 1)
		p.consume("q", true)
		go func() {
			reply, _ := warren.Call[order](t.Context(), r.Broker, "", "q", order{1})
			answer <- reply
		}()

		request := p.receive(wire.BasicDeliver).properties
		p.publish(request.ReplyTo, wire.Properties{CorrelationID: request.CorrelationID}, `{"N":2}`)

		require.Equal(t, order{2}, <-answer)
	})
}

func TestServeAnswersAnAMQPCaller(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		_, err := warren.Serve(t.Context(), r.Broker, "q", func(_ context.Context, m warren.Message[order]) (order, error) {
			if m.Body.N < 0 {
				return order{}, errors.New("negative")
			}
			return order{2 * m.Body.N}, nil
		})
		require.NoError(t, err)
		p := r.connect()
		p.consume(directReplyTo, true)

		p.publish("q", wire.Properties{ReplyTo: directReplyTo, CorrelationID: "c"}, `{"N":2}`)
		reply := p.receive(wire.BasicDeliver)
		require.JSONEq(t, `{"N":4}`, reply.body)
		require.Equal(t, "c", reply.properties.CorrelationID)

		p.publish("q", wire.Properties{ReplyTo: directReplyTo}, `{"N":-1}`)
		require.Equal(t, "negative", p.receive(wire.BasicDeliver).properties.Headers[message.HeaderError])
	})
}

type explosive struct{}

func (explosive) MarshalJSON() ([]byte, error) { panic("boom") }

func TestBodyThatCannotBeEncodedIsKeptAndPassed(t *testing.T) {
	for name, take := range map[string]func(*peer) received{
		"consume": func(p *peer) received {
			p.call(wire.Method{ID: wire.BasicQos, PrefetchCount: 1}, wire.BasicQosOk)
			p.consume("q", false)
			return p.receive(wire.BasicDeliver)
		},
		"auto ack": func(p *peer) received {
			p.consume("q", true)
			return p.receive(wire.BasicDeliver)
		},
		"get": func(p *peer) received {
			p.send(wire.Method{ID: wire.BasicGet, Queue: "q", NoAck: true})
			return p.receive(wire.BasicGetOk)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r rig) {
				for _, body := range []any{make(chan int), explosive{}, 7} {
					require.NoError(t, warren.Publish(t.Context(), r.Broker, "", "q", body))
				}
				require.Equal(t, "7", take(r.connect()).body)
				require.Equal(t, 2, r.stats("q").Delayed)
			})
		})
	}
}

func TestClientMayRedeclareWhatGoCodeDeclared(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		r.declare(
			warren.Exchange{Name: "x", Kind: warren.Topic, Alternate: "other"},
			warren.Queue{Name: "work", MessageTTL: time.Minute, MaxPriority: 5, MaxLength: 9, DeadLetter: warren.Route{Key: "q"}},
		)
		p := r.connect()
		queue := wire.Method{ID: wire.QueueDeclare, Queue: "work", Durable: true, Args: map[string]any{
			"x-message-ttl": int32(60_000), "x-max-priority": uint8(5), "x-max-length": int16(9),
			"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "q",
		}}

		p.call(queue, wire.QueueDeclareOk)
		p.call(wire.Method{ID: wire.ExchangeDeclare, Exchange: "x", Type: "topic", Durable: true, Args: map[string]any{"alternate-exchange": "other"}}, wire.ExchangeDeclareOk)

		delete(queue.Args, "x-max-length")
		require.Contains(t, p.call(queue, wire.ChannelClose).Text, "inequivalent arg 'x-max-length'")
	})
}

func TestGoCodeMayRedeclareWhatAClientDeclared(t *testing.T) {
	inBubble(t, func(_ *testing.T, r rig) {
		r.connect().call(wire.Method{ID: wire.QueueDeclare, Queue: "work", Durable: true}, wire.QueueDeclareOk)
		r.declare(warren.Queue{Name: "work"})
	})
}
