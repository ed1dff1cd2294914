package rabbitmq

import (
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

// pendingDeath is why a message is to be dead-lettered. It travels in a header
// while the dead-letter route does not take the message.
type pendingDeath struct {
	reason, failure string
	tries           int64
}

func (p pendingDeath) header() []any { return []any{p.reason, p.failure, p.tries} }

func readPendingDeath(header any) *pendingDeath {
	fields, _ := header.([]any)
	if len(fields) != 3 {
		return nil
	}
	var p pendingDeath
	p.reason, _ = fields[0].(string)
	p.failure, _ = fields[1].(string)
	p.tries, _ = fields[2].(int64)
	return &p
}

// drop leaves a message to RabbitMQ, where a policy may still give it a route.
func drop() (settlement, error) { return reject, nil }

// deadLetter publishes the message to its queue's dead-letter route, or calls
// noRoute. RabbitMQ would do that for a reject, but could not record the reason
// or the handler's error.
func (d *delivery) deadLetter(death pendingDeath, noRoute func() (settlement, error)) (settlement, error) {
	q, err := d.source.queueInfo()
	switch {
	case isMissing(err):
		return ack, nil
	case err != nil:
		return requeue, err
	case !q.Rules.DeadLetterExchange.Set:
		return noRoute()
	case q.partial:
		return drop()
	}
	err = d.publishDeadLetter(d.deadLetterEnvelope(q.Rules, death))
	switch {
	case errors.Is(err, warren.ErrTooLarge):
		return drop() // there is no room for the reason, and RabbitMQ needs none
	case !isMissingOrFull(err):
		return ack, err
	case q.LikeRabbitMQ:
		return ack, nil
	}
	if death.tries == 0 {
		d.session.client.log.queue("warren: a dead letter's target is missing or full, and it will be tried again",
			d.queue, "exchange", q.Rules.DeadLetterExchange.Value, "key", q.Rules.DeadLetterKey.Value)
	}
	wait := time.Second / 4 << min(max(death.tries, 0), 10)
	death.tries++
	return d.republish(d.session.ctx, d.message.Attempt, dueIn(wait), &death)
}

func (d *delivery) deadLetterEnvelope(r spec.Rules, death pendingDeath) *message.Envelope {
	env := d.envelope.Fork()
	details := env.Details
	details.Deaths = withDeath(details.Deaths, message.Death{
		Queue: d.queue, Exchange: env.Exchange, Key: env.Key, CC: details.CC, Expiration: details.Expiration,
		Reason: death.reason, Error: death.failure, Count: 1, Time: time.Now(),
	})
	env.Exchange = r.DeadLetterExchange.Value
	if r.DeadLetterKey.Set {
		env.Key, env.Headers = r.DeadLetterKey.Value, env.Headers.Without(amqpmap.HeaderCC)
	}
	return env
}

func (d *delivery) publishDeadLetter(env *message.Envelope) error {
	m, err := d.copyWith(env)
	if err != nil {
		return err
	}
	s := d.session
	m.mandatory = true
	if !s.client.declared.isInternal(env.Exchange) {
		if err := s.send(s.ctx, m); translate(err) != errInternalExchange {
			return err
		}
	}
	// An internal exchange can be reached only through another.
	return s.sendByRouter(s.ctx, m, time.Time{})
}

// readDeaths joins the deaths that a message carried when it was last published
// to those that RabbitMQ has recorded since, and reports whether there are any
// of the latter. Those in the delay queues do not count.
func (in *incoming) readDeaths(headers map[string]any, ownExchange string) bool {
	carried, recorded := headers[headerDeaths], headers[amqpmap.HeaderDeath]
	if carried == nil && recorded == nil {
		return false
	}
	if recorded == nil || reflect.DeepEqual(carried, recorded) {
		headers[amqpmap.HeaderDeath] = carried
		in.details.Deaths = amqpmap.TakeDeaths(headers)
		return false
	}
	since := slices.DeleteFunc(amqpmap.TakeDeaths(headers), func(d message.Death) bool { return isDelayName(d.Queue) })
	deaths := amqpmap.TakeDeaths(map[string]any{amqpmap.HeaderDeath: carried})
	for _, d := range slices.Backward(since) {
		if isDelayName(d.Exchange) {
			d.Exchange = ownExchange
		}
		deaths = withDeath(deaths, d)
	}
	in.details.Deaths = deaths
	return len(since) > 0
}

// withDeath returns a history that starts with d. Earlier deaths in the same
// queue and for the same reason are added to its count.
func withDeath(history []message.Death, d message.Death) []message.Death {
	d.First = len(history) == 0
	deaths := []message.Death{d}
	for _, earlier := range history {
		if earlier.Queue == d.Queue && earlier.Reason == d.Reason {
			deaths[0].Count += earlier.Count
			deaths[0].First = earlier.First
		} else {
			deaths = append(deaths, earlier)
		}
	}
	return deaths
}
