package amqpserver

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/seam"
)

// conn is one client. It has two goroutines: the reader does all that the client
// asks, in order, and never writes; the writer sends what is in the outbox.
// Queues add deliveries to the outbox from any goroutine, under their own locks,
// so the broker is never called with mu held.
type conn struct {
	server *Server
	engine seam.Engine
	socket net.Conn
	id     uint64 // owns its exclusive queues

	// ctx ends when the connection should: with an exception, if the client is to be told.
	ctx    context.Context
	cancel context.CancelCauseFunc
	ended  chan struct{}

	// Fixed by the handshake.
	user, vhost  string
	capabilities map[string]any
	frameMax     int
	channelMax   uint16
	heartbeat    time.Duration

	// The reader's own.
	input
	frames     wire.Reader
	method     wire.Method
	properties wire.Properties
	channels   map[uint16]*channel
	exclusive  exclusiveQueues
	unfinished int64      // bytes of bodies that are incomplete or uncommitted
	confirming []*channel // that have a run of confirms to post
	acked      []unacked  // not yet settled
	leases     []seam.Lease

	mu sync.Mutex
	outbox
	catchUp
}

// Several servers may share a broker, so owners are unique in the process.
var lastConnID atomic.Uint64

func newConn(s *Server, socket net.Conn) *conn {
	c := &conn{
		server: s, engine: seam.Root.Engine(s.Broker), socket: socket, id: lastConnID.Add(1),
		ended: make(chan struct{}), channels: make(map[uint16]*channel),
	}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	c.frames = wire.Reader{Source: c, MaxPayload: handshakeFrame}
	c.wake, c.drained = make(chan struct{}, 1), make(chan struct{}, 1)
	return c
}

// errClientClosed is the end of a connection that the client closed in good order.
var errClientClosed = errors.New("closed by the client")

func (c *conn) serve() {
	defer close(c.ended)
	written := make(chan struct{})
	go func() {
		defer close(written)
		c.write()
	}()

	err := c.handshake()
	for err == nil {
		err = c.handleFrame()
	}
	c.deadline, c.closing = time.Now().Add(closeTimeout), true
	c.release()
	c.deadline = time.Now().Add(closeTimeout) // the client is not to pay for a slow release
	c.sayGoodbye(err)

	c.endOutput()
	limit := time.NewTimer(time.Until(c.deadline))
	defer limit.Stop()
	select {
	case <-written:
	case <-limit.C:
	}
	c.cut()
	<-written
	c.abandon(c.items)
}

// interrupt ends the connection from any goroutine.
func (c *conn) interrupt(why error) {
	c.cancel(why)
	c.rouseReader()
}

// cut ends the connection without a word.
func (c *conn) cut() {
	c.cancel(net.ErrClosed)
	_ = c.socket.Close()
}

// handleFrame returns an error only if the connection is to end.
func (c *conn) handleFrame() error {
	f, err := c.frames.Next()
	switch {
	case errors.Is(err, wire.ErrMalformed):
		return exceptionFor(err, 0)
	case err != nil:
		return err
	case f.Channel == 0:
		err = c.handleOwn(f)
	case f.Type == wire.FrameHeartbeat:
		err = unexpectedFrame.because("heartbeat on channel %d", f.Channel)
	default:
		err = c.handleOnChannel(f)
	}
	if err == nil {
		return c.awaitRoom()
	}
	if err == errClientClosed || err == errInterrupted {
		return errors.Join(err, context.Cause(c.ctx))
	}
	e := exceptionFor(err, c.method.ID)
	if ch := c.channels[f.Channel]; ch != nil && !e.fatal {
		ch.fail(e)
		return nil
	}
	return e
}

func (c *conn) handleOwn(f wire.Frame) error {
	if f.Type == wire.FrameHeartbeat {
		return nil
	}
	if f.Type != wire.FrameMethod {
		return unexpectedFrame.because("content on channel 0")
	}
	if err := c.method.Parse(f.Payload); err != nil {
		return err
	}
	switch c.method.ID {
	case wire.ConnectionClose:
		return errClientClosed
	case wire.ConnectionUpdateSecret:
		if !c.admits(c.user, c.method.Response) {
			return notAllowed.because("New secret was refused by one of the backends")
		}
		c.send(0, &wire.Method{ID: wire.ConnectionUpdateSecretOk})
		return nil
	}
	return channelError.because("unexpected method in connection state running")
}

// release gives back all that the connection holds in the broker. Its consumers
// stop first, so that none is given what another of its channels requeues.
func (c *conn) release() {
	c.finishBatch()
	for _, ch := range c.channels {
		ch.silence()
	}
	for _, ch := range c.channels {
		ch.release()
	}
	c.deleteExclusiveQueues()
}

func (c *conn) sayGoodbye(why error) {
	var e *exception
	switch {
	case errors.Is(why, errClientClosed):
		c.send(0, &wire.Method{ID: wire.ConnectionCloseOk})
	case errors.As(why, &e):
		if e.replyCode != connectionForced {
			c.warn("amqpserver: closed a connection", "error", e)
		}
		c.send(0, e.method(wire.ConnectionClose))
		c.awaitCloseOk()
	case errors.Is(why, errSilent):
		c.warn("amqpserver: closed a connection", "error", why)
		c.cut()
	}
}

// awaitCloseOk reads on until the client has answered, because closing a socket
// with input unread resets it, and the client might never see why.
func (c *conn) awaitCloseOk() {
	for {
		f, err := c.frames.Next()
		if errors.Is(err, wire.ErrMalformed) {
			_, _ = io.Copy(io.Discard, c)
		}
		if err != nil {
			return
		}
		if f.Channel != 0 || f.Type != wire.FrameMethod || c.method.Parse(f.Payload) != nil {
			continue
		}
		switch c.method.ID {
		case wire.ConnectionClose:
			c.send(0, &wire.Method{ID: wire.ConnectionCloseOk})
			return
		case wire.ConnectionCloseOk:
			return
		}
	}
}

func (c *conn) warn(message string, args ...any) {
	c.engine.Logger().Warn(message, append(args, "client", c.socket.RemoteAddr())...)
}
