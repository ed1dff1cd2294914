// Package match has one matcher for each kind of exchange.
package match

import (
	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
	"github.com/warren/warren/internal/topic"
)

// Binding is the broker's own record of a binding.
type Binding interface {
	comparable
	Spec() *spec.Binding
}

// Matcher is one exchange's index of its bindings. Several calls of Match may run
// at once, and none costs by the number of bindings that do not match.
type Matcher[B Binding] interface {
	Add(B)
	Remove(B)
	// Match appends the bindings that a message with this key follows.
	Match(key string, env *message.Envelope, into []B) []B
}

// New returns a matcher for x, and whether that reads more of a message than its key.
func New[B Binding](x spec.Exchange) (m Matcher[B], readsMessage bool) {
	switch x.Kind {
	case spec.Fanout:
		return new(fanoutMatcher[B]), false
	case spec.Topic:
		return new(topicMatcher[B]), false
	case spec.Headers:
		return new(headersMatcher[B]), true
	case spec.ConsistentHash:
		if x.FromAMQP() {
			buckets := &bucketMatcher[B]{header: x.HashHeader, property: x.HashProperty, shares: make(map[destination]share[B])}
			return buckets, x.HashHeader != "" || x.HashProperty != ""
		}
		return &hashMatcher[B]{arcs: make([][]ringPoint[B], pointsPerBinding)}, false
	}
	return new(directMatcher[B]), false
}

// bindingIndex files bindings under keys.
type bindingIndex[K comparable, B Binding] struct {
	sets compact.Map[K, *compact.Set[B]]
}

func (x *bindingIndex[K, B]) add(key K, b B) {
	if x.sets.Get(key) == nil {
		x.sets.Put(key, new(compact.Set[B]))
	}
	x.sets.Get(key).Add(b)
}

func (x *bindingIndex[K, B]) remove(key K, b B) {
	if set := x.sets.Get(key); set != nil {
		set.Remove(b)
		if set.Len() == 0 {
			x.sets.Delete(key)
		}
	}
}

func (x *bindingIndex[K, B]) at(key K) []B {
	if set := x.sets.Get(key); set != nil {
		return set.Members()
	}
	return nil
}

type directMatcher[B Binding] struct{ byKey bindingIndex[string, B] }

func (m *directMatcher[B]) Add(b B)    { m.byKey.add(b.Spec().Key, b) }
func (m *directMatcher[B]) Remove(b B) { m.byKey.remove(b.Spec().Key, b) }
func (m *directMatcher[B]) Match(key string, _ *message.Envelope, into []B) []B {
	return append(into, m.byKey.at(key)...)
}

type fanoutMatcher[B Binding] struct{ all compact.Set[B] }

func (m *fanoutMatcher[B]) Add(b B)    { m.all.Add(b) }
func (m *fanoutMatcher[B]) Remove(b B) { m.all.Remove(b) }
func (m *fanoutMatcher[B]) Match(_ string, _ *message.Envelope, into []B) []B {
	return append(into, m.all.Members()...)
}

type topicMatcher[B Binding] struct{ trie topic.Trie[B] }

func (m *topicMatcher[B]) Add(b B)    { m.trie.Add(b.Spec().Key, b) }
func (m *topicMatcher[B]) Remove(b B) { m.trie.Remove(b.Spec().Key, b) }
func (m *topicMatcher[B]) Match(key string, _ *message.Envelope, into []B) []B {
	return m.trie.Match(key, into)
}
