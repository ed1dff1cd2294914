package amqpmap

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/warren/warren/internal/spec"
)

// argPrefix turns a policy key into the name of a queue argument.
const argPrefix = "x-"

// queueTypes is a set of queue types.
type queueTypes uint8

const (
	classic queueTypes = 1 << iota
	quorum
	streamOnly queueTypes = 0
)

type queueKey struct {
	key   string
	check check
	takes queueTypes
}

// queueKeys are the arguments that RabbitMQ knows, without their prefix, in the
// order that it checks them. It accepts and ignores any other.
var queueKeys = []queueKey{
	{"expires", whole(1, MaxMilliseconds), classic | quorum},
	{"message-ttl", whole(0, MaxMilliseconds), classic | quorum},
	{"dead-letter-exchange", shortText, classic | quorum},
	{"dead-letter-routing-key", shortText, classic | quorum},
	{"dead-letter-strategy", oneOf("invalid_dlx_strategy", "at-most-once", "at-least-once"), quorum},
	{"max-length", count, classic | quorum},
	{"max-length-bytes", count, classic | quorum},
	{"max-in-memory-length", count, quorum},
	{"max-in-memory-bytes", count, quorum},
	{"max-priority", whole(0, math.MaxUint8), classic},
	{"overflow", oneOf("invalid_overflow", "drop-head", "reject-publish", "reject-publish-dlx"), classic | quorum},
	{"queue-mode", oneOf(`"unsupported queue mode '%s'"`, "default", "lazy"), classic},
	{"queue-version", queueVersion, classic},
	{"single-active-consumer", flag, classic | quorum},
	{"queue-type", queueType, classic | quorum},
	{"quorum-initial-group-size", positive, quorum},
	{"max-age", text, streamOnly},
	{"stream-max-segment-size-bytes", count, streamOnly},
	{"initial-cluster-size", positive, streamOnly},
	{"queue-leader-locator", oneOf("invalid_queue_locator_arg", "client-local", "balanced", "random", "least-leaders"), classic | quorum},
	{"delivery-limit", integer, quorum},
}

var queueType = oneOf(`"unsupported queue type '%s'"`, "classic", "quorum")

var overflows = map[string]spec.Overflow{
	"drop-head": spec.Evict, "reject-publish": spec.Refuse, "reject-publish-dlx": spec.RefuseAndDeadLetter,
}

// Queue returns the queue that RabbitMQ makes of a declaration, with
// LikeRabbitMQ set and args kept. Its error is an [*ArgError].
func Queue(name string, durable, autoDelete bool, args map[string]any) (spec.Queue, error) {
	q := spec.Queue{
		Name: name, Transient: !durable, AutoDelete: autoDelete, LikeRabbitMQ: true, Args: args,
		Quorum: args["x-queue-type"] == "quorum", SingleActive: args["x-single-active-consumer"] == true,
	}
	if len(args) == 0 {
		return q, nil
	}
	if err := queueType.apply(args, "x-queue-type"); err != nil {
		return q, err
	}
	for _, k := range queueKeys {
		if _, given := args[argPrefix+k.key]; given && k.takes&typeOf(q) == 0 {
			return q, &ArgError{Name: argPrefix + k.key, Problem: fmt.Sprintf("a %s queue does not take it", QueueType(q))}
		}
	}
	var err error
	if q.Rules, err = rules(args, argPrefix); err != nil {
		return q, err
	}
	if q.Rules.DeadLetterKey.Set && !q.Rules.DeadLetterExchange.Set {
		return q, &ArgError{"x-dead-letter-routing-key", "it needs an x-dead-letter-exchange", "routing_key_but_no_dlx_defined"}
	}
	priority, _ := Int(args["x-max-priority"])
	q.MaxPriority = uint8(priority)
	return q, nil
}

// ConsumerPriority returns the x-priority among a consumer's arguments. Its error
// is an [*ArgError].
func ConsumerPriority(args map[string]any) (int, error) {
	if _, given := args["x-stream-offset"]; given {
		return 0, &ArgError{Name: "x-stream-offset", Problem: "only a stream takes it"}
	}
	priority, _ := Int(args["x-priority"])
	return int(max(math.MinInt32, min(priority, math.MaxInt32))), integer.apply(args, "x-priority")
}

// QueueType is q's x-queue-type.
func QueueType(q spec.Queue) string {
	if q.Quorum {
		return "quorum"
	}
	return "classic"
}

// QueueArgs returns the arguments that declare q: those in q.Args, brought up to
// date with its fields. Defaults and policies are left out. AMQP has no name for
// NewestFirst, which is left out too, or for Block, which becomes reject-publish.
func QueueArgs(q spec.Queue) map[string]any {
	args := convertTable(q.Args)
	writeRules(args, argPrefix, q.Rules)
	if q.MaxPriority > 0 {
		putInt(args, "x-max-priority", spec.Some(int64(q.MaxPriority)))
	}
	if q.SingleActive {
		args["x-single-active-consumer"] = true
	}
	if q.Quorum {
		args["x-queue-type"] = "quorum"
	}
	return args
}

