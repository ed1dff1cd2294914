package model

import (
	"slices"
	"strings"

	"github.com/warren/warren"
)

// topology is the model's exchanges and bindings.
type topology struct {
	exchanges map[string]warren.Exchange
	bindings  []warren.Binding
}

func (t *topology) unbind(match func(warren.Binding) bool) {
	t.bindings = slices.DeleteFunc(t.bindings, match)
}

func (t *topology) deleteExchange(name string) {
	delete(t.exchanges, name)
	t.unbind(func(b warren.Binding) bool { return b.Exchange == name || b.ToExchange == name })
}

// reach adds the names of the queues that a message reaches from an exchange.
func (t *topology) reach(name, key, colour string, visited, queues map[string]bool) {
	if name == "" {
		queues[key] = true
		return
	}
	x, exists := t.exchanges[name]
	if !exists || visited[name] {
		return
	}
	visited[name] = true
	matched := false
	for _, b := range t.bindings {
		if b.Exchange != name || !matches(x.Kind, b, key, colour) {
			continue
		}
		if matched = true; b.Queue != "" {
			queues[b.Queue] = true
		} else {
			t.reach(b.ToExchange, key, colour, visited, queues)
		}
	}
	if !matched && x.Alternate != "" {
		t.reach(x.Alternate, key, colour, visited, queues)
	}
}

func matches(kind warren.Kind, b warren.Binding, key, colour string) bool {
	switch kind {
	case warren.Fanout:
		return true
	case warren.Topic:
		return matchesTopic(strings.Split(b.Key, "."), strings.Split(key, "."))
	case warren.Headers:
		return b.Args == nil || b.Args["colour"] == colour
	default:
		return b.Key == key
	}
}

func matchesTopic(pattern, words []string) bool {
	switch {
	case len(pattern) == 0:
		return len(words) == 0
	case pattern[0] == "#":
		return matchesTopic(pattern[1:], words) || len(words) > 0 && matchesTopic(pattern, words[1:])
	}
	return len(words) > 0 && (pattern[0] == "*" || pattern[0] == words[0]) && matchesTopic(pattern[1:], words[1:])
}
