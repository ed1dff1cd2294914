package amqpserver

import (
	"math"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/test/servertest"
)

func init() {
	servertest.Of = func(server any) servertest.Controls { return controls{server.(*Server)} }
}

// controls implements [servertest.Controls].
type controls struct{ server *Server }

func (t controls) AdmitAll()                  { t.server.admitsAll.Store(true) }
func (t controls) ServeConn(c net.Conn) error { return t.server.serveConn(c) }

func (t controls) Drop() {
	conns := t.server.connections()
	// None may be given what another requeues, or it would count as an attempt.
	for _, c := range conns {
		c.endOutput()
	}
	for _, c := range conns {
		c.abort()
	}
	for _, c := range conns {
		<-c.ended
	}
}

func (t controls) Refuse(on bool) {
	t.server.mu.Lock()
	defer t.server.mu.Unlock()
	t.server.refusing = on
}

func (t controls) Block(on bool) {
	if on {
		alarm := make(chan struct{})
		t.server.alarm.CompareAndSwap(nil, &alarm)
	} else if alarm := t.server.alarm.Swap(nil); alarm != nil {
		close(*alarm)
	}
}

// waitOutAlarm holds up a publisher until an alarm is over.
func (c *conn) waitOutAlarm(alarm <-chan struct{}) error {
	notify := func(m *wire.Method) {
		if c.capabilities["connection.blocked"] == true {
			c.send(0, m)
		}
	}
	notify(&wire.Method{ID: wire.ConnectionBlocked, Text: "low on memory"})
	if err := c.pause(alarm, nil); err != nil {
		return err
	}
	notify(&wire.Method{ID: wire.ConnectionUnblocked})
	return nil
}

func (t controls) CatchUp() {
	defer t.server.forwarder.awaitIdle()
	for _, c := range t.server.connections() {
		if done := c.askToCatchUp(); done != nil {
			select {
			case <-done:
			case <-c.ended:
			}
		}
	}
}

func (t controls) Skip(d time.Duration) { t.server.skipped.Add(int64(d)) }

func (t controls) NextAckTimeout() time.Duration {
	next := time.Duration(math.MaxInt64)
	for _, c := range t.server.connections() {
		if at := c.nextAckTimeout.Load(); at != 0 {
			next = min(next, time.Duration(at)-c.clock(ackTimeout{configured: true}))
		}
	}
	return next
}

// catchUp lets a test wait until the reader has run out of input. Only the
// reader can know that, so it is asked. The first fields are under conn.mu.
type catchUp struct {
	waiters     []chan struct{}
	paused      bool
	pausedUntil <-chan struct{}

	asked      atomic.Bool
	sinceAsked int // bytes; the reader's own
}

// askToCatchUp returns nil if there is nothing to wait for.
func (c *conn) askToCatchUp() <-chan struct{} {
	c.mu.Lock()
	if c.paused && !isClosed(c.pausedUntil) {
		c.mu.Unlock()
		return nil
	}
	done := make(chan struct{})
	c.waiters = append(c.waiters, done)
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

// answerCatchUp comes before each read.
func (c *conn) answerCatchUp() {
	const mostInFlight = 32 << 20 // more than a socket holds, so that a flood is not waited out
	if !c.asked.Load() {
		c.sinceAsked = 0
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sinceAsked > mostInFlight || !hasUnread(c.socket) {
		c.releaseWaiters()
	}
}

func (c *conn) releaseWaiters() {
	for _, done := range c.waiters {
		close(done)
	}
	c.waiters, c.sinceAsked = nil, 0
	c.asked.Store(false)
}

// setPaused takes the channel whose closing will end the pause, if there is one.
func (c *conn) setPaused(paused bool, until <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if until == c.drained {
		until = nil // looking at it would take the reader's signal
	}
	if c.paused, c.pausedUntil = paused, until; paused && !isClosed(until) {
		c.releaseWaiters()
	}
}

func hasUnread(socket net.Conn) (unread bool) {
	switch s := socket.(type) {
	case servertest.Unread:
		return s.Unread() > 0
	case syscall.Conn:
		if raw, err := s.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { unread = isReadable(fd) })
		}
	}
	return unread
}
