package management

import (
	"errors"

	"github.com/warren/warren/internal/node"
)

// checkNamed refuses a path whose user or virtual host does not exist.
func (r *request) checkNamed() error {
	user, namesUser := r.path["user"]
	host, namesHost := r.path["vhost"]
	if namesUser && r.state.User(user) == nil || namesHost && r.state.Host(host) == nil {
		return errNotFound
	}
	return nil
}

func listPermissions(r *request) (any, error) {
	named := func(p *node.Permission) bool { return r.matches("user", p.User) && r.matches("vhost", p.Host) }
	return filter(r.state.Permissions(), named), r.checkNamed()
}

func getPermission(r *request) (any, error) {
	if p := r.state.Permission(r.path["vhost"], r.path["user"]); p != nil {
		return p, nil
	}
	return nil, errNotFound
}

func (r *request) permissionExists(d *node.Draft) bool {
	return d.Permission(r.path["vhost"], r.path["user"]) != nil
}

func inRabbitMQsWords(err error) error {
	if errors.Is(err, node.ErrNoGrantee) {
		return badRequest("vhost_or_user_not_found")
	}
	return err
}

func putPermission(r *request) (any, error) {
	var p node.Permission
	if err := r.decode(&p, "configure", "write", "read"); err != nil {
		return nil, err
	}
	p.Host, p.User = r.path["vhost"], r.path["user"]
	return r.change(not(r.permissionExists), func(d *node.Draft) error { return inRabbitMQsWords(d.PutPermission(p)) })
}

func deletePermission(r *request) (any, error) {
	return r.remove(r.permissionExists, func(d *node.Draft) { d.DeletePermission(r.path["vhost"], r.path["user"]) })
}

func listTopicPermissions(r *request) (any, error) {
	named := func(p *node.TopicPermission) bool { return r.matches("user", p.User) && r.matches("vhost", p.Host) }
	return filter(r.state.TopicPermissions(), named), r.checkNamed()
}

func getTopicPermissions(r *request) (any, error) {
	if all := r.state.TopicPermissionsOf(r.path["vhost"], r.path["user"]); len(all) > 0 {
		return all, nil
	}
	return nil, errNotFound
}

func (r *request) topicPermissionsExist(d *node.Draft) bool {
	return len(d.TopicPermissionsOf(r.path["vhost"], r.path["user"])) > 0
}

func putTopicPermission(r *request) (any, error) {
	var p node.TopicPermission
	if err := r.decode(&p, "exchange", "write", "read"); err != nil {
		return nil, err
	}
	p.Host, p.User = r.path["vhost"], r.path["user"]
	return r.change(not(r.topicPermissionsExist), func(d *node.Draft) error { return inRabbitMQsWords(d.PutTopicPermission(p)) })
}

func deleteTopicPermissions(r *request) (any, error) {
	return r.remove(r.topicPermissionsExist, func(d *node.Draft) {
		d.DeleteTopicPermissions(r.path["vhost"], r.path["user"], func(exchange string) bool { return r.matches("exchange", exchange) })
	})
}
