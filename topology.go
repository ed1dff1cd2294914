package warren

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

// Definition is an [Exchange], a [Queue] or a [Binding].
type Definition interface {
	// addTo checks the definition, wholly or by name only, and adds it to t.
	addTo(t *spec.Topology, nameOnly bool) error
}

// withTopology checks defs and passes them to use.
func (c *busCore) withTopology(ctx context.Context, defs []Definition, nameOnly bool, use func(context.Context, spec.Topology) error) error {
	if err := c.handlers.Err(); err != nil {
		return err
	}
	var t spec.Topology
	for i, def := range defs {
		if v := reflect.ValueOf(def); def == nil || v.Kind() == reflect.Pointer && v.IsNil() {
			return errs.BadArgument("definition", "number %d is nil", i+1)
		}
		if err := def.addTo(&t, nameOnly); err != nil {
			return err
		}
	}
	return use(ctx, t)
}

// Declare creates all of defs or none, in any order. Declaring the same thing
// again is fine; declaring it differently is [ErrConflict], naming the field.
func (b *Broker) Declare(ctx context.Context, defs ...Definition) error {
	return b.bus.withTopology(ctx, defs, false, b.declare)
}

func (b *Broker) declare(ctx context.Context, t spec.Topology) error {
	return b.commitTopology(ctx, func(c *change) error { return c.declare(t) })
}

// Delete removes exchanges and queues by name, and bindings. A queue's messages
// go with it. What is absent is no error.
func (b *Broker) Delete(ctx context.Context, defs ...Definition) error {
	return b.bus.withTopology(ctx, defs, true, b.delete)
}

func (b *Broker) delete(ctx context.Context, t spec.Topology) error {
	return b.commitTopology(ctx, func(c *change) error {
		c.delete(t)
		return nil
	})
}

// Update changes a queue's TTL, expiry, limits, DedupeFor and dead-letter route and keeps
// its messages, whose deadlines stay as they are. Its other fields must be as
// they were declared. A field that is as [Broker.Topology] shows it stays as it
// was declared, so what a policy added remains the policy's.
func (b *Broker) Update(ctx context.Context, q Queue) error {
	if err := q.view().CheckRules(); err != nil {
		return errs.Queue(q.Name, err)
	}
	return b.commitTopology(ctx, func(c *change) error {
		target := b.queues.Get(q.Name)
		if target == nil {
			return errs.Queue(q.Name, errs.ErrUndeclared)
		}
		def, err := target.def.Updated(q.view())
		if err == nil {
			c.reconfigure(target, def)
		}
		return err
	})
}

// Topology lists what is declared, built-in exchanges aside: exchanges, queues
// and then bindings, each by name. Subscribers' private queues are left out.
func (b *Broker) Topology() []Definition { return publicDefinitions(b.definitions()) }

// publicDefinitions leaves out subscribers' queues.
func publicDefinitions(t spec.Topology) []Definition {
	defs := make([]Definition, 0, len(t.Exchanges)+len(t.Queues)+len(t.Bindings))
	for _, x := range t.Exchanges {
		defs = append(defs, Exchange{x.Name, Kind(x.Kind), x.AlternateInForce(), x.Internal, x.AutoDelete, x.Transient})
	}
	for _, q := range t.Queues {
		if !strings.HasPrefix(q.Name, spec.PrivatePrefix) {
			defs = append(defs, queueOf(q.View()))
		}
	}
	for _, bound := range t.Bindings {
		if !strings.HasPrefix(bound.Queue, spec.PrivatePrefix) {
			bound.Args, _ = message.CopyValue(bound.Args).(map[string]any)
			defs = append(defs, Binding(bound))
		}
	}
	return defs
}

func (b *Broker) definitions() spec.Topology {
	b.topology.Lock()
	t := b.listDefinitions()
	b.topology.Unlock()
	return sortedByName(t)
}

// listDefinitions is called under the topology's lock.
func (b *Broker) listDefinitions() (t spec.Topology) {
	for x := range b.exchanges.All {
		if !spec.IsBuiltIn(x.name) {
			t.Exchanges = append(t.Exchanges, *x.def.Load())
		}
		for _, bound := range x.outgoing.All() {
			t.Bindings = append(t.Bindings, bound.Binding)
		}
	}
	for q := range b.queues.All {
		t.Queues = append(t.Queues, q.def)
	}
	return t
}

