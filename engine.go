package warren

import (
	"context"
	"log/slog"
	"time"

	"github.com/warren/warren/internal/seam"
	"github.com/warren/warren/internal/wheel"
)

func init() { seam.Root = accessor{} }

// accessor implements [seam.Accessor]. Its callers are warren's own adapters,
// so an argument of the wrong type is a bug and panics.
type accessor struct{}

func (accessor) Engine(broker any) seam.Engine { return engine{localTransport{broker.(*Broker)}} }

func (accessor) Open(store seam.Store, options any) (any, error) {
	return openStored(store, options.([]Option))
}

func (accessor) Connect(options any, dial func(seam.Host) (seam.Remote, error)) (any, error) {
	return connect(options.([]Option), dial)
}

func (accessor) Option(x seam.Extension, options ...any) any {
	opts := make([]Option, len(options))
	for i, o := range options {
		opts[i] = o.(Option)
	}
	return Option{func(s *settings) error {
		s.extensions = append(s.extensions, x)
		return s.applyAll(opts)
	}}
}

func (accessor) Decode(bus any, m seam.Message, into any) error {
	type fillable interface {
		fill(h *host, queue *string, from *seam.Message) error
	}
	return into.(fillable).fill(bus.(Bus).core(), nil, &m)
}

// engine implements [seam.Engine].
type engine struct{ localTransport }

func (e engine) Logger() *slog.Logger               { return e.broker.host.Logger() }
func (e engine) MaxMessageBytes() int               { return e.broker.host.MaxMessageBytes() }
func (e engine) Topology() seam.Topology            { return e.broker.definitions() }
func (e engine) Path(env *seam.Envelope) []seam.Hop { return e.broker.path(env) }
func (e engine) Listening(address string) bool      { return e.broker.replies.find(address) != nil }
func (e engine) Done() <-chan struct{}              { return e.broker.host.closed }
func (e engine) Now() time.Time                     { return time.Unix(0, e.broker.clock.wall()) }
func (e engine) Restart()                           { e.broker.restart() }

func (e engine) Encode(body any, env *seam.Envelope) ([]byte, *seam.Envelope, error) {
	return e.broker.host.Encode(body, env)
}

func (e engine) DeclareWith(ctx context.Context, t seam.Topology, p seam.Policies) error {
	return e.broker.commitTopology(ctx, func(c *change) error {
		if err := c.declare(t); err != nil {
			return err
		}
		e.broker.policies = p
		c.applyPolicies()
		return nil
	})
}

func (e engine) Policies() seam.Policies {
	e.broker.topology.Lock()
	defer e.broker.topology.Unlock()
	return e.broker.policies
}

func (e engine) EnsureQueue(ctx context.Context, spec seam.Queue) (state seam.QueueState, err error) {
	err = e.broker.commitTopology(ctx, func(c *change) error {
		if c.queue(spec.Name) == nil {
			if err := c.declare(seam.Topology{Queues: []seam.Queue{spec}}); err != nil {
				return err
			}
		}
		state = c.queue(spec.Name).state(true, &c.chores)
		return nil
	})
	return state, err
}

func (e engine) EnsureExchange(ctx context.Context, spec seam.Exchange) (have seam.Exchange, err error) {
	err = e.broker.commitTopology(ctx, func(c *change) error {
		if c.exchange(spec.Name) == nil {
			if err := c.declare(seam.Topology{Exchanges: []seam.Exchange{spec}}); err != nil {
				return err
			}
		}
		have = *c.exchange(spec.Name).spec.Load()
		return nil
	})
	return have, err
}

func (e engine) Queue(name string, use bool) (seam.QueueState, bool) {
	q := e.broker.queues.get(name)
	if q == nil {
		return seam.QueueState{}, false
	}
	q.catchUp()
	var c chores
	defer c.run()
	return q.state(use, &c), e.broker.queues.get(name) == q
}

