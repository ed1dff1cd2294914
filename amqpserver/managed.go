package amqpserver

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/node"
)

func init() {
	node.Of = func(server any) node.Server { return managed{server.(*Server)} }
}

// managed implements [node.Server].
type managed struct{ server *Server }

// node returns the server's node, which by default has Broker's virtual host and guest.
func (s *Server) node() *node.Node {
	if n := s.started.Load(); n != nil {
		return n
	}
	var c node.Config
	if s.Authenticate == nil {
		c.Account = node.Guest
	}
	_ = managed{s}.Start(c) // it fails only if another call came first
	return s.started.Load()
}

func (m managed) Start(c node.Config) error {
	s, err := m.server, errors.New("amqpserver: the server has started already")
	s.starting.Do(func() {
		c.Broker, c.VirtualHost = s.Broker, cmp.Or(s.VHost, "/")
		var n *node.Node
		n, err = node.New(c, m)
		s.started.Store(n)
	})
	return err
}

func (m managed) Node() *node.Node { return m.server.node() }

func (m managed) Alarm() bool {
	return slices.ContainsFunc(m.Node().State().Hosts(), func(h *node.Host) bool { return m.server.alarmOn(bridge.Root.Server(h.Broker)) != nil })
}

func (m managed) LogIn(a node.Account, from net.Addr) (node.Login, bool) {
	return m.server.logIn(a, from)
}

func (m managed) Listeners() []net.Addr {
	m.server.mu.Lock()
	defer m.server.mu.Unlock()
	return slices.Clone(m.server.listeners)
}

// open lists the chosen connections that have finished their handshake.
func (m managed) open(chosen func(*conn) bool) []*conn {
	return slices.DeleteFunc(m.server.connections(), func(c *conn) bool { return !c.isOpen.Load() || !chosen(c) })
}

func (m managed) CatchUp(ctx context.Context, host string) {
	catchUpWith(ctx, m.open(func(c *conn) bool { return host == "" || c.host.Name == host }))
}

func (m managed) Disconnect(reason string, chosen func(node.Client) bool) {
	conns := m.open(func(c *conn) bool { return chosen(c.client()) })
	for _, c := range conns {
		c.force(connectionForced.because("%s", reason))
	}
	for _, c := range conns {
		<-c.released
	}
}

func (m managed) Release(h *node.Host) {
	s := m.server
	s.mu.Lock()
	s.prepare()
	f := s.forwarders[h.Broker]
	delete(s.forwarders, h.Broker)
	if s.admitsAll.Load() {
		s.deleted[h.Name] = true
	}
	s.mu.Unlock()
	if f != nil {
		f.stop()
	}
}

func (m managed) Connections() []node.Connection {
	var all []node.Connection
	for _, c := range m.open(func(*conn) bool { return true }) {
		all = append(all, c.describe())
	}
	slices.SortFunc(all, func(a, b node.Connection) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

func (c *conn) client() node.Client {
	name := fmt.Sprintf("%v -> %v", c.peer, c.socket.LocalAddr())
	if tcp, ok := c.peer.(*net.TCPAddr); !ok || tcp.Port == 0 {
		name += fmt.Sprintf(" #%d", c.id) // such addresses are not unique
	}
	return node.Client{Name: name, User: c.login.Name, VirtualHost: c.host.Name}
}

func (c *conn) describe() node.Connection {
	d := node.Connection{
		Client: c.client(), Peer: c.peer, Local: c.socket.LocalAddr(), Opened: c.accepted, Blocked: c.blocked.Load(),
		Mechanism: c.mechanism, Properties: c.clientProperties, FrameMax: c.frameMax, ChannelMax: int(c.channelMax), Heartbeat: c.heartbeat,
	}
	if secured, ok := c.socket.(*tls.Conn); ok {
		d.TLSVersion = strings.Replace(tls.VersionName(secured.ConnectionState().Version), "TLS ", "tlsv", 1)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	unconfirmed := make(map[*channel]int)
	for _, run := range c.unconfirmed {
		unconfirmed[run.channel] += run.length
	}
	for _, ch := range c.channels {
		if !ch.cleanedUp {
			d.Channels = append(d.Channels, ch.describe(unconfirmed[ch]))
		}
	}
	slices.SortFunc(d.Channels, func(a, b node.Channel) int { return cmp.Compare(a.Number, b.Number) })
	return d
}

// describe needs conn.mu.
func (ch *channel) describe(unconfirmed int) node.Channel {
	d := node.Channel{
		Number: int(ch.id), Prefetch: ch.consumerPrefetch, GlobalPrefetch: ch.prefetch, Confirms: ch.confirms, Transactional: ch.tx != nil,
		Unacked: ch.unacked.Len(), Unconfirmed: unconfirmed, Uncommitted: int(ch.uncommitted.Load()), UncommittedAcks: int(ch.uncommittedAcks.Load()),
	}
	for _, k := range ch.consumers {
		if k.resume != nil { // it is attached to a queue
			d.Consumers = append(d.Consumers, node.Consumer{
				Tag: k.tag, Queue: k.queue.name, Args: k.args, NoAck: k.noAck, Exclusive: k.exclusive, Prefetch: k.prefetch, Priority: k.priority,
				Timeout: k.queue.timeout.limit, Order: k.order, SingleActive: k.queue.singleActive, Quorum: k.queue.quorum,
			})
		}
	}
	slices.SortFunc(d.Consumers, func(a, b node.Consumer) int { return cmp.Compare(a.Tag, b.Tag) })
	return d
}
