package management

import (
	"cmp"

	"github.com/warren/warren/internal/node"
)

func metadataOf(h *node.Host) object {
	return object{"description": h.Description, "tags": h.Tags, "default_queue_type": h.Policies().DefaultType()}
}

func (r *request) showHost(h *node.Host) object {
	t := new(totals).add(h)
	shown := metadataOf(h)
	shown["name"], shown["metadata"], shown["message_stats"] = h.Name, metadataOf(h), t.messageStats()
	shown["tracing"], shown["protected_from_deletion"], shown["cluster_state"] = false, false, object{nodeName: "running"}
	return r.withDepths(shown, t.ready, t.unacked)
}

func listHosts(r *request) (any, error) {
	r.catchUp()
	hosts, _ := r.visibleHosts() // the path names none that could be missing
	return r.list(each(hosts, r.showHost))
}

func getHost(r *request) (any, error) {
	h, err := r.host(errNotFound)
	if err != nil {
		return nil, err
	}
	r.catchUp()
	return r.showHost(h), nil
}

func (r *request) hostExists(d *node.Draft) bool { return d.Host(r.path["vhost"]) != nil }

func not(holds func(*node.Draft) bool) func(*node.Draft) bool {
	return func(d *node.Draft) bool { return !holds(d) }
}

func putHost(r *request) (any, error) {
	var body struct {
		node.HostSettings
		OldSpelling string `json:"defaultqueuetype"`
	}
	if err := r.decode(&body); err != nil {
		return nil, err
	}
	body.DefaultQueueType = cmp.Or(body.DefaultQueueType, body.OldSpelling)
	return r.change(not(r.hostExists), func(d *node.Draft) error { return d.PutHost(r.path["vhost"], body.HostSettings, r.login.Name) })
}

func deleteHost(r *request) (any, error) {
	return r.remove(r.hostExists, func(d *node.Draft) { d.DeleteHost(r.path["vhost"]) })
}
