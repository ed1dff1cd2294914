package warren

import (
	"cmp"
	"context"
	"time"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
	"github.com/warren/warren/internal/wheel"
)

func init() { bridge.Root = accessor{} }

// accessor implements [bridge.Accessor]. Its callers are warren's own adapters,
// so an argument of the wrong type is a bug and panics.
type accessor struct{}

func adapterOf(broker any) adapter {
	b := broker.(*Broker)
	return adapter{&b.bus, b}
}

func (accessor) Server(broker any) bridge.Server       { return adapterOf(broker) }
func (accessor) Admin(broker any) bridge.Admin         { return adapterOf(broker) }
func (accessor) Inspector(broker any) bridge.Inspector { return adapterOf(broker) }
func (accessor) Simulator(broker any) bridge.Simulator { return adapterOf(broker) }

func (accessor) Open(store journal.Store, options any) (any, error) {
	return openStored(store, options.([]Option))
}

func (accessor) Store(broker any) journal.Store { return broker.(*Broker).journal.Store() }

func (accessor) Connect(options any, dial func(bridge.Host) (bridge.Remote, error)) (any, error) {
	return dialRemote(options.([]Option), dial)
}

func (accessor) Option(x bridge.Extension, options ...any) any {
	opts := make([]Option, len(options))
	for i, o := range options {
		opts[i] = o.(Option)
	}
	return Option{func(s *settings) error {
		s.extensions, s.noCache = append(s.extensions, x), s.noCache || x.NoCache
		if x.Hooks != nil {
			s.hooks = append(s.hooks, x.Hooks(s.node).(Hooks))
		}
		return s.applyAll(opts)
	}}
}

// node returns the RabbitMQ node in use, or nil on a broker.
func (s *settings) node() *bridge.Node {
	if s.remoteNode == nil {
		return nil
	}
	return s.remoteNode()
}

func (accessor) Decode(bus any, m message.Message, into any) error {
	type fillable interface {
		fill(c *busCore, queue *string, from *message.Message) error
	}
	return into.(fillable).fill(bus.(Bus).core(), nil, &m)
}

// adapter is a broker behind the interfaces of package bridge, which documents its
// methods. The typed API uses it too, as a [bridge.Transport].
type adapter struct {
	bridge.Host
	b *Broker
}

func (a adapter) Drain()                                { a.b.drain() }
func (a adapter) Close() (map[string]int, error)        { return a.b.close() }
func (a adapter) Topology() spec.Topology               { return a.b.definitions() }
func (a adapter) Path(e *message.Envelope) []bridge.Hop { return a.b.path(e) }
func (a adapter) Listening(address string) bool         { return a.b.replies.find(address) != nil }
func (a adapter) Done() <-chan struct{}                 { return a.b.bus.handlers.Closed() }
func (a adapter) Now() time.Time                        { return time.Unix(0, a.b.bus.clock.Wall()) }
func (a adapter) Restart()                              { a.b.simulateRestart() }

func (a adapter) Declare(ctx context.Context, t spec.Topology) error { return a.b.declare(ctx, t) }
func (a adapter) Delete(ctx context.Context, t spec.Topology) error  { return a.b.delete(ctx, t) }

func (a adapter) Publish(ctx context.Context, p *message.Publishing) error {
	commit, err := a.b.send(ctx, p, true, nil)
	return cmp.Or(commit.Wait(ctx), err)
}

func (a adapter) Call(ctx context.Context, p *message.Publishing) (message.Message, error) {
	return a.b.call(ctx, p)
}

func (a adapter) Get(ctx context.Context, queue string) (message.Lease, error) {
	l, _, err := a.Take(ctx, queue)
	return l, err
}

func (a adapter) Consume(ctx context.Context, request bridge.ConsumeSpec) (bridge.Consumer, error) {
	if bound := request.Private; bound != nil {
		if a.b.exchanges.Get(bound.Exchange) == nil {
			return nil, errs.Exchange(bound.Exchange, errs.ErrUndeclared)
		}
		private := spec.Topology{Queues: []spec.Queue{{Name: request.Queue, Transient: true, AutoDelete: true}}, Bindings: []spec.Binding{*bound}}
		if err := a.b.changeTopology(func(c *change) error { return c.declare(private) }); err != nil {
			return nil, err
		}
	}
	q, err := a.b.findQueue(context.WithoutCancel(ctx), request.Queue)
	if err != nil {
		return nil, err
	}
	return q.consumers.addPool(request)
}

func (a adapter) DeclareWith(ctx context.Context, t spec.Topology, p spec.Policies) error {
	return a.b.commitTopology(ctx, func(c *change) error {
		if err := c.declare(t); err != nil {
			return err
		}
		a.b.policies = p
		c.applyPolicies()
		return nil
	})
}

func (a adapter) Policies() spec.Policies {
	a.b.topology.Lock()
	defer a.b.topology.Unlock()
	return a.b.policies
}

