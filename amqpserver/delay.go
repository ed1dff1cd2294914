package amqpserver

import (
	"bytes"
	"errors"

	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

// An x-delayed-message exchange works as RabbitMQ's plugin does. It keeps a message
// that has an x-delay and matches no binding for it, so a mandatory one is returned
// as well. The message waits in spec.DelayQueue, and is routed when it falls due.

// headerDelayedBy names the exchange that holds a message, if it was published to
// another. Only the copy in spec.DelayQueue has it.
const headerDelayedBy = "x-warren-delayed-by"

// holdIfDelayed gives a copy of p to each delayed exchange on its way. It returns
// what is left to publish now, which is p itself if there is no such exchange.
func (ch *channel) holdIfDelayed(p *message.Publishing) (rest *message.Publishing, r receipt, err error) {
	c, env := ch.conn, p.Envelope
	value, given := env.Headers.Lookup(amqpmap.HeaderDelay)
	if !given {
		return p, r, nil
	}
	delay, err := amqpmap.ParseDelay(value)
	if delay > 0 { // even with no such exchange on its way now, since it may reach one as a dead letter
		if err := c.server.forwarderOf(c.host.Broker).start(c.engine); err != nil {
			return nil, r, err
		}
	}
	queues, holders := route(c.engine, env.Exchange, env, true)
	if len(holders) == 0 {
		return p, r, nil
	}
	switch {
	case errors.Is(err, amqpmap.ErrDelayNotANumber): // the plugin crashes
		return nil, r, internalError.because("invalid x-delay '%s': %v", value, err)
	case err != nil && !ch.warnedOfDelay:
		ch.warnedOfDelay = true
		c.warn("amqpserver: a message was not delayed; more on this channel are not logged", "x-delay", value, "reason", err)
	}
	if delay == 0 {
		return p, r, nil
	}
	for i, exchange := range holders {
		body, _ := p.Body.([]byte)
		held, err := c.sendToBroker(&message.Publishing{
			Body: bytes.Clone(body), Envelope: heldBy(exchange, env), // a Go consumer may change a body that it takes to be its own
			Terms:  message.Terms{Delay: delay, Priority: p.Priority, Mandatory: true},
			Queues: spec.Some([]string{spec.DelayQueue}), Forwarded: i > 0,
		})
		if err != nil {
			return nil, r, err
		}
		r.add(held)
	}
	now := *p
	now.Queues, now.Forwarded = spec.Some(queues), true
	if r.refusal != nil {
		now.Queues.Value, now.Mandatory = nil, false // a publish that is nacked goes no further
	}
	return &now, r, nil
}

func heldBy(exchange string, env *message.Envelope) *message.Envelope {
	if _, forged := env.Headers.Lookup(headerDelayedBy); exchange == env.Exchange && !forged {
		return env
	}
	env = env.Fork()
	env.Headers = env.Headers.With(headerDelayedBy, exchange)
	return env
}

// fallenDue makes the publish that ends m's wait, or returns nil if m is not one that
// an exchange held. Like the plugin it negates x-delay, so that it counts only once.
func fallenDue(engine bridge.Server, m *message.Message) *message.Publishing {
	env := m.Envelope.Fork()
	d := env.Details
	delay, _ := amqpmap.ParseDelay(env.Header(amqpmap.HeaderDelay))
	if delay == 0 {
		return nil
	}
	holders := []string{env.Exchange}
	if holder, ok := env.Header(headerDelayedBy).(string); ok {
		holders[0] = holder
	} else if x, _ := engine.Exchange(env.Exchange); !x.Delayed && len(d.Deaths) > 0 {
		_, holders = route(engine, env.Exchange, env, true) // the broker does not note who holds a dead letter
	}
	env.Headers = env.Headers.Without(headerDelayedBy).With(amqpmap.HeaderDelay, -delay.Milliseconds())
	if d.Wire != nil {
		d.Wire = propertiesOf(m, env, false).Append(nil)
	}

	var queues []string
	for _, holder := range holders {
		reached, _ := route(engine, holder, env, false)
		queues = append(queues, reached...)
	}
	p := &message.Publishing{Body: m.Body, Envelope: env, Terms: message.Terms{Priority: m.Priority}, Queues: spec.Some(queues), Forwarded: true}
	if ttl, err := parseExpiration(d.Expiration); err == nil {
		p.TTL = spec.Some(ttl)
	}
	return p
}
