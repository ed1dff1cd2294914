package warrentest

import (
	"net"
	"syscall"
	"time"

	"github.com/warren/warren/dashboard"
	"github.com/warren/warren/management"
)

// URL starts a loopback AMQP listener on first use, for any RabbitMQ client. It
// accepts any credentials and any virtual host, but for those that were made
// through [Broker.ManagementURL].
//
// A socket would stop the clock of a testing/synctest bubble. There the URL has
// port 0, and is only for a client that connects through Dial.
func (b *Broker) URL() string {
	b.t.Helper()
	address := "127.0.0.1:0"
	if inBubble() {
		b.t.Log("warrentest: under testing/synctest nothing listens at URL: give the client Dial too")
	} else if l, err := b.listen(); err != nil {
		b.t.Fatalf("warrentest: URL: %v", err)
	} else {
		address = l.Addr().String()
	}
	return "amqp://guest:guest@" + address + "/"
}

// ManagementURL starts RabbitMQ's HTTP API on loopback on first use, with the
// dashboard at its root. The URL has guest's credentials, and ends before "/api".
// It also takes the requests that move the clock and stage faults, for a program
// under test that is not written in Go. It cannot be used under testing/synctest.
//
// A virtual host that is made there has a broker of its own, which only clients see.
func (b *Broker) ManagementURL() string {
	b.t.Helper()
	if inBubble() {
		b.t.Fatal("warrentest: ManagementURL needs a socket, which would stop the clock of a testing/synctest bubble")
	}
	l, err := b.listenHTTP()
	if err != nil {
		b.t.Fatalf("warrentest: ManagementURL: %v", err)
	}
	return "http://guest:guest@" + l.Addr().String()
}

func (b *Broker) startManagement() (net.Listener, error) {
	if _, err := b.listen(); err != nil { // which the API lists and checks
		return nil, err
	}
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	b.web.Handler = management.Handler(b.server, dashboard.Options{Bodies: true, Actions: true})
	b.serving.Go(func() { _ = b.web.Serve(l) })
	return l, nil
}

// inBubble relies on a bubble's clock having no monotonic reading.
func inBubble() bool {
	now := time.Now()
	return now == now.Round(0) //nolint:staticcheck // Equal ignores the difference
}

func (b *Broker) startListener() (net.Listener, error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	b.rig.HasClients.Store(true)
	b.serving.Go(func() { _ = b.server.Serve(l) })
	return l, nil
}

// Dial connects in memory, whatever the address. It fits amqp.Config.Dial and
// works under testing/synctest.
func (b *Broker) Dial(network, _ string) (net.Conn, error) {
	b.rig.HasClients.Store(true)
	client, server := newPipe()
	if err := b.controls.ServeConn(server); err != nil {
		return nil, &net.OpError{Op: "dial", Net: network, Addr: client.RemoteAddr(), Err: syscall.ECONNREFUSED}
	}
	return client, nil
}

// takeIn returns once the broker has acted on what clients have sent.
func (b *Broker) takeIn() { b.rig.TakeIn() }
