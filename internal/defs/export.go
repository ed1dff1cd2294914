package defs

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

type object = map[string]any

// Export returns the file that declares a broker's topology and policies.
func Export(admin bridge.Admin, virtualHost string) (map[string]any, error) {
	x := exporter{virtualHost: virtualHost, inForce: PoliciesOf(admin), sections: make(map[string][]any)}
	x.addTopology(admin.Topology())
	file := make(object)
	for _, name := range topologySections {
		if name != "vhosts" { // importing one would overwrite its description and tags
			file[name] = append([]any{}, x.sections[name]...)
		}
	}
	if x.inForce.DefaultQuorum() {
		file["metadata"] = object{"default_queue_type": quorumType}
	}
	return file, x.err
}

type exporter struct {
	virtualHost string // named in every entry, which a whole node's import needs
	inForce     *Policies
	sections    map[string][]any
	err         error
}

func (x *exporter) add(section string, item object) {
	item["vhost"] = x.virtualHost
	converted, err := ToJSON(item)
	if err != nil && x.err == nil {
		x.err = invalid("entry in %s, %q: %v", section, cmp.Or(item["name"], item["destination"]), err)
	}
	x.sections[section] = append(x.sections[section], converted)
}

func (x *exporter) addTopology(t spec.Topology) {
	for _, p := range x.inForce.list {
		x.addPolicy(p)
	}
	for _, e := range t.Exchanges {
		x.add("exchanges", object{
			"name": e.Name, "type": amqpmap.ExchangeType(e), "arguments": amqpmap.ExchangeArgs(e),
			"durable": !e.Transient, "auto_delete": e.AutoDelete, "internal": e.Internal,
		})
		if e.PolicyAlternate != x.inForce.Alternate(e) {
			x.addStoredPolicy(e.Name, policy{Policy: Policy{ApplyTo: "exchanges"}, alternate: e.PolicyAlternate})
		}
	}
	private := make(map[string]bool)
	for _, q := range t.Queues {
		namedByBroker := strings.HasPrefix(q.Name, reservedPrefix) || strings.HasPrefix(q.Name, spec.PrivatePrefix)
		if q.Owner != 0 || namedByBroker {
			private[q.Name] = true
			continue
		}
		x.add("queues", object{"name": q.Name, "durable": !q.Transient, "auto_delete": q.AutoDelete, "arguments": queueArgs(q)})
		if q.Policy != x.inForce.Queue(q) {
			x.addStoredPolicy(q.Name, policy{Policy: Policy{ApplyTo: amqpmap.QueueType(q) + "_queues"}, rules: q.Policy})
		}
	}
	for _, b := range t.Bindings {
		kind := queueKind
		if b.Queue == "" {
			kind = exchangeKind
		}
		if !private[b.Queue] {
			x.add("bindings", object{
				"source": b.Exchange, "destination": cmp.Or(b.Queue, b.ToExchange), "destination_type": kind,
				"routing_key": b.Key, "arguments": b.Args,
			})
		}
	}
}

// queueArgs returns q's arguments, with its type and overflow made explicit where
// RabbitMQ's defaults differ.
func queueArgs(q spec.Queue) object {
	const longest = amqpmap.MaxMilliseconds * time.Millisecond
	q.Rules.MessageTTL.Value, q.Rules.Expires.Value = min(q.Rules.MessageTTL.Value, longest), min(q.Rules.Expires.Value, longest)
	r := q.Effective()
	bounded := r.MaxLength.Set || r.MaxBytes.Set
	if bounded && r.Overflow == spec.Refuse && q.Policy.Overflow == 0 {
		q.Rules.Overflow = spec.Refuse
	}
	args := amqpmap.QueueArgs(q)
	args[queueTypeArg] = amqpmap.QueueType(q)
	return args
}

// addStoredPolicy makes up a policy for one queue or exchange. A broker on disk stores
// the effect of a policy but not the policy, so after a restart that is all it has.
func (x *exporter) addStoredPolicy(name string, p policy) {
	p.Name, p.Pattern = name+" ("+p.ApplyTo+")", "^"+regexp.QuoteMeta(name)+"$"
	p.targets = targetsOf(p.ApplyTo, p.effect())
	x.addPolicy(p)
}

// addPolicy leaves out the keys that were skipped, since RabbitMQ refuses those of
// older versions and absent plugins. Where such a key kept the policy off a queue
// type, a narrower apply-to takes its place.
func (x *exporter) addPolicy(p policy) {
	definition := p.effect()
	if len(definition) == 0 {
		// It still hides the policies below it, so it needs a key that changes nothing.
		definition["queue-version"] = 2
	}
	add := func(name, scope string) {
		value := object{"pattern": p.Pattern, "apply-to": scope, "priority": json.Number(fmt.Sprint(p.Priority)), "definition": definition}
		if p.Operator {
			x.add("parameters", object{"component": OperatorComponent, "name": name, "value": value})
		} else {
			value["name"] = name
			x.add("policies", value)
		}
	}
	if p.targets != 0 && targetsOf(p.ApplyTo, definition) == p.targets {
		add(p.Name, p.ApplyTo)
		return
	}
	name := p.Name
	for _, scope := range []string{"classic_queues", "quorum_queues", "exchanges"} {
		if p.targets&applyTo[scope] != 0 {
			add(name, scope)
			name = p.Name + " (exchanges)" // a second scope can only be the exchanges
		}
	}
}

// ToJSON copies value into types that JSON can hold. Once loaded again, the copy
// matches the same headers as value.
func ToJSON(value any) (_ any, err error) {
	switch v := amqpmap.Value(value).(type) {
	case []byte:
		return ToJSON(string(v))
	case string:
		if !utf8.ValidString(v) {
			return nil, fmt.Errorf("%.64q is not UTF-8, which JSON needs", v)
		}
		return v, nil
	case time.Time:
		return v.Unix(), nil
	case message.Decimal:
		return ToJSON(float64(v.Value) / math.Pow10(int(v.Scale)))
	case float32:
		return ToJSON(float64(v))
	case float64:
		if math.IsNaN(v) || math.IsInf(v, 0) {
			return nil, fmt.Errorf("JSON has no number %v", v)
		}
		return fraction(v), nil
	case []any: // Value has copied it, and the table below
		for i := 0; i < len(v) && err == nil; i++ {
			v[i], err = ToJSON(v[i])
		}
		return v, err
	case object:
		for name, item := range v {
			if _, err = ToJSON(name); err == nil {
				v[name], err = ToJSON(item)
			}
			if err != nil {
				break
			}
		}
		return v, err
	default:
		return v, nil
	}
}

// fraction writes f so that it is not read back as a whole number.
func fraction(f float64) json.Number {
	text := strconv.FormatFloat(f, 'f', -1, 64)
	if !strings.Contains(text, ".") {
		text += ".0"
	}
	return json.Number(text)
}
