// Package steer does to a server what a test cannot ask of RabbitMQ: it moves the
// clock and stages faults, in every virtual host. Package warrentest offers it to Go
// tests, and package management over HTTP.
package steer

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/amqpserver"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/node"
	"github.com/warren/warren/internal/test/servertest"
)

// Patience is the longest of any one wait, and Poll how often it looks.
const (
	Patience = 5 * time.Second
	Poll     = time.Millisecond
)

// Rig implements [node.Testing], and is safe for concurrent use. Each fault first takes
// in what clients have already sent, so that it falls where the test puts it.
type Rig struct {
	// HasClients is set once AMQP clients can connect. Until then Advance waits for none.
	HasClients atomic.Bool

	server   node.Server
	controls servertest.Controls
	main     *warren.Broker
	logf     func(format string, args ...any)

	down, blocked Fault
	setBlocked    atomic.Bool
	skipped       atomic.Int64 // a time.Duration

	advancing sync.Mutex
	holders   holders
}

// New returns the rig of a server that has yet to start.
func New(s *amqpserver.Server, logf func(format string, args ...any)) *Rig {
	r := &Rig{server: node.Of(s), controls: servertest.Of(s), main: s.Broker, logf: logf, holders: holders{}}
	r.down.set, r.blocked.set = r.controls.Refuse, r.controls.Block
	return r
}

// Adopt brings the clock of a new virtual host's broker up to the others'.
func (r *Rig) Adopt(b *warren.Broker) *warren.Broker {
	bridge.Root.Simulator(b).Skip(time.Duration(r.skipped.Load()))
	return b
}

func (r *Rig) hosts() []*node.Host { return r.server.Node().State().Hosts() }

// brokers has the main one even if its virtual host is deleted, since its clock is Now.
func (r *Rig) brokers() []*warren.Broker {
	all := []*warren.Broker{r.main}
	for _, h := range r.hosts() {
		if !h.Main {
			all = append(all, h.Broker)
		}
	}
	return all
}

// TakeIn returns once the brokers have acted on what clients have sent.
func (r *Rig) TakeIn() { r.controls.CatchUp() }

// DropConnections cuts every connection, and returns once they hold nothing.
func (r *Rig) DropConnections() {
	r.TakeIn()
	r.controls.Drop()
}

// Down drops connections, and refuses new ones until up is called.
func (r *Rig) Down() (up func()) {
	up = r.Begin(&r.down)
	r.controls.Drop()
	return up
}

// Restart cuts connections, and keeps only what a store would.
func (r *Rig) Restart() {
	defer r.Down()()
	for _, b := range r.brokers() {
		bridge.Root.Simulator(b).Restart()
	}
}

// Block holds up publishers until unblock is called.
func (r *Rig) Block() (unblock func()) { return r.Begin(&r.blocked) }

// SetBlocked is one cause of Block, however often it is set.
func (r *Rig) SetBlocked(on bool) {
	r.TakeIn()
	r.blocked.change(func() {
		switch was := r.setBlocked.Swap(on); {
		case on && !was:
			r.blocked.causes++
		case was && !on:
			r.blocked.causes--
		}
	})
}

// Reset cuts connections, ends SetBlocked, and has the node start again. The clock stays.
func (r *Rig) Reset() error {
	defer r.Down()()
	r.SetBlocked(false)
	r.advancing.Lock()
	defer r.advancing.Unlock()
	clear(r.holders)
	return r.server.Node().Reset()
}

// Fault is on until all who began it have ended it.
type Fault struct {
	set func(on bool) // may be nil

	mu     sync.Mutex
	causes int
}

// On reports whether the fault is on.
func (f *Fault) On() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.causes > 0
}

func (f *Fault) change(causes func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if causes(); f.set != nil {
		f.set(f.causes > 0)
	}
}

// Begin adds a cause to a fault. What it returns may be called more than once.
func (r *Rig) Begin(f *Fault) (end func()) {
	add := func(n int) {
		r.TakeIn()
		f.change(func() { f.causes += n })
	}
	add(1)
	return sync.OnceFunc(func() { add(-1) })
}
