package warren

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/logs"
	"github.com/warren/warren/internal/match"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

// Exchange routes messages to the queues and exchanges that are bound to it.
type Exchange struct {
	Name       string
	Kind       Kind
	Alternate  string // gets what no binding matches
	Internal   bool   // reached only from other exchanges and by dead letters
	AutoDelete bool   // delete when the last binding from it goes
	Transient  bool   // never stored
}

// Kind is how an exchange matches messages to its bindings.
type Kind string

// The kinds of exchange.
const (
	Direct         Kind = "direct"            // the key equals the binding's; also what an empty Kind means
	Fanout         Kind = "fanout"            // every binding
	Topic          Kind = "topic"             // dotted words, where * is one word and # is any number
	Headers        Kind = "headers"           // the headers match the binding's Args
	ConsistentHash Kind = "x-consistent-hash" // one binding, chosen by the key; a binding's Key is its weight
)

// Binding leads from Exchange to Queue, or to the exchange ToExchange.
type Binding struct {
	Exchange, Key, Queue, ToExchange string

	// Args are the headers that a Headers exchange looks for; a nil value asks
	// only that the header is there. "x-match" is "all" (the default) or "any".
	// Other names that start with "x-" count only under "all-with-x" or "any-with-x".
	Args map[string]any
}

// Route is an exchange and a routing key. Route{Key: name} leads to that queue.
type Route struct{ Exchange, Key string }

func (x Exchange) addTo(t *spec.Topology, nameOnly bool) error {
	def := spec.Exchange{
		Name: x.Name, Kind: string(cmp.Or(x.Kind, Direct)), Alternate: x.Alternate,
		Internal: x.Internal, AutoDelete: x.AutoDelete, Transient: x.Transient,
	}
	var err error
	if nameOnly || !spec.IsBuiltIn(x.Name) || x.Name == "" { // the others may be declared again
		err = spec.CheckName(x.Name)
	}
	if err == nil && !nameOnly {
		err = cmp.Or(spec.CheckKind(def.Kind), spec.CheckText("Alternate", x.Alternate))
	}
	if err != nil {
		return errs.Exchange(x.Name, err)
	}
	t.Exchanges = append(t.Exchanges, def)
	return nil
}

func (b Binding) addTo(t *spec.Topology, _ bool) (err error) {
	def := spec.Binding(b)
	if def.Args, err = message.CopyTable(b.Args); err != nil {
		return def.Wrap(errs.Invalid("Args", "%v", err))
	}
	if err := def.Check(); err != nil {
		return def.Wrap(err)
	}
	t.Bindings = append(t.Bindings, def)
	return nil
}

// exchange is an Exchange in a running broker.
type exchange struct {
	node
	name       string
	def        atomic.Pointer[spec.Exchange]
	outgoing   compact.Map[bindingID, *binding] // under the topology lock
	rematching bool                             // also; its kind is changing, so its matcher is left as it is

	mu           sync.RWMutex
	readsMessage bool                    // its matcher looks at more than the key
	matcher      match.Matcher[*binding] // nil for the default exchange

	published, unroutable atomic.Uint64
	warned                atomic.Bool
}

// node is what a binding can lead to. Its fields are under the topology lock.
type node struct {
	incoming compact.Set[*binding]
	durable  bool   // a store would keep it
	storeKey uint64 // zero if none does
}

type binding struct {
	spec.Binding
	from       *exchange
	toQueue    *queue
	toExchange *exchange
	storeKey   uint64
}

// newBinding looks up the ends of def, which exist.
func newBinding(def spec.Binding, exchanges func(string) *exchange, queues func(string) *queue) *binding {
	if def.Queue != "" {
		return &binding{Binding: def, from: exchanges(def.Exchange), toQueue: queues(def.Queue)}
	}
	return &binding{Binding: def, from: exchanges(def.Exchange), toExchange: exchanges(def.ToExchange)}
}

func (b *binding) Spec() *spec.Binding { return &b.Binding }