func (q *queue) state(use bool, c *chores) seam.QueueState {
	q.lock()
	defer q.release(c)
	if use {
		q.markUsed()
	}
	return seam.QueueState{Queue: q.spec, Ready: q.readyCount(), Consumers: q.consumers.count(), Paused: q.paused}
}

func (e engine) Browse(queue, id string, n int, visit func(seam.Waiting)) bool {
	q := e.broker.queues.get(queue)
	if q != nil {
		q.lock()
		defer q.unlock()
		q.browse(id, n, visit)
	}
	return q != nil
}

func (e engine) Exchange(name string) (seam.Exchange, bool) {
	x := e.broker.exchanges.get(name)
	if x == nil {
		return seam.Exchange{}, false
	}
	return *x.spec.Load(), true
}

func (e engine) DeleteQueue(ctx context.Context, name string, ifUnused, ifEmpty bool) (ready int, err error) {
	err = e.broker.commitTopology(ctx, func(c *change) (err error) {
		q := c.queue(name)
		if q == nil {
			return nil
		}
		q.lock()
		q.absorb(true)
		switch ready = q.readyCount(); {
		case ifEmpty && ready+q.held.Len() > 0:
			err = seam.ErrNotEmpty
		case ifUnused && q.consumers.count() > 0:
			err = seam.ErrInUse
		default:
			c.deleteQueue(q)
			return nil
		}
		q.release(&c.chores)
		return queueError(name, err)
	})
	return ready, err
}

func (e engine) DeleteExchange(ctx context.Context, name string, ifUnused bool) error {
	return e.broker.commitTopology(ctx, func(c *change) error {
		x := c.exchange(name)
		if x != nil && ifUnused && x.outgoing.Len() > 0 {
			return exchangeError(name, seam.ErrInUse)
		}
		if x != nil {
			c.removeExchange(x)
		}
		return nil
	})
}

func (e engine) Send(ctx context.Context, p *seam.Publishing) (seam.Commit, error) {
	if err := e.broker.host.accepts(ctx, p.Envelope); err != nil {
		return nil, err
	}
	if data, ok := p.Body.([]byte); ok {
		if err := e.broker.host.checkSize(len(data)); err != nil {
			return nil, err
		}
	}
	commit, err := e.broker.send(ctx, p, sendOptions{})
	if commit == nil {
		return nil, err
	}
	return commit, err
}

func (e engine) Take(ctx context.Context, queue string) (seam.Lease, int, error) {
	q, err := e.broker.findQueue(ctx, queue)
	if err != nil {
		return nil, 0, err
	}
	l, left, err := q.get(ctx)
	if err != nil {
		return nil, 0, err
	}
	return l, left, nil
}

func (e engine) Attach(queue string, to seam.Receiver, o seam.AttachOptions) (seam.Attachment, error) {
	q, err := e.broker.findQueue(context.Background(), queue)
	if err != nil {
		return nil, err
	}
	r, err := q.attach(to, o)
	if err != nil {
		return nil, err
	}
	return r, nil
}

func (engine) Settle(o seam.Outcome, leases ...seam.Lease) {
	together := make([]*lease, 0, 16)
	for i, l := range leases {
		together = append(together, l.(*lease))
		if q := together[0].queue; i+1 == len(leases) || leases[i+1].(*lease).queue != q {
			_ = q.settleAll(o, together...)
			together = together[:0]
		}
	}
}

func (e engine) Listen(deliver func(seam.Message)) (address string, stop func()) {
	return e.broker.replies.listen(deliver)
}

func (e engine) NextDeadline() (time.Time, bool) {
	next := wheel.Never
	for q := range e.broker.queues.all {
		next = min(next, q.pendingDeadline().at)
	}
	return time.Unix(0, later(next, e.broker.clock.skew.Load())), next != wheel.Never
}

func (e engine) Skip(d time.Duration) {
	now := e.broker.clock.now()
	e.broker.clock.skipped.Add(later(now, int64(max(d, 0))) - now)
	e.broker.runOverdue()
}