// QueueArgNames lists the arguments that a queue of q's type takes, which are
// those that a second declaration must repeat.
func QueueArgNames(q spec.Queue) (names []string) {
	for _, k := range queueKeys {
		if k.takes&typeOf(q) != 0 {
			names = append(names, argPrefix+k.key)
		}
	}
	if q.Quorum {
		names = moveAfter(moveAfter(names, "x-expires", "x-dead-letter-strategy"), "x-message-ttl", "x-delivery-limit")
	}
	return names
}

func moveAfter(names []string, name, after string) []string {
	names = slices.DeleteFunc(names, func(other string) bool { return other == name })
	return slices.Insert(names, slices.Index(names, after)+1, name)
}

func typeOf(q spec.Queue) queueTypes {
	if q.Quorum {
		return quorum
	}
	return classic
}

// PolicyRules returns what a policy's definition says about queues, and ignores
// its other keys. Its error is an [*ArgError].
func PolicyRules(definition map[string]any) (spec.Rules, error) {
	r, err := rules(definition, "")
	r.ConsumerTimeout = timeoutIn(definition, consumerTimeout)
	return r, cmp.Or(err, count.apply(definition, consumerTimeout))
}

// PolicyDefinition is the reverse of [PolicyRules].
func PolicyDefinition(r spec.Rules) map[string]any {
	definition := map[string]any{}
	writeRules(definition, "", r)
	if r.ConsumerTimeout.Set {
		definition[consumerTimeout] = Milliseconds(r.ConsumerTimeout.Value)
	}
	return definition
}

// consumerTimeout is not among queueKeys, since RabbitMQ neither checks the
// argument nor compares it when a queue is declared again.
const consumerTimeout = "consumer-timeout"

// ConsumerTimeout returns the smaller of q's x-consumer-timeout and its policy's.
func ConsumerTimeout(q spec.Queue) spec.Optional[time.Duration] {
	q.Rules.ConsumerTimeout = timeoutIn(q.Args, argPrefix+consumerTimeout)
	return q.Effective().ConsumerTimeout
}

func timeoutIn(table map[string]any, name string) spec.Optional[time.Duration] {
	ms, ok := Int(table[name])
	return spec.Optional[time.Duration]{Value: time.Duration(min(max(ms, 0), MaxMilliseconds)) * time.Millisecond, Set: ok}
}

func rules(table map[string]any, prefix string) (spec.Rules, error) {
	for _, k := range queueKeys {
		if err := k.check.apply(table, prefix+k.key); err != nil {
			return spec.Rules{}, err
		}
	}
	number := func(key string) (o spec.Optional[int64]) {
		o.Value, o.Set = Int(table[prefix+key])
		return o
	}
	duration := func(key string) spec.Optional[time.Duration] {
		ms := number(key)
		return spec.Optional[time.Duration]{Value: time.Duration(ms.Value) * time.Millisecond, Set: ms.Set}
	}
	name := func(key string) (o spec.Optional[string]) {
		o.Value, o.Set = table[prefix+key].(string)
		return o
	}
	return spec.Rules{
		MessageTTL: duration("message-ttl"), Expires: duration("expires"),
		DeadLetterExchange: name("dead-letter-exchange"), DeadLetterKey: name("dead-letter-routing-key"),
		MaxLength: number("max-length"), MaxBytes: number("max-length-bytes"),
		DeliveryLimit: number("delivery-limit"), Overflow: overflows[name("overflow").Value],
	}, nil
}

func writeRules(table map[string]any, prefix string, r spec.Rules) {
	duration := func(key string, d spec.Optional[time.Duration]) {
		putInt(table, prefix+key, spec.Optional[int64]{Value: Milliseconds(d.Value), Set: d.Set})
	}
	name := func(key string, s spec.Optional[string]) {
		if delete(table, prefix+key); s.Set {
			table[prefix+key] = s.Value
		}
	}
	duration("message-ttl", r.MessageTTL)
	duration("expires", r.Expires)
	name("dead-letter-exchange", r.DeadLetterExchange)
	name("dead-letter-routing-key", r.DeadLetterKey)
	putInt(table, prefix+"max-length", r.MaxLength)
	putInt(table, prefix+"max-length-bytes", r.MaxBytes)
	putInt(table, prefix+"delivery-limit", r.DeliveryLimit)
	var overflow spec.Optional[string]
	for word, o := range overflows {
		if o == r.Overflow || o == spec.Refuse && r.Overflow == spec.Block {
			overflow = spec.Some(word)
		}
	}
	name("overflow", overflow)
}

// putInt leaves an equal number in the width that it has.
func putInt(table map[string]any, name string, n spec.Optional[int64]) {
	if have, ok := Int(table[name]); !n.Set {
		delete(table, name)
	} else if !ok || have != n.Value {
		table[name] = n.Value
	}
}
