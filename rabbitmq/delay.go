package rabbitmq

import (
	"context"
	"fmt"
	"math/bits"
	"strconv"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/spec"
)

// Delays are made of TTLs alone. Level n is a queue whose messages all wait
// 2^(n-1) ms, so that none is ever behind a later one, and a headers exchange of
// the same name. The exchange puts a message in the queue if it has that level's
// header. Both then pass it to the level below:
//
//	level n -> ... -> level 1 -> level 0 -> exit -> router -> a queue or an exchange
//	                                            \-> sink
//
// A level keeps what it cannot pass on, and 32 such messages stall it. So the
// sink takes a copy of everything, in case there is no other route, and messages
// that a full queue may refuse leave by level 0, which has no wait and no others.
const (
	delayPrefix = "warren.delay."
	delayExit   = delayPrefix + "exit"
	delayRouter = delayPrefix + "router"
	delaySink   = delayPrefix + "sink"

	// On 4.0 to 4.2, a quorum queue puts priorities above this one first, and
	// expires only its head. So those messages have levels of their own.
	normalPriority = 4
)

func isDelayName(name string) bool { return strings.HasPrefix(name, delayPrefix) }

// delayChain is one set of levels, known by the prefix of their names.
type delayChain string

func chainFor(priority uint8) delayChain {
	if priority > normalPriority {
		return delayPrefix + "high."
	}
	return delayPrefix
}

func (c delayChain) level(n int) string {
	if n < 0 {
		return delayExit
	}
	return fmt.Sprintf("%s%02d", c, n)
}

// addLevel adds the definitions of level n to t.
func (c delayChain) addLevel(t *spec.Topology, n int) {
	name, below := c.level(n), c.level(n-1)
	t.Exchanges = append(t.Exchanges, spec.Exchange{Name: name, Kind: amqp.ExchangeHeaders, Alternate: below})
	t.Queues = append(t.Queues, withSafeDefaults(spec.Queue{Name: name, Rules: spec.Rules{
		MessageTTL: spec.Some(time.Duration(int64(1)<<n/2) * time.Millisecond), DeadLetterExchange: spec.Some(below),
	}}))
	t.Bindings = append(t.Bindings, spec.Binding{Exchange: name, Queue: name, Args: matchHeader(headerLevel+strconv.Itoa(n), true)})
}

func matchHeader(name string, value any) map[string]any {
	return map[string]any{"x-match": "all-with-x", name: value}
}

// exitTopology defines what comes after level 0.
func exitTopology() spec.Topology {
	return spec.Topology{
		Exchanges: []spec.Exchange{{Name: delayExit, Kind: amqp.ExchangeFanout}, {Name: delayRouter, Kind: amqp.ExchangeHeaders}},
		Queues:    []spec.Queue{withSafeDefaults(spec.Queue{Name: delaySink, Rules: spec.Rules{MessageTTL: spec.Some(time.Duration(0))}})},
		Bindings:  []spec.Binding{{Exchange: delayExit, ToExchange: delayRouter}, {Exchange: delayExit, Queue: delaySink}},
	}
}

// routerHeader is the header by which the router sends a message to t.
func routerHeader(t target) (name, value string) {
	if t.queue != "" {
		return headerToQueue, t.queue
	}
	return headerToExchange, t.exchange
}

func routerBindingTo(t target) spec.Binding {
	return spec.Binding{Exchange: delayRouter, Queue: t.queue, ToExchange: t.exchange, Args: matchHeader(routerHeader(t))}
}

// delayQueues declares levels as a session's delays need them.
type delayQueues struct {
	session   *session
	declaring semaphore

	mu       sync.Mutex
	levels   map[delayChain]int // how many are declared; nil until the exit is
	bindings map[target]*routerBinding
}

// routerBinding is the router's binding to one target.
type routerBinding struct {
	queue queueInfoCache

	lock    semaphore
	serial  int64 // at which the last successful bind began
	boundAt time.Time
}

func newDelayQueues(s *session) *delayQueues {
	return &delayQueues{session: s, declaring: make(semaphore, 1), bindings: make(map[target]*routerBinding)}
}

// send has m reach m.to at due, or now if that has passed. It keeps its routing key.
func (d *delayQueues) send(ctx context.Context, m *outgoing, due time.Time, send func(*outgoing) error) error {
	err := d.address(ctx, m, due)
	if err == nil {
		err = send(m)
	}
	levelUnbound := err == errReturned && m.exchange != delayRouter
	levelDeleted := isMissing(err) && strings.Contains(exception(err).Reason, "'"+delayPrefix)
	if !levelUnbound && !levelDeleted {
		return err
	}
	// The caller tries again, and then everything is declared anew.
	d.mu.Lock()
	defer d.mu.Unlock()
	d.levels = nil
	clear(d.bindings)
	return errInterrupted
}

