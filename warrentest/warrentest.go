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
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/warren/warren"
	"github.com/warren/warren/amqpserver"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/node"
	"github.com/warren/warren/internal/steer"
	"github.com/warren/warren/internal/test/servertest"
)

const (
	patience = steer.Patience
	poll     = steer.Poll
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

	listen, listenHTTP func() (net.Listener, error) // once
	web                http.Server
	serving            sync.WaitGroup

	rig     *steer.Rig
	failing steer.Fault
}

// New starts an empty broker for t. It logs to t unless opts give it a logger.
func New(t testing.TB, opts ...warren.Option) *Broker {
	t.Helper()
	b := &Broker{t: t, log: &testLog{to: t.Output()}}
	logger := slog.New(slog.NewTextHandler(b.log, nil))
	newBroker := func(x bridge.Extension) *warren.Broker {
		watch, _ := bridge.Root.Option(x).(warren.Option)
		return warren.New(append([]warren.Option{warren.WithLogger(logger), watch}, opts...)...)
	}
	b.Broker = newBroker(bridge.Extension{Fault: b.publishFault, Published: b.history.add})
	b.engine = bridge.Root.Simulator(b.Broker)
	b.server = &amqpserver.Server{Broker: b.Broker}
	b.controls = servertest.Of(b.server)
	b.controls.AdmitAll()
	b.rig = steer.New(b.server, b.logf)
	b.listen, b.listenHTTP = sync.OnceValues(b.startListener), sync.OnceValues(b.startManagement)
	err := node.Of(b.server).Start(node.Config{Account: node.Guest, Testing: b.rig, Open: func(string) (*warren.Broker, error) {
		return b.rig.Adopt(newBroker(bridge.Extension{Fault: b.publishFault})), nil
	}})
	t.Cleanup(b.finish)
	if err := errors.Join(err, b.Declare(t.Context())); err != nil {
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
	_ = b.web.Close()
	_ = b.Close()
	_ = b.server.Close()
	b.serving.Wait()
}

// logf is silent once the test has ended, which a request over HTTP may outlast.
func (b *Broker) logf(format string, args ...any) {
	b.log.mu.Lock()
	defer b.log.mu.Unlock()
	if b.log.to != io.Discard {
		b.t.Logf("warrentest: "+format, args...)
	}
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
