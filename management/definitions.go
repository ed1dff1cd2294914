package management

import (
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/defs"
	"github.com/warren/warren/internal/node"
)

// export returns a file with the topology, policies and parameters of hosts.
func export(hosts []*node.Host, inEntries bool) (object, error) {
	sections := map[string][]object{"queues": {}, "exchanges": {}, "bindings": {}, "policies": {}, "parameters": {}}
	for _, h := range hosts {
		topology, err := defs.Export(bridge.Root.Admin(h.Broker), h.Name)
		if err != nil {
			return nil, err
		}
		for _, name := range []string{"queues", "exchanges", "bindings"} {
			sections[name] = append(sections[name], each(topology[name].([]any), func(entry any) object { return entry.(object) })...)
		}
		sections["policies"] = append(sections["policies"], userPolicies.show(h)...)
		sections["parameters"] = append(sections["parameters"], parametersOf(h)...)
	}
	file := object{"rabbit_version": node.Version, "rabbitmq_version": node.Version, "product_name": "RabbitMQ", "product_version": node.Version}
	for name, entries := range sections {
		for _, entry := range entries {
			if !inEntries {
				delete(entry, "vhost")
			}
		}
		file[name] = entries
	}
	return file, nil
}

func exportNode(r *request) (any, error) {
	s := r.state
	file, err := export(s.Hosts(), true)
	if err != nil {
		return nil, err
	}
	file["rabbitmq_definition_format"], file["original_cluster_name"] = "cluster", s.ClusterName()
	file["explanation"] = fmt.Sprintf("Definitions of cluster '%s'", s.ClusterName())
	file["users"], file["permissions"], file["topic_permissions"] = s.Users(), s.Permissions(), s.TopicPermissions()
	file["global_parameters"] = filter(s.Globals(), func(g node.Global) bool { return g.Name != node.ClusterID })
	file["vhosts"] = each(s.Hosts(), func(h *node.Host) object {
		return object{"name": h.Name, "description": h.Description, "tags": h.Tags, "metadata": metadataOf(h)}
	})
	return file, nil
}

func exportHost(r *request) (any, error) {
	h, err := r.host(badRequest("vhost_not_found"))
	if err != nil {
		return nil, err
	}
	file, err := export([]*node.Host{h}, false)
	if err != nil {
		return nil, err
	}
	file["rabbitmq_definition_format"], file["original_vhost_name"] = "single_virtual_host", h.Name
	file["explanation"] = fmt.Sprintf("Definitions of virtual host '%s'", h.Name)
	file["description"], file["metadata"], file["limits"] = h.Description, metadataOf(h), h.Limits
	return file, nil
}

func importDefinitions(r *request) (any, error) {
	if err := r.limitBody(defs.MaxBytes); err != nil {
		return nil, err
	}
	file, err := r.uploaded()
	if err != nil {
		return nil, err
	}
	doc, err := defs.Read(file)
	if err != nil {
		return nil, errors.Join(err, badRequest(err.Error()))
	}
	into, named := r.path["vhost"]
	return r.change(nil, func(d *node.Draft) error {
		if named && !r.hostExists(d) {
			return errHostNotFound
		}
		return d.Import(doc, into, r.login.Name)
	})
}

// uploaded returns the field "file" of a form, or else the body.
func (r *request) uploaded() (io.Reader, error) {
	form, err := r.MultipartReader()
	if errors.Is(err, http.ErrNotMultipart) {
		return r.Body, nil
	}
	for err == nil {
		var part *multipart.Part
		if part, err = form.NextPart(); err == nil && part.FormName() == "file" {
			return part, nil
		}
	}
	return nil, errors.Join(err, badRequest(`The form has no field "file"`))
}
