package warren

import (
	"cmp"
	"fmt"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/internal/seam"
)

type exchange struct {
	node
	name         string
	spec         atomic.Pointer[seam.Exchange]
	readsMessage bool
	outgoing     compact.Map[bindingID, *binding] // under the topology lock

	mu      sync.RWMutex
	matcher matcher // nil for the default exchange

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
	seam.Binding
	from     *exchange
	toQueue  *queue
	onward   *exchange
	storeKey uint64
}

// bindingID tells the bindings of one exchange apart.
type bindingID struct {
	key, queue, toExchange string
	args                   composite
}

func idOf(b seam.Binding) bindingID {
	id := bindingID{key: b.Key, queue: b.Queue, toExchange: b.ToExchange}
	if len(b.Args) > 0 {
		id.args, _ = comparableValue(b.Args).(composite)
	}
	return id
}

func (b *binding) target() *node {
	if b.toQueue != nil {
		return &b.toQueue.node
	}
	return &b.onward.node
}

var builtInExchanges = map[string]Kind{
	"": Direct, "amq.direct": Direct, "amq.fanout": Fanout, "amq.topic": Topic, "amq.headers": Headers, "amq.match": Headers,
}

func newExchange(spec seam.Exchange) *exchange {
	x := &exchange{name: spec.Name, node: node{durable: !spec.Transient}}
	x.spec.Store(&spec)
	if spec.Name != "" {
		x.matcher, x.readsMessage = kinds[Kind(spec.Kind)].matcher(spec)
	}
	return x
}

func (x *exchange) bind(b *binding) {
	x.outgoing.Put(idOf(b.Binding), b)
	b.target().incoming.Add(b)
	x.mu.Lock()
	defer x.mu.Unlock()
	x.matcher.add(b)
}

func (x *exchange) unbind(b *binding) {
	x.outgoing.Delete(idOf(b.Binding))
	b.target().incoming.Remove(b)
	x.mu.Lock()
	defer x.mu.Unlock()
	x.matcher.remove(b)
}

// route is where a message goes under one version of the topology.
type route struct {
	// bare is for messages that have only an exchange and a key. It is allocated
	// apart, or each of them would keep the route alive.
	bare     *seam.Envelope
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
func (b *Broker) route(exchange, key string, env *seam.Envelope) *route {
	version, slot := b.version.Load(), b.routes.slot(exchange, key)
	oneKey := env.Read().HasOneKey()
	if r := slot.Load(); r != nil && r.version == version && r.bare.Key == key && r.bare.Exchange == exchange && oneKey {
		return r
	}
	x := b.exchanges.get(exchange)
	if x == nil {
		return nil
	}
	r := &route{bare: &seam.Envelope{Exchange: exchange, Key: key}, version: version, exchange: x}
	w, _ := walks.Get().(*walk)
	w.run(b, x, cmp.Or(env, r.bare))
	r.queues, r.byKey = append(r.one[:0], w.queues.Members()...), oneKey && !w.readMessage
	w.reset()
	walks.Put(w)
	r.stored = b.journal != nil && anyStored(r.queues)
	r.direct = len(r.queues) > 0 && r.byKey && !r.stored && !x.spec.Load().Internal
	if r.byKey {
		slot.Store(r)
	}
	return r
}

var nowhere = route{byKey: true}

func (b *Broker) routeOrNowhere(exchange, key string, env *seam.Envelope) *route {
	return cmp.Or(b.route(exchange, key, env), &nowhere)
}

// walk takes one message through the exchanges, each at most once.
type walk struct {
	exchanges   compact.Set[*exchange]
	queues      compact.Set[*queue]
	matched     []*binding
	readMessage bool

	tracing bool
	hops    []seam.Hop
}

var walks = sync.Pool{New: func() any { return new(walk) }}

func (w *walk) reset() {
	w.exchanges.Clear()
	w.queues.Clear()
	w.readMessage = false
}

func (w *walk) run(b *Broker, start *exchange, env *seam.Envelope) {
	keys := []string{env.Key}
	if d := env.Read(); !d.HasOneKey() {
		keys = slices.Concat(keys, d.CC, d.BCC)
	}
	if start.matcher == nil {
		for _, key := range keys {
			q := b.queues.get(key)
			w.note(seam.Hop{Binding: seam.Binding{Key: key, Queue: key}, Missing: q == nil, Repeat: q != nil && !w.queues.Add(q)})
		}
		return
	}
	w.exchanges.Add(start)
	for i := 0; i < w.exchanges.Len(); i++ { //nolint:intrange // the set grows meanwhile
		if x := w.exchanges.Members()[i]; !w.followBindings(x, keys, env) {
			w.followAlternate(b, x)
		}
	}
}

func (w *walk) followBindings(x *exchange, keys []string, env *seam.Envelope) (matched bool) {
	w.readMessage = w.readMessage || x.readsMessage
	w.matched = w.matched[:0]
	x.mu.RLock()
	for _, key := range keys {
		w.matched = x.matcher.match(key, env, w.matched)
	}
	x.mu.RUnlock()
	for _, b := range w.matched {
		isNew := b.toQueue != nil && w.queues.Add(b.toQueue) || b.onward != nil && w.exchanges.Add(b.onward)
		if w.tracing {
			w.note(seam.Hop{Binding: b.Binding, Repeat: !isNew})
		}
	}
	clear(w.matched)
	return len(w.matched) > 0
}

func (w *walk) followAlternate(b *Broker, x *exchange) {
	hop := seam.Hop{Binding: seam.Binding{Exchange: x.name, ToExchange: publicExchange(*x.spec.Load()).Alternate}}
	if hop.Alternate = hop.ToExchange != ""; hop.Alternate {
		alternate := b.exchanges.get(hop.ToExchange)
		hop.Missing, hop.Repeat = alternate == nil, alternate != nil && !w.exchanges.Add(alternate)
	}
	w.note(hop)
}

func (w *walk) note(hop seam.Hop) {
	if w.tracing {
		w.hops = append(w.hops, hop)
	}
}

// unrouted accounts for a message that reached no queue.
func (b *Broker) unrouted(x *exchange, key string, mandatory bool) error {
	x.unroutable.Add(1)
	if mandatory {
		return exchangeError(x.name, fmt.Errorf("%w for key %q", ErrUnroutable, key))
	}
	if !x.warned.Swap(true) {
		b.host.Logger().Warn("warren: dropped a message that reached no queue; further drops at this exchange are only counted",
			"exchange", x.name, "key", key)
	}
	return nil
}
