// Package spec describes exchanges, queues and bindings, and checks them, with no broker.
package spec

import (
	"cmp"
	"time"
)

// Topology is a set of definitions.
type Topology struct {
	Exchanges []Exchange
	Queues    []Queue
	Bindings  []Binding
}

// Exchange is all that can be said of an exchange.
type Exchange struct {
	Name                            string
	Kind                            string // a warren.Kind, never empty
	Alternate                       string
	PolicyAlternate                 string // applies where Alternate is empty
	Internal, AutoDelete, Transient bool

	// Delayed marks an x-delayed-message exchange, whose Kind is its
	// x-delayed-type. The AMQP server reads x-delay.
	Delayed bool
	// A consistent-hash exchange hashes one of these in place of the key. The
	// property is "message_id", "correlation_id" or "timestamp".
	HashHeader, HashProperty string

	// Args are as declared over AMQP. A consistent-hash exchange that has them,
	// even empty, sends keys where RabbitMQ does.
	Args map[string]any
}

// DelayQueue is where the AMQP server keeps what x-delayed-message exchanges hold.
const DelayQueue = "amq.delayed"

// Binding has the fields of warren.Binding.
type Binding struct {
	Exchange, Key, Queue, ToExchange string
	Args                             map[string]any
}

// Queue is all that can be said of a queue.
type Queue struct {
	Name   string
	Rules  Rules // as declared
	Policy Rules // from a policy; Effective merges the two

	MaxPriority                        uint8
	NewestFirst, AutoDelete, Transient bool
	LikeRabbitMQ                       bool
	SingleActive                       bool   // only the first consumer gets messages
	Quorum                             bool   // shows a quorum queue's behaviour
	Owner                              uint64 // of an exclusive queue, which is never stored; the AMQP server enforces it

	Args map[string]any // as declared over AMQP; nil if Go code declared it
}

// Rules are the parts of a queue that an update or a policy can change.
type Rules struct {
	MessageTTL          Optional[time.Duration] // zero: now or never
	Expires             Optional[time.Duration]
	DeadLetterExchange  Optional[string] // absent: there is no dead-letter route
	DeadLetterKey       Optional[string] // absent: the message's own
	MaxLength, MaxBytes Optional[int64]
	DeliveryLimit       Optional[int64] // requeues that a message survives; negative: any number
	Overflow            Overflow

	// ConsumerTimeout is how long an AMQP client may hold a delivery. Only a policy
	// sets it. A declaration's is in Queue.Args.
	ConsumerTimeout Optional[time.Duration]

	DedupeFor Optional[time.Duration] // only a declaration sets it
}

// Overflow has the values of warren.Overflow, and one more.
type Overflow int

// The ways to overflow.
const (
	Refuse Overflow = iota + 1 // reject-publish
	Block
	Evict               // drop-head
	RefuseAndDeadLetter // reject-publish-dlx
)

// quorumDeliveryLimit is RabbitMQ 4's default.
const quorumDeliveryLimit = 20

// Effective returns the rules in force, with defaults filled in. As in
// RabbitMQ, the smaller of two numbers wins, and otherwise the declaration.
func (q Queue) Effective() Rules {
	own, policy := q.Rules, q.Policy
	if q.Name == DelayQueue {
		policy = Rules{} // a limit meant for every queue must not drop what an exchange holds
	}
	r := Rules{
		MessageTTL:         smaller(own.MessageTTL, policy.MessageTTL),
		Expires:            smaller(own.Expires, policy.Expires),
		MaxLength:          smaller(own.MaxLength, policy.MaxLength),
		MaxBytes:           smaller(own.MaxBytes, policy.MaxBytes),
		DeliveryLimit:      smaller(own.DeliveryLimit, policy.DeliveryLimit),
		ConsumerTimeout:    smaller(own.ConsumerTimeout, policy.ConsumerTimeout),
		DeadLetterExchange: cmp.Or(own.DeadLetterExchange, policy.DeadLetterExchange),
		DeadLetterKey:      cmp.Or(own.DeadLetterKey, policy.DeadLetterKey),
		Overflow:           cmp.Or(own.Overflow, policy.Overflow),
		DedupeFor:          own.DedupeFor,
	}
	if !r.DeadLetterExchange.Set {
		r.DeadLetterKey = Optional[string]{}
	}
	if q.Quorum {
		r.DeliveryLimit = cmp.Or(r.DeliveryLimit, Some[int64](quorumDeliveryLimit))
		// Here the policy wins, and there is no reject-publish-dlx.
		if r.Overflow = cmp.Or(policy.Overflow, own.Overflow); r.Overflow == RefuseAndDeadLetter {
			r.Overflow = Evict
		}
	}
	switch {
	case r.Overflow != 0:
	case q.LikeRabbitMQ || r.DeadLetterExchange.Set:
		r.Overflow = Evict
	default:
		r.Overflow = Refuse
	}
	return r
}

// DeadLettersAtLeastOnce reports whether q is a quorum queue that keeps a dead
// letter until its targets have it.
func (q Queue) DeadLettersAtLeastOnce() bool {
	return q.Quorum && q.Args["x-dead-letter-strategy"] == "at-least-once" && q.Effective().Overflow == Refuse
}

// smaller counts a negative number as no limit.
func smaller[T ~int64](a, b Optional[T]) Optional[T] {
	if !a.Set || b.Set && b.Value >= 0 && (b.Value < a.Value || a.Value < 0) {
		return b
	}
	return a
}

// Policies choose Queue.Policy and Exchange.PolicyAlternate. They are called
// under the topology lock.
type Policies interface {
	Queue(Queue) Rules
	Alternate(Exchange) string
	// DefaultQuorum reports whether a durable queue that is declared over AMQP
	// with no type is a quorum queue.
	DefaultQuorum() bool
}

// PrivatePrefix starts the name of a subscriber's own queue.
const PrivatePrefix = "warren.sub-"

// MaxName is the most bytes in a name, a routing key or a text property. It is
// AMQP's limit, kept on every bus so that a program can move between them.
const MaxName = 255

// Optional is a value that may be absent, where zero has a meaning of its own.
type Optional[T any] struct {
	Value T
	Set   bool
}

// Some returns an Optional that holds v.
func Some[T any](v T) Optional[T] { return Optional[T]{Value: v, Set: true} }