func sortedByName(t spec.Topology) spec.Topology {
	slices.SortFunc(t.Exchanges, func(a, b spec.Exchange) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(t.Queues, func(a, b spec.Queue) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(t.Bindings, func(a, b spec.Binding) int {
		order := cmp.Or(cmp.Compare(a.Exchange, b.Exchange), cmp.Compare(a.ToExchange, b.ToExchange), cmp.Compare(a.Queue, b.Queue), cmp.Compare(a.Key, b.Key))
		if order != 0 {
			return order
		}
		return cmp.Compare(idOf(a).args, idOf(b).args)
	})
	return t
}

// change is one change to the topology: one hold of its lock, and one commit. As
// a [spec.Declared] it tells what there is.
type change struct {
	broker *Broker
	after  afterUnlock

	keepUnbound  bool // AutoDelete exchanges stay
	changed      bool // so routes are out of date
	reconfigured bool // some queue's rules changed
}

func (b *Broker) changeTopology(apply func(*change) error) error {
	c := change{broker: b}
	defer c.after.run()
	b.topology.Lock()
	defer b.topology.Unlock()
	err := b.bus.handlers.Err()
	if err != nil {
		return err
	}
	b.journal.Atomically(func() { err = apply(&c) })
	if c.changed {
		b.version.Add(1)
		for _, q := range b.stranded.TakeAll() {
			c.after.do(b, func(after *afterUnlock) { q.deadLetters.topologyChanged(c.reconfigured, after) })
		}
	}
	return err
}

// commitTopology is changeTopology for a caller who waits for the store.
func (b *Broker) commitTopology(ctx context.Context, apply func(*change) error) error {
	if err := cmp.Or(b.bus.usable(ctx), b.journal.Err()); err != nil {
		return err
	}
	if err := b.changeTopology(apply); err != nil {
		return err
	}
	return b.journal.Pending().Wait(ctx)
}

func (c *change) Exchange(name string) (spec.Exchange, bool) {
	if x := c.broker.exchanges.Get(name); x != nil {
		return *x.def.Load(), true
	}
	return spec.Exchange{}, false
}

func (c *change) Queue(name string) (spec.Queue, bool) {
	if q := c.broker.queues.Get(name); q != nil {
		return q.def, true
	}
	return spec.Queue{}, false
}

// declare checks all of t before it adds any of it.
func (c *change) declare(t spec.Topology) error {
	if err := t.Check(c); err != nil {
		return err
	}
	c.add(t)
	return nil
}

// add adds what is missing of t.
func (c *change) add(t spec.Topology) {
	b := c.broker
	added := make(map[string]*exchange, len(t.Exchanges))
	find := func(name string) *exchange { return cmp.Or(b.exchanges.Get(name), added[name]) }
	for _, def := range t.Exchanges {
		if find(def.Name) == nil {
			added[def.Name] = c.newExchange(def)
		}
	}
	for _, def := range t.Queues {
		c.addOrRenew(def)
	}
	for _, def := range t.Bindings {
		c.bind(newBinding(def, find, b.queues.Get))
	}
	// Publishers see a new exchange only now that it has its bindings.
	for name, x := range added {
		b.exchanges.Put(name, x)
		c.changed = true
	}
}

func (c *change) newExchange(def spec.Exchange) *exchange {
	if p := c.broker.policies; p != nil {
		def.PolicyAlternate = p.Alternate(def)
	}
	x := newExchange(def)
	if x.durable {
		x.storeKey = c.broker.journal.PutDefinition(&journal.Definition{Exchange: &def})
	}
	return x
}

func (c *change) withPolicy(def spec.Queue) spec.Queue {
	if p := c.broker.policies; p != nil {
		def.Policy = p.Queue(def)
	}
	return def
}

func (c *change) addOrRenew(def spec.Queue) {
	b := c.broker
	q := b.queues.Get(def.Name)
	isNew := q == nil
	if isNew {
		q = newQueue(b, c.withPolicy(def))
	}
	q.lock()
	defer q.unlock(&c.after)
	q.expiry.renew()
	if isNew {
		q.draining = b.draining
		q.store.putDefinition()
		b.queues.Put(q.name, q)
		c.changed = true
	}
}

func (c *change) bind(b *binding) {
	if b.from.outgoing.Get(idOf(b.Binding)) != nil {
		return
	}
	c.storeBinding(b)
	b.from.bind(b)
	c.changed = true
}

// storeBinding has the store hold b if it holds both its ends, and otherwise not.
func (c *change) storeBinding(b *binding) {
	if !b.from.durable || !b.target().durable {
		c.broker.journal.RemoveDefinition(b.storeKey)
		b.storeKey = 0
	} else if b.storeKey == 0 {
		b.storeKey = c.broker.journal.PutDefinition(&journal.Definition{Binding: &b.Binding})
	}
}

// applyPolicies puts the broker's policies in force for what is there already.
func (c *change) applyPolicies() {
	b := c.broker
	for x := range b.exchanges.All {
		def := *x.def.Load()
		alternate := b.policies.Alternate(def)
		if alternate == def.PolicyAlternate || x == b.defaultExchange {
			continue
		}
		def.PolicyAlternate, c.changed = alternate, true
		x.def.Store(&def)
		if x.storeKey != 0 {
			b.journal.PutDefinition(&journal.Definition{Key: x.storeKey, Exchange: &def})
		}
	}
	for q := range b.queues.All {
		if def := c.withPolicy(q.def); def.Policy != q.def.Policy {
			c.reconfigure(q, def)
		}
	}
}

func (c *change) reconfigure(q *queue, def spec.Queue) {
	q.lock()
	defer q.unlock(&c.after)
	q.inbox.seal()
	q.configure(def)
	q.store.putDefinition()
	c.changed, c.reconfigured = true, true
}

func (c *change) delete(t spec.Topology) {
	b := c.broker
	for _, def := range t.Bindings {
		if x := b.exchanges.Get(def.Exchange); x != nil && x.outgoing.Get(idOf(def)) != nil {
			c.unbind(x.outgoing.Get(idOf(def)))
		}
	}
	for _, def := range t.Queues {
		if q := b.queues.Get(def.Name); q != nil {
			c.removeQueue(q, func() error { return deleted(q) })
		}
	}
	for _, def := range t.Exchanges {
		if x := b.exchanges.Get(def.Name); x != nil {
			c.removeExchange(x)
		}
	}
}

func (c *change) unbind(b *binding) {
	x := b.from
	if x.outgoing.Get(idOf(b.Binding)) != b {
		return // it went with an AutoDelete exchange
	}
	x.unbind(b)
	c.broker.journal.RemoveDefinition(b.storeKey)
	c.changed = true
	if x.outgoing.Len() == 0 && x.def.Load().AutoDelete && !c.keepUnbound {
		c.removeExchange(x)
	}
}

func (c *change) removeExchange(x *exchange) {
	if spec.IsBuiltIn(x.name) || c.broker.exchanges.Get(x.name) != x {
		return
	}
	c.broker.exchanges.Delete(x.name)
	c.changed = true
	for _, b := range x.bindings() {
		c.unbind(b)
	}
	c.broker.journal.RemoveDefinition(x.storeKey)
}

func deleted(q *queue) error {
	return errs.Queue(q.name, fmt.Errorf("%w: it was deleted", ErrNotFound))
}

// removeQueue takes q out of the topology, unless why returns nil. That runs under
// the queue's lock, and gives the error for the queue's users. The messages go
// later, so that a long backlog does not hold the topology's lock.
func (c *change) removeQueue(q *queue, why func() error) {
	b := c.broker
	q.lock()
	var gone error
	if q.gone == nil {
		gone = why()
	}
	if gone == nil {
		q.unlock(&c.after)
		return
	}
	b.queues.Delete(q.name)
	c.changed = true
	q.shut(gone)
	if q.expiry.expired {
		b.expired.Add(q)
		q.store.putDefinition()
	} else {
		q.store.removeDefinition()
	}
	q.after.do(b, func(after *afterUnlock) {
		q.lock()
		defer q.unlock(after)
		var stored removal
		if q.isDeleted() {
			_, stored = q.purge("deleted with its queue")
		}
		if done := q.dedupe.dropAll(); q.store.isOn() {
			stored.rows = append(stored.rows, done...)
			q.store.removeAll(stored)
		}
	})
	q.unlock(&c.after)
	for _, bound := range slices.Clone(q.incoming.Members()) {
		c.unbind(bound)
	}
}

// deleteIfUnused follows the departure of an AutoDelete queue's consumer.
func (b *Broker) deleteIfUnused(q *queue) {
	_ = b.changeTopology(func(c *change) error {
		c.removeQueue(q, func() error {
			if q.consumers.count() > 0 || !q.rules.AutoDelete {
				return nil
			}
			q.warnOfLoss("warren: a queue went with its last consumer, and lost messages")
			return deleted(q)
		})
		return nil
	})
}
