package rabbitmq

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/spec"
)

// registry is what a bus has declared and not deleted.
type registry struct {
	mu         sync.Mutex
	exchanges  map[string]spec.Exchange
	queues     map[string]spec.Queue // as withSafeDefaults made them
	bindings   map[string]spec.Binding
	from, into bindingIndex
	refusing   map[target]bool // worked out on demand, after each change
}

// bindingIndex has the IDs of the bindings that have one end at each target.
type bindingIndex map[target]map[string]struct{}

func (e bindingIndex) add(at target, id string) {
	if e[at] == nil {
		e[at] = map[string]struct{}{}
	}
	e[at][id] = struct{}{}
}

func (e bindingIndex) remove(at target, id string) {
	delete(e[at], id)
	if len(e[at]) == 0 {
		delete(e, at)
	}
}

// bindingID tells arguments apart as RabbitMQ does, to which 1 is not "1".
func bindingID(b spec.Binding) string {
	return fmt.Sprintf("%q %q %q %q %#v", b.Exchange, b.Key, b.Queue, b.ToExchange, amqpmap.Table(b.Args))
}

func (r *registry) add(t spec.Topology) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.refusing = nil
	if r.queues == nil {
		r.exchanges, r.queues, r.bindings = map[string]spec.Exchange{}, map[string]spec.Queue{}, map[string]spec.Binding{}
		r.from, r.into = bindingIndex{}, bindingIndex{}
	}
	for _, x := range t.Exchanges {
		r.exchanges[x.Name] = x
	}
	for _, q := range t.Queues {
		r.queues[q.Name] = q
	}
	for _, b := range t.Bindings {
		id := bindingID(b)
		r.bindings[id] = b
		r.from.add(target{exchange: b.Exchange}, id)
		r.into.add(target{b.Queue, b.ToExchange}, id)
	}
}

func (r *registry) remove(t spec.Topology) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.refusing = nil
	for _, b := range t.Bindings {
		r.unbind(bindingID(b))
	}
	for _, x := range t.Exchanges {
		r.forget(target{exchange: x.Name})
	}
	for _, q := range t.Queues {
		r.forget(target{queue: q.Name})
	}
}

func (r *registry) forget(gone target) {
	delete(r.exchanges, gone.exchange)
	delete(r.queues, gone.queue)
	for id := range r.from[gone] {
		r.unbind(id)
	}
	for id := range r.into[gone] {
		r.unbind(id)
	}
}

// unbind also forgets an AutoDelete exchange that loses its last binding.
func (r *registry) unbind(id string) {
	b, known := r.bindings[id]
	if !known {
		return
	}
	source := target{exchange: b.Exchange}
	delete(r.bindings, id)
	r.from.remove(source, id)
	r.into.remove(target{b.Queue, b.ToExchange}, id)
	if r.from[source] == nil && r.exchanges[b.Exchange].AutoDelete {
		r.forget(source)
	}
}

func (r *registry) removeQueue(name string) {
	r.remove(spec.Topology{Queues: []spec.Queue{{Name: name}}})
}

func (r *registry) all() spec.Topology {
	r.mu.Lock()
	defer r.mu.Unlock()
	return spec.Topology{
		Exchanges: slices.Collect(maps.Values(r.exchanges)),
		Queues:    slices.Collect(maps.Values(r.queues)),
		Bindings:  slices.Collect(maps.Values(r.bindings)),
	}
}

func (r *registry) queue(name string) (spec.Queue, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	q, declared := r.queues[name]
	return q, declared
}

func (r *registry) isInternal(exchange string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.exchanges[exchange].Internal
}

// leadsToRefusal reports whether exchange is known to route to a queue that
// refuses messages when it is full.
func (r *registry) leadsToRefusal(exchange string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.refusing == nil {
		r.findRefusing()
	}
	return r.refusing[target{exchange: exchange}]
}

// findRefusing follows bindings and alternates backwards from each such queue.
func (r *registry) findRefusing() {
	alternateOf := map[target][]string{}
	for _, x := range r.exchanges {
		to := target{exchange: x.Alternate}
		alternateOf[to] = append(alternateOf[to], x.Name)
	}
	r.refusing = map[target]bool{}
	var mark func(target)
	mark = func(to target) {
		if !r.refusing[to] {
			r.refusing[to] = true
			for id := range r.into[to] {
				mark(target{exchange: r.bindings[id].Exchange})
			}
			for _, exchange := range alternateOf[to] {
				mark(target{exchange: exchange})
			}
		}
	}
	for _, q := range r.queues {
		if refusesWhenFull(q) {
			mark(target{queue: q.Name})
		}
	}
}
