package management

import (
	"encoding/base64"

	"github.com/warren/warren/internal/node"
)

func showUser(u *node.User) object {
	return object{"name": u.Name, "password_hash": u.PasswordHash, "hashing_algorithm": u.Algorithm, "tags": u.Tags, "limits": u.Limits}
}

func listUsers(r *request) (any, error) { return r.list(each(r.state.Users(), showUser)) }

func listUsersWithoutPermissions(r *request) (any, error) {
	permitted := make(map[string]bool)
	for _, p := range r.state.Permissions() {
		permitted[p.User] = true
	}
	return r.list(each(filter(r.state.Users(), func(u *node.User) bool { return !permitted[u.Name] }), showUser))
}

func getUser(r *request) (any, error) {
	u := r.state.User(r.path["user"])
	if u == nil {
		return nil, errNotFound
	}
	return showUser(u), nil
}

func (r *request) userExists(d *node.Draft) bool { return d.User(r.path["user"]) != nil }

func putUser(r *request) (any, error) {
	var body struct {
		node.UserSettings
		Tags *node.Tags `json:"tags"`
	}
	if err := r.decode(&body); err != nil {
		return nil, err
	}
	_, badHash := base64.StdEncoding.DecodeString(body.PasswordHash)
	switch {
	case body.Tags == nil:
		return nil, badRequest("tags_not_present")
	case body.Password != "" && body.PasswordHash != "":
		return nil, badRequest("both_password_and_password_hash_are_provided")
	case badHash != nil:
		return nil, badRequest([]string{"not_base64", body.PasswordHash})
	}
	body.Name, body.UserSettings.Tags = r.path["user"], *body.Tags
	return r.change(not(r.userExists), func(d *node.Draft) error { return d.PutUser(body.UserSettings) })
}

func deleteUser(r *request) (any, error) {
	return r.remove(r.userExists, func(d *node.Draft) { d.DeleteUser(r.path["user"]) })
}

func deleteUsers(r *request) (any, error) {
	var body struct{ Users []string }
	if err := r.decode(&body, "users"); err != nil {
		return nil, err
	}
	return r.change(nil, func(d *node.Draft) error {
		for _, name := range body.Users {
			d.DeleteUser(name)
		}
		return nil
	})
}
