package amqpserver

import (
	"cmp"
	"net"
	"slices"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/node"
	"github.com/warren/warren/internal/spec"
)

// logIn leaves the node's users to the node, and asks Authenticate about others.
func (s *Server) logIn(a node.Account, from net.Addr) (l node.Login, admitted bool) {
	n := s.node()
	if s.Authenticate == nil || n.State().User(a.User) != nil {
		return node.Login{Name: a.User}, n.LogIn(a, from)
	}
	defer func() {
		if cause := recover(); cause != nil {
			n.Log.Warn("amqpserver: Authenticate panicked, which is a refusal", "panic", cause, "client", from)
		}
	}()
	return node.Login{Name: a.User, Trusted: true}, s.Authenticate(a.User, a.Password, from)
}

// enter joins the virtual host that the client named. It holds the server's lock
// throughout, so whoever deletes the user or the virtual host finds it open afterwards.
func (c *conn) enter() error {
	s, user := c.server, c.login.Name
	s.mu.Lock()
	defer s.mu.Unlock()
	state := c.node.State()
	h := state.Host(c.vhost)
	if h == nil && (c.vhost != "" && c.vhost == c.node.Alias || s.admitsAll.Load() && !s.deleted[c.vhost]) {
		h = state.Main()
	}
	if h == nil {
		return notAllowed.because("vhost %s not found", c.vhost)
	}
	if !state.Grant(c.login, h.Name).Admits() {
		return notAllowed.because("access to vhost '%s' refused for user '%s'", c.vhost, user)
	}
	inHost := func() int { return s.sum(func(other *conn) int { return oneIf(other.host.Name == h.Name) }) }
	if limit, reached := h.Limits.Reached(node.MaxConnections, inHost); reached {
		return notAllowed.because("access to vhost '%s' refused for user '%s': connection limit (%d) is reached", c.vhost, user, limit)
	}
	ofUser := func() int { return s.sum(func(other *conn) int { return oneIf(other.login == c.login) }) }
	if limit, reached := state.LimitsOf(c.login).Reached(node.MaxConnections, ofUser); reached {
		return notAllowed.because("connection refused for user '%s': user connection limit (%d) is reached", user, limit)
	}
	c.host, c.engine = h, bridge.Root.Server(h.Broker)
	c.isOpen.Store(true)
	return nil
}

// sum adds up a figure of the open connections. It needs s.mu.
func (s *Server) sum(figure func(*conn) int) (total int) {
	for c := range s.conns {
		if c.isOpen.Load() {
			total += figure(c)
		}
	}
	return total
}

func oneIf(counts bool) int {
	if counts {
		return 1
	}
	return 0
}

func (c *conn) addChannel(ch *channel) error {
	if limit, limited := c.node.State().LimitsOf(c.login)[node.MaxChannels]; limited {
		c.server.mu.Lock()
		defer c.server.mu.Unlock()
		if c.server.sum(func(other *conn) int { return other.channelsOf(c.login) }) >= limit {
			return notAllowed.because("number of channels opened for user '%s' has reached the maximum allowed user limit of (%d)", c.login.Name, limit)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.channels[ch.id] = ch
	return nil
}

func (c *conn) channelsOf(l node.Login) int {
	if c.login != l {
		return 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.channels)
}

func (c *conn) checkQueueLimit(name string) error {
	h := cmp.Or(c.node.State().Host(c.host.Name), c.host)
	limit, reached := h.Limits.Reached(node.MaxQueues, func() int {
		_, hidden := c.engine.Queue(spec.DelayQueue, false)
		return c.engine.CountQueues() - oneIf(hidden)
	})
	if reached {
		return preconditionFailed.because("cannot declare queue '%s': queue limit in vhost '%s' (%d) is reached", name, c.vhost, limit)
	}
	return nil
}

// currentGrant follows a change of permissions at once.
func (c *conn) currentGrant() node.Grant {
	if state := c.node.State(); state != c.grantAsOf {
		c.grant, c.grantAsOf = state.Grant(c.login, c.host.Name), state
	}
	return c.grant
}

func (c *conn) permit(a node.Access, r resource) error {
	if r.kind == "exchange" && r.name == "" {
		r.name = "amq.default"
	}
	if !c.currentGrant().Allows(a, r.name) {
		return accessRefused.because("%v access to %v refused for user '%s'", a, r, c.login.Name)
	}
	return nil
}

// permitRoute checks an argument that sends a resource's messages on to an exchange.
func (c *conn) permitRoute(from resource, arg any) error {
	exchange, given := arg.(string)
	if !given {
		return nil
	}
	return cmp.Or(c.permit(node.Read, from), c.permit(node.Write, c.exchangeNamed(exchange)))
}

func (c *conn) permitBinding(b spec.Binding) error {
	to := c.queueNamed(b.Queue)
	if b.ToExchange != "" {
		to = c.exchangeNamed(b.ToExchange)
	}
	return cmp.Or(c.permit(node.Write, to), c.permit(node.Read, c.exchangeNamed(b.Exchange)), c.permitKey(node.Read, b.Exchange, b.Key))
}

// permitHolder checks a client's own headerDelayedBy. If the message is delayed as a dead
// letter, the exchange that it names will route it.
func (c *conn) permitHolder(env *message.Envelope) error {
	holder, given := env.Header(headerDelayedBy).(string)
	if !given {
		return nil
	}
	return cmp.Or(c.permit(node.Write, c.exchangeNamed(holder)), c.permitPublishKeys(holder, env))
}

func (c *conn) permitPublishKeys(exchange string, env *message.Envelope) error {
	err := c.permitKey(node.Write, exchange, env.Key)
	for _, key := range slices.Concat(env.Details.CC, env.Details.BCC) {
		err = cmp.Or(err, c.permitKey(node.Write, exchange, key))
	}
	return err
}

func (c *conn) permitKey(a node.Access, exchange, key string) error {
	if c.currentGrant().AllowsKey(a, exchange, key) {
		return nil
	}
	// One that is missing might be declared before the message arrives.
	if x, exists := c.engine.Exchange(exchange); exists && x.Kind != string(warren.Topic) {
		return nil
	}
	return accessRefused.because("%v access to topic '%s' in %v refused for user '%s'", a, key, c.exchangeNamed(exchange), c.login.Name)
}
