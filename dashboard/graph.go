package dashboard

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/spec"
)

// graph is the topology with its counts: every way that a message can take.
type graph struct {
	exchanges, queues []*node // those that exist, by name
	byID              map[nodeID]*node
	size              int  // nodes and bindings
	readsMessages     bool // some exchange routes by more than the key
}

type nodeID struct {
	name    string
	isQueue bool
}

func queueID(name string) nodeID    { return nodeID{name, true} }
func exchangeID(name string) nodeID { return nodeID{name, false} }

type node struct {
	nodeID
	in, out []*edge
	missing bool // a route leads to it, but it is not declared
	living  bool // a message can get here without dying first

	kind      string // of an exchange
	published warren.ExchangeStats
	stats     warren.QueueStats
	parked    int // dead letters that have nowhere to go; stats.Delayed leaves them out
}

// edgeKind is also the edge's class in the style sheet.
type edgeKind string

const (
	bindingEdge   edgeKind = "binding"
	alternateEdge edgeKind = "alternate"
	deadEdge      edgeKind = "dead"
)

// edge stands for every route of one kind between two nodes.
type edge struct {
	from, to *node
	kind     edgeKind
	routes   []*spec.Binding // of a route that is no binding, only the key
}

func (e *edge) parallel(other *edge) bool {
	return e.from == other.from && e.to == other.to && e.kind == other.kind
}

func newGraph(engine bridge.Inspector, stats warren.Stats) *graph {
	t := engine.Topology()
	g := &graph{byID: make(map[nodeID]*node, len(t.Queues)+len(stats.Exchanges))}
	var exchanges []spec.Exchange
	for _, name := range slices.Sorted(maps.Keys(stats.Exchanges)) { // Topology leaves out the built-in ones
		if x, ok := engine.Exchange(name); ok {
			n := &node{nodeID: exchangeID(name), kind: x.Kind, published: stats.Exchanges[name]}
			g.byID[n.nodeID], g.exchanges, exchanges = n, append(g.exchanges, n), append(exchanges, x)
		}
	}
	for i := range t.Queues {
		name := t.Queues[i].Name
		n := &node{nodeID: queueID(name), stats: stats.Queues[name]}
		if n.stats.Delayed > 0 {
			n.parked = min(n.stats.Delayed, engine.Parked(name))
			n.stats.Delayed -= n.parked
		}
		g.byID[n.nodeID], g.queues = n, append(g.queues, n)
	}
	for i, b := range t.Bindings {
		g.connect(exchangeID(b.Exchange), targetOf(b), bindingEdge, &t.Bindings[i])
	}
	keyless := new(spec.Binding)
	for _, x := range exchanges {
		if x.Kind == string(warren.Headers) || x.HashHeader+x.HashProperty != "" {
			g.readsMessages = g.readsMessages || len(g.byID[exchangeID(x.Name)].out) > 0
		}
		if alternate := cmp.Or(x.Alternate, x.PolicyAlternate); alternate != "" {
			g.connect(exchangeID(x.Name), exchangeID(alternate), alternateEdge, keyless)
		}
	}
	for i := range t.Queues {
		from, rules := queueID(t.Queues[i].Name), t.Queues[i].Effective()
		switch exchange, key := rules.DeadLetterExchange, rules.DeadLetterKey; {
		case !exchange.Set:
		case exchange.Value == "" && key.Set:
			g.connect(from, queueID(key.Value), deadEdge, keyless)
		default:
			g.connect(from, exchangeID(exchange.Value), deadEdge, &spec.Binding{Key: key.Value})
		}
	}
	g.size = len(g.byID) + len(t.Bindings)
	g.markLiving()
	return g
}

func targetOf(b spec.Binding) nodeID {
	if b.Queue != "" {
		return queueID(b.Queue)
	}
	return exchangeID(b.ToExchange)
}

func bindingLabel(b *spec.Binding) string {
	var words []string
	if b.Key != "" {
		words = append(words, spell(b.Key))
	}
	for _, name := range slices.Sorted(maps.Keys(b.Args)) {
		if value := valueInWords(b.Args[name]); name != "x-match" || value != "all" {
			words = append(words, spell(name)+"="+spell(value))
		}
	}
	return strings.Join(words, " ")
}

// connect relies on the bindings between two nodes coming one after another.
func (g *graph) connect(fromID, toID nodeID, kind edgeKind, route *spec.Binding) {
	from, to := g.nodeFor(fromID), g.nodeFor(toID)
	if n := len(from.out); n == 0 || from.out[n-1].to != to || from.out[n-1].kind != kind {
		e := &edge{from: from, to: to, kind: kind}
		from.out, to.in = append(from.out, e), append(to.in, e)
	}
	e := from.out[len(from.out)-1]
	e.routes = append(e.routes, route)
}

func (g *graph) nodeFor(id nodeID) *node {
	if g.byID[id] == nil {
		g.byID[id] = &node{nodeID: id, missing: true}
	}
	return g.byID[id]
}

func (g *graph) markLiving() {
	var reached []*node
	for _, n := range slices.Concat(g.exchanges, g.queues) {
		if n.isEntrance() {
			n.living, reached = true, append(reached, n)
		}
	}
	for i := 0; i < len(reached); i++ {
		for _, e := range reached[i].out {
			if e.kind != deadEdge && !e.to.living {
				e.to.living, reached = true, append(reached, e.to)
			}
		}
	}
}

// find returns a node that is declared, or nil.
func (g *graph) find(id nodeID) *node {
	if n := g.byID[id]; n != nil && !n.missing {
		return n
	}
	return nil
}

func (n *node) isEntrance() bool { return len(n.in) == 0 || n.published.Published > 0 }

func (n *node) waiting() int { return n.stats.Ready + n.stats.Delayed + n.parked }

func (n *node) died() uint64 { return died(n.stats) + uint64(n.parked) }

// keepsDeadLetters reports whether n is where dead letters come to rest, and
// not a stop on a retry loop or the end of a delay.
func (n *node) keepsDeadLetters() bool {
	return n.isQueue && !n.living && len(n.out) == 0 && n.stats.Consumers == 0
}

// isDeadEnd reports whether no message that is sent to n can reach a queue.
func (n *node) isDeadEnd() bool { return n.missing || !n.isQueue && n.name != "" && len(n.out) == 0 }

// unused reports whether n is a built-in exchange that nobody would miss.
func (n *node) unused() bool {
	return !n.isQueue && len(n.in)+len(n.out) == 0 &&
		(n.name == "" || strings.HasPrefix(n.name, "amq.")) && n.published.Unroutable == 0
}

func (id nodeID) label() string {
	if id == exchangeID("") {
		return defaultExchange
	}
	return spell(id.name)
}

func (id nodeID) link() string {
	switch {
	case id.isQueue:
		return queueLink(id.name)
	case id.name == "":
		return "?exchange=" + defaultExchange
	}
	return link("", "exchange", id.name)
}

// fields name the node in a link.
func (id nodeID) fields() []string {
	if id.isQueue {
		return []string{"queue", id.name}
	}
	return []string{"exchange", id.name}
}

// inUse returns a new slice of the nodes that are worth drawing.
func (g *graph) inUse() []*node {
	return slices.DeleteFunc(slices.Concat(g.exchanges, g.queues), (*node).unused)
}
