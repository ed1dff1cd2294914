// Package bridge is what adapters need from a broker beyond its public API: one
// interface for each kind of adapter, and [Root] to get them from. Errors that
// cross it are those of package errs.
package bridge

import (
	"log/slog"

	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
)

// Root is set by the root package, which this one cannot import. That is also
// why its methods have any where the root's own types belong.
var Root Accessor

// Accessor reaches into the root package.
type Accessor interface {
	// These return parts of the inside of a *warren.Broker.
	Server(broker any) Server
	Admin(broker any) Admin
	Inspector(broker any) Inspector
	Simulator(broker any) Simulator
	// Outlet returns a warren.Bus as an outbox uses it, if it is open.
	Outlet(bus any) (Outlet, error)

	// Open returns a *warren.Broker that resumes from store, given a
	// []warren.Option. The broker closes the store, also if Open fails.
	Open(store journal.Store, options any) (any, error)
	// Store returns the store of a *warren.Broker, or nil if it is in memory.
	Store(broker any) journal.Store
	// Connect returns a warren.Bus on the Remote that dial makes, given a
	// []warren.Option.
	Connect(options any, dial func(Host) (Remote, error)) (any, error)
	// Option returns a warren.Option that applies x and then each of options,
	// which are warren.Option too.
	Option(x Extension, options ...any) any
	// Decode fills in the *warren.Message[T] at into from m, by the type rules
	// of a warren.Bus.
	Decode(bus any, m message.Message, into any) error
}

// Host is what a bus was configured with.
type Host interface {
	Logger() *slog.Logger
	// MaxMessageBytes is Limits.MessageBytes.
	MaxMessageBytes() int
	// Encode turns a Go value into bytes, and returns an envelope that names
	// its type and content type. Bytes pass through. It runs the user's codec.
	Encode(body any, env *message.Envelope) ([]byte, *message.Envelope, error)
}

// Extension lets an adapter watch a bus. Every field may be nil.
type Extension struct {
	// Opened gets the new warren.Bus. What it returns is called on Close.
	Opened func(bus any) (closed func())
	// Hooks returns the warren.Hooks of a new bus, which run where the option stands
	// among other hooks. They may call node, which returns nil on a broker.
	Hooks func(node func() *Node) any
	// Fault is asked before each publish to a broker, and its error fails it.
	Fault func() error
	// Published sees each publish to a broker that found its exchange, in the
	// publisher's goroutine and before any consumer can. Dead letters are not
	// publishes.
	Published func(m message.Message, routed bool)
	// NoCache has stored queues keep in memory only what they must, so that a
	// test reaches the disk with few messages.
	NoCache bool
}

// Node is the address of a RabbitMQ node.
type Node struct {
	Host string
	Port int
}