func (a adapter) EnsureQueue(ctx context.Context, def spec.Queue) (state bridge.QueueState, err error) {
	err = a.b.commitTopology(ctx, func(c *change) error {
		c.addOrRenew(def)
		state = stateOfQueue(a.b.queues.Get(def.Name), false, &c.after)
		return nil
	})
	return state, err
}

func (a adapter) EnsureExchange(ctx context.Context, def spec.Exchange) (have spec.Exchange, err error) {
	err = a.b.commitTopology(ctx, func(c *change) (err error) {
		if _, found := c.Exchange(def.Name); !found {
			err = c.declare(spec.Topology{Exchanges: []spec.Exchange{def}})
		}
		have, _ = c.Exchange(def.Name)
		return err
	})
	return have, err
}

func (a adapter) Queue(name string, use bool) (bridge.QueueState, bool) {
	q := a.b.caughtUpQueue(name)
	if q == nil {
		return bridge.QueueState{}, false
	}
	return stateOfQueue(q, use, nil), true
}

func stateOfQueue(q *queue, use bool, after *afterUnlock) bridge.QueueState {
	q.lock()
	defer q.unlock(after)
	if use {
		q.expiry.renew()
	}
	return bridge.QueueState{Queue: q.def, Ready: q.readyCount(), Consumers: q.consumers.count(), Paused: q.paused}
}

func (a adapter) Exchange(name string) (spec.Exchange, bool) {
	return (&change{broker: a.b}).Exchange(name)
}

func (a adapter) Browse(queue, id string, n int, visit func(bridge.Waiting)) error {
	v := viewer{q: a.b.queues.Get(queue), visit: func(s *sighting) { visit(s.Waiting) }}
	switch {
	case v.q == nil:
		return errs.Queue(queue, ErrNotFound)
	case id == "":
		return v.browse(func() int { return n })
	}
	return v.search(id, n)
}

func (a adapter) MemoryAlarm() <-chan struct{} {
	if a.b.checkMemory() == nil {
		return nil
	}
	return a.b.memory.whenRoom()
}

func (a adapter) DeleteQueue(ctx context.Context, name string, ifUnused, ifEmpty bool) (ready int, err error) {
	err = a.b.commitTopology(ctx, func(c *change) (refusal error) {
		q := a.b.queues.Get(name)
		if q == nil {
			return nil
		}
		c.removeQueue(q, func() error {
			q.inbox.seal()
			switch ready = q.readyCount(); {
			case ifEmpty && ready+q.delays.length > 0:
				refusal = errs.Queue(name, errs.ErrNotEmpty)
			case ifUnused && q.consumers.count() > 0:
				refusal = errs.Queue(name, errs.ErrInUse)
			default:
				return deleted(q)
			}
			return nil
		})
		return refusal
	})
	return ready, err
}

func (a adapter) DeleteExchange(ctx context.Context, name string, ifUnused bool) error {
	return a.b.commitTopology(ctx, func(c *change) error {
		x := a.b.exchanges.Get(name)
		if x != nil && ifUnused && x.outgoing.Len() > 0 {
			return errs.Exchange(name, errs.ErrInUse)
		}
		if x != nil {
			c.removeExchange(x)
		}
		return nil
	})
}

func (a adapter) Send(ctx context.Context, p *message.Publishing) (bridge.Commit, error) {
	data, _ := p.Body.([]byte)
	if err := cmp.Or(a.b.bus.accepts(ctx, p.Envelope), a.b.bus.coder.CheckSize(len(data))); err != nil {
		return nil, err
	}
	commit, err := a.b.send(ctx, p, false, nil)
	if commit == nil {
		return nil, err
	}
	return commit, err
}

func (a adapter) Take(ctx context.Context, queue string) (message.Lease, int, error) {
	q, err := a.b.findQueue(ctx, queue)
	if err != nil {
		return nil, 0, err
	}
	return q.leases.get(ctx)
}

func (a adapter) Attach(queue string, to bridge.Receiver, o bridge.AttachOptions) (bridge.Attachment, error) {
	q, err := a.b.findQueue(context.Background(), queue)
	if err != nil {
		return nil, err
	}
	return q.consumers.addReceiver(to, o)
}

func (adapter) Settle(o message.Outcome, leases ...message.Lease) {
	together := make([]*lease, 0, 16)
	for i, l := range leases {
		together = append(together, l.(*lease))
		if q := together[0].queue; i+1 == len(leases) || leases[i+1].(*lease).queue != q {
			_ = q.leases.settleAll(o, together...)
			together = together[:0]
		}
	}
}

func (a adapter) Listen(deliver func(message.Message)) (address string, stop func()) {
	return a.b.replies.listen(deliver)
}

func (a adapter) NextDeadline() (time.Time, bool) {
	next := a.b.bus.timers.Next()
	for q := range a.b.queues.All {
		next = min(next, q.alarm.peek())
	}
	return time.Unix(0, clock.Later(next, a.b.bus.clock.Skew())), next != wheel.Never
}

func (a adapter) Skip(d time.Duration) {
	a.b.bus.clock.Skip(d)
	a.b.runOverdue()
	a.b.bus.timers.RunDue()
}