// address sets the exchange and the headers that take m through the levels.
func (d *delayQueues) address(ctx context.Context, m *outgoing, due time.Time) error {
	chain, binding := chainFor(m.Priority), d.bindingTo(m.to)
	if err := d.declare(ctx, chain, bits.Len64(levelsUntil(due))); err != nil {
		return err
	}
	if err := d.bind(ctx, binding, m.to, m.queueSince); err != nil {
		return err
	}
	m.set(routerHeader(m.to))
	m.set(headerExchange, m.exchange)
	m.exchange, m.mandatory = delayRouter, true
	if due.IsZero() {
		return nil
	}
	mayRefuse, err := d.mayRefuse(ctx, binding, m.to)
	if err != nil {
		return err
	}
	levels := levelsUntil(due) // again, since declaring takes time
	switch {
	case levels == 0 && m.to.queue != "":
		return nil
	case levels == 0:
		levels = 1 << 1 // the router would return it if it had no route, which nobody asked for
	}
	if mayRefuse {
		levels |= 1
	}
	m.exchange = chain.level(bits.Len64(levels) - 1)
	for rest := levels; rest != 0; rest &= rest - 1 {
		m.set(headerLevel+strconv.Itoa(bits.TrailingZeros64(rest)), true)
	}
	return d.declare(ctx, chain, bits.Len64(levels))
}

// levelsUntil has a bit for each level of the wait until due.
func levelsUntil(due time.Time) uint64 {
	wait := min(time.Until(due), maxTTL)
	if wait <= 0 {
		return 0
	}
	// RabbitMQ counts from the start of the millisecond in which a message came.
	return uint64(amqpmap.Milliseconds(wait)+1) << 1
}

// mayRefuse reports whether to is known to lead to a queue that refuses messages
// when it is full. AMQP cannot list an exchange's bindings, so there it knows
// only what this bus declared.
func (d *delayQueues) mayRefuse(ctx context.Context, b *routerBinding, to target) (bool, error) {
	if to.queue == "" {
		return d.session.client.declared.leadsToRefusal(to.exchange), nil
	}
	q, err := b.queue.get(ctx, d.session, to.queue, forever)
	return refusesWhenFull(q.Queue), err
}

// declare makes sure of the exit, and of chain's first n levels.
func (d *delayQueues) declare(ctx context.Context, chain delayChain, n int) error {
	if d.undeclared(chain, n).Exchanges == nil {
		return nil
	}
	if err := d.declaring.acquire(ctx); err != nil {
		return err
	}
	defer d.declaring.release()
	if err := d.session.declare(ctx, d.undeclared(chain, n)); err != nil {
		return fmt.Errorf("declaring the queues in which messages wait: %w", err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.levels == nil {
		d.levels = make(map[delayChain]int)
	}
	d.levels[chain] = max(d.levels[chain], n)
	return nil
}

func (d *delayQueues) undeclared(chain delayChain, n int) (t spec.Topology) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.levels == nil {
		t = exitTopology()
	}
	for level := d.levels[chain]; level < n; level++ {
		chain.addLevel(&t, level)
	}
	return t
}

func (d *delayQueues) bindingTo(to target) *routerBinding {
	const maxRemembered = 1024
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.bindings) > maxRemembered {
		clear(d.bindings)
	}
	if d.bindings[to] == nil {
		d.bindings[to] = &routerBinding{lock: make(semaphore, 1)}
	}
	return d.bindings[to]
}

// bind binds a target to the router, and fails if the target is missing.
//
// A binding goes when its target is deleted, so it is made again for each message.
// Callers that wait together share one bind. An earlier one will also do if the
// queue is known to have existed ever since: see [delivery.queueSince].
func (d *delayQueues) bind(ctx context.Context, b *routerBinding, to target, queueSince int64) error {
	const trustFor = time.Second // in case somebody removes the binding itself
	serial := &d.session.client.serial
	asked := serial.Add(1)
	if err := b.lock.acquire(ctx); err != nil {
		return err
	}
	defer b.lock.release()
	stillBound := queueSince != 0 && b.serial > queueSince && time.Since(b.boundAt) < trustFor
	if b.serial > asked || stillBound {
		return nil
	}
	began := serial.Add(1)
	err := d.session.bind(ctx, routerBindingTo(to))
	if err == nil {
		b.serial, b.boundAt = began, time.Now()
	}
	return err
}
