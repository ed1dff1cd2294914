package management

import (
	"encoding/json"
	"net"
	"os"
	"runtime"
	"runtime/metrics"
	"slices"
	"strconv"
	"time"

	"github.com/warren/warren/internal/node"
	"github.com/warren/warren/internal/spec"
)

const (
	nodeName = "warren@localhost"
	// ratesMode is RabbitMQ's word for a node that reports counts and no rates.
	ratesMode = "none"
)

func exchangeTypes() []object {
	kinds := []string{"direct", "fanout", "headers", "topic", "x-consistent-hash", "x-delayed-message"}
	return each(kinds, func(kind string) object {
		return object{"name": kind, "description": kind + " exchange", "enabled": true}
	})
}

// totals add up the counts of virtual hosts.
type totals struct {
	queues, exchanges, consumers, ready, unacked int
	published, acked                             uint64
}

func (t *totals) add(h *node.Host) *totals {
	s := h.Broker.Stats()
	delete(s.Queues, spec.DelayQueue)
	t.queues, t.exchanges = t.queues+len(s.Queues), t.exchanges+len(s.Exchanges)
	for _, q := range s.Queues {
		t.consumers, t.ready, t.unacked, t.acked = t.consumers+q.Consumers, t.ready+q.Ready, t.unacked+q.InFlight, t.acked+q.Acked
	}
	for name := range s.Exchanges {
		t.published += h.Published(name)
	}
	return t
}

func (t *totals) messageStats() object { return object{"publish": t.published, "ack": t.acked} }

// withDepths adds the three counts of messages to item. Where the query asks for their
// history it gets one sample, of now.
func (r *request) withDepths(item object, ready, unacked int) object {
	for name, count := range map[string]int{"messages": ready + unacked, "messages_ready": ready, "messages_unacknowledged": unacked} {
		if item[name] = count; r.sampledAt != 0 {
			item[name+"_details"] = object{"samples": []object{{"sample": count, "timestamp": r.sampledAt}}}
		}
	}
	return item
}

func overview(r *request) (any, error) {
	r.catchUp()
	hosts, err := r.visibleHosts()
	var t totals
	for _, h := range hosts {
		t.add(h)
	}
	connections, channels := r.connections(), 0
	for _, c := range connections {
		channels += len(c.Channels)
	}
	answer := object{
		"product_name": "RabbitMQ", "product_version": node.Version, "rabbitmq_version": node.Version, "management_version": node.Version,
		"erlang_version": "", "erlang_full_version": "warren on " + runtime.Version(),
		"cluster_name": r.state.ClusterName(), "rates_mode": ratesMode, "exchange_types": exchangeTypes(),
		"default_queue_type": "classic", "disable_stats": false, "is_op_policy_updating_enabled": true,
		"message_stats": t.messageStats(), "queue_totals": r.withDepths(object{}, t.ready, t.unacked),
		"object_totals": object{"connections": len(connections), "channels": channels, "exchanges": t.exchanges, "queues": t.queues, "consumers": t.consumers},
	}
	if r.monitors() {
		answer["node"], answer["listeners"], answer["contexts"] = nodeName, each(r.listeners(), listener.show), []object{}
	}
	return answer, err
}

type listener struct {
	protocol, ip string
	port         int
	tls          bool
}

func (l listener) show() object {
	return object{"node": nodeName, "protocol": l.protocol, "ip_address": l.ip, "port": l.port, "tls": l.tls}
}

// listeners lists the server's, and the one that the request came to.
func (r *request) listeners() (all []listener) {
	add := func(address net.Addr, plain, secured string, tls bool) {
		l := listener{protocol: plain, tls: tls}
		if l.ip, l.port = hostAndPort(address); tls {
			l.protocol = secured
		}
		all = append(all, l)
	}
	for _, address := range r.server.Listeners() {
		add(address, "amqp", "amqp/ssl", r.node.Certificate != nil)
	}
	add(r.localAddr(), "http", "https", r.TLS != nil)
	return all
}

