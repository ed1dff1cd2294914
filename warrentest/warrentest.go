// Package warrentest gives a test its own RabbitMQ, without Docker or sleeps.
//
//	b := warrentest.New(t)
//	conn, err := amqp.Dial(b.URL())
//
// The broker is also a [warren.Bus], so the typed API and AMQP clients share its
// queues. A test can move its clock, break its connections, and look at what
// was published.
package warrentest

import (
	"fmt"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/amqpserver"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/test/servertest"
)

const (
	patience = 5 * time.Second // for any one wait
	poll     = time.Millisecond
)

// Broker is closed when the test ends. If the test failed, it first logs every
// queue's contents and every unroutable publish.
//
// It is safe for concurrent use, but what can fail the test (Advance, WaitFor,
// Receive, Published and URL) belongs on the test's own goroutine, as t.Fatal does.
type Broker struct {
	*warren.Broker

	t        testing.TB
	log      *testLog
	engine   bridge.Simulator
	server   *amqpserver.Server
	controls servertest.Controls
	history  history
	reported atomic.Bool

	hasClients atomic.Bool
	listen     func() (net.Listener, error) // once
	serving    sync.WaitGroup

	down, blocked, failing fault

	advancing sync.Mutex
	holders   holders
}

// New starts an empty broker for t. It logs to t unless opts give it a logger.
func New(t testing.TB, opts ...warren.Option) *Broker {
	t.Helper()
	b := &Broker{t: t, log: &testLog{to: t.Output()}, holders: holders{}}
	watch, _ := bridge.Root.Option(bridge.Extension{Fault: b.publishFault, Published: b.history.add}).(warren.Option)
	own := []warren.Option{warren.WithLogger(slog.New(slog.NewTextHandler(b.log, nil))), watch}
	b.Broker = warren.New(append(own, opts...)...)
	b.engine = bridge.Root.Simulator(b.Broker)
	b.server = &amqpserver.Server{Broker: b.Broker}
	b.controls = servertest.Of(b.server)
	b.controls.AdmitAll()
	b.listen = sync.OnceValues(b.startListener)
	t.Cleanup(b.finish)
	if err := b.Declare(t.Context()); err != nil {
		t.Fatalf("warrentest: New: %v", err)
	}
	return b
}

func (b *Broker) finish() {
	b.t.Helper()
	if b.t.Failed() && !b.reported.Load() {
		b.t.Log(b.report())
	}
	b.log.mute() // messages left behind are no news here
	_ = b.Close()
	_ = b.server.Close()
	b.serving.Wait()
}

// fatalf reports at once, before the test's deferred calls close its clients.
func (b *Broker) fatalf(format string, args ...any) {
	b.t.Helper()
	b.reported.Store(true)
	b.t.Fatalf("warrentest: %s\n%s", fmt.Sprintf(format, args...), b.report())
}

// testLog can be muted, because writing to a test that has ended panics.
type testLog struct {
	mu sync.Mutex
	to io.Writer
}

func (l *testLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.to.Write(p)
}

func (l *testLog) mute() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.to = io.Discard
}
