// Package amqpserver serves a broker over AMQP 0-9-1, as RabbitMQ does.
//
// Any RabbitMQ client can connect, and shares the broker's exchanges and queues
// with Go code. docs/amqp.md has the limits and the differences from RabbitMQ.
package amqpserver

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/node"
)

// Server is used like http.Server. Go consumers and AMQP clients share its
// queues. Its fields must not change once it serves.
type Server struct {
	Broker *warren.Broker
	// VHost is the name of Broker's virtual host. The default is "/". Package
	// management can add others.
	VHost string
	// Authenticate decides who gets in, and may be called concurrently. If nil:
	// guest/guest, from loopback only. It is not asked about users that package
	// management has added.
	Authenticate func(user, password string, from net.Addr) bool

	// Set by tests, through controls.
	admitsAll atomic.Bool
	skipped   atomic.Int64                  // a time.Duration
	alarm     atomic.Pointer[chan struct{}] // set while publishers are blocked, and closed to release them

	starting sync.Once
	started  atomic.Pointer[node.Node]

	mu         sync.Mutex
	conns      map[*conn]struct{}
	closing    chan struct{} // made on first use
	listeners  []net.Addr
	forwarders map[*warren.Broker]*forwarder
	deleted    map[string]bool // virtual hosts, which admitsAll must not bring back
	closed     bool
	refusing   bool
	running    sync.WaitGroup // calls to Serve, and connections
}

var errServerClosed = fmt.Errorf("amqpserver: the server is closed: %w", net.ErrClosed)

// Serve accepts connections on l, and closes l when it returns. It may be called
// for several listeners. For TLS, pass it a tls.NewListener.
//
// Its error is never nil: it matches [net.ErrClosed] after Close, and
// [warren.ErrClosed] if the broker closed first.
func (s *Server) Serve(l net.Listener) error {
	closeListener := sync.OnceFunc(func() { _ = l.Close() })
	defer closeListener()
	if s.Broker == nil {
		return fmt.Errorf("amqpserver: %w Server: its Broker is nil", warren.ErrInvalid)
	}
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		return errServerClosed
	}
	s.prepare()
	s.running.Add(1)
	s.listeners = append(s.listeners, l.Addr())
	s.mu.Unlock()
	defer s.running.Done()
	defer s.forget(l.Addr())

	if err := s.resumeForwarding(); err != nil {
		return fmt.Errorf("amqpserver: %w", err)
	}
	engine := bridge.Root.Server(s.Broker)

	failed, reason := make(chan struct{}), make(chan error, 1)
	go func() {
		var err error
		select {
		case <-s.closing:
			err = errServerClosed
		case <-engine.Done():
			err = fmt.Errorf("amqpserver: %w", warren.ErrClosed)
		case <-failed:
		}
		closeListener()
		reason <- err
	}()
	err := s.accept(l)
	close(failed)
	if why := <-reason; why != nil {
		return why
	}
	return fmt.Errorf("amqpserver: %w", err)
}

func (s *Server) forget(listener net.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.listeners, func(a net.Addr) bool { return fmt.Sprint(a) == fmt.Sprint(listener) })
	s.listeners = slices.Delete(s.listeners, i, i+1)
}

func (s *Server) prepare() {
	if s.closing == nil {
		s.closing, s.conns = make(chan struct{}), make(map[*conn]struct{})
		s.forwarders, s.deleted = make(map[*warren.Broker]*forwarder), make(map[string]bool)
	}
}

func (s *Server) accept(l net.Listener) error {
	const shortestPause, longestPause = 5 * time.Millisecond, 500 * time.Millisecond
	for pause := shortestPause; ; {
		socket, err := l.Accept()
		var temporary interface{ Temporary() bool } // such as running out of file descriptors
		switch {
		case err == nil:
			pause = shortestPause
			_ = s.serveConn(socket)
		case errors.As(err, &temporary) && temporary.Temporary():
			bridge.Root.Server(s.Broker).Logger().Warn("amqpserver: cannot accept a connection, and will try again", "error", err)
			time.Sleep(pause)
			pause = min(2*pause, longestPause)
		default:
			return err
		}
	}
}

func (s *Server) serveConn(socket net.Conn) error {
	s.node() // which may take mu
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.refusing {
		_ = socket.Close()
		return errors.New("amqpserver: connection refused")
	}
	s.prepare()
	c := newConn(context.Background(), s, socket)
	s.conns[c] = struct{}{}
	s.running.Go(func() {
		c.serve()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.conns, c)
	})
	return nil
}

func (s *Server) connections() []*conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.conns))
}

// Close stops the listeners, tells each client CONNECTION_FORCED and gives it a
// second to answer. When it returns, unacknowledged messages are back in their
// queues and exclusive queues are gone. The broker stays open, and keeps what
// delayed exchanges hold for the next server. Other virtual hosts close.
func (s *Server) Close() error {
	s.mu.Lock()
	s.prepare()
	if !s.closed {
		s.closed = true
		close(s.closing)
	}
	s.mu.Unlock()
	for _, c := range s.connections() {
		c.shutDown()
	}
	s.running.Wait()
	for _, f := range s.allForwarders() {
		f.stop()
	}
	if n := s.started.Load(); n != nil {
		return n.Close()
	}
	return nil
}
