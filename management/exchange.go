package management

import (
	"maps"
	"slices"

	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/node"
	"github.com/warren/warren/internal/spec"
)

// exchange returns the exchange that the path names, or the error otherwise.
func (r *request) exchange(otherwise error) (*node.Host, spec.Exchange, error) {
	r.catchUp()
	if h := r.state.Host(r.path["vhost"]); h != nil {
		if x, exists := engineOf(h).Exchange(r.path["exchange"]); exists {
			return h, x, nil
		}
	}
	return nil, spec.Exchange{}, otherwise
}

func showExchange(h *node.Host, x spec.Exchange) object {
	shown := object{
		"name": x.Name, "vhost": h.Name, "type": amqpmap.ExchangeType(x), "arguments": showTable(amqpmap.ExchangeArgs(x)),
		"durable": !x.Transient, "auto_delete": x.AutoDelete, "internal": x.Internal, "message_stats": object{"publish_in": h.Published(x.Name)},
	}
	if p := h.Policies().OfExchange(x.Name); p.Name != "" && x.Name != "" {
		shown["policy"] = p.Name
	}
	return shown
}

func listExchanges(r *request) (any, error) {
	r.catchUp()
	return r.listOfHosts(func(h *node.Host) (all []object) {
		for _, name := range slices.Sorted(maps.Keys(h.Broker.Stats().Exchanges)) {
			if x, exists := engineOf(h).Exchange(name); exists {
				all = append(all, showExchange(h, x))
			}
		}
		return all
	})
}

func getExchange(r *request) (any, error) {
	h, x, err := r.exchange(errNotFound)
	if err != nil {
		return nil, err
	}
	shown := showExchange(h, x)
	shown["incoming"], shown["outgoing"] = []object{}, []object{}
	return shown, nil
}

func putExchange(r *request) (any, error) {
	name := r.path["exchange"]
	return r.declare(&wire.Method{ID: wire.ExchangeDeclare, Exchange: name}, func(h *node.Host) bool {
		_, exists := engineOf(h).Exchange(name)
		return exists
	})
}

func deleteExchange(r *request) (any, error) {
	h, x, err := r.exchange(errNotFound)
	if err != nil {
		return nil, err
	}
	return noContent, r.do(h, &wire.Method{ID: wire.ExchangeDelete, Exchange: x.Name, IfUnused: r.asks("if-unused")})
}
