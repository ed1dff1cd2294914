package warren

import (
	"time"

	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

// This file is the broker's share in RabbitMQ's x-delayed-message exchange. The rest
// is in the AMQP server, which never sees a dead letter on its way.

// holds sends a dead letter with an x-delay to spec.DelayQueue, if x is a delayed
// exchange. The AMQP server does that for publishes, and routes both when they are due.
func (w *walk) holds(b *Broker, x *exchange, env *message.Envelope) bool {
	if w.tracing || !x.def.Load().Delayed {
		return false
	}
	w.readMessage = true
	q := b.queues.Get(spec.DelayQueue)
	if q == nil || len(env.Read().Deaths) == 0 || askedDelay(env) == 0 {
		return false
	}
	w.queues.Add(q)
	return true
}

func askedDelay(env *message.Envelope) time.Duration {
	delay, _ := amqpmap.ParseDelay(env.Header(amqpmap.HeaderDelay))
	return delay
}
