package amqpserver

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/node"
)

// serverProperties claim to be RabbitMQ, because clients check product and parse version.
func serverProperties(cluster string) map[string]any {
	capabilities := map[string]any{}
	for _, name := range []string{
		"publisher_confirms", "exchange_exchange_bindings", "basic.nack", "consumer_cancel_notify", "connection.blocked",
		"consumer_priorities", "authentication_failure_close", "per_consumer_qos", "direct_reply_to",
	} {
		capabilities[name] = true
	}
	return map[string]any{
		"product": "RabbitMQ", "version": node.Version, "platform": "Go", "cluster_name": cluster, "capabilities": capabilities,
		"information": "This is warren, which speaks AMQP 0-9-1 as RabbitMQ does. It is not RabbitMQ.",
	}
}

var (
	errWrongProtocol = errors.New("the client does not speak AMQP 0-9-1")
	errLoginRefused  = errors.New("the login was refused")
)

func (c *conn) handshake() error {
	c.handshakeDeadline = time.Now().Add(handshakeTimeout)
	if ok, err := c.frames.Protocol(); err != nil {
		return errWrongProtocol // not logged, since health checks connect and hang up
	} else if !ok {
		c.warn("amqpserver: closed a connection", "error", errWrongProtocol)
		c.enqueue(item{frames: []byte(wire.Protocol)})
		return errWrongProtocol
	}
	c.send(0, &wire.Method{ID: wire.ConnectionStart, Args: serverProperties(c.node.State().ClusterName()), Mechanism: "PLAIN AMQPLAIN", Locale: "en_US"})
	for _, step := range []struct {
		expect wire.ID
		handle func(*wire.Method) error
	}{{wire.ConnectionStartOk, c.logIn}, {wire.ConnectionTuneOk, c.tune}, {wire.ConnectionOpen, c.open}} {
		if err := c.expect(step.expect); err != nil {
			return err
		}
		if err := step.handle(&c.method); errors.Is(err, errLoginRefused) {
			return err
		} else if err != nil {
			return exceptionFor(err, step.expect)
		}
	}
	c.handshakeDeadline = time.Time{}
	return nil
}

// expect reads a method into c.method.
func (c *conn) expect(id wire.ID) error {
	f, err := c.frames.Next()
	for err == nil && f.Type == wire.FrameHeartbeat {
		f, err = c.frames.Next()
	}
	if err == nil && (f.Type != wire.FrameMethod || f.Channel != 0) {
		return unexpectedFrame.because("type %d on channel %d during the handshake", f.Type, f.Channel)
	}
	if err == nil {
		err = c.method.Parse(f.Payload)
	}
	switch {
	case errors.Is(err, wire.ErrMalformed):
		return exceptionFor(err, 0)
	case err != nil || c.method.ID == id:
		return err
	case c.method.ID == wire.ConnectionClose:
		return errClientClosed
	}
	return exceptionFor(channelError.because("unexpected method %v during the handshake, expected %v", c.method.ID, id), c.method.ID)
}

func (c *conn) logIn(m *wire.Method) error {
	c.clientProperties, c.mechanism = m.Args, m.Mechanism
	c.capabilities, _ = m.Args["capabilities"].(map[string]any)
	var user, password string
	var wellFormed bool
	switch m.Mechanism {
	case "PLAIN":
		if parts := strings.Split(m.Response, "\x00"); len(parts) == 3 {
			user, password, wellFormed = parts[1], parts[2], true
		}
	case "AMQPLAIN":
		fields, err := wire.ParseFields([]byte(m.Response))
		user, _ = fields["LOGIN"].(string)
		password, wellFormed = fields["PASSWORD"].(string)
		wellFormed = wellFormed && err == nil
	default:
		return commandInvalid.because("unknown authentication mechanism '%s'", m.Mechanism)
	}
	m.Response = "" // so that the connection does not keep the password
	if !wellFormed {
		return syntaxError.because("the response is not valid for %s", m.Mechanism)
	}
	if !c.authenticate(node.Account{User: user, Password: password}) {
		if c.node.State().User(user) == nil {
			user = "" // it may be a password in the wrong field
		}
		c.warn("amqpserver: refused a login", "user", user)
		if c.capabilities["authentication_failure_close"] != true {
			return errLoginRefused // such a client expects the socket to close
		}
		return accessRefused.because("Login was refused using authentication mechanism %s. For details see the broker logfile.", m.Mechanism)
	}
	c.send(0, &wire.Method{ID: wire.ConnectionTune, ChannelMax: maxChannels, FrameMax: maxFrame, Heartbeat: defaultHeartbeat})
	return nil
}

func (c *conn) authenticate(a node.Account) (admitted bool) {
	c.finishBatch()
	// Guest is no exception to a test's "any credentials".
	if c.server.admitsAll.Load() && (a.User == node.Guest.User || c.node.State().User(a.User) == nil) {
		c.login = node.Login{Name: a.User, Trusted: true}
		return true
	}
	c.login, admitted = c.server.logIn(a, c.peer)
	return admitted
}

func (c *conn) tune(m *wire.Method) error {
	if err := cmp.Or(
		negotiated("frame_max", m.FrameMax, minFrame, maxFrame),
		negotiated("channel_max", uint32(m.ChannelMax), 1, maxChannels),
	); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.frameMax, c.channelMax, c.heartbeat = int(m.FrameMax), m.ChannelMax, time.Duration(m.Heartbeat)*time.Second
	c.frames.MaxPayload = c.frameMax // like RabbitMQ, allow for a client that does not count the frame's overhead
	return nil
}

func negotiated(field string, value, least, most uint32) error {
	switch {
	case value == 0:
		return notAllowed.because("negotiated %s = 0 (no limit) is higher than the maximum allowed value (%d)", field, most)
	case value > most:
		return notAllowed.because("negotiated %s = %d is higher than the maximum allowed value (%d)", field, value, most)
	case value < least:
		return notAllowed.because("negotiated %s = %d is lower than the minimum allowed value (%d)", field, value, least)
	}
	return nil
}

func (c *conn) open(m *wire.Method) error {
	c.vhost = m.VHost
	if err := c.enter(); err != nil {
		return err
	}
	c.send(0, &wire.Method{ID: wire.ConnectionOpenOk})
	return nil
}
