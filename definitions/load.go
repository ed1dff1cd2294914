package definitions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/seam"
)

const (
	queueTypeArg = "x-queue-type"
	classicType  = "classic"
	quorumType   = "quorum"

	queueKind    = "queue"
	exchangeKind = "exchange"

	reservedPrefix = "amq."
	reservedName   = `names that start with "amq." are the broker's own`
)

// loader turns a document into a topology, policies and a list of what is skipped.
type loader struct {
	doc    *document
	engine seam.Engine
	hosts  virtualHosts
	// rabbitmqctl leaves out exclusive queues and internal exchanges, but not
	// their bindings.
	fromRabbitmqctl bool

	topology seam.Topology
	offsets  []int // of the topology's exchanges, then its queues, then its bindings
	policies *policies
	loaded   map[end]bool // false for what is skipped
	unused   map[string]int
	skipped  []Skipped
}

// end is an exchange or a queue.
type end struct{ kind, name string }

func (n end) String() string { return fmt.Sprintf("%s %.255q", n.kind, n.name) }

func newLoader(doc *document, engine seam.Engine) *loader {
	return &loader{
		doc: doc, engine: engine, policies: policiesOf(engine).clone(),
		hosts: virtualHosts{seen: make(map[string]bool)}, loaded: make(map[end]bool), unused: make(map[string]int),
	}
}

func (l *loader) skip(what, why string) { l.skipped = append(l.skipped, Skipped{what, why}) }

var (
	topologySections = []string{"vhosts", "exchanges", "queues", "bindings", "policies", "parameters"}
	headSections     = []string{
		"rabbit_version", "rabbitmq_version", "product_name", "product_version", "rabbitmq_definition_format",
		"original_cluster_name", "original_vhost_name", "explanation", "description", "metadata", "limits",
	}
	otherSections = map[string]string{
		"users":             "warren has no user accounts",
		"permissions":       "warren has no user accounts",
		"topic_permissions": "warren has no user accounts",
		"global_parameters": "they are settings of a RabbitMQ cluster",
	}
)

func (l *loader) read() error {
	if err := l.skipOtherSections(); err != nil {
		return err
	}
	if err := l.readVirtualHosts(); err != nil {
		return err
	}
	for _, s := range []struct {
		name  string
		visit func(*entry)
	}{
		{"policies", l.policy}, {"parameters", l.parameter},
		{"exchanges", l.exchange}, {"queues", l.queue}, {"bindings", l.binding},
	} {
		if err := l.doc.each(s.name, l.inChosenHost(s.visit)); err != nil {
			return cmp.Or(l.hosts.check(false), err)
		}
	}
	l.policies.settle()
	for _, name := range slices.Sorted(maps.Keys(l.unused)) {
		l.skip(fmt.Sprintf("argument %q (%d in all)", name, l.unused[name]), "it is kept, but has no effect in warren")
	}
	for _, name := range l.hosts.names() {
		if name != l.hosts.chosen && l.hosts.chosen != "" {
			l.skip(fmt.Sprintf("virtual host %.255q", name), "another was chosen")
		}
	}
	return l.hosts.check(true)
}

func (l *loader) skipOtherSections() error {
	recognised := false
	for _, name := range l.doc.names {
		why, other := otherSections[name]
		switch {
		case other:
			count := 0
			if err := l.doc.each(name, func(*entry) { count++ }); err != nil {
				return err
			}
			if recognised = true; count > 0 {
				l.skip(fmt.Sprintf("%s (%d in all)", name, count), why)
			}
		case slices.Contains(topologySections, name):
			recognised = true
		case !slices.Contains(headSections, name):
			l.skip(fmt.Sprintf("%.64q", name), "it is not part of the format")
		}
	}
	if !recognised {
		return l.doc.at(l.doc.valueAfter(0), invalid("file: it is not RabbitMQ's definitions, since it has none of %q", topologySections))
	}
	return nil
}

// admit records that an exchange or a queue is loaded, unless there is a reason
// to skip it.
func (l *loader) admit(e *entry, n end, whyNot string) bool {
	if len(n.name) > seam.MaxName {
		e.fail(invalid("name: %d bytes, and the most is %d", len(n.name), seam.MaxName))
	}
	if l.loaded[n] = whyNot == ""; whyNot != "" {
		l.skip(e.what, whyNot)
		return false
	}
	l.offsets = append(l.offsets, e.offset)
	return true
}

