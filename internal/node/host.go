package node

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"strings"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/defs"
	"github.com/warren/warren/internal/spec"
)

// Host is a virtual host. A change of its settings makes a new Host with the same Broker.
type Host struct {
	Name, Description string
	Tags              Tags
	Limits            Limits
	Broker            *warren.Broker
	Main              bool // Broker is the Config's

	id       string         // in the name of its file; empty if Main
	policies *defs.Policies // what the node last gave Broker, if anything
	// before has the counts of the built-in exchanges, which outlive an emptying of Broker.
	before map[string]warren.ExchangeStats
}

// Host returns a virtual host, or nil.
func (s *State) Host(name string) *Host { return s.hosts[name] }

// Hosts lists the virtual hosts by name.
func (s *State) Hosts() []*Host { return byName(s.hosts) }

// Main returns the virtual host of the Config's broker, or nil if it was deleted.
func (s *State) Main() *Host {
	for _, h := range s.hosts {
		if h.Main {
			return h
		}
	}
	return nil
}

// Policies are the broker's own, since Go code may load some too.
func (h *Host) Policies() *defs.Policies { return defs.PoliciesOf(bridge.Root.Admin(h.Broker)) }

// Published counts what was published to an exchange since the virtual host was made.
func (h *Host) Published(exchange string) uint64 {
	count := bridge.Root.Server(h.Broker).Published(exchange)
	return count - min(count, h.before[exchange].Published)
}

// HostSettings describe a virtual host.
type HostSettings struct {
	Description      string `json:"description"`
	Tags             Tags   `json:"tags"`
	DefaultQueueType string `json:"default_queue_type"` // empty: as it is
}

// PutHost makes a virtual host or changes its settings. The actor, if a user, gets
// every permission in a new one.
func (d *Draft) PutHost(name string, s HostSettings, actor string) error {
	if err := d.ensureHost(name, actor); err != nil {
		return err
	}
	h := d.edit(name)
	h.Description, h.Tags = s.Description, s.Tags
	was := h.Policies()
	switch next := was.WithDefaultType(s.DefaultQueueType); next.DefaultType() {
	case was.DefaultType():
	case "classic", "quorum":
		d.SetPolicies(name, next)
	default:
		return invalid(`default_queue_type: %.64q is not "classic" or "quorum"`, s.DefaultQueueType)
	}
	return nil
}

func (d *Draft) ensureHost(name, actor string) (err error) {
	if d.hosts[name] != nil {
		return nil
	}
	if err := cmp.Or(checkName("virtual host", name), checkRoom("virtual host", d.hosts, name, MaxVirtualHosts)); err != nil {
		return err
	}
	h := &Host{Name: name}
	if n := d.node; name == n.mainName && d.Main() == nil {
		h.Broker, h.Main = n.Broker, true
		err = empty(n.Broker) // a crash may have cut its deletion short
		h.before = n.Broker.Stats().Exchanges
	} else {
		h.id = strings.ToLower(rand.Text())
		if h.Broker, err = n.Open(n.pathOf(h)); err == nil {
			d.opened = append(d.opened, h)
		} else {
			err = errors.Join(err, n.removeFiles(h))
		}
	}
	if err != nil {
		return err
	}
	d.hosts[name] = h
	return d.grantAll(actor, name)
}

// edit returns a copy of a virtual host that has taken its place.
func (d *Draft) edit(name string) *Host {
	h := *d.hosts[name]
	d.hosts[name] = &h
	return &h
}

// SetPolicies replaces all policies of a virtual host, which must exist.
func (d *Draft) SetPolicies(name string, p *defs.Policies) {
	h := d.edit(name)
	h.policies = p
	d.after = append(d.after, func() error {
		// The draft's last word, so that no queue is for a moment without a policy that stays.
		return bridge.Root.Admin(h.Broker).DeclareWith(detached, spec.Topology{}, d.hosts[name].policies)
	})
}

// SetHostLimit sets a limit of a virtual host, which must exist. A negative one is none.
func (d *Draft) SetHostLimit(name, limit string, value int) (err error) {
	h := d.edit(name)
	h.Limits, err = h.Limits.with(limit, value, MaxConnections, MaxQueues)
	return err
}

// DeleteHost removes a virtual host with its connections, messages and permissions.
func (d *Draft) DeleteHost(name string) {
	h, n := d.hosts[name], d.node
	if h == nil {
		return
	}
	delete(d.hosts, name)
	if !h.Main {
		d.deletedIDs = append(d.deletedIDs, h.id)
	}
	d.revoke(func(g grantee) bool { return g.host == name })
	d.after = append(d.after, func() error {
		n.clients.Disconnect(fmt.Sprintf("vhost '%s' is deleted", name), func(c Client) bool { return c.VirtualHost == name })
		n.clients.Release(h)
		return n.remove(h)
	})
}

// remove ends a virtual host's broker, and deletes its files.
func (n *Node) remove(h *Host) error {
	if h.Main {
		return empty(h.Broker)
	}
	_ = empty(h.Broker) // only so that Close logs no loss
	return errors.Join(h.Broker.Close(), n.removeFiles(h))
}

func (n *Node) removeFiles(h *Host) (err error) {
	if n.Path == "" {
		return nil
	}
	for _, suffix := range []string{"", "-log0", "-log1"} {
		if failure := os.Remove(n.pathOf(h) + suffix); !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

func empty(b *warren.Broker) error {
	engine := bridge.Root.Server(b)
	if err := engine.Delete(detached, engine.Topology()); err != nil {
		return err
	}
	return bridge.Root.Admin(b).DeclareWith(detached, spec.Topology{}, new(defs.Policies))
}

// The names of limits.
const (
	MaxConnections = "max-connections"
	MaxQueues      = "max-queues"
	MaxChannels    = "max-channels"
)

// Limits are those of a virtual host or a user, by name.
type Limits map[string]int

// Reached reports whether there is a limit that count has reached, and which. It
// calls count only if there is one.
func (l Limits) Reached(name string, count func() int) (limit int, reached bool) {
	limit, set := l[name]
	return limit, set && count() >= limit
}

func (l Limits) with(name string, value int, one, other string) (Limits, error) {
	if name != one && name != other {
		return l, invalid("limit: %.64q is not %q or %q", name, one, other)
	}
	next := Limits{}
	maps.Copy(next, l)
	if next[name] = value; value < 0 {
		delete(next, name)
	}
	return next, nil
}
