package amqpserver

import (
	"errors"
	"io"
	"net"
	"time"

	"github.com/warren/warren/internal/amqp/wire"
)

// errClientClosed ends a connection whose client sent connection.close.
var errClientClosed = errors.New("closed by the client")

// shutDown tells the client that the server is closing. Any goroutine may call it.
func (c *conn) shutDown() { c.force(shutdown()) }

// force closes the connection, and gives the client only a short time to answer.
func (c *conn) force(why *exception) {
	c.shuttingDown.Store(true)
	c.cancel(why)
	c.wakeReader()
}

// abort closes the socket without telling the client. Any goroutine may call it.
func (c *conn) abort() {
	c.cancel(net.ErrClosed)
	_ = c.socket.Close()
}

// close ends the connection for the given reason, and returns once the writer has.
func (c *conn) close(why error, writerDone <-chan struct{}) {
	c.cleanUp()
	c.isOpen.Store(false)
	close(c.released)
	c.closingSince = time.Now() // only now, so that a slow cleanup does not use up the client's time
	c.closeHandshake(why)

	c.endOutput()
	select {
	case <-writerDone:
	case <-time.After(min(closeTimeout, time.Until(c.closeDeadline()))):
	}
	c.abort()
	<-writerDone
	c.requeueUnwritten()
}

// cleanUp gives back all that the connection holds in the broker. Its consumers
// stop first, so that none is given what another of its channels requeues.
func (c *conn) cleanUp() {
	c.finishBatch()
	for _, ch := range c.channels {
		ch.stopDeliveries()
	}
	for _, ch := range c.channels {
		ch.cleanUp()
	}
	c.deleteExclusiveQueues()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.channels, c.acked, c.leases = nil, nil, nil // the socket may stay open for a while yet
}

// closeDeadline is when a closing connection stops waiting for its client. As in
// RabbitMQ, that is after one heartbeat interval if it is short.
func (c *conn) closeDeadline() time.Time {
	wait := lingerTimeout
	switch {
	case c.shuttingDown.Load():
		wait = closeTimeout
	case !c.handshakeDeadline.IsZero():
		wait = handshakeTimeout
	case c.heartbeat > 0:
		wait = min(wait, c.heartbeat)
	}
	return c.closingSince.Add(wait)
}

// closeHandshake sends connection.close or close-ok, and waits for the client.
// Closing the socket first would fail the writes that a client still makes, and
// some clients then hang or never read why they were closed.
func (c *conn) closeHandshake(why error) {
	var e *exception
	switch {
	case errors.Is(why, errClientClosed):
		c.send(0, &wire.Method{ID: wire.ConnectionCloseOk})
		c.discardUntilEOF()
	case errors.As(why, &e):
		if e.replyCode != connectionForced {
			c.warn("amqpserver: closed a connection", "error", e)
		}
		c.send(0, e.method(wire.ConnectionClose))
		c.awaitCloseOk()
	case errors.Is(why, errSilent):
		c.warn("amqpserver: closed a connection", "error", why)
		c.abort()
	}
}

// discardUntilEOF lets the writer finish and frees the buffers of both directions.
func (c *conn) discardUntilEOF() {
	c.endOutput()
	c.frames = wire.Reader{}
	_, _ = io.Copy(io.Discard, c)
}

// awaitCloseOk also answers a connection.close that crossed the server's.
func (c *conn) awaitCloseOk() {
	for {
		f, err := c.frames.Next()
		if errors.Is(err, wire.ErrMalformed) {
			c.discardUntilEOF()
		}
		if err != nil {
			return
		}
		if f.Channel != 0 || f.Type != wire.FrameMethod || c.method.Parse(f.Payload) != nil {
			continue
		}
		switch c.method.ID {
		case wire.ConnectionClose:
			if c.answerBytes.Load() <= answerWindow {
				c.send(0, &wire.Method{ID: wire.ConnectionCloseOk})
			}
		case wire.ConnectionCloseOk:
			return
		}
	}
}