func hostAndPort(address net.Addr) (host string, port int) {
	if tcp, ok := address.(*net.TCPAddr); ok {
		return tcp.IP.String(), tcp.Port
	}
	return "unknown", 0
}

func version(*request) (any, error) { return node.Version, nil }

func whoami(r *request) (any, error) {
	return object{"name": r.login.Name, "tags": r.state.TagsOf(r.login), "is_internal_user": !r.login.Trusted}, nil
}

func (r *request) showNode() object {
	memory := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(memory)
	return object{
		"name": nodeName, "type": "disc", "running": true, "being_drained": false, "partitions": []string{}, "cluster_links": []object{},
		"os_pid": strconv.Itoa(os.Getpid()), "processors": runtime.GOMAXPROCS(0), "uptime": time.Since(r.node.Started).Milliseconds(),
		"mem_used": memory[0].Value.Uint64() - memory[1].Value.Uint64(), "mem_alarm": r.server.Alarm(), "disk_free_alarm": false,
		"rabbitmq_version": node.Version, "rates_mode": ratesMode, "exchange_types": exchangeTypes(),
		"enabled_plugins": []string{"rabbitmq_management", "rabbitmq_consistent_hash_exchange", "rabbitmq_delayed_message_exchange"},
	}
}

func listNodes(r *request) (any, error) { return r.list([]object{r.showNode()}) }

func getNode(r *request) (any, error) {
	if r.path["node"] != nodeName {
		return nil, errNotFound
	}
	return r.showNode(), nil
}

func getClusterName(r *request) (any, error) { return object{"name": r.state.ClusterName()}, nil }

func putClusterName(r *request) (any, error) {
	var body struct{ Name string }
	if err := r.decode(&body, "name"); err != nil {
		return nil, err
	}
	name, _ := json.Marshal(body.Name)
	return r.change(nil, func(d *node.Draft) error { return d.PutGlobal(node.Global{Name: node.ClusterName, Value: name}) })
}

// featureFlags are RabbitMQ 4.2's, all enabled as on a new node, since frameworks refuse
// to start without some of them. They do not say what warren has.
var featureFlags = []string{
	"classic_mirrored_queue_version", "classic_queue_type_delivery_support", "detailed_queues_endpoint", "direct_exchange_routing_v2",
	"drop_unroutable_metric", "empty_basic_get_metric", "feature_flags_v2", "implicit_default_bindings", "khepri_db",
	"listener_records_in_ets", "maintenance_mode_status", "message_containers", "message_containers_deaths_v2", "quorum_queue",
	"quorum_queue_non_voters", "rabbit_exchange_type_local_random", "rabbitmq_4.0.0", "rabbitmq_4.1.0", "rabbitmq_4.2.0", "restart_streams",
	"stream_filtering", "stream_queue", "stream_sac_coordinator_unblock_group", "stream_single_active_consumer",
	"stream_update_config_command", "tracking_records_in_ets", "user_limits", "virtual_host_metadata",
}

func listFeatureFlags(r *request) (any, error) {
	return r.list(each(featureFlags, func(name string) object {
		return object{"name": name, "desc": "", "doc_url": "", "state": "enabled", "stability": "required", "provided_by": "rabbit"}
	}))
}

func enableFeatureFlag(r *request) (any, error) {
	if !slices.Contains(featureFlags, r.path["name"]) {
		return nil, badRequest("unsupported")
	}
	return noContent, nil
}

// listDeprecatedFeatures has those of RabbitMQ's that warren permits too.
func listDeprecatedFeatures(r *request) (any, error) {
	return r.list(each([]string{"global_qos", "transient_nonexcl_queues"}, func(name string) object {
		return object{"name": name, "desc": "", "doc_url": "", "state": "permitted", "deprecation_phase": "permitted_by_default", "provided_by": "rabbit"}
	}))
}
