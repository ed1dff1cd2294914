package management

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/defs"
	"github.com/warren/warren/internal/node"
)

// policyKind has the endpoints of policies, or of operator policies.
type policyKind struct {
	operator bool
	keys     []string // that RabbitMQ takes in a definition
}

var (
	operatorPolicies = policyKind{true, []string{
		"expires", "message-ttl", "max-length", "max-length-bytes", "max-in-memory-length", "max-in-memory-bytes",
		"delivery-limit", "queue-version", "overflow", "target-group-size",
	}}
	userPolicies = policyKind{false, slices.Concat(operatorPolicies.keys, []string{
		"alternate-exchange", "consumer-timeout", "dead-letter-exchange", "dead-letter-routing-key", "dead-letter-strategy", "queue-mode",
		"max-age", "stream-max-segment-size-bytes", "stream-filter-size-bytes", "queue-leader-locator", "queue-master-locator", "initial-cluster-size",
	})}
)

func policyValue(p defs.Policy) object {
	return object{"pattern": p.Pattern, "apply-to": p.ApplyTo, "priority": p.Priority, "definition": showTable(p.Definition)}
}

func (k policyKind) of(h *node.Host) []defs.Policy {
	all := filter(h.Policies().List(), func(p defs.Policy) bool { return p.Operator == k.operator })
	slices.SortFunc(all, func(a, b defs.Policy) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

func (k policyKind) show(h *node.Host) []object {
	return each(k.of(h), func(p defs.Policy) object {
		shown := policyValue(p)
		shown["vhost"], shown["name"] = h.Name, p.Name
		return shown
	})
}

func (k policyKind) list(r *request) (any, error) { return r.listOfHosts(k.show) }

func (k policyKind) get(r *request) (any, error) {
	if h := r.state.Host(r.path["vhost"]); h != nil {
		for _, p := range k.show(h) {
			if p["name"] == r.path["name"] {
				return p, nil
			}
		}
	}
	return nil, errNotFound
}

func (k policyKind) named(r *request) func(defs.Policy) bool {
	return func(p defs.Policy) bool { return p.Operator == k.operator && p.Name == r.path["name"] }
}

func (k policyKind) exists(r *request) func(*node.Draft) bool {
	return func(d *node.Draft) bool {
		return r.hostExists(d) && slices.ContainsFunc(d.Host(r.path["vhost"]).Policies().List(), k.named(r))
	}
}

func validationFailed(why any) error {
	return badRequest(fmt.Sprintf("Validation failed\n\n%v\n", why))
}

func (k policyKind) put(r *request) (any, error) {
	var body struct {
		Pattern    string
		ApplyTo    string `json:"apply-to"`
		Priority   number
		Definition table
	}
	if err := cmp.Or(checkShort("the policy's name", r.path["name"]), r.decode(&body, "pattern", "definition")); err != nil {
		return nil, err
	}
	if len(body.Definition) == 0 {
		return nil, validationFailed("no policy provided")
	}
	unknown := filter(slices.Sorted(maps.Keys(body.Definition)), func(key string) bool { return !slices.Contains(k.keys, key) })
	if len(unknown) > 0 {
		return nil, validationFailed(fmt.Sprintf("%q are not recognised policy settings", unknown))
	}
	p := defs.Policy{
		Name: r.path["name"], Pattern: body.Pattern, ApplyTo: body.ApplyTo, Priority: float64(body.Priority), Definition: body.Definition, Operator: k.operator,
	}
	return r.change(not(k.exists(r)), func(d *node.Draft) error {
		h := d.Host(r.path["vhost"])
		if h == nil {
			return errHostNotFound
		}
		policies, err := h.Policies().With(p)
		if errors.Is(err, warren.ErrInvalid) {
			return validationFailed(err)
		}
		if err == nil {
			d.SetPolicies(h.Name, policies)
		}
		return err
	})
}

func (k policyKind) delete(r *request) (any, error) {
	return r.remove(k.exists(r), func(d *node.Draft) {
		h := d.Host(r.path["vhost"])
		d.SetPolicies(h.Name, h.Policies().Without(k.named(r)))
	})
}
