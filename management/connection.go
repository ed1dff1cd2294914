package management

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/warren/warren/internal/node"
)

// connections lists those that the user may see, in the virtual host if the path names one.
func (r *request) connections() []node.Connection {
	return filter(r.server.Connections(), func(c node.Connection) bool {
		return r.checkOwner(c.User) == nil && r.matches("vhost", c.VirtualHost)
	})
}

// checkOwner lets users at their own connections. Monitoring users may see the rest, and
// administrators close them.
func (r *request) checkOwner(user string) error {
	if user == r.login.Name || r.administers() || r.monitors() && r.Method != del {
		return nil
	}
	return notAuthorised(notThisObject)
}

func showConnection(c node.Connection) object {
	shown := object{
		"name": c.Name, "user": c.User, "vhost": c.VirtualHost, "node": nodeName, "type": "network", "protocol": "AMQP 0-9-1", "state": "running",
		"auth_mechanism": c.Mechanism, "client_properties": showTable(c.Properties), "connected_at": c.Opened.UnixMilli(),
		"channels": len(c.Channels), "channel_max": c.ChannelMax, "frame_max": c.FrameMax, "timeout": int(c.Heartbeat.Seconds()),
		"ssl": c.TLSVersion != "", "ssl_protocol": nil,
	}
	shown["host"], shown["port"] = hostAndPort(c.Local)
	shown["peer_host"], shown["peer_port"] = hostAndPort(c.Peer)
	if name, given := c.Properties["connection_name"].(string); given {
		shown["user_provided_name"] = name
	}
	if c.TLSVersion != "" {
		shown["ssl_protocol"] = c.TLSVersion
	}
	if c.Blocked {
		shown["state"] = "blocked"
	}
	return shown
}

func listConnections(r *request) (any, error) {
	if err := r.checkNamed(); err != nil {
		return nil, err
	}
	r.catchUp()
	return r.list(each(r.connections(), showConnection))
}

func (r *request) connection() (node.Connection, error) {
	r.catchUp()
	for _, c := range r.server.Connections() {
		if c.Name == r.path["connection"] {
			return c, r.checkOwner(c.User)
		}
	}
	return node.Connection{}, errNotFound
}

func getConnection(r *request) (any, error) {
	c, err := r.connection()
	return showConnection(c), err
}

func (r *request) disconnect(chosen func(node.Client) bool) (any, error) {
	r.server.Disconnect(cmp.Or(r.Header.Get("X-Reason"), "Closed via management plugin"), chosen)
	return noContent, nil
}

func closeConnection(r *request) (any, error) {
	found, err := r.connection()
	if err != nil {
		return nil, err
	}
	return r.disconnect(func(c node.Client) bool { return c == found.Client })
}

func listConnectionsOfUser(r *request) (any, error) {
	own := filter(r.connections(), func(c node.Connection) bool { return c.User == r.path["user"] })
	return each(own, func(c node.Connection) object {
		return object{"name": c.Name, "vhost": c.VirtualHost, "user": c.User, "node": nodeName}
	}), r.checkOwner(r.path["user"])
}

func closeConnectionsOfUser(r *request) (any, error) {
	if err := r.checkOwner(r.path["user"]); err != nil {
		return nil, err
	}
	return r.disconnect(func(c node.Client) bool { return c.User == r.path["user"] })
}

type channel struct {
	node.Channel
	conn *node.Connection
}

func channelsOf(connections []node.Connection) (all []channel) {
	for i := range connections {
		for _, ch := range connections[i].Channels {
			all = append(all, channel{ch, &connections[i]})
		}
	}
	return all
}

func (ch channel) name() string { return fmt.Sprintf("%s (%d)", ch.conn.Name, ch.Number) }

func (ch channel) show() object {
	host, port := hostAndPort(ch.conn.Peer)
	return object{
		"name": ch.name(), "number": ch.Number, "user": ch.conn.User, "vhost": ch.conn.VirtualHost, "node": nodeName, "state": "running",
		"connection_details": object{"name": ch.conn.Name, "peer_host": host, "peer_port": port},
		"confirm":            ch.Confirms, "transactional": ch.Transactional, "consumer_count": len(ch.Consumers),
		"prefetch_count": ch.Prefetch, "global_prefetch_count": ch.GlobalPrefetch,
		"messages_unacknowledged": ch.Unacked, "messages_unconfirmed": ch.Unconfirmed,
		"messages_uncommitted": ch.Uncommitted, "acks_uncommitted": ch.UncommittedAcks,
	}
}

func listChannels(r *request) (any, error) {
	if err := r.checkNamed(); err != nil {
		return nil, err
	}
	r.catchUp()
	return r.list(each(channelsOf(r.connections()), channel.show))
}

func listChannelsOfConnection(r *request) (any, error) {
	c, err := r.connection()
	if err != nil {
		return nil, err
	}
	return r.list(each(channelsOf([]node.Connection{c}), channel.show))
}

func getChannel(r *request) (any, error) {
	r.catchUp()
	connections := r.server.Connections()
	channels := channelsOf(connections)
	i := slices.IndexFunc(channels, func(ch channel) bool { return ch.name() == r.path["channel"] })
	if i < 0 {
		return nil, errNotFound
	}
	ch := channels[i]
	own := filter(consumersOf(connections), func(k consumer) bool { return k.conn == ch.conn && k.channel.Number == ch.Number })
	shown := ch.show()
	shown["consumer_details"], shown["deliveries"], shown["publishes"] = each(own, consumer.show), []object{}, []object{}
	return shown, r.checkOwner(ch.conn.User)
}
