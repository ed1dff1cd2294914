package amqpserver

import (
	"context"
	"math"
	"net"
	"time"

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

func (t controls) CatchUp() {
	catchUpWith(context.Background(), t.server.connections())
	for _, f := range t.server.allForwarders() {
		f.awaitIdle()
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
