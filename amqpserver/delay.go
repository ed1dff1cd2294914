package amqpserver

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math"
	"strconv"
	"time"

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

// maxDelay is the plugin's, in milliseconds: about 49 days.
const maxDelay = math.MaxUint32

var (
	errDelayIgnored    = errors.New("RabbitMQ's plugin ignores it")
	errDelayNotANumber = errors.New("it is not a whole number")
)

// parseDelay reads x-delay as the plugin does, and returns zero for no delay.
func parseDelay(value any) (time.Duration, error) {
	ms, _ := amqpmap.Int(value)
	switch v := value.(type) {
	case int8:
		if v > 0 {
			return 0, fmt.Errorf("it is a signed byte, and %w", errDelayIgnored)
		}
	case float32:
		return parseDelay(float64(v))
	case float64:
		if v > 0 {
			ms = int64(min(v, maxDelay+1))
		}
	case []byte:
		return parseDelay(string(v))
	case string:
		var err error
		if ms, err = strconv.ParseInt(v, 10, 64); errors.Is(err, strconv.ErrSyntax) {
			return 0, errDelayNotANumber
		}
	}
	if ms > maxDelay {
		return 0, fmt.Errorf("it is over %d ms, and %w", uint32(maxDelay), errDelayIgnored)
	}
	return time.Duration(max(ms, 0)) * time.Millisecond, nil
}

// holdIfDelayed gives a copy of p to each delayed exchange on its way. It returns
// what is left to publish now, which is p itself if there is no such exchange.
func (ch *channel) holdIfDelayed(p *message.Publishing) (rest *message.Publishing, r receipt, err error) {
	c, env := ch.conn, p.Envelope
	value, given := env.Details.Headers[amqpmap.HeaderDelay]
	if !given {
		return p, r, nil
	}
	queues, holders := route(c.engine, env.Exchange, env, true)
	if len(holders) == 0 {
		return p, r, nil
	}
	delay, err := parseDelay(value)
	switch {
	case errors.Is(err, errDelayNotANumber): // the plugin crashes
		return nil, r, internalError.because("invalid x-delay '%s': %v", value, err)
	case err != nil && !ch.warnedOfDelay:
		ch.warnedOfDelay = true
		c.warn("amqpserver: a message was not delayed; more on this channel are not logged", "x-delay", value, "reason", err)
	}
	if delay == 0 {
		return p, r, nil
	}
	if err := c.server.forwarderOf(c.host.Broker).start(c.engine); err != nil {
		return nil, r, err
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
	if _, forged := env.Details.Headers[headerDelayedBy]; exchange == env.Exchange && !forged {
		return env
	}
	env = env.Fork()
	env.Details.Headers = maps.Clone(env.Details.Headers)
	env.Details.Headers[headerDelayedBy] = exchange
	return env
}

// fallenDue makes the publish that ends m's wait, or returns nil if m is not one that
// an exchange held. Like the plugin it negates x-delay, so that it counts only once.
func fallenDue(engine bridge.Server, m *message.Message) *message.Publishing {
	env := m.Envelope.Fork()
	d := env.Details
	delay, _ := parseDelay(d.Headers[amqpmap.HeaderDelay])
	if delay == 0 {
		return nil
	}
	holder, ok := d.Headers[headerDelayedBy].(string)
	if !ok {
		holder = env.Exchange
	}
	d.Headers = maps.Clone(d.Headers)
	delete(d.Headers, headerDelayedBy)
	d.Headers[amqpmap.HeaderDelay] = -delay.Milliseconds()
	if d.Wire != nil {
		d.Wire = propertiesOf(m, env, false).Append(nil)
	}

	queues, _ := route(engine, holder, env, false)
	p := &message.Publishing{Body: m.Body, Envelope: env, Terms: message.Terms{Priority: m.Priority}, Queues: spec.Some(queues), Forwarded: true}
	if ttl, err := parseExpiration(d.Expiration); err == nil {
		p.TTL = spec.Some(ttl)
	}
	return p
}
