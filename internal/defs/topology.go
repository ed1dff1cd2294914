package defs

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/spec"
)

// skipRepeated skips an exchange or a queue that the file has listed before.
func (l *loader) skipRepeated(e *entry, r resource) bool {
	_, repeated := l.loaded[r]
	if repeated {
		l.skip("a repeat of "+e.what, "the first entry stands, as in RabbitMQ")
	}
	return repeated
}

// admit reports whether an exchange or a queue is loaded. It is skipped if whyNot
// gives a reason.
func (l *loader) admit(e *entry, r resource, whyNot string) bool {
	if len(r.name) > spec.MaxName {
		e.fail(invalid("name: %d bytes, and the most is %d", len(r.name), spec.MaxName))
	}
	l.loaded[r] = whyNot == ""
	if whyNot != "" {
		l.skip(e.what, whyNot)
		return false
	}
	l.offsets = append(l.offsets, e.offset)
	return true
}

func (l *loader) exchange(e *entry) {
	name := e.named(exchangeKind)
	if l.skipRepeated(e, resource{exchangeKind, name}) {
		return
	}
	if name == "" || strings.HasPrefix(name, reservedPrefix) {
		if _, builtIn := l.admin.Exchange(name); !builtIn {
			l.admit(e, resource{exchangeKind, name}, reservedName)
		}
		return
	}
	kind, args, whyNot := e.required("type"), e.settings("arguments"), ""
	x, err := amqpmap.Exchange(name, kind, e.flag("durable", true), e.flag("auto_delete", false), e.flag("internal", false), args)
	// The types that plugins add start with "x-". Any other is a mistake.
	if errors.Is(err, amqpmap.ErrExchangeType) && strings.HasPrefix(kind, "x-") {
		whyNot = fmt.Sprintf("warren has no exchanges of type %.64q", kind)
	} else if errors.Is(err, amqpmap.ErrExchangeType) {
		e.fail(invalid("type: %v", err))
	} else {
		e.fail(err)
	}
	if l.admit(e, resource{exchangeKind, name}, whyNot) {
		l.topology.Exchanges = append(l.topology.Exchanges, x)
		l.kinds[name] = warren.Kind(x.Kind)
		x.Args = nil // so that ExchangeArgs returns only those that have an effect
		l.countUnused(args, amqpmap.ExchangeArgs(x))
	}
}

func (l *loader) queue(e *entry) {
	name := e.named(queueKind)
	if l.skipRepeated(e, resource{queueKind, name}) {
		return
	}
	args := e.settings("arguments")
	durable, autoDelete := e.flag("durable", true), e.flag("auto_delete", false)
	canReplicate := durable && !autoDelete
	var kind, whyNot string
	e.within("arguments", func() { kind = queueType(e.text(queueTypeArg)) })
	if kind == "" && canReplicate && !e.flag("exclusive", false) {
		kind = l.policies.defaultType
	}
	kind = cmp.Or(kind, classicType)
	args[queueTypeArg] = kind
	if ignored := queueType(e.text("type")); ignored != "" && ignored != kind {
		l.skip(fmt.Sprintf("type %.64q of %s", ignored, e.what),
			fmt.Sprintf("RabbitMQ ignores this field too, and makes a %.64s queue; use the argument %s", kind, queueTypeArg))
	}
	q, err := amqpmap.Queue(name, durable, autoDelete, args)
	switch {
	case name == "":
		e.fail(invalid("name: it is empty"))
	case strings.HasPrefix(name, reservedPrefix):
		whyNot = reservedName
	case kind == "stream" || kind == "rabbit_mqtt_qos0_queue":
		whyNot = fmt.Sprintf("warren has no queues of type %q", kind)
	case q.Quorum && !canReplicate:
		e.fail(invalid("type: a quorum queue must be durable, and not auto_delete"))
	default:
		e.fail(err)
	}
	if l.admit(e, resource{queueKind, name}, whyNot) {
		l.topology.Queues = append(l.topology.Queues, q)
		q.Args = nil // so that QueueArgs returns only those that have an effect
		l.countUnused(args, amqpmap.QueueArgs(q))
	}
}

// queueType returns the short name of a type, or "" if none is set.
func queueType(name string) string {
	switch name {
	case "undefined":
		return ""
	case "rabbit_classic_queue", "rabbit_quorum_queue", "rabbit_stream_queue":
		return strings.TrimSuffix(strings.TrimPrefix(name, "rabbit_"), "_queue")
	}
	return name
}

// countUnused counts the arguments that are set and are not among those used.
func (l *loader) countUnused(args, used map[string]any) {
	for name, value := range args {
		_, isUsed := used[name]
		isSet := value != false && value != int64(0)
		if isSet && !isUsed && name != queueTypeArg {
			l.unused[name]++
		}
	}
}

func (l *loader) binding(e *entry) {
	from, to := resource{exchangeKind, e.required("source")}, resource{e.required("destination_type"), e.required("destination")}
	b := spec.Binding{Exchange: from.name, Key: e.text("routing_key"), Args: amqpmap.Table(e.table("arguments"))}
	switch to.kind {
	case queueKind:
		b.Queue = to.name
	case exchangeKind:
		b.ToExchange = to.name
	default:
		e.fail(invalid(`destination_type: %.64q is not "queue" or "exchange"`, to.kind))
	}
	whyNot := cmp.Or(l.whyUnbindable(from), l.whyUnbindable(to))
	matchesNothing := e.fields["routing_key"] == nil && l.routesByKey(from.name)
	if matchesNothing && l.exists(to) { // a missing destination is still an error
		whyNot = cmp.Or(whyNot, "it has no routing_key, so in RabbitMQ no message matches it")
	}
	if whyNot != "" {
		l.skip(fmt.Sprintf("binding from %.255q to %.255q with key %.64q", from.name, to.name, b.Key), whyNot)
		return
	}
	l.topology.Bindings, l.offsets = append(l.topology.Bindings, b), append(l.offsets, e.offset)
}

// whyUnbindable returns the reason to skip a binding with this source or destination,
// or "". Any other that is missing is left for the broker to refuse.
func (l *loader) whyUnbindable(r resource) string {
	loaded, inFile := l.loaded[r]
	switch {
	case r == resource{exchangeKind, ""}:
		return "the default exchange takes no bindings"
	case inFile && !loaded:
		return r.String() + " is skipped"
	case l.exists(r):
		return ""
	case strings.HasPrefix(r.name, reservedPrefix):
		return "warren has no " + r.String()
	case l.fromRabbitmqctl:
		return r.String() + " is not in the file, as rabbitmqctl exports no exclusive queues or internal exchanges"
	}
	return ""
}

// routesByKey reports whether an exchange, in the file or the broker, compares keys.
func (l *loader) routesByKey(exchange string) bool {
	kind, inFile := l.kinds[exchange]
	if !inFile {
		x, _ := l.admin.Exchange(exchange)
		kind = warren.Kind(x.Kind)
	}
	return kind == warren.Direct || kind == warren.Topic
}

// exists reports whether the file so far, or the broker, has an exchange or a queue.
func (l *loader) exists(r resource) (there bool) {
	if l.loaded[r] {
		return true
	}
	if r.kind == queueKind {
		_, there = l.admin.Queue(r.name, false)
	} else {
		_, there = l.admin.Exchange(r.name)
	}
	return there
}
