package match

import (
	"slices"
	"strings"

	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

// condition is a header that a binding asks for. A nil value is any value.
type condition struct {
	name  string
	value any
}

// headersMatcher files each binding under the conditions that can make it
// match, so that a publish costs by its headers and not by the bindings.
type headersMatcher[B Binding] struct {
	byCondition bindingIndex[condition, B]
	required    compact.Map[B, []condition] // of bindings that need them all
	always      compact.Set[B]
}

func conditionsOf[B Binding](b B) (conditions []condition, all bool) {
	mode, _ := message.Comparable(b.Spec().Args[spec.MatchMode]).(string)
	for name, value := range b.Spec().Args {
		if name != spec.MatchMode && (strings.HasSuffix(mode, "-with-x") || !strings.HasPrefix(name, "x-")) {
			conditions = append(conditions, condition{name, message.Comparable(value)})
		}
	}
	return conditions, !strings.HasPrefix(mode, "any")
}

func (m *headersMatcher[B]) Add(b B) {
	conditions, all := conditionsOf(b)
	if all && len(conditions) == 0 {
		m.always.Add(b)
	} else if all {
		m.required.Put(b, conditions)
		// Any one of them finds the binding; the rarest finds the fewest others.
		conditions = []condition{slices.MinFunc(conditions, func(a, b condition) int {
			return len(m.byCondition.at(a)) - len(m.byCondition.at(b))
		})}
	}
	for _, c := range conditions {
		m.byCondition.add(c, b)
	}
}

func (m *headersMatcher[B]) Remove(b B) {
	conditions, _ := conditionsOf(b)
	for _, c := range conditions {
		m.byCondition.remove(c, b)
	}
	m.required.Delete(b)
	m.always.Remove(b)
}

func (m *headersMatcher[B]) Match(_ string, env *message.Envelope, into []B) []B {
	unmet := func(c condition) bool {
		value, present := env.Headers.Lookup(c.name)
		return !present || c.value != nil && c.value != message.Comparable(value)
	}
	try := func(c condition) {
		for _, b := range m.byCondition.at(c) {
			if !slices.ContainsFunc(m.required.Get(b), unmet) {
				into = append(into, b)
			}
		}
	}
	for _, h := range env.Headers {
		try(condition{name: h.Name})
		if h.Value != nil {
			try(condition{h.Name, message.Comparable(h.Value)})
		}
	}
	return append(into, m.always.Members()...)
}
