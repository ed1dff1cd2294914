package defs

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/pcre"
	"github.com/warren/warren/internal/spec"
)

// The components of RabbitMQ's parameters that warren has.
const (
	OperatorComponent = "operator_policy"
	LimitsComponent   = "vhost-limits"
)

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

// Policy is a policy as it was given.
type Policy struct {
	Name       string         `json:"name"`
	Pattern    string         `json:"pattern"`
	ApplyTo    string         `json:"apply-to"`
	Priority   float64        `json:"priority"`
	Definition map[string]any `json:"definition"`
	Operator   bool           `json:"operator,omitempty"`
	// FromStart marks one from the file that a server loads at each start.
	FromStart bool `json:"from_start,omitempty"`
}

type policy struct {
	Policy
	targets targets
	matches func(name string) bool

	rules     spec.Rules
	alternate string
}

// effect is the part of the policy's definition that warren acts on.
func (p *policy) effect() map[string]any {
	definition := amqpmap.PolicyDefinition(p.rules)
	if p.alternate != "" {
		definition[amqpmap.AlternateExchange] = p.alternate
	}
	return definition
}

// Policies implement [spec.Policies]. They do not change once a broker has them.
type Policies struct {
	list        []policy // the highest priority first
	defaultType string   // of queues
}

// PoliciesOf returns those that a broker has, which may be none.
func PoliciesOf(admin bridge.Admin) *Policies {
	if p, ok := admin.Policies().(*Policies); ok {
		return p
	}
	return new(Policies)
}

func (ps *Policies) clone() *Policies { return &Policies{slices.Clone(ps.list), ps.defaultType} }

// sort keeps the last policy of each name, and orders them by priority. RabbitMQ
// leaves ties open, and here the earlier policy wins.
func (ps *Policies) sort() {
	type id struct {
		name     string
		operator bool
	}
	places := make(map[id]int)
	var list []policy
	for _, p := range ps.list {
		if i, again := places[id{p.Name, p.Operator}]; again {
			list[i] = p
		} else {
			places[id{p.Name, p.Operator}], list = len(list), append(list, p)
		}
	}
	slices.SortStableFunc(list, func(a, b policy) int { return cmp.Compare(b.Priority, a.Priority) })
	ps.list = list
}

// find returns the one policy that governs a name, or an empty one.
func (ps *Policies) find(operator bool, target targets, name string) policy {
	for i := range ps.list {
		if p := &ps.list[i]; p.Operator == operator && p.targets&target != 0 && p.matches(name) {
			return *p
		}
	}
	return policy{}
}

// Queue returns what the policies say of q.
func (ps *Policies) Queue(q spec.Queue) spec.Rules {
	target := targetOf(q)
	user, operator := ps.find(false, target, q.Name).rules, ps.find(true, target, q.Name).rules
	// An operator policy overrides a policy just as a queue's arguments do, so Effective
	// can merge the two. The next line undoes the defaults that it fills in.
	merged := (&spec.Queue{Rules: operator, Policy: user}).Effective()
	merged.DeadLetterKey, merged.Overflow = user.DeadLetterKey, cmp.Or(operator.Overflow, user.Overflow)
	return merged
}

// Alternate returns the alternate exchange that the policies give x.
func (ps *Policies) Alternate(x spec.Exchange) string {
	return ps.find(false, exchanges, x.Name).alternate
}

// DefaultQuorum reports whether the default queue type is quorum.
func (ps *Policies) DefaultQuorum() bool { return ps.defaultType == quorumType }

func targetOf(q spec.Queue) targets {
	if q.Quorum {
		return quorumQueues
	}
	return classicQueues
}

// OfQueue returns the two policies that govern q. One that is absent has no name.
func (ps *Policies) OfQueue(q spec.Queue) (user, operator Policy) {
	return ps.find(false, targetOf(q), q.Name).Policy, ps.find(true, targetOf(q), q.Name).Policy
}

// OfExchange is OfQueue for an exchange, which no operator policy governs.
func (ps *Policies) OfExchange(name string) Policy { return ps.find(false, exchanges, name).Policy }

