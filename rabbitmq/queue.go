package rabbitmq

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/spec"
)

func checkName(name string) error {
	switch {
	case !canExist(name):
		return unsupported("a name with a line break")
	case isDelayName(name):
		return errs.Invalid("Name", "those that start with %q are reserved", delayPrefix)
	}
	return nil
}

func checkQueue(q spec.Queue) error {
	r := q.Effective()
	switch {
	case q.NewestFirst:
		return unsupported("NewestFirst")
	case q.Rules.DedupeFor.Set:
		return unsupported("DedupeFor, since it has no KeepFirst")
	case r.Overflow == spec.Block:
		return unsupported("Overflow: Block; with Refuse, Publish returns ErrFull")
	case max(r.MessageTTL.Value, r.Expires.Value) > maxTTL:
		return unsupported("a MessageTTL or Expires of more than ten years")
	case q.LikeRabbitMQ:
	case r.Expires.Set && r.DeadLetterExchange.Set:
		return unsupported("dead-lettering what is in a queue when it Expires; set LikeRabbitMQ to have that dropped")
	case q.MaxPriority > 0 && r.Limited() && r.Overflow == spec.Evict:
		return unsupported("evicting the lowest priority; set Overflow to Refuse, or LikeRabbitMQ to evict the highest")
	}
	return checkName(q.Name)
}

func refusesWhenFull(q spec.Queue) bool {
	return q.Rules.Limited() && (q.Rules.Overflow == spec.Refuse || q.Rules.Overflow == spec.RefuseAndDeadLetter)
}

// withSafeDefaults makes q a quorum queue if it can be one, and overrides those
// of RabbitMQ's defaults that drop messages. The delivery limit depends on the
// node, and is left to declareQueue.
func withSafeDefaults(q spec.Queue) spec.Queue {
	q.Quorum = q.MaxPriority == 0 && !q.AutoDelete && !q.Transient
	// The type is always named, since a virtual host can have either as its default.
	q.Args = map[string]any{argQueueType: amqpmap.QueueType(q)}
	r := &q.Rules
	switch {
	case q.LikeRabbitMQ:
		return q
	case r.Limited():
		r.Overflow = q.Effective().Overflow
	case r.DeadLetterExchange.Set && q.Quorum:
		r.Overflow = spec.Refuse // it is never full, but the strategy needs this
	}
	if q.Quorum && r.DeadLetterExchange.Set && r.Overflow == spec.Refuse {
		q.Args["x-dead-letter-strategy"] = "at-least-once"
	}
	return q
}

const (
	argQueueType     = "x-queue-type"
	argDeliveryLimit = "x-delivery-limit"
)

// declareQueue declares q, which withSafeDefaults made, in the form that suits the node.
func (s *session) declareQueue(ctx context.Context, q spec.Queue) error {
	if q.Transient {
		allowed, err := s.allowsTransientQueues(ctx)
		if err != nil {
			return err
		}
		q.Transient = allowed
	}
	declare := func(q spec.Queue) error {
		return s.withChannel(ctx, func(ch *amqp.Channel) error {
			_, err := ch.QueueDeclare(q.Name, !q.Transient, q.AutoDelete, false, false, toWire(amqpmap.QueueArgs(q)))
			return err
		})
	}
	if !q.Quorum {
		return declare(q)
	}
	var firstConflict error
	for _, limit := range s.version.harmlessDeliveryLimits(q.Name) {
		q.Rules.DeliveryLimit = spec.Some(limit)
		err := declare(q)
		if conflictingArgument(err) != argDeliveryLimit {
			return err
		}
		firstConflict = cmp.Or(firstConflict, err)
	}
	return cmp.Or(s.checkSurvivesRequeue(ctx, q.Name), firstConflict) // the usual advice, to use it undeclared, would not do
}

// checkSurvivesRequeue comes before the bus takes messages from a queue, which it
// may not have declared. Each stop or crash gives some of them back.
func (s *session) checkSurvivesRequeue(ctx context.Context, queue string) error {
	if !s.version.dropsAtNegativeLimit() {
		return nil
	}
	q, err := new(queueInfoCache).get(ctx, s, queue, forever)
	if limit := q.Rules.DeliveryLimit; err == nil && limit.Set && limit.Value < 0 {
		return fmt.Errorf("%w: on RabbitMQ 3, its %s of %d drops every message that is requeued; move its messages out, delete it and declare it again",
			warren.ErrConflict, argDeliveryLimit, limit.Value)
	}
	return err
}

// transientSupport is whether a node allows queues that are neither durable nor
// exclusive. From 4.3 it does not by default, and any release can be set either way.
type transientSupport struct {
	lock           semaphore
	known, allowed bool
}

func (s *session) allowsTransientQueues(ctx context.Context) (bool, error) {
	t := &s.transient
	if err := t.lock.acquire(ctx); err != nil {
		return false, err
	}
	defer t.lock.release()
	if t.known {
		return t.allowed, nil
	}
	_, err := cancellable(ctx, s, func() (struct{}, error) { return struct{}{}, s.tryTransientQueue() }, nil)
	switch {
	case err == nil, isDeprecated(err):
		t.known, t.allowed = true, err == nil
		return t.allowed, nil
	case !s.alive():
		return false, errInterrupted
	}
	return false, fmt.Errorf("finding out whether RabbitMQ allows transient queues: %w", err)
}

// tryTransientQueue has a connection of its own, since a refusal closes it.
func (s *session) tryTransientQueue() error {
	conn, err := s.node.dial(s.ctx, "probing")
	if err != nil {
		return err
	}
	defer conn.socket.Close()
	defer context.AfterFunc(s.ctx, func() { _ = conn.socket.Close() })()
	defer conn.Close()
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	name := "warren.probe-" + rand.Text()
	args := amqp.Table{argQueueType: "classic", "x-expires": time.Minute.Milliseconds()}
	if _, err := ch.QueueDeclare(name, false, false, false, false, args); err != nil {
		return err
	}
	_, err = ch.QueueDelete(name, false, false, false)
	return err
}
