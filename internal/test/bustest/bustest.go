// Package bustest is the one suite of what every warren.Bus does, whether its
// messages are in memory, on disk or in RabbitMQ.
//
// It runs in real time, since RabbitMQ does. It may check that nothing is early,
// but never that something is quick.
package bustest

import (
	"context"
	"crypto/rand"
	"log/slog"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

// Open returns a new bus. Buses may share their queues, as on one RabbitMQ node.
type Open func(t *testing.T, opts ...warren.Option) warren.Bus

type suite map[string]func(*Rig)

// Run runs the whole suite.
func Run(t *testing.T, open Open) {
	for _, tests := range []suite{topologyTests, publishTests, batchTests, delayTests, consumeTests, consumeBatchTests, failureTests, rateTests, redriveTests, rpcTests, shutdownTests} {
		for _, name := range slices.Sorted(maps.Keys(tests)) {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				tests[name](NewRig(t, open))
			})
		}
	}
}

const (
	// Patience is how long a test waits for what must happen.
	Patience = 30 * time.Second
	// Moment is long enough to tell a wait from none.
	Moment = 100 * time.Millisecond
)

// Rig is one test's bus. What it declares has a name of its own, and is deleted
// when the test ends.
type Rig struct {
	*testing.T
	Bus warren.Bus
	Ctx context.Context

	open     Open
	prefix   string
	declared []warren.Definition
}

// NewRig opens a bus, which is closed when the test ends.
func NewRig(t *testing.T, open Open) *Rig {
	r := &Rig{T: t, open: open, prefix: "test-" + rand.Text()[:10] + "."}
	var cancel context.CancelFunc
	r.Ctx, cancel = context.WithTimeout(context.WithoutCancel(t.Context()), 2*Patience)
	t.Cleanup(cancel)
	// This runs once the test's buses are closed, so that none declares again.
	t.Cleanup(func() { require.NoError(t, r.Another().Delete(r.Ctx, r.declared...)) })
	r.Bus = r.Another()
	return r
}

// Another opens a further bus.
func (r *Rig) Another(opts ...warren.Option) warren.Bus {
	bus := r.open(r.T, append([]warren.Option{warren.WithLogger(slog.New(slog.DiscardHandler))}, opts...)...)
	r.Cleanup(func() { require.NoError(r, bus.Close()) })
	return bus
}

// InProcess is false on RabbitMQ.
func (r *Rig) InProcess() bool {
	_, isBroker := r.Bus.(*warren.Broker)
	return isBroker
}

// Name makes a name unique to the test.
func (r *Rig) Name(name string) string { return r.prefix + name }

// Declare declares defs, which must work.
func (r *Rig) Declare(defs ...warren.Definition) {
	r.Helper()
	r.declared = append(r.declared, defs...)
	require.NoError(r, r.Bus.Declare(r.Ctx, defs...))
}

// Queue declares a plain queue and returns its name.
func (r *Rig) Queue(name string) string {
	r.Helper()
	r.Declare(warren.Queue{Name: r.Name(name)})
	return r.Name(name)
}

// Exchange declares an exchange, binds queues to it with key, and returns its name.
func (r *Rig) Exchange(kind warren.Kind, key string, queues ...string) string {
	r.Helper()
	name := r.Name(string(kind))
	defs := []warren.Definition{warren.Exchange{Name: name, Kind: kind}}
	for _, queue := range queues {
		defs = append(defs, warren.Binding{Exchange: name, Key: key, Queue: queue})
	}
	r.Declare(defs...)
	return name
}

// Mortal declares q under a name of its own, and a queue for its dead letters.
func (r *Rig) Mortal(q warren.Queue) (queue, dead string) {
	r.Helper()
	dead = r.Queue("dead")
	q.Name, q.DeadLetter = r.Name("work"), warren.Route{Key: dead}
	r.Declare(q)
	return q.Name, dead
}

// Send publishes body, which must work.
func (r *Rig) Send(exchange, key, body string, opts ...warren.PublishOption) {
	r.Helper()
	require.NoError(r, warren.Publish(r.Ctx, r.Bus, exchange, key, body, opts...))
}

// Take waits for a message in queue.
func (r *Rig) Take(queue string) warren.Delivery[string] {
	r.Helper()
	for deadline := time.Now().Add(Patience); ; time.Sleep(2 * time.Millisecond) {
		d, err := warren.Get[string](r.Ctx, r.Bus, queue)
		if err == nil {
			return d
		}
		require.ErrorIs(r, err, warren.ErrEmpty)
		require.True(r, time.Now().Before(deadline), "no message came to %s", queue)
	}
}

// Receive is Take and Ack.
func (r *Rig) Receive(queue string) warren.Message[string] {
	r.Helper()
	d := r.Take(queue)
	require.NoError(r, d.Ack())
	return d.Message
}

// Empty requires that queue has no ready message.
func (r *Rig) Empty(queue string) {
	r.Helper()
	d, err := warren.Get[[]byte](r.Ctx, r.Bus, queue)
	require.ErrorIs(r, err, warren.ErrEmpty, "it has %s", d.Body)
}

// Consume attaches h, which may be nil, and returns the messages that it is given.
func (r *Rig) Consume(queue string, h warren.Handler[string], opts ...warren.ConsumeOption) (<-chan warren.Message[string], *warren.Consumer) {
	r.Helper()
	seen := make(chan warren.Message[string], 4096)
	c, err := warren.Consume(r.Ctx, r.Bus, queue, func(ctx context.Context, m warren.Message[string]) error {
		seen <- m
		if h == nil {
			return nil
		}
		return h(ctx, m)
	}, opts...)
	require.NoError(r, err)
	return seen, c
}

// Subscribe attaches h to exchange, which must work.
func (r *Rig) Subscribe(exchange string, h warren.Handler[string], opts ...warren.ConsumeOption) *warren.Consumer {
	r.Helper()
	c, err := warren.Subscribe(r.Ctx, r.Bus, exchange, "", h, opts...)
	require.NoError(r, err)
	return c
}

// Await returns the next value from c.
func Await[T any](r *Rig, c <-chan T) (value T) {
	r.Helper()
	select {
	case value = <-c:
	case <-time.After(Patience):
		require.Fail(r, "nothing came")
	}
	return value
}

// Background runs work beside the test, and gives its error.
func Background(work func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- work() }()
	return result
}

// OnLog makes a bus call back with the message of each line that it logs.
func OnLog(call func(message string)) warren.Option {
	return warren.WithLogger(slog.New(logCallback(call)))
}

type logCallback func(string)

func (logCallback) Enabled(context.Context, slog.Level) bool { return true }
func (f logCallback) WithAttrs([]slog.Attr) slog.Handler     { return f }
func (f logCallback) WithGroup(string) slog.Handler          { return f }

func (f logCallback) Handle(_ context.Context, r slog.Record) error {
	f(r.Message)
	return nil
}

type invoice struct {
	Number int
	Lines  []string
}

type refund struct{ Number int }
