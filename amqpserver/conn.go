package amqpserver

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/node"
)

// conn is one client's connection. It has two goroutines: the reader does all that
// the client asks, in order, and never writes; the writer sends what is in the outbox.
// Queues add deliveries to the outbox from any goroutine, under their own locks,
// so the broker is never called with mu held.
type conn struct {
	server   *Server
	node     *node.Node
	socket   net.Conn // nil in a session
	peer     net.Addr
	id       uint64 // the owner of its exclusive queues
	accepted time.Time

	// Cancelling ctx ends the connection. If the cause is an exception, the client is told.
	ctx          context.Context
	cancel       context.CancelCauseFunc
	shuttingDown atomic.Bool   // it is forced to close
	released     chan struct{} // closed once it holds nothing in the broker
	ended        chan struct{}

	ackTimerFired  atomic.Bool  // the reader is to call enforceAckTimeouts
	nextAckTimeout atomic.Int64 // the earliest configured deadline that it found; zero for none

	// Fixed by the handshake.
	login            node.Login
	vhost            string // as the client named it
	host             *node.Host
	engine           bridge.Server // of host
	mechanism        string
	clientProperties map[string]any
	capabilities     map[string]any
	frameMax         int
	channelMax       uint16
	heartbeat        time.Duration

	// Used only by the reader.
	input
	frames       wire.Reader
	method       wire.Method         // the latest that was read
	properties   wire.Properties     // the latest that were read
	channels     map[uint16]*channel // changed under mu, for others to read
	grant        node.Grant
	grantAsOf    *node.State
	exclusive    exclusiveQueues
	pendingBytes int64           // of bodies that are incomplete or uncommitted
	leases       []message.Lease // scratch space for settle

	// What the reader puts off until the end of its batch.
	acked      []unacked  // deliveries to settle
	confirming []*channel // channels with confirms to send
	committed  []*channel // channels with a tx.commit-ok to send

	isOpen  atomic.Bool // from the end of the handshake until it is released
	blocked atomic.Bool // by an alarm

	mu sync.Mutex
	outbox
	catchUp
}

// Several servers may share a broker, so owners are unique in the process.
var lastConnID atomic.Uint64

func newConn(ctx context.Context, s *Server, socket net.Conn) *conn {
	c := &conn{
		server: s, node: s.node(), engine: bridge.Root.Server(s.Broker), socket: socket, id: lastConnID.Add(1),
		accepted: time.Now(), released: make(chan struct{}), ended: make(chan struct{}), channels: make(map[uint16]*channel),
	}
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	c.publishCtx = waitContext{Context: c.ctx, beforeWait: func() {
		c.finishBatch()
		c.setPaused(true, nil)
	}}
	c.frames = wire.Reader{Source: c, MaxPayload: minFrame}
	c.wake, c.drained = make(chan struct{}, 1), make(chan struct{}, 1)
	return c
}

func (c *conn) serve() {
	defer close(c.ended)
	c.peer = c.socket.RemoteAddr() // it may wait, as for a proxy's header
	writerDone := make(chan struct{})
	go func() {
		defer close(writerDone)
		c.write()
	}()

	err := c.handshake()
	for err == nil {
		err = c.handleFrame()
	}
	c.close(err, writerDone)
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
		err = c.handleOnConnection(f)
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

func (c *conn) handleOnConnection(f wire.Frame) error {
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
		// RabbitMQ checks a new secret only for credentials that expire, and a password does not.
		c.method.Response = ""
		c.send(0, &wire.Method{ID: wire.ConnectionUpdateSecretOk})
		return nil
	}
	return channelError.because("unexpected method in connection state running")
}

func (c *conn) warn(message string, args ...any) {
	c.node.Log.Warn(message, append(args, "client", c.peer)...)
}
