package warren

import (
	"context"
	"fmt"
	"slices"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/spec"
)

// Apply makes the broker match defs, all or nothing, and loses no message: call it
// at each start, and a release can change its topology. It declares what is missing
// and changes what differs, priorities and alternates too. Of the bindings that lead
// to a listed queue, it removes those that are not listed.
//
// It deletes no queue or exchange. leftover has the durable ones that defs leaves
// out, their bindings, and unlisted bindings to a listed exchange, for you to log or
// to [Broker.Delete].
//
// On disk, changing whether a queue is Transient is [ErrConflict].
func (b *Broker) Apply(ctx context.Context, defs ...Definition) (leftover []Definition, err error) {
	err = b.bus.withTopology(ctx, defs, false, func(ctx context.Context, t spec.Topology) error {
		b.applying.Add(1)
		defer b.applying.Add(-1)
		return b.commitTopology(ctx, func(c *change) error {
			p, err := newPlan(c, t)
			if err == nil {
				p.carryOut()
				leftover = p.leftover()
			}
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return leftover, nil
}

// plan is an Apply that has been checked. As a [spec.Declared] it tells what there will be.
type plan struct {
	*change
	want      spec.Topology
	exchanges map[string]spec.Exchange // the listed ones
	queues    map[string]spec.Queue
	bindings  map[listedBinding]bool
}

type listedBinding struct {
	exchange string
	bindingID
}

func (p *plan) lists(b spec.Binding) bool { return p.bindings[listedBinding{b.Exchange, idOf(b)}] }

// drops reports whether a binding that is there has to go.
func (p *plan) drops(b spec.Binding) bool {
	_, listed := p.queues[b.Queue]
	return listed && !p.lists(b)
}

func (p *plan) Exchange(name string) (spec.Exchange, bool) {
	if def, listed := p.exchanges[name]; listed {
		return def, true
	}
	return p.change.Exchange(name)
}

func (p *plan) Queue(name string) (spec.Queue, bool) {
	if def, listed := p.queues[name]; listed {
		return def, true
	}
	return p.change.Queue(name)
}

func newPlan(c *change, t spec.Topology) (*plan, error) {
	p := &plan{c, t, make(map[string]spec.Exchange), make(map[string]spec.Queue), make(map[listedBinding]bool)}
	for _, def := range t.Bindings {
		p.bindings[listedBinding{def.Exchange, idOf(def)}] = true
	}
	// Backwards, so that of two with one name the second is the conflict.
	for _, def := range slices.Backward(t.Queues) {
		if have, found := c.Queue(def.Name); found {
			if c.broker.journal != nil && have.View().Transient != def.Transient {
				return nil, errs.Queue(def.Name, fmt.Errorf("%w: on disk, Transient cannot change; use the same value or another name", ErrConflict))
			}
			def = have.Applied(def.View())
		}
		p.queues[def.Name] = def
	}
	for _, def := range slices.Backward(t.Exchanges) {
		if have, found := c.Exchange(def.Name); found {
			def = have.Applied(def)
		}
		p.exchanges[def.Name] = def
	}
	t.Bindings = slices.Clip(t.Bindings)
	for name := range p.exchanges { // those that stay must suit a new kind
		if x := c.broker.exchanges.Get(name); x != nil {
			for _, bound := range x.outgoing.All() {
				if !p.drops(bound.Binding) {
					t.Bindings = append(t.Bindings, bound.Binding)
				}
			}
		}
	}
	return p, t.Check(p)
}

// carryOut adds, then changes, and removes last, so that a message which both
// topologies route has a way at each step.
func (p *plan) carryOut() {
	b := p.broker
	var changed []*exchange
	var reconfigured []*queue
	for name, def := range p.exchanges {
		if x := b.exchanges.Get(name); x != nil && x.def.Load().Conflict(def) != nil {
			x.rematching, changed = def.Kind != x.def.Load().Kind, append(changed, x)
		}
	}
	for name, def := range p.queues {
		if q := b.queues.Get(name); q != nil && (def.Rules != q.def.Rules || def.View() != q.def.View()) {
			reconfigured = append(reconfigured, q)
		}
	}
	p.add(p.want)
	for _, q := range reconfigured {
		def := p.queues[q.name]
		q.durable = !def.View().Transient
		p.reconfigure(q, def)
	}
	p.keepUnbound = true
	for _, x := range changed {
		if p.redefine(x, p.exchanges[x.name]); x.rematching {
			p.unbindDropped(slices.DeleteFunc(x.bindings(), func(b *binding) bool { return b.from != x }))
			x.rematch()
		}
	}
	for name := range p.queues {
		p.unbindDropped(b.queues.Get(name).incoming.Members())
	}
}

func (p *plan) unbindDropped(bindings []*binding) {
	for _, bound := range slices.Clone(bindings) {
		if p.drops(bound.Binding) {
			p.unbind(bound)
		}
	}
}

// redefine changes an exchange. If it becomes durable or transient, so do its bindings.
func (p *plan) redefine(x *exchange, def spec.Exchange) {
	store := p.broker.journal
	x.def.Store(&def)
	p.changed = true
	if x.durable = !def.Transient; x.durable {
		x.storeKey = store.PutDefinition(&journal.Definition{Key: x.storeKey, Exchange: &def})
	} else {
		store.RemoveDefinition(x.storeKey)
		x.storeKey = 0
	}
	for _, bound := range x.bindings() {
		p.storeBinding(bound)
	}
}

func (p *plan) leftover() (defs []Definition) {
	exchanges, queues := make(map[string]bool), make(map[string]bool)
	for _, def := range publicDefinitions(sortedByName(p.broker.listDefinitions())) {
		var left bool
		switch def := def.(type) {
		case Exchange:
			_, listed := p.exchanges[def.Name]
			left = !listed && !def.Transient
			exchanges[def.Name] = left
		case Queue:
			_, listed := p.queues[def.Name]
			left = !listed && !def.Transient && def.Name != spec.DelayQueue
			queues[def.Name] = left
		case Binding:
			_, toListed := p.exchanges[def.ToExchange]
			left = !p.lists(spec.Binding(def)) && (toListed || exchanges[def.Exchange] || exchanges[def.ToExchange] || queues[def.Queue])
		}
		if left {
			defs = append(defs, def)
		}
	}
	return defs
}
