package management

import (
	"github.com/warren/warren/internal/node"
)

type consumer struct {
	node.Consumer
	channel channel
	conn    *node.Connection
	waiting bool // for its turn as the single active consumer
}

// consumersOf needs all connections, to tell which consumers are waiting.
func consumersOf(connections []node.Connection) (all []consumer) {
	type queue struct{ host, name string }
	active := make(map[queue]node.Consumer)
	for _, ch := range channelsOf(connections) {
		for _, k := range ch.Consumers {
			all = append(all, consumer{Consumer: k, channel: ch, conn: ch.conn})
			q := queue{ch.conn.VirtualHost, k.Queue}
			if first, found := active[q]; k.SingleActive && (!found || goesBefore(k, first)) {
				active[q] = k
			}
		}
	}
	for i, k := range all {
		all[i].waiting = k.SingleActive && active[queue{k.conn.VirtualHost, k.Queue}].Order != k.Order
	}
	return all
}

// goesBefore has a single active consumer's order: by age, and in a quorum queue first by priority.
func goesBefore(a, b node.Consumer) bool {
	if a.Quorum && a.Priority != b.Priority {
		return a.Priority > b.Priority
	}
	return a.Order < b.Order
}

func (k consumer) show() object {
	activity := "up"
	if k.waiting {
		activity = "waiting"
	} else if k.SingleActive {
		activity = "single_active"
	}
	host, port := hostAndPort(k.conn.Peer)
	return object{
		"consumer_tag": k.Tag, "queue": object{"name": k.Queue, "vhost": k.conn.VirtualHost}, "arguments": showTable(k.Args),
		"ack_required": !k.NoAck, "exclusive": k.Exclusive, "prefetch_count": k.Prefetch, "consumer_timeout": k.Timeout.Milliseconds(),
		"active": !k.waiting, "activity_status": activity,
		"channel_details": object{
			"name": k.channel.name(), "number": k.channel.Number, "connection_name": k.conn.Name,
			"node": nodeName, "user": k.conn.User, "peer_host": host, "peer_port": port,
		},
	}
}

func listConsumers(r *request) (any, error) {
	if err := r.checkNamed(); err != nil {
		return nil, err
	}
	r.catchUp()
	return r.list(each(filter(consumersOf(r.server.Connections()), func(k consumer) bool {
		host := k.conn.VirtualHost
		return r.matches("vhost", host) && (r.monitors() || r.mayEnter(host))
	}), consumer.show))
}