// List returns the policies, the highest priority first. Their definitions are not copies.
func (ps *Policies) List() []Policy {
	list := make([]Policy, len(ps.list))
	for i, p := range ps.list {
		list[i] = p.Policy
	}
	return list
}

// With returns a copy that has more policies, in place of any of the same name.
func (ps *Policies) With(more ...Policy) (*Policies, error) {
	next := ps.clone()
	for _, given := range more {
		p, err := compile(given)
		if err != nil {
			return nil, err
		}
		next.list = append(next.list, p)
	}
	if next.sort(); len(next.list) > maxPolicies {
		return nil, invalid("policy: a virtual host has at most %d", maxPolicies)
	}
	return next, nil
}

// Without returns a copy that lacks the chosen policies.
func (ps *Policies) Without(chosen func(Policy) bool) *Policies {
	next := ps.clone()
	next.list = slices.DeleteFunc(next.list, func(p policy) bool { return chosen(p.Policy) })
	return next
}

// DefaultType is the type of a queue that is declared with none.
func (ps *Policies) DefaultType() string { return cmp.Or(ps.defaultType, classicType) }

// WithDefaultType returns a copy with another default queue type, unless kind names none.
func (ps *Policies) WithDefaultType(kind string) *Policies {
	return &Policies{ps.list, cmp.Or(queueType(kind), ps.defaultType)}
}

func compile(given Policy) (p policy, err error) {
	p.Policy = given
	p.ApplyTo = cmp.Or(p.ApplyTo, "all")
	if _, known := applyTo[p.ApplyTo]; !known {
		return p, invalid("apply-to: %.64q is not one of %q", p.ApplyTo, slices.Sorted(maps.Keys(applyTo)))
	}
	if p.Definition, err = Settings("definition", p.Definition); err != nil {
		return p, err
	}
	if len(p.Definition) == 0 {
		return p, invalid("definition: it is missing or empty")
	}
	if p.targets = targetsOf(p.ApplyTo, p.Definition); p.targets == 0 {
		return p, nil
	}
	if p.matches, err = pcre.Compile(p.Pattern); err != nil {
		return p, invalid("pattern %.255q: %v", p.Pattern, err)
	}
	if p.rules, err = amqpmap.PolicyRules(p.Definition); err == nil {
		p.alternate, err = amqpmap.Alternate(p.Definition)
	}
	if err != nil {
		return p, invalid("%v", err)
	}
	return p, nil
}

func (l *loader) policy(e *entry) { l.addPolicy(e, Policy{Name: e.named("policy")}) }

func (l *loader) parameter(e *entry) {
	switch component := e.required("component"); {
	case component == OperatorComponent:
		p := Policy{Name: e.named("operator policy"), Operator: true}
		e.within("value", func() { l.addPolicy(e, p) })
	case component != LimitsComponent || l.doc.parsed == nil:
		e.named(fmt.Sprintf("%.64q parameter", component))
		l.skip(e.what, "of RabbitMQ's parameters, a broker uses only operator policies")
	}
}

func (l *loader) addPolicy(e *entry, given Policy) {
	given.Pattern, given.ApplyTo, given.Definition = e.required("pattern"), e.text("apply-to"), e.object("definition")
	given.FromStart = l.fromStart
	if len(l.policies.list) == maxPolicies {
		e.fail(invalid("file: the broker would have more than %d policies", maxPolicies))
	}
	var err error
	if given.Priority, err = field[json.Number](e, "priority", "a number", "0").Float64(); err != nil {
		e.fail(invalid("priority: it is out of range"))
	}
	p, err := compile(given)
	e.fail(err)
	l.policies.list = append(l.policies.list, p) // even one that governs nothing replaces one of its name
	if p.targets == 0 {
		l.skip(e.what, "it applies to no classic queue, quorum queue or exchange")
		return
	}
	used := p.effect()
	for _, key := range slices.Sorted(maps.Keys(p.Definition)) {
		if used[key] == nil {
			l.skip(fmt.Sprintf("key %q of %s", key, e.what), "it has no effect in warren")
		}
	}
}
