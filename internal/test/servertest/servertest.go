// Package servertest is what warrentest needs from an AMQP server beyond its
// public API.
package servertest

import (
	"net"
	"time"
)

// Of returns the controls of an *amqpserver.Server, whose Broker must be set.
// It is set by that package.
var Of func(server any) Controls

// Controls stage what a test cannot ask of a real server. They are safe for
// concurrent use, and work inside a testing/synctest bubble.
type Controls interface {
	// AdmitAll accepts any virtual host and any credentials from now on.
	AdmitAll()
	// ServeConn serves c in the background, until Server.Close at the latest.
	// If the server is closed or refusing, it closes c and returns an error.
	// Reads from c must honour SetReadDeadline, and Close must end a blocked
	// Read or Write. To take part in CatchUp, c implements [Unread].
	ServeConn(c net.Conn) error
	// Drop cuts every connection without a word, and returns once their
	// unacknowledged messages are requeued and their exclusive queues gone.
	Drop()
	// Refuse says whether new connections are closed at once.
	Refuse(on bool)
	// Block says whether publishers are held up, as in a memory alarm. A
	// connection that publishes is sent connection.blocked, and is read no further.
	Block(on bool)
	// CatchUp returns once the server has acted on all that clients had sent
	// before the call, on TCP sockets and on connections that implement [Unread].
	// It does not wait for a connection that is blocked or does not read.
	// It also closes the channels whose consumer timeout has passed.
	CatchUp()
	// Skip counts d toward the consumer timeouts that an argument or a policy sets.
	Skip(d time.Duration)
	// NextAckTimeout is the time until the next of those, as of the last CatchUp,
	// or the longest duration if there is none.
	NextAckTimeout() time.Duration
}

// Unread is implemented by an in-memory connection.
type Unread interface {
	// Unread counts the bytes that the peer has written and Read has not yet taken.
	Unread() int
}