func (b *binding) target() *node {
	if b.toQueue != nil {
		return &b.toQueue.node
	}
	return &b.toExchange.node
}

// bindingID tells the bindings of one exchange apart.
type bindingID struct{ key, queue, toExchange, args string }

func idOf(b spec.Binding) bindingID {
	id := bindingID{key: b.Key, queue: b.Queue, toExchange: b.ToExchange}
	if len(b.Args) > 0 {
		id.args = fmt.Sprint(message.Comparable(b.Args))
	}
	return id
}

func newExchange(def spec.Exchange) *exchange {
	x := &exchange{name: def.Name, node: node{durable: !def.Transient}}
	x.def.Store(&def)
	if def.Name != "" {
		x.matcher, x.readsMessage = match.New[*binding](def)
	}
	return x
}

func (x *exchange) bind(b *binding) {
	x.outgoing.Put(idOf(b.Binding), b)
	b.target().incoming.Add(b)
	x.mu.Lock()
	defer x.mu.Unlock()
	if !x.rematching {
		x.matcher.Add(b)
	}
}

func (x *exchange) unbind(b *binding) {
	x.outgoing.Delete(idOf(b.Binding))
	b.target().incoming.Remove(b)
	x.mu.Lock()
	defer x.mu.Unlock()
	if !x.rematching {
		x.matcher.Remove(b)
	}
}

