package warren

import (
	"cmp"
	"context"
	"hash/maphash"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/warren/warren/internal/seam"
)

// Broker is safe for concurrent use. An idle one uses no CPU, and with no
// consumers runs no goroutine.
type Broker struct {
	host    host
	clock   *clock   // the host's
	journal *journal // nil in memory
	started atomic.Bool

	// Publishers read these without a lock. They change under topology, and
	// version rises after they have.
	exchanges directory[exchange]
	queues    directory[queue]
	version   atomic.Uint64
	routes    routeCache

	defaultExchange *exchange

	topology sync.Mutex
	policies seam.Policies
	draining bool

	stranded queueSet // with dead letters that a change of topology may free
	expired  queueSet // gone from the topology, but still holding dead letters
	replies  replyAddresses
	waits    waitGraph
	tasks    tasks

	wallWatch wallWatch
}

// New returns a broker that keeps everything in memory. The default exchange
// "", which routes by queue name, and RabbitMQ's amq.* exchanges exist already.
func New(opts ...Option) *Broker {
	b := newBroker(opts)
	b.started.Store(true)
	b.host.opened(b)
	return b
}

func newBroker(opts []Option) *Broker {
	b := new(Broker)
	b.clock = &b.host.clock
	b.routes.seed = maphash.MakeSeed()
	b.host.begin(opts)
	b.host.broker, b.host.transport = b, localTransport{b}
	for name, kind := range builtInExchanges {
		b.exchanges.put(name, newExchange(seam.Exchange{Name: name, Kind: string(kind)}))
	}
	b.defaultExchange = b.exchanges.get("")
	return b
}

func (b *Broker) core() *host {
	if b == nil {
		return nil
	}
	return &b.host
}

// Declare creates all of defs or none, in any order. Declaring the same thing
// again is fine; declaring it differently is [ErrConflict], naming the field.
func (b *Broker) Declare(ctx context.Context, defs ...Definition) error {
	return b.host.declare(ctx, defs)
}

// Delete removes exchanges and queues by name, and bindings. A queue's messages
// go with it. What is absent is no error.
func (b *Broker) Delete(ctx context.Context, defs ...Definition) error {
	return b.host.delete(ctx, defs)
}

// Update changes a queue's TTL, expiry, limits and dead-letter route and keeps
// its messages, whose deadlines stay as they are. Its other fields must be as
// they were declared. A field that is as [Broker.Topology] shows it stays as it
// was declared, so what a policy added remains the policy's.
func (b *Broker) Update(ctx context.Context, q Queue) error {
	if err := q.checkRules(); err != nil {
		return queueError(q.Name, err)
	}
	return b.commitTopology(ctx, func(c *change) error {
		target := b.queues.get(q.Name)
		if target == nil {
			return queueError(q.Name, errUndeclared)
		}
		spec, want := target.spec, q.spec()
		spec.Rules = q.rulesOver(target.spec)
		want.Rules = spec.Rules
		if err := queueConflict(spec, want); err != nil {
			return err
		}
		c.reconfigure(target, spec)
		return nil
	})
}

// Purge discards the messages that wait in queue, delayed ones too, and returns
// how many there were.
func (b *Broker) Purge(ctx context.Context, queue string) (int, error) {
	q, err := b.openQueue(ctx, queue)
	if err != nil {
		return 0, err
	}
	purged := q.purge("purged")
	return purged, q.unlockAndCommit(ctx)
}

// Pause stops deliveries from queue until Resume. Publishing and expiry go on.
func (b *Broker) Pause(ctx context.Context, queue string) error { return b.pause(ctx, queue, true) }

// Resume undoes Pause.
func (b *Broker) Resume(ctx context.Context, queue string) error { return b.pause(ctx, queue, false) }

func (b *Broker) pause(ctx context.Context, queue string, paused bool) error {
	q, err := b.openQueue(ctx, queue)
	if err != nil {
		return err
	}
	q.paused, q.watch.eased = paused, true
	q.reconsider()
	if paused {
		q.recall()
	}
	q.define()
	return q.unlockAndCommit(ctx)
}

// Topology lists what is declared, built-in exchanges aside: exchanges, queues
// and then bindings, each by name. Subscribers' private queues are left out.
func (b *Broker) Topology() []Definition {
	t := b.definitions()
	defs := make([]Definition, 0, len(t.Exchanges)+len(t.Queues)+len(t.Bindings))
	for _, x := range t.Exchanges {
		defs = append(defs, publicExchange(x))
	}
	for _, q := range t.Queues {
		if !strings.HasPrefix(q.Name, seam.PrivatePrefix) {
			defs = append(defs, publicQueue(q))
		}
	}
	for _, bound := range t.Bindings {
		if strings.HasPrefix(bound.Queue, seam.PrivatePrefix) {
			continue
		}
		bound.Args, _ = seam.CopyValue(bound.Args).(map[string]any)
		defs = append(defs, Binding(bound))
	}
	return defs
}

