package rabbitmq

import (
	"cmp"
	"context"
	"fmt"
	"math/bits"
	"strconv"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/seam"
)

// The ladder holds a message for any time, with nothing but TTLs. Step n is a
// queue whose messages all wait 2^(n-1) ms, so none is ever behind a later one,
// and a headers exchange of the same name. The exchange puts a message in the
// queue if it has that step's header. Both then pass it to the step below:
//
//	step n -> ... -> step 1 -> step 0 -> exit -> router -> a queue or an exchange
//	                                         \-> sink
//
// A step keeps what it cannot pass on, and 32 such messages stall it. So the
// sink takes a copy of everything, in case there is no other route, and messages
// that a full queue may refuse leave by step 0, which has no wait and no others.
const (
	ladderPrefix = "warren.delay."
	ladderExit   = ladderPrefix + "exit"
	ladderRouter = ladderPrefix + "router"
	ladderSink   = ladderPrefix + "sink"

	longestWait = longestTTL

	// Quorum queues put priorities above this one first, and expire only from
	// the head. So those messages have steps of their own.
	highestNormalPriority = 4
)

func isLadder(name string) bool { return strings.HasPrefix(name, ladderPrefix) }

// rail is the prefix of one set of steps.
type rail string

func railFor(priority uint8) rail {
	if priority > highestNormalPriority {
		return ladderPrefix + "high."
	}
	return ladderPrefix
}

func (r rail) step(n int) string {
	if n < 0 {
		return ladderExit
	}
	return fmt.Sprintf("%s%02d", r, n)
}

// addStep adds step n to t.
func (r rail) addStep(t *seam.Topology, n int) {
	name, below := r.step(n), r.step(n-1)
	t.Exchanges = append(t.Exchanges, seam.Exchange{Name: name, Kind: amqp.ExchangeHeaders, Alternate: below})
	t.Queues = append(t.Queues, seam.Queue{Name: name, Rules: seam.Rules{
		MessageTTL: seam.Some(time.Duration(int64(1)<<n/2) * time.Millisecond), DeadLetterExchange: seam.Some(below),
	}})
	t.Bindings = append(t.Bindings, seam.Binding{Exchange: name, Queue: name, Args: onHeader(headerStep+strconv.Itoa(n), true)})
}

func onHeader(name string, value any) map[string]any {
	return map[string]any{"x-match": "all-with-x", name: value}
}

func ladderFoot() seam.Topology {
	return seam.Topology{
		Exchanges: []seam.Exchange{{Name: ladderExit, Kind: amqp.ExchangeFanout}, {Name: ladderRouter, Kind: amqp.ExchangeHeaders}},
		Queues:    []seam.Queue{{Name: ladderSink, Rules: seam.Rules{MessageTTL: seam.Some(time.Duration(0))}}},
		Bindings:  []seam.Binding{{Exchange: ladderExit, ToExchange: ladderRouter}, {Exchange: ladderExit, Queue: ladderSink}},
	}
}

// target is where the router sends a message: one queue, or an exchange.
type target struct{ queue, exchange string }

func (t target) header() (name, value string) {
	if t.queue != "" {
		return headerToQueue, t.queue
	}
	return headerToExchange, t.exchange
}

// ladder is what a session knows to be declared. Steps are added as waits need them.
type ladder struct {
	session  *session
	building chan struct{}

	mu      sync.Mutex
	heights map[rail]int // nil until the foot is there
	exits   map[target]*exit
}

// exit is the router's binding to one target.
type exit struct {
	binding chan struct{}
	boundAt int64 // the serial at which the last bind that succeeded began
	checked time.Time
}

func (l *ladder) begin(s *session) {
	l.session, l.building, l.exits = s, make(chan struct{}, 1), make(map[target]*exit)
}