func (l *loader) exchange(e *entry) {
	name := e.named(exchangeKind)
	if name == "" || strings.HasPrefix(name, reservedPrefix) {
		if _, builtIn := l.engine.Exchange(name); !builtIn {
			l.admit(e, end{exchangeKind, name}, reservedName)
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
	if l.admit(e, end{exchangeKind, name}, whyNot) {
		l.topology.Exchanges = append(l.topology.Exchanges, x)
		x.Args = nil
		l.countUnused(args, amqpmap.ExchangeArgs(x))
	}
}

func (l *loader) queue(e *entry) {
	name, args := e.named(queueKind), e.settings("arguments")
	durable, autoDelete := e.flag("durable", true), e.flag("auto_delete", false)
	canReplicate := durable && !autoDelete
	var kind, whyNot string
	e.within("arguments", func() { kind = queueType(e.text(queueTypeArg)) })
	if kind = cmp.Or(kind, queueType(e.text("type"))); kind == "" && canReplicate {
		kind = l.policies.defaultType
	}
	args[queueTypeArg] = cmp.Or(kind, classicType)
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
	if l.admit(e, end{queueKind, name}, whyNot) {
		l.topology.Queues = append(l.topology.Queues, q)
		q.Args = nil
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

func (l *loader) countUnused(args, used map[string]any) {
	for name, value := range args {
		if _, has := used[name]; !has && name != queueTypeArg && value != false && value != int64(0) {
			l.unused[name]++
		}
	}
}

func (l *loader) binding(e *entry) {
	from, to := end{exchangeKind, e.required("source")}, end{e.required("destination_type"), e.required("destination")}
	b := seam.Binding{Exchange: from.name, Key: e.required("routing_key"), Args: amqpmap.Table(e.table("arguments"))}
	switch to.kind {
	case queueKind:
		b.Queue = to.name
	case exchangeKind:
		b.ToExchange = to.name
	default:
		e.fail(invalid(`destination_type: %.64q is not "queue" or "exchange"`, to.kind))
	}
	if whyNot := cmp.Or(l.whyUnbindable(from), l.whyUnbindable(to)); whyNot != "" {
		l.skip(fmt.Sprintf("binding from %.255q to %.255q with key %.64q", from.name, to.name, b.Key), whyNot)
		return
	}
	l.topology.Bindings, l.offsets = append(l.topology.Bindings, b), append(l.offsets, e.offset)
}

// whyUnbindable returns why a binding with this end is skipped, if it is. An end
// that is missing for no such reason is left for the broker to refuse.
func (l *loader) whyUnbindable(n end) string {
	loaded, inFile := l.loaded[n]
	switch {
	case n == end{exchangeKind, ""}:
		return "the default exchange takes no bindings"
	case inFile && !loaded:
		return n.String() + " is skipped"
	case inFile || l.declared(n):
		return ""
	case strings.HasPrefix(n.name, reservedPrefix):
		return "warren has no " + n.String()
	case l.fromRabbitmqctl:
		return n.String() + " is not in the file, as rabbitmqctl exports no exclusive queues or internal exchanges"
	}
	return ""
}

func (l *loader) declared(n end) (there bool) {
	if n.kind == queueKind {
		_, there = l.engine.Queue(n.name, false)
	} else {
		_, there = l.engine.Exchange(n.name)
	}
	return there
}

// locate adds a place to the broker's refusal. It finds the entry by declaring
// one at a time on a copy, so that the broker's checks need not be repeated here.
func (l *loader) locate(ctx context.Context, refusal error) error {
	scratch := warren.New()
	defer scratch.Close()
	engine, t := seam.Root.Engine(scratch), l.topology
	if errors.Is(refusal, warren.ErrClosed) || engine.Declare(ctx, l.engine.Topology()) != nil {
		return refusal
	}
	for i, offset := range l.offsets {
		var one seam.Topology
		if queues, bindings := len(t.Exchanges), len(t.Exchanges)+len(t.Queues); i < queues {
			one.Exchanges = t.Exchanges[i:][:1]
		} else if i < bindings {
			one.Queues = t.Queues[i-queues:][:1]
		} else {
			one.Bindings = t.Bindings[i-bindings:][:1]
		}
		if err := engine.Declare(ctx, one); err != nil && err.Error() == refusal.Error() {
			return l.doc.at(offset, refusal)
		}
	}
	return refusal
}
