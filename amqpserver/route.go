package amqpserver

import (
	"cmp"
	"maps"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/message"
)

// router finds a message's queues ahead of sending it, for transactions and
// delayed exchanges. Other publishes are routed by the broker as they are sent.
type router struct {
	engine   bridge.Server
	envelope message.Envelope
	// stopAtDelayed makes a delayed exchange match nothing, as the plugin does while it holds a message.
	stopAtDelayed bool

	hops    map[string][]bridge.Hop // by the exchange that they leave
	visited map[destination]bool

	queues  []string
	delayed []string // the exchanges where it stopped
}

type destination struct{ exchange, queue string }

// route follows env from an exchange, which need not be the one that it was published to.
func route(engine bridge.Server, from string, env *message.Envelope, stopAtDelayed bool) (queues, delayed []string) {
	r := router{engine: engine, envelope: *env, stopAtDelayed: stopAtDelayed, hops: map[string][]bridge.Hop{}, visited: map[destination]bool{}}
	r.visitExchange(from)
	return r.queues, r.delayed
}

func (r *router) firstVisit(d destination) bool {
	seen := r.visited[d]
	r.visited[d] = true
	return !seen
}

func (r *router) visitExchange(name string) {
	if !r.firstVisit(destination{exchange: name}) {
		return
	}
	if x, _ := r.engine.Exchange(name); x.Delayed && r.stopAtDelayed {
		r.delayed = append(r.delayed, name)
		if alternate := cmp.Or(x.Alternate, x.PolicyAlternate); alternate != "" {
			r.visitExchange(alternate)
		}
		return
	}
	for _, hop := range r.hopsFrom(name) {
		switch {
		case hop.Missing:
		case hop.ToExchange != "":
			r.visitExchange(hop.ToExchange)
		case hop.Queue != "" && r.firstVisit(destination{queue: hop.Queue}):
			r.queues = append(r.queues, hop.Queue)
		}
	}
}

// hopsFrom keeps the rest of the path too, so that a chain of exchanges is matched once.
func (r *router) hopsFrom(exchange string) []bridge.Hop {
	if r.hops[exchange] == nil {
		r.envelope.Exchange = exchange
		found := map[string][]bridge.Hop{}
		for _, hop := range r.engine.Path(&r.envelope) {
			found[hop.Exchange] = append(found[hop.Exchange], hop)
		}
		maps.Copy(r.hops, found)
	}
	return r.hops[exchange]
}
