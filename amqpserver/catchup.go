package amqpserver

import (
	"context"
	"crypto/tls"
	"net"
	"sync/atomic"
	"syscall"

	"github.com/warren/warren/internal/test/servertest"
)

// catchUp lets a test or the management API wait until the reader has run out of input. Only the
// reader can know that, so it is asked. The first fields are under conn.mu.
type catchUp struct {
	caughtUp    chan struct{} // nil unless somebody waits
	paused      bool
	pausedUntil <-chan struct{}

	asked          atomic.Bool
	readSinceAsked int // bytes; used only by the reader
}

func catchUpWith(ctx context.Context, conns []*conn) {
	asked := make(map[*conn]<-chan struct{})
	for _, c := range conns {
		// Waking the reader would fail a TLS handshake.
		if _, secured := c.socket.(*tls.Conn); !secured || c.isOpen.Load() {
			if done := c.askToCatchUp(); done != nil {
				asked[c] = done
			}
		}
	}
	for c, done := range asked {
		select {
		case <-done:
		case <-c.ended:
		case <-ctx.Done():
			return
		}
	}
}

// askToCatchUp returns a channel that is closed once the reader has handled all its
// input, or nil if the reader is paused and so cannot.
func (c *conn) askToCatchUp() <-chan struct{} {
	c.mu.Lock()
	if c.paused && !isClosed(c.pausedUntil) {
		c.mu.Unlock()
		return nil
	}
	if c.caughtUp == nil {
		c.caughtUp = make(chan struct{})
	}
	done := c.caughtUp
	c.asked.Store(true)
	c.mu.Unlock()
	c.wakeReader()
	return done
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// answerCatchUp comes before each read, and releases the waiters if no input is left.
func (c *conn) answerCatchUp() {
	const mostInFlight = 32 << 20 // more than a socket holds, so that a flood is not waited out
	if !c.asked.Load() {
		c.readSinceAsked = 0
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.readSinceAsked > mostInFlight || !hasUnread(c.socket) {
		c.releaseWaiters()
	}
}

func (c *conn) releaseWaiters() {
	if c.caughtUp != nil {
		close(c.caughtUp)
	}
	c.caughtUp, c.readSinceAsked = nil, 0
	c.asked.Store(false)
}

// setPaused records whether the reader is blocked, and releases the waiters if it is.
// until is the channel whose closing ends the pause, if there is one.
func (c *conn) setPaused(paused bool, until <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if until == c.drained {
		until = nil // it is never closed, and polling it would consume its signal
	}
	c.paused, c.pausedUntil = paused, until
	if paused && !isClosed(until) {
		c.releaseWaiters()
	}
}

func hasUnread(socket net.Conn) (unread bool) {
	switch s := socket.(type) {
	case servertest.Unread:
		return s.Unread() > 0
	case *tls.Conn:
		return hasUnread(s.NetConn())
	case syscall.Conn:
		if raw, err := s.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { unread = isReadable(fd) })
		}
	}
	return unread
}
