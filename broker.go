package warren

import (
	"cmp"
	"context"
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/handler"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/packed"
	"github.com/warren/warren/internal/spec"
)

// Broker is safe for concurrent use. An idle one uses no CPU, and with no
// consumers runs no goroutine.
type Broker struct {
	bus     busCore
	journal *journal.Journal // nil in memory
	started atomic.Bool      // false while it is being loaded, when no alarm may ring

	// Publishers read these without a lock. They change under topology, and
	// version rises after they have.
	exchanges compact.Directory[exchange]
	queues    compact.Directory[queue]
	version   atomic.Uint64
	applying  atomic.Int32 // calls of Apply that are running
	routes    routeCache

	defaultExchange *exchange

	topology sync.Mutex
	policies spec.Policies
	draining bool

	stranded   compact.SyncSet[*queue] // with dead letters that a change of topology may free
	expired    compact.SyncSet[*queue] // gone from the topology, but still holding dead letters
	replies    replyAddresses
	waits      handler.WaitGraph
	wallWatch  wallWatch
	schedules  schedules
	tasks      tasks
	trials     trials
	unreadable atomic.Pointer[error] // why a queue has just failed to read the store
	memory     memory
}

// New returns a broker that keeps everything in memory. The default exchange
// "", which routes by queue name, and RabbitMQ's amq.* exchanges exist already.
func New(opts ...Option) *Broker {
	b := newBroker(opts)
	b.started.Store(true)
	b.bus.connect(b, adapter{&b.bus, b})
	return b
}

func newBroker(opts []Option) *Broker {
	b := new(Broker)
	b.bus.configure(opts)
	b.bus.broker = b
	b.memory.limit = cmp.Or(b.bus.memoryBytes, defaultMemoryBytes())
	b.memory.add(0) // a small limit is tight from the start
	b.routes.seed = maphash.MakeSeed()
	for name, kind := range spec.BuiltInExchanges {
		b.exchanges.Put(name, newExchange(spec.Exchange{Name: name, Kind: kind}))
	}
	b.defaultExchange = b.exchanges.Get("")
	return b
}

func (b *Broker) core() *busCore {
	if b == nil {
		return nil
	}
	return &b.bus
}

// Purge discards the messages that wait in queue, delayed ones too, and returns
// how many there were.
func (b *Broker) Purge(ctx context.Context, queue string) (int, error) {
	q, err := b.lockQueue(ctx, queue)
	if err != nil {
		return 0, err
	}
	purged, stored := q.purge("purged")
	return purged, q.store.unlockAndAwaitRemovals(ctx, q.store.removeAll(stored))
}

// Err is for a health check, and is nil while the broker can take a publish.
// Otherwise it is [ErrClosed] once a shutdown has begun, [ErrFull] while memory is,
// or why the store is failing. The last two pass when their cause does.
func (b *Broker) Err() error {
	if unreadable := b.unreadable.Load(); unreadable != nil && b.bus.handlers.Err() == nil {
		return *unreadable
	}
	return cmp.Or(b.bus.accepts(context.Background(), &noEnvelope), b.journal.Err(), b.memoryErr())
}

// Pause stops deliveries from queue until Resume. Publishing and expiry go on.
func (b *Broker) Pause(ctx context.Context, queue string) error { return b.setPaused(ctx, queue, true) }

// Resume undoes Pause.
func (b *Broker) Resume(ctx context.Context, queue string) error {
	return b.setPaused(ctx, queue, false)
}

// setPaused takes effect on a failing store too, since that may be how to drain it.
func (b *Broker) setPaused(ctx context.Context, queue string, paused bool) error {
	q, err := b.lockQueue(ctx, queue)
	if err != nil {
		return err
	}
	q.paused = paused
	if paused {
		q.consumers.recall()
	}
	q.store.putDefinition()
	q.unlock(nil)
	return q.store.sync(ctx)
}

// findQueue returns a queue for a caller who is about to use it.
func (b *Broker) findQueue(ctx context.Context, name string) (*queue, error) {
	if err := b.bus.usable(ctx); err != nil {
		return nil, err
	}
	q := b.queues.Get(name)
	if q == nil {
		return nil, errs.Queue(name, errs.ErrUndeclared)
	}
	return q, nil
}

