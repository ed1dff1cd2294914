// Package node is what a server has around its brokers: virtual hosts, users and
// their permissions. It knows neither AMQP nor HTTP.
//
// Readers get a [State] that never changes, without a lock. A change edits a
// [Draft] of the next one, which is stored before anybody sees it.
package node

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/defs"
)

// Version is the RabbitMQ that a server claims to be, since clients check.
const Version = "4.2.5"

// The most that a node has of each.
const (
	MaxVirtualHosts     = 10_000
	MaxUsers            = 10_000
	MaxPermissions      = 100_000 // and as many topic permissions
	MaxGlobalParameters = 1_000
)

// Config is how a node starts.
type Config struct {
	// Broker serves the main virtual host, whose name is VirtualHost. The node does
	// not close it: deleting that virtual host empties it.
	Broker      *warren.Broker
	VirtualHost string
	// Alias is a further name for the main virtual host over AMQP, while no other has it.
	Alias string

	// Account is the first administrator, if it has a name.
	Account Account
	// RemoteGuest lets the user guest log in from beyond loopback: with the password
	// guest, only if that is the Account.
	RemoteGuest bool
	// Definitions are loaded at the start, and again by Reset. It may be nil.
	Definitions *defs.Document

	// Path is the file of Broker, beside which the node keeps its own. Empty: nothing is kept.
	Path string
	// Open makes the broker of another virtual host, in memory if path is empty. If
	// nil, they are in memory, with Broker's logger and its largest message.
	Open func(path string) (*warren.Broker, error)

	// Certificate is set if the server's listeners use TLS.
	Certificate *x509.Certificate
	// Testing is set if the server may be steered over HTTP.
	Testing Testing
}

// Account is a user's name and password.
type Account struct{ User, Password string }

// Guest is the account that everybody knows.
var Guest = Account{"guest", "guest"}

// Testing is what a test can do to a server.
type Testing interface {
	Now() time.Time
	Advance(time.Duration)
	DropConnections()
	Restart()
	SetBlocked(bool)
	Reset() error
}

// Node is safe for concurrent use.
type Node struct {
	Config
	Started time.Time
	Log     *slog.Logger

	clients Clients
	state   atomic.Pointer[State]

	mu       sync.Mutex // held for the whole of a change
	mainName string     // a new virtual host of this name gets Config.Broker
	closed   bool
}

// Clients is the side of a server that a node tells of what it has deleted. By then
// State no longer has it.
type Clients interface {
	// Disconnect closes the chosen connections, and returns once they hold nothing.
	Disconnect(reason string, chosen func(Client) bool)
	// Release ends the server's own use of a virtual host.
	Release(*Host)
}

// New returns a node as it was stored, or else with the main virtual host alone.
// Its error is nil if c has no Path and no Definitions.
func New(c Config, clients Clients) (*Node, error) {
	n := &Node{Config: c, Started: time.Now(), Log: bridge.Root.Server(c.Broker).Logger(), clients: clients, mainName: c.VirtualHost}
	if n.Open == nil {
		n.Open = n.openLikeMain
	}
	n.state.Store(emptyState())
	err := n.Change(func(d *Draft) error {
		stored, err := d.restore()
		if err != nil {
			return err
		}
		if !stored {
			d.begin()
		}
		// Until there is something of its own to keep, a node writes no file.
		d.unsaved, d.starting = !stored && c.Definitions == nil, true
		return d.configure()
	})
	if err != nil {
		return nil, errors.Join(err, n.Close())
	}
	n.warnOfStrayFiles()
	return n, nil
}

func (n *Node) openLikeMain(string) (*warren.Broker, error) {
	limits := warren.Limits{MessageBytes: bridge.Root.Server(n.Broker).MaxMessageBytes()}
	return warren.New(warren.WithLogger(n.Log), warren.WithLimits(limits)), nil
}

// begin makes what a node has when it is new.
func (d *Draft) begin() {
	d.hosts[d.node.mainName] = &Host{Name: d.node.mainName, Broker: d.node.Broker, Main: true}
	d.globals["cluster_tags"] = json.RawMessage("[]")
	d.globals[ClusterID] = json.RawMessage(`"warren-cluster-id-` + rand.Text() + `"`)
}

// configure applies the account and the definitions of the Config.
func (d *Draft) configure() error {
	if err := d.seedAccount(d.node.Account); err != nil || d.node.Definitions == nil {
		return err
	}
	if err := d.load(d.node.Definitions, importing{actor: d.node.Account.User, atStart: true}); err != nil {
		return fmt.Errorf("definitions: %w", err)
	}
	return nil
}

// State returns the node as it is now.
func (n *Node) State() *State { return n.state.Load() }

// Reset deletes all virtual hosts and users, and starts again from the Config.
func (n *Node) Reset() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	err := n.change(func(d *Draft) error {
		for name := range d.hosts {
			d.DeleteHost(name)
		}
		d.State = emptyState()
		return nil
	})
	return errors.Join(err, n.change(func(d *Draft) error {
		d.begin()
		d.Main().before = n.Broker.Stats().Exchanges
		return d.configure()
	}))
}

// Close closes the brokers that the node has opened.
func (n *Node) Close() (err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.closed = true
	for _, h := range n.State().hosts {
		if !h.Main {
			err = errors.Join(err, h.Broker.Close())
		}
	}
	return err
}

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w %s", warren.ErrInvalid, fmt.Sprintf(format, args...))
}