func (b *Broker) definitions() (t seam.Topology) {
	b.topology.Lock()
	for x := range b.exchanges.all {
		if _, builtIn := builtInExchanges[x.name]; !builtIn {
			t.Exchanges = append(t.Exchanges, *x.spec.Load())
		}
		for _, bound := range x.outgoing.All() {
			t.Bindings = append(t.Bindings, bound.Binding)
		}
	}
	for q := range b.queues.all {
		t.Queues = append(t.Queues, q.spec)
	}
	b.topology.Unlock()

	slices.SortFunc(t.Exchanges, func(a, b seam.Exchange) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(t.Queues, func(a, b seam.Queue) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(t.Bindings, func(a, b seam.Binding) int {
		if order := cmp.Or(cmp.Compare(a.Exchange, b.Exchange), cmp.Compare(a.ToExchange, b.ToExchange), cmp.Compare(a.Queue, b.Queue), cmp.Compare(a.Key, b.Key)); order != 0 {
			return order
		}
		return cmp.Compare(idOf(a).args, idOf(b).args)
	})
	return t
}

// Idle returns once no handler is running and none has a message to start on
// now. It follows events that handlers publish in turn. Delayed messages,
// paused queues, [Deliveries] loops and AMQP consumers do not hold it up.
func (b *Broker) Idle(ctx context.Context) error {
	if err := b.host.usable(); err != nil {
		return err
	}
	b.catchUp()
	defer b.host.standAside(ctx)()
	return cmp.Or(b.host.busy.wait(ctx, b.host.closed), b.host.usable())
}

// Shutdown refuses publishes, except those made with a handler's context, lets
// consumers finish the ready messages that closing would lose, waits for
// running handlers, then closes. If ctx ends first it closes at once. The error
// is [ErrLost], with a count for each queue, if any message is left that is not
// stored, and is also ctx's error if that ended.
func (b *Broker) Shutdown(ctx context.Context) error { return b.host.shutdown(ctx) }

// Close cancels the handlers' contexts, wakes every blocked call with
// [ErrClosed], and logs how many messages each queue loses. It does not wait for
// handlers. Stats and Peek still work afterwards, and closing again is fine.
func (b *Broker) Close() error { return b.host.close() }

func (b *Broker) drain() {
	b.catchUp()
	_ = b.changeTopology(func(c *change) error {
		b.draining = true
		for q := range b.queues.all {
			q.lock()
			q.draining = true
			q.reconsider()
			q.release(&c.chores)
		}
		return nil
	})
}

func (b *Broker) close() (lost map[string]int, err error) {
	var c chores
	var queues []*queue
	b.topology.Lock()
	if b.journal != nil {
		b.journal.barrier.Lock() // no fan-out or move is cut in half
	}
	for _, q := range slices.AppendSeq(b.expired.takeAll(), b.queues.all) {
		q.lock()
		q.shut(queueError(q.name, ErrClosed))
		q.release(&c)
		queues = append(queues, q)
	}
	if b.journal != nil {
		b.journal.barrier.Unlock()
	}
	b.topology.Unlock()
	b.replies.close()
	c.run()
	b.wallWatch.stop()
	b.tasks.close()
	if b.host.logging.Load() == 0 {
		b.tasks.running.Wait()
	}
	if b.journal != nil {
		err = b.journal.close()
	}
	lost = make(map[string]int)
	for _, q := range queues {
		q.mu.Lock()
		if n := q.losses(); n > 0 {
			lost[q.name] += n
		}
		q.mu.Unlock()
	}
	return lost, err
}

// findQueue returns a queue for a caller who is about to use it.
func (b *Broker) findQueue(ctx context.Context, name string) (*queue, error) {
	if err := cmp.Or(b.host.usable(), ctx.Err()); err != nil {
		return nil, err
	}
	q := b.queues.get(name)
	if q == nil {
		return nil, queueError(name, errUndeclared)
	}
	return q, nil
}

// openQueue returns a queue, locked, for a caller who is about to change it.
func (b *Broker) openQueue(ctx context.Context, name string) (*queue, error) {
	q, err := b.findQueue(ctx, name)
	if err == nil && q.stored {
		err = b.journal.err()
	}
	if err != nil {
		return nil, err
	}
	return q, q.open()
}