// lockQueue returns a queue, locked, for a caller who is about to change it.
func (b *Broker) lockQueue(ctx context.Context, name string) (*queue, error) {
	q, err := b.findQueue(ctx, name)
	if err != nil {
		return nil, err
	}
	return q, q.lockLive()
}

// Idle returns once no handler is running and none has a message to start on
// now. It follows events that handlers publish in turn. Delayed messages,
// paused queues, [Deliveries] loops and AMQP consumers do not hold it up.
func (b *Broker) Idle(ctx context.Context) error {
	if err := b.bus.handlers.Err(); err != nil {
		return err
	}
	b.catchUp()
	return b.bus.handlers.Idle(ctx)
}

// Shutdown refuses publishes, except those made with a running handler's context,
// lets consumers finish the ready messages that closing would lose, waits for
// running handlers, then closes. If ctx ends first it closes at once. The error
// is [ErrLost], with a count for each queue, if any message is left that is not
// stored, and is also ctx's error if that ended.
func (b *Broker) Shutdown(ctx context.Context) error { return b.bus.handlers.Shutdown(ctx) }

// Close cancels the handlers' contexts, wakes every blocked call with
// [ErrClosed], and logs how many messages each queue loses. It does not wait for
// handlers. Stats still works afterwards, as does Peek of what is in memory, and
// closing again is fine.
func (b *Broker) Close() error { return b.bus.handlers.Close() }

// drain begins a shutdown. Afterwards each queue itself refuses a late publish, so
// none can slip in once the consumers have gone quiet.
func (b *Broker) drain() {
	b.catchUp()
	_ = b.changeTopology(func(c *change) error {
		b.draining = true
		for q := range b.queues.All {
			q.lock()
			q.draining = true
			q.unlock(&c.after)
		}
		return nil
	})
}

// close returns how many messages each queue loses.
func (b *Broker) close() (lost map[string]int, err error) {
	var after afterUnlock
	b.topology.Lock()
	queues := slices.AppendSeq(b.expired.TakeAll(), b.queues.All)
	b.journal.Exclusively(func() { // no fan-out or transfer is cut in half
		for _, q := range queues {
			q.lock()
			q.shut(errs.Queue(q.name, ErrClosed))
			q.unlock(&after)
		}
	})
	b.topology.Unlock()
	b.replies.close()
	after.run()
	b.wallWatch.stop()
	b.trials.stop()
	b.tasks.close()
	if !b.bus.log.Busy() { // or this may be one of them
		b.tasks.running.Wait()
	}
	err = b.journal.Close()
	lost = make(map[string]int)
	for _, q := range queues {
		q.lock()
		lost[q.name] += q.store.losses()
		q.dropIndex()
		q.unlock(nil)
	}
	return lost, err
}

// dropIndex frees most of a closed queue's memory, since a program may keep its broker
// and open the file again. The first packed delay stays, so that Peek fails on it
// rather than leave them out.
func (q *queue) dropIndex() {
	q.ids.packed = packed.Table{}
	q.dedupe.dropAll()
	for _, w := range q.delays.wheels {
		if rows := w.rows; rows.Len() > 0 {
			first, _ := rows.Get(rows.First())
			w.rows = packed.Table{}
			w.rows.Insert(first)
		}
	}
}

// spawn runs work on a goroutine that Idle and Close wait for. It is false once the broker has closed.
func (b *Broker) spawn(work func()) bool {
	entered := b.enterTask()
	if entered {
		go func() {
			defer b.leaveTask()
			work()
		}()
	}
	return entered
}

// tasks are the broker's own goroutines.
type tasks struct {
	mu      sync.Mutex
	closed  bool
	running sync.WaitGroup
}

// enterTask is false once the broker has closed.
func (b *Broker) enterTask() bool {
	b.tasks.mu.Lock()
	defer b.tasks.mu.Unlock()
	if !b.tasks.closed {
		b.tasks.running.Add(1)
		b.bus.handlers.Busy.Add(1)
	}
	return !b.tasks.closed
}

func (b *Broker) leaveTask() {
	b.bus.handlers.Busy.Add(-1)
	b.tasks.running.Done()
}

func (t *tasks) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
}
