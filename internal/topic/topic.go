// Package topic matches dotted keys against AMQP topic patterns, in which the
// word * stands for one word and # for any number, none included.
package topic

import (
	"slices"

	"github.com/warren/warren/internal/compact"
)

// Trie maps patterns to values. The zero value is empty. Any number of Match
// calls may run at once.
type Trie[V comparable] struct{ root node[V] }

type node[V comparable] struct {
	// Most nodes have one word after them at most, which is kept out of the map
	// to spare a match its cache misses.
	word      string
	afterWord *node[V]
	words     compact.Map[string, *node[V]]
	one, many *node[V] // after * and after #
	values    compact.Set[V]
}

// words walks a key or a pattern. The empty one has no words, but "." has two.
type words struct {
	rest string
	more bool
}

func split(s string) words { return words{s, s != ""} }

func (w *words) next() (word string) {
	for i := range len(w.rest) { // words are too short for strings.Cut to pay
		if w.rest[i] == '.' {
			word, w.rest = w.rest[:i], w.rest[i+1:]
			return word
		}
	}
	w.more = false
	return w.rest
}

// Add files value under pattern.
func (t *Trie[V]) Add(pattern string, value V) {
	n := &t.root
	for w := split(pattern); w.more; {
		word := w.next()
		if n.child(word) == nil {
			n.setChild(word, new(node[V]))
		}
		n = n.child(word)
	}
	n.values.Add(value)
}

// Remove undoes Add.
func (t *Trie[V]) Remove(pattern string, value V) { t.root.remove(split(pattern), value) }

func (n *node[V]) remove(w words, value V) (empty bool) {
	if !w.more {
		n.values.Remove(value)
	} else if word := w.next(); n.child(word) != nil && n.child(word).remove(w, value) {
		n.setChild(word, nil)
	}
	return n.values.Len() == 0 && n.afterWord == nil && n.words.Len() == 0 && n.one == nil && n.many == nil
}

func (n *node[V]) child(word string) *node[V] {
	switch word {
	case "*":
		return n.one
	case "#":
		return n.many
	}
	return n.after(word)
}

func (n *node[V]) after(word string) *node[V] {
	if n.afterWord != nil && n.word == word {
		return n.afterWord
	}
	if n.words.Len() == 0 {
		return nil
	}
	return n.words.Get(word)
}

func (n *node[V]) setChild(word string, child *node[V]) {
	switch {
	case word == "*":
		n.one = child
	case word == "#":
		n.many = child
	case n.afterWord == nil && child != nil, n.afterWord != nil && n.word == word:
		n.word, n.afterWord = word, child
	case child == nil:
		n.words.Delete(word)
	default:
		n.words.Put(word, child)
	}
}

// Match appends the values of each pattern that matches key, once a pattern.
// It follows all patterns in step rather than backtracking, so that its time is
// at most the words of the key times the nodes of the trie.
func (t *Trie[V]) Match(key string, into []V) []V {
	var room [3][8]*node[V]
	// A node after # matches whatever follows, so once reached it stays.
	current, next, staying := append(room[0][:0], &t.root), room[1][:0], room[2][:0]
	var crowd map[*node[V]]bool
	for w := split(key); ; {
		for _, n := range current {
			for n = n.many; n != nil && !holds(staying, &crowd, n); n = n.many {
				staying = append(staying, n)
			}
		}
		if !w.more {
			break
		}
		word := w.next()
		next = step(step(next[:0], current, word), staying, word)
		current, next = next, current
	}
	for _, n := range current {
		into = append(into, n.values.Members()...)
	}
	for _, n := range staying {
		into = append(into, n.values.Members()...)
	}
	return into
}

func step[V comparable](into, from []*node[V], word string) []*node[V] {
	for _, n := range from {
		if child := n.after(word); child != nil {
			into = append(into, child)
		}
		if n.one != nil {
			into = append(into, n.one)
		}
	}
	return into
}

// holds reports whether n is among nodes, a list that only grows. Once that is
// long it is mirrored in crowd.
func holds[N comparable](nodes []N, crowd *map[N]bool, n N) bool {
	const short = 32
	if len(nodes) <= short {
		return slices.Contains(nodes, n)
	}
	if *crowd == nil {
		*crowd = make(map[N]bool)
	}
	for _, other := range nodes[len(*crowd):] {
		(*crowd)[other] = true
	}
	return (*crowd)[n]
}
