package definitions

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/spec"
)

const operatorPolicy = "operator_policy"

// maxPolicies bounds the work of a declaration, which may try them all.
const maxPolicies = 10_000

// targets are the kinds of thing that a policy can govern.
type targets uint8

const (
	classicQueues targets = 1 << iota
	quorumQueues
	exchanges
)

var applyTo = map[string]targets{
	"all": classicQueues | quorumQueues | exchanges, "queues": classicQueues | quorumQueues,
	"classic_queues": classicQueues, "quorum_queues": quorumQueues, "exchanges": exchanges, "streams": 0,
}

// unsupportedKeys lists the keys that each queue type lacks. RabbitMQ passes
// over a whole policy that has one, and tries the next.
var unsupportedKeys = map[targets][]string{
	classicQueues: {"delivery-limit", "dead-letter-strategy", "max-in-memory-length", "max-in-memory-bytes", "target-group-size"},
	quorumQueues: {
		"max-priority", "queue-mode", "queue-master-locator",
		"ha-mode", "ha-params", "ha-sync-mode", "ha-promote-on-shutdown", "ha-promote-on-failure",
	},
	classicQueues | quorumQueues: {"max-age", "stream-max-segment-size-bytes", "initial-cluster-size"},
}

// targetsOf returns what a policy with this apply-to and definition can govern.
func targetsOf(scope string, definition map[string]any) targets {
	t := applyTo[scope]
	for queueTypes, keys := range unsupportedKeys {
		if slices.ContainsFunc(keys, func(key string) bool { return definition[key] != nil }) {
			t &^= queueTypes
		}
	}
	return t
}

type policy struct {
	name, pattern, scope string
	priority             float64
	operator             bool
	targets              targets
	matches              func(name string) bool

	rules     spec.Rules
	alternate string
}

// definition is the part of the policy's definition that warren acts on.
func (p *policy) definition() map[string]any {
	definition := amqpmap.PolicyDefinition(p.rules)
	if p.alternate != "" {
		definition[amqpmap.AlternateExchange] = p.alternate
	}
	return definition
}

// policies implement [spec.Policies]. They do not change once a broker has them.
type policies struct {
	list        []policy // the highest priority first
	defaultType string   // of queues
}

func policiesOf(admin bridge.Admin) *policies {
	if p, ok := admin.Policies().(*policies); ok {
		return p
	}
	return new(policies)
}

func (ps *policies) clone() *policies { return &policies{slices.Clone(ps.list), ps.defaultType} }

// sort keeps the last policy of each name, and orders them by priority. RabbitMQ
// leaves ties open, and here the earlier policy wins.
func (ps *policies) sort() {
	type id struct {
		name     string
		operator bool
	}
	places := make(map[id]int)
	var list []policy
	for _, p := range ps.list {
		if i, again := places[id{p.name, p.operator}]; again {
			list[i] = p
		} else {
			places[id{p.name, p.operator}], list = len(list), append(list, p)
		}
	}
	slices.SortStableFunc(list, func(a, b policy) int { return cmp.Compare(b.priority, a.priority) })
	ps.list = list
}

// find returns the one policy that governs a name, or an empty one.
func (ps *policies) find(operator bool, target targets, name string) policy {
	for i := range ps.list {
		if p := &ps.list[i]; p.operator == operator && p.targets&target != 0 && p.matches(name) {
			return *p
		}
	}
	return policy{}
}

func (ps *policies) Queue(q spec.Queue) spec.Rules {
	target := classicQueues
	if q.Quorum {
		target = quorumQueues
	}
	user, operator := ps.find(false, target, q.Name).rules, ps.find(true, target, q.Name).rules
	// An operator policy overrides a policy just as a queue's arguments do, so Effective
	// can merge the two. The next line undoes the defaults that it fills in.
	merged := (&spec.Queue{Rules: operator, Policy: user}).Effective()
	merged.DeadLetterKey, merged.Overflow = user.DeadLetterKey, cmp.Or(operator.Overflow, user.Overflow)
	return merged
}

func (ps *policies) Alternate(x spec.Exchange) string {
	return ps.find(false, exchanges, x.Name).alternate
}

func (ps *policies) DefaultQuorum() bool { return ps.defaultType == quorumType }

func (l *loader) policy(e *entry) { l.addPolicy(e, policy{name: e.named("policy")}) }

func (l *loader) parameter(e *entry) {
	if component := e.required("component"); component != operatorPolicy {
		e.named(fmt.Sprintf("%.64q parameter", component))
		l.skip(e.what, "of RabbitMQ's parameters, warren uses only operator policies")
		return
	}
	p := policy{name: e.named("operator policy"), operator: true}
	e.within("value", func() { l.addPolicy(e, p) })
}

func (l *loader) addPolicy(e *entry, p policy) {
	p.pattern, p.scope = e.required("pattern"), cmp.Or(e.text("apply-to"), "all")
	if _, known := applyTo[p.scope]; !known {
		e.fail(invalid("apply-to: %.64q is not one of %q", p.scope, slices.Sorted(maps.Keys(applyTo))))
	}
	definition := e.settings("definition")
	if len(definition) == 0 {
		e.fail(invalid("definition: it is missing or empty"))
	}
	if len(l.policies.list) == maxPolicies {
		e.fail(invalid("file: the broker would have more than %d policies", maxPolicies))
	}
	var err error
	if p.priority, err = field[json.Number](e, "priority", "a number", "0").Float64(); err != nil {
		e.fail(invalid("priority: it is out of range"))
	}
	p.targets = targetsOf(p.scope, definition)
	if p.targets == 0 {
		l.skip(e.what, "it applies to no classic queue, quorum queue or exchange")
		l.policies.list = append(l.policies.list, p) // it still replaces one of its name
		return
	}
	if p.matches, err = compilePattern(p.pattern); err != nil {
		e.fail(invalid("pattern %.255q: %v", p.pattern, err))
	}
	p.rules, err = amqpmap.PolicyRules(definition)
	e.fail(err)
	p.alternate, err = amqpmap.Alternate(definition)
	e.fail(err)
	used := p.definition()
	for _, key := range slices.Sorted(maps.Keys(definition)) {
		if used[key] == nil {
			l.skip(fmt.Sprintf("key %q of %s", key, e.what), "it has no effect in warren")
		}
	}
	l.policies.list = append(l.policies.list, p)
}