// rematch ends a change of kind, in one step for publishers.
func (x *exchange) rematch() {
	matcher, readsMessage := match.New[*binding](*x.def.Load())
	for _, b := range x.outgoing.All() {
		matcher.Add(b)
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	x.matcher, x.readsMessage, x.rematching = matcher, readsMessage, false
}

// bindings lists those that lead to x or from it.
func (x *exchange) bindings() []*binding {
	all := slices.Clone(x.incoming.Members())
	for _, b := range x.outgoing.All() {
		all = append(all, b)
	}
	return all
}

// checkPublishable refuses an exchange that is missing (nil) or internal.
func checkPublishable(x *exchange, name string) error {
	switch {
	case x == nil:
		return errs.Exchange(name, errs.ErrUndeclared)
	case x.def.Load().Internal:
		return errs.Exchange(name, fmt.Errorf("%w publish: %w", ErrInvalid, errs.ErrInternal))
	}
	return nil
}

// unrouted accounts for a message that reached no queue.
func (x *exchange) unrouted(key string, mandatory bool, log *logs.Log) error {
	x.unroutable.Add(1)
	if mandatory {
		return errs.Exchange(x.name, fmt.Errorf("%w for key %q", ErrUnroutable, key))
	}
	if !x.warned.Swap(true) {
		log.Logger().Warn("warren: dropped a message that reached no queue; further drops at this exchange are only counted",
			"exchange", x.name, "key", key)
	}
	return nil
}

// route is where a message goes under one version of the topology.
type route struct {
	// bare is for messages that have only an exchange and a key. It is allocated
	// apart, or each of them would keep the route alive.
	bare     *message.Envelope
	version  uint64
	exchange *exchange
	queues   []*queue
	one      [1]*queue // room for the usual case
	byKey    bool      // holds for every message with this exchange and key
	stored   bool      // some queue is
	direct   bool      // the typed API may put messages straight into the queues' inboxes
}

// isSimple reports whether r, which may be nil, is direct and leads to one queue.
func (r *route) isSimple() bool { return r != nil && r.direct && len(r.queues) == 1 }

// routeCache remembers recent routes without a lock, one to a slot.
type routeCache struct {
	seed  maphash.Seed
	slots [512]atomic.Pointer[route]
}

func (c *routeCache) slot(exchange, key string) *atomic.Pointer[route] {
	hash := maphash.String(c.seed, key)
	for i := range len(exchange) { // these are short, and a second call would cost more
		hash = hash*33 + uint64(exchange[i])
	}
	return &c.slots[hash%uint64(len(c.slots))]
}

// route returns nil if the exchange does not exist. env may be nil for a
// message that has nothing more than its exchange and key.
func (b *Broker) route(exchange, key string, env *message.Envelope) *route {
	version, slot := b.version.Load(), b.routes.slot(exchange, key)
	oneKey := env.Read().HasOneKey()
	if r := slot.Load(); r != nil && r.version == version && r.bare.Key == key && r.bare.Exchange == exchange && oneKey {
		return r
	}
	x := b.exchanges.Get(exchange)
	if x == nil {
		return nil
	}
	r := &route{bare: &message.Envelope{Exchange: exchange, Key: key}, version: version, exchange: x}
	w, _ := walks.Get().(*walk)
	w.run(b, x, cmp.Or(env, r.bare))
	r.queues, r.byKey = append(r.one[:0], w.queues.Members()...), oneKey && !w.readMessage
	w.reset()
	walks.Put(w)
	r.stored = b.journal != nil && anyStored(r.queues)
	r.direct = len(r.queues) > 0 && r.byKey && !r.stored && !x.def.Load().Internal
	if r.byKey {
		slot.Store(r)
	}
	return r
}

// path is route for a caller who wants to see each step.
func (b *Broker) path(env *message.Envelope) []bridge.Hop {
	w := walk{tracing: true}
	if x := b.exchanges.Get(env.Exchange); x != nil {
		w.run(b, x, env)
	}
	return w.hops
}

// walk takes one message through the exchanges, each at most once.
type walk struct {
	exchanges   compact.Set[*exchange]
	queues      compact.Set[*queue]
	matched     []*binding
	readMessage bool

	tracing bool
	hops    []bridge.Hop
}

var walks = sync.Pool{New: func() any { return new(walk) }}

func (w *walk) reset() {
	w.exchanges.Clear()
	w.queues.Clear()
	w.readMessage = false
}

func (w *walk) run(b *Broker, start *exchange, env *message.Envelope) {
	keys := []string{env.Key}
	if d := env.Read(); !d.HasOneKey() {
		keys = slices.Concat(keys, d.CC, d.BCC)
	}
	if start.name == "" {
		for _, key := range keys {
			q := b.queues.Get(key)
			w.note(bridge.Hop{Binding: spec.Binding{Key: key, Queue: key}, Missing: q == nil, Repeat: q != nil && !w.queues.Add(q)})
		}
		return
	}
	w.exchanges.Add(start)
	for i := 0; i < w.exchanges.Len(); i++ { //nolint:intrange // the set grows meanwhile
		if x := w.exchanges.Members()[i]; w.holds(b, x, env) || !w.followBindings(x, keys, env) {
			w.followAlternate(b, x)
		}
	}
}

func (w *walk) followBindings(x *exchange, keys []string, env *message.Envelope) (matched bool) {
	w.matched = w.matched[:0]
	x.mu.RLock()
	w.readMessage = w.readMessage || x.readsMessage
	for _, key := range keys {
		w.matched = x.matcher.Match(key, env, w.matched)
	}
	x.mu.RUnlock()
	for _, b := range w.matched {
		isNew := b.toQueue != nil && w.queues.Add(b.toQueue) || b.toExchange != nil && w.exchanges.Add(b.toExchange)
		if w.tracing {
			w.note(bridge.Hop{Binding: b.Binding, Repeat: !isNew})
		}
	}
	clear(w.matched)
	return len(w.matched) > 0
}

func (w *walk) followAlternate(b *Broker, x *exchange) {
	name := x.def.Load().AlternateInForce()
	hop := bridge.Hop{Binding: spec.Binding{Exchange: x.name, ToExchange: name}, Alternate: name != ""}
	if hop.Alternate {
		alternate := b.exchanges.Get(name)
		hop.Missing, hop.Repeat = alternate == nil, alternate != nil && !w.exchanges.Add(alternate)
	}
	w.note(hop)
}

func (w *walk) note(hop bridge.Hop) {
	if w.tracing {
		w.hops = append(w.hops, hop)
	}
}
