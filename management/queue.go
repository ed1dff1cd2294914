package management

import (
	"cmp"
	"maps"

	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/defs"
	"github.com/warren/warren/internal/node"
	"github.com/warren/warren/internal/spec"
)

func engineOf(h *node.Host) bridge.Server { return bridge.Root.Server(h.Broker) }

// queueIn does not find the queue of delayed exchanges, which RabbitMQ lacks.
func queueIn(h *node.Host, name string) (spec.Queue, bool) {
	q, exists := engineOf(h).Queue(name, false)
	return q.Queue, exists && name != spec.DelayQueue
}

// queue returns the queue that the path names, or the error otherwise.
func (r *request) queue(otherwise error) (*node.Host, spec.Queue, error) {
	r.catchUp()
	if h := r.state.Host(r.path["vhost"]); h != nil {
		if q, exists := queueIn(h, r.path["queue"]); exists {
			return h, q, nil
		}
	}
	return nil, spec.Queue{}, otherwise
}

func (r *request) showQueue(h *node.Host, policies *defs.Policies, q spec.Queue) object {
	counts := engineOf(h).QueueCounts(q.Name)
	args := showTable(amqpmap.QueueArgs(q))
	args["x-queue-type"] = amqpmap.QueueType(q)
	user, operator := policies.OfQueue(q)
	inForce := showTable(user.Definition)
	maps.Copy(inForce, showTable(operator.Definition))
	maps.Copy(inForce, amqpmap.PolicyDefinition(q.Policy)) // which has the smaller of two numbers
	shown := object{
		"name": q.Name, "vhost": h.Name, "node": nodeName, "state": "running", "type": amqpmap.QueueType(q),
		"durable": !q.Transient, "auto_delete": q.AutoDelete, "exclusive": q.Owner != 0, "internal": false, "arguments": args,
		"effective_policy_definition": inForce, "consumers": counts.Consumers,
		"message_stats": object{"publish": counts.Enqueued, "ack": counts.Acked},
	}
	if user.Name != "" {
		shown["policy"] = user.Name
	}
	if operator.Name != "" {
		shown["operator_policy"] = operator.Name
	}
	if q.Quorum {
		shown["leader"], shown["members"], shown["online"] = nodeName, []string{nodeName}, []string{nodeName}
	}
	return r.withDepths(shown, counts.Ready, counts.InFlight)
}

func listQueues(r *request) (any, error) {
	r.catchUp()
	return r.listOfHosts(func(h *node.Host) []object {
		policies := h.Policies()
		queues := filter(engineOf(h).Topology().Queues, func(q spec.Queue) bool { return q.Name != spec.DelayQueue })
		return each(queues, func(q spec.Queue) object { return r.showQueue(h, policies, q) })
	})
}

func getQueue(r *request) (any, error) {
	h, q, err := r.queue(errNotFound)
	if err != nil {
		return nil, err
	}
	shown := r.showQueue(h, h.Policies(), q)
	consumers := filter(consumersOf(r.server.Connections()), func(k consumer) bool { return k.conn.VirtualHost == h.Name && k.Queue == q.Name })
	shown["consumer_details"], shown["deliveries"], shown["incoming"] = each(consumers, consumer.show), []object{}, []object{}
	return shown, nil
}

// declaration is the body that declares a queue or an exchange.
type declaration struct {
	Type              string
	Durable, Internal flag
	AutoDelete        flag `json:"auto_delete"`
	Arguments         table
}

// declare sends m with the settings in the request's body.
func (r *request) declare(m *wire.Method, exists func(*node.Host) bool) (any, error) {
	h, err := r.host(errHostNotFound)
	var d declaration
	if err = cmp.Or(err, r.decode(&d)); err != nil {
		return nil, err
	}
	m.Type, m.Durable, m.AutoDelete, m.Internal = cmp.Or(d.Type, "direct"), bool(d.Durable), bool(d.AutoDelete), bool(d.Internal)
	if m.Args, err = defs.Settings("arguments", d.Arguments); err != nil {
		return nil, err
	}
	answer := createdUnless(exists(h))
	return answer, r.do(h, m)
}

func putQueue(r *request) (any, error) {
	name := r.path["queue"]
	if name == "" { // over AMQP that asks for a generated name
		return nil, errNotFound
	}
	return r.declare(&wire.Method{ID: wire.QueueDeclare, Queue: name}, func(h *node.Host) bool {
		_, exists := queueIn(h, name)
		return exists
	})
}

func (r *request) asks(option string) bool { return r.URL.Query().Get(option) == "true" }

func deleteQueue(r *request) (any, error) {
	h, q, err := r.queue(errNotFound)
	if err != nil {
		return nil, err
	}
	return noContent, r.do(h, &wire.Method{ID: wire.QueueDelete, Queue: q.Name, IfEmpty: r.asks("if-empty"), IfUnused: r.asks("if-unused")})
}

func purgeQueue(r *request) (any, error) {
	h, q, err := r.queue(errNotFound)
	if err != nil {
		return nil, err
	}
	return noContent, r.do(h, &wire.Method{ID: wire.QueuePurge, Queue: q.Name})
}