// send has m reach to at due, or now if that has passed, with its own key.
func (l *ladder) send(ctx context.Context, m *outgoing, to target, due time.Time, send func(*outgoing) error) error {
	err := l.address(ctx, m, to, due)
	if err == nil {
		err = send(m)
	}
	if err == errReturned && m.exchange != ladderRouter || isMissing(err) && strings.Contains(exception(err).Reason, "'"+ladderPrefix) {
		l.mu.Lock()
		l.heights = nil // somebody has deleted a part of it
		clear(l.exits)
		l.mu.Unlock()
		return errInterrupted
	}
	return err
}

func (l *ladder) address(ctx context.Context, m *outgoing, to target, due time.Time) error {
	r := railFor(m.Priority)
	// Building takes time, so the wait is worked out again afterwards.
	if err := l.build(ctx, r, bits.Len64(stepsUntil(due))); err != nil {
		return err
	}
	if err := l.bind(ctx, to, m.sameSince); err != nil {
		return err
	}
	m.set(to.header())
	m.set(headerExchange, m.exchange)
	m.exchange, m.mandatory = ladderRouter, true
	steps := stepsUntil(due)
	if steps == 0 && to.exchange != "" && !due.IsZero() {
		steps = 1 << 1 // the router would return what has no route, which was not asked for
	}
	if steps == 0 {
		return nil
	}
	if l.session.client.declared.mayRefuse(to) {
		steps |= 1
	}
	m.exchange = r.step(bits.Len64(steps) - 1)
	for rest := steps; rest != 0; rest &= rest - 1 {
		m.set(headerStep+strconv.Itoa(bits.TrailingZeros64(rest)), true)
	}
	return l.build(ctx, r, bits.Len64(steps))
}

// stepsUntil has a bit for each step of the wait until due.
func stepsUntil(due time.Time) uint64 {
	wait := min(time.Until(due), longestWait)
	if wait <= 0 {
		return 0
	}
	// RabbitMQ counts from the start of the millisecond in which a message came.
	return uint64(amqpmap.Milliseconds(wait)+1) << 1
}

// build declares the foot, and r's steps below height.
func (l *ladder) build(ctx context.Context, r rail, height int) error {
	if l.lacks(r, height).Exchanges == nil {
		return nil
	}
	if err := enter(ctx, l.building); err != nil {
		return err
	}
	defer func() { <-l.building }()
	t := l.lacks(r, height)
	for i, q := range t.Queues {
		t.Queues[i] = onRabbitMQ(q)
	}
	if err := l.session.create(ctx, t); err != nil {
		return fmt.Errorf("declaring the queues in which messages wait: %w", err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.heights == nil {
		l.heights = make(map[rail]int)
	}
	l.heights[r] = max(l.heights[r], height)
	return nil
}

func (l *ladder) lacks(r rail, height int) (t seam.Topology) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.heights == nil {
		t = ladderFoot()
	}
	for n := l.heights[r]; n < height; n++ {
		r.addStep(&t, n)
	}
	return t
}

// bind leads the router to a target, and fails if that is missing. A binding
// goes when its target is deleted, so only a bind after sameSince will do, or
// without that a new one, which callers that wait together share.
func (l *ladder) bind(ctx context.Context, to target, sameSince int64) error {
	const mostExits = 1024
	const recheck = time.Second // in case somebody removes the binding itself
	serial := &l.session.client.serial
	asked := serial.Add(1)
	l.mu.Lock()
	if len(l.exits) > mostExits {
		clear(l.exits)
	}
	e := cmp.Or(l.exits[to], &exit{binding: make(chan struct{}, 1)})
	l.exits[to] = e
	l.mu.Unlock()

	if err := enter(ctx, e.binding); err != nil {
		return err
	}
	defer func() { <-e.binding }()
	if e.boundAt > asked || sameSince != 0 && e.boundAt > sameSince && time.Since(e.checked) < recheck {
		return nil
	}
	began := serial.Add(1)
	b := seam.Binding{Exchange: ladderRouter, Queue: to.queue, ToExchange: to.exchange, Args: onHeader(to.header())}
	err := l.session.do(ctx, func(ch *amqp.Channel) error { return bind(ch, b) })
	if err == nil {
		e.boundAt, e.checked = began, time.Now()
	}
	return err
}
