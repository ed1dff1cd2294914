package node

import (
	"context"
	"net"
	"time"

	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/message"
)

// Of returns the inside of an *amqpserver.Server, whose Broker must be set. It is
// set by that package.
var Of func(server any) Server

// Server is an AMQP server, as the management API and the command use it.
type Server interface {
	Clients
	// Start gives the server a node other than the default. It comes before any other
	// use, and fills in the Config's Broker and VirtualHost.
	Start(Config) error
	Node() *Node
	// LogIn admits the node's users, and whom the server's Authenticate admits.
	LogIn(a Account, from net.Addr) (Login, bool)
	// Listeners are those that are being served.
	Listeners() []net.Addr
	// Alarm reports whether publishers are blocked.
	Alarm() bool
	// CatchUp returns once the server has acted on what clients have sent, or ctx has
	// ended. An empty host is all of them.
	CatchUp(ctx context.Context, host string)
	// Connections lists those that are open, by name.
	Connections() []Connection
	// Session acts in a virtual host as a client's channel would, until ctx ends.
	Session(ctx context.Context, l Login, h *Host) Session
}

// Session is for one goroutine. What AMQP would refuse is a [Refusal].
type Session interface {
	// Do declares, deletes, binds, unbinds or purges.
	Do(*wire.Method) error
	// Publish returns once the message is stored, with whether it reached a queue.
	Publish(exchange, key string, p wire.Properties, body []byte) (routed bool, err error)
	// Get takes messages until the queue is empty or more returns false, and then
	// settles them all.
	Get(queue string, then message.Verb, more func(Message) bool) error
}

// Refusal is an error with one of AMQP's reply codes.
type Refusal interface {
	error
	Reply() (code int, detail string)
}

// Message is the answer to a get.
type Message struct {
	Exchange, Key string
	Redelivered   bool
	Left          int
	Properties    wire.Properties
	Body          []byte
}

// Client names a connection.
type Client struct{ Name, User, VirtualHost string }

// Connection is an open connection at one moment.
type Connection struct {
	Client
	Peer, Local          net.Addr
	Opened               time.Time
	Mechanism            string
	Properties           map[string]any
	FrameMax, ChannelMax int
	Heartbeat            time.Duration
	TLSVersion           string // empty without TLS
	Blocked              bool
	Channels             []Channel // by number
}

// Channel is an open channel at one moment.
type Channel struct {
	Number, Prefetch, GlobalPrefetch                   int
	Confirms, Transactional                            bool
	Unacked, Unconfirmed, Uncommitted, UncommittedAcks int
	Consumers                                          []Consumer // by tag
}

// Consumer is a client's consumer of a queue.
type Consumer struct {
	Tag, Queue         string
	Args               map[string]any
	NoAck, Exclusive   bool
	Prefetch, Priority int
	Timeout            time.Duration
	Order              uint64 // rises with each new consumer
	// Of its queue.
	SingleActive, Quorum bool
}
