package management

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/url"
	"strings"

	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/defs"
	"github.com/warren/warren/internal/node"
	"github.com/warren/warren/internal/spec"
)

// propertiesKey tells apart the bindings between one source and destination. The part
// for the arguments is opaque in RabbitMQ too.
func propertiesKey(b spec.Binding) string {
	key := strings.ReplaceAll(url.QueryEscape(b.Key), "~", "%7E")
	if len(b.Args) == 0 {
		return cmp.Or(key, "~")
	}
	sum := sha256.Sum256(wire.Properties{Headers: amqpmap.Table(b.Args)}.Append(nil))
	return key + "~" + base64.RawURLEncoding.EncodeToString(sum[:9])
}

func showBinding(h *node.Host, b spec.Binding) object {
	kind := "queue"
	if b.ToExchange != "" {
		kind = "exchange"
	}
	return object{
		"vhost": h.Name, "source": b.Exchange, "destination": b.Queue + b.ToExchange, "destination_type": kind,
		"routing_key": b.Key, "arguments": showTable(b.Args), "properties_key": propertiesKey(b),
	}
}

// bindings lists those whose ends are as the path says, with the default exchange's first.
func (r *request) bindings(h *node.Host) []spec.Binding {
	t := engineOf(h).Topology()
	var all []spec.Binding
	for _, q := range t.Queues {
		if q.Name != spec.DelayQueue {
			all = append(all, spec.Binding{Key: q.Name, Queue: q.Name})
		}
	}
	_, toQueue := r.path["queue"]
	_, toExchange := r.path["exchange"]
	return filter(append(all, t.Bindings...), func(b spec.Binding) bool {
		rightKind := b.Queue != "" && !toExchange || b.Queue == "" && !toQueue
		return rightKind && r.matches("source", b.Exchange) && r.matches("queue", b.Queue) && r.matches("exchange", b.ToExchange)
	})
}

func listBindings(r *request) (any, error) {
	return r.listOfHosts(func(h *node.Host) []object {
		return each(r.bindings(h), func(b spec.Binding) object { return showBinding(h, b) })
	})
}

// binding returns the one that the path names. Clients often escape its key once, where
// RabbitMQ's own form is escaped twice, and both work there.
func (r *request) binding() (*node.Host, spec.Binding, error) {
	h, err := r.host(errNotFound)
	if err != nil {
		return nil, spec.Binding{}, err
	}
	key, _ := url.QueryUnescape(r.path["key"])
	for _, b := range r.bindings(h) {
		if propertiesKey(b) == r.path["key"] || len(b.Args) == 0 && key != "" && b.Key == key && !strings.Contains(r.path["key"], "~") {
			return h, b, nil
		}
	}
	return nil, spec.Binding{}, errNotFound
}

func getBinding(r *request) (any, error) {
	h, b, err := r.binding()
	if err != nil {
		return nil, err
	}
	return showBinding(h, b), nil
}

func (r *request) changeBinding(h *node.Host, b spec.Binding, ofQueue, ofExchange wire.ID) error {
	m := &wire.Method{ID: ofExchange, Exchange: b.Exchange, Queue: b.Queue, Destination: b.ToExchange, Key: b.Key, Args: b.Args}
	if _, toQueue := r.path["queue"]; toQueue {
		m.ID = ofQueue
	}
	return r.do(h, m)
}

func postBinding(r *request) (any, error) {
	var body struct {
		Key       string `json:"routing_key"`
		Arguments table
	}
	h, err := r.host(errHostNotFound)
	if err = cmp.Or(err, r.decode(&body)); err != nil {
		return nil, err
	}
	args, err := defs.Table("arguments", body.Arguments)
	if err != nil {
		return nil, err
	}
	b := spec.Binding{Exchange: r.path["source"], Queue: r.path["queue"], ToExchange: r.path["exchange"], Key: body.Key, Args: amqpmap.Table(args)}
	if err := r.changeBinding(h, b, wire.QueueBind, wire.ExchangeBind); err != nil {
		return nil, err
	}
	escape := func(segment string) string { return strings.ReplaceAll(url.QueryEscape(segment), "+", "%20") }
	r.writer.Header().Set("Location", fmt.Sprintf("%s/%s", escape(b.Queue+b.ToExchange), escape(propertiesKey(b))))
	return created, nil
}

func deleteBinding(r *request) (any, error) {
	h, b, err := r.binding()
	if err != nil {
		return nil, err
	}
	return noContent, r.changeBinding(h, b, wire.QueueUnbind, wire.ExchangeUnbind)
}
