package spec

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/warren/warren/internal/errs"
)

// The kinds of exchange.
const (
	Direct         = "direct"
	Fanout         = "fanout"
	Topic          = "topic"
	Headers        = "headers"
	ConsistentHash = "x-consistent-hash"
)

// BuiltInExchanges are the kinds, by name, of those that exist from the start.
var BuiltInExchanges = map[string]string{
	"": Direct, "amq.direct": Direct, "amq.fanout": Fanout, "amq.topic": Topic, "amq.headers": Headers, "amq.match": Headers,
}

// IsBuiltIn reports whether an exchange of that name exists from the start.
func IsBuiltIn(exchange string) bool { return BuiltInExchanges[exchange] != "" }

// MatchMode is the argument that says how a binding to a headers exchange matches.
const MatchMode = "x-match"

// CheckKind refuses an unknown kind of exchange.
func CheckKind(kind string) error {
	if kinds := []string{Direct, Fanout, Headers, Topic, ConsistentHash}; !slices.Contains(kinds, kind) {
		return errs.Invalid("Kind", "%q is not one of %q", kind, kinds)
	}
	return nil
}

// CheckName refuses a name that a program may not give to an exchange or a queue.
func CheckName(name string) error {
	switch {
	case name == "":
		return errs.Invalid("Name", "it is empty")
	case strings.HasPrefix(name, "amq."):
		return errs.Invalid("Name", `those that start with "amq." are reserved`)
	}
	return CheckText("Name", name)
}

// CheckText refuses a text beyond MaxName.
func CheckText(field, text string) error {
	if len(text) > MaxName {
		return errs.Invalid(field, "%d bytes, and the most is %d", len(text), MaxName)
	}
	return nil
}

// Check refuses a binding that no exchange could have.
func (b Binding) Check() error {
	switch {
	case b.Exchange == "":
		return errs.Invalid("Exchange", "the default exchange takes no bindings")
	case (b.Queue == "") == (b.ToExchange == ""):
		return errs.Invalid("Queue and ToExchange", "exactly one must be set")
	}
	return CheckText("Key", b.Key)
}

// checkFor refuses a binding that an exchange of this kind cannot have.
func (b Binding) checkFor(kind string) error {
	switch mode, hasMode := b.Args[MatchMode]; {
	case kind == Headers && hasMode:
		modes := []string{"all", "any", "all-with-x", "any-with-x"}
		text, _ := mode.(string)
		if data, ok := mode.([]byte); ok {
			text = string(data)
		}
		if !slices.Contains(modes, text) {
			return errs.Invalid("Args", "%s is %#v, not one of %q", MatchMode, mode, modes)
		}
	case kind == ConsistentHash:
		if weight, err := strconv.Atoi(b.Key); err != nil || weight < 1 {
			return errs.Invalid("Key", "on a consistent-hash exchange it is a weight, a whole number from 1 up")
		}
	}
	return nil
}

// Wrap names the binding that cause is about.
func (b Binding) Wrap(cause error) error {
	return errs.Errorf("binding from %q to %q with key %.64q: %w", b.Exchange, cmp.Or(b.Queue, b.ToExchange), b.Key, cause)
}

// Declared is what a broker has already.
type Declared interface {
	Exchange(name string) (Exchange, bool)
	Queue(name string) (Queue, bool)
}

// Refusal is an error about one definition of a Topology. Index counts through its
// exchanges, its queues and then its bindings.
type Refusal struct {
	error
	Index int
}

func (r Refusal) Unwrap() error { return r.error }

// Check returns a Refusal if t contradicts itself or what is declared, or binds
// what is in neither. With a nil have, what t only refers to is taken to exist.
func (t Topology) Check(have Declared) error {
	c := checker{have, make(map[string]Exchange, len(t.Exchanges)), make(map[string]Queue, len(t.Queues))}
	for i, x := range t.Exchanges {
		if err := c.addExchange(x); err != nil {
			return Refusal{err, i}
		}
	}
	for i, q := range t.Queues {
		if err := c.addQueue(q); err != nil {
			return Refusal{err, len(t.Exchanges) + i}
		}
	}
	for i, b := range t.Bindings {
		if err := c.checkBinding(b); err != nil {
			return Refusal{b.Wrap(err), len(t.Exchanges) + len(t.Queues) + i}
		}
	}
	return nil
}

type checker struct {
	have      Declared
	exchanges map[string]Exchange
	queues    map[string]Queue
}

func (c checker) exchange(name string) (x Exchange, found bool) {
	if x, found = c.exchanges[name]; found {
		return x, true
	}
	if c.have == nil {
		return Exchange{Name: name, Kind: BuiltInExchanges[name]}, IsBuiltIn(name)
	}
	return c.have.Exchange(name)
}

func (c checker) queue(name string) (q Queue, found bool) {
	if q, found = c.queues[name]; found || c.have == nil {
		return q, found
	}
	return c.have.Queue(name)
}

func (c checker) addExchange(x Exchange) error {
	if have, found := c.exchange(x.Name); found {
		return have.Conflict(x)
	}
	if err := CheckKind(x.Kind); err != nil {
		return errs.Exchange(x.Name, err)
	}
	c.exchanges[x.Name] = x
	return nil
}

func (c checker) addQueue(q Queue) error {
	if have, found := c.queue(q.Name); found {
		return have.Conflict(q)
	}
	c.queues[q.Name] = q
	return nil
}

func (c checker) checkBinding(b Binding) error {
	if err := b.Check(); err != nil {
		return err
	}
	from, hasSource := c.exchange(b.Exchange)
	_, hasQueue := c.queue(b.Queue)
	_, hasExchange := c.exchange(b.ToExchange)
	switch {
	case c.have == nil:
	case !hasSource:
		return fmt.Errorf("%s %q: %w", "Exchange", b.Exchange, errs.ErrUndeclared)
	case b.Queue != "" && !hasQueue:
		return fmt.Errorf("%s %q: %w", "Queue", b.Queue, errs.ErrUndeclared)
	case b.Queue == "" && !hasExchange:
		return fmt.Errorf("%s %q: %w", "ToExchange", b.ToExchange, errs.ErrUndeclared)
	}
	return b.checkFor(from.Kind)
}
