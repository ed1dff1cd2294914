package management

import (
	"math"

	"github.com/warren/warren/internal/defs"
	"github.com/warren/warren/internal/node"
)

// parametersOf returns a virtual host's operator policies and limits, which RabbitMQ
// keeps as runtime parameters.
func parametersOf(h *node.Host) []object {
	all := each(operatorPolicies.of(h), func(p defs.Policy) object {
		return object{"vhost": h.Name, "component": defs.OperatorComponent, "name": p.Name, "value": policyValue(p)}
	})
	if len(h.Limits) > 0 {
		all = append(all, object{"vhost": h.Name, "component": defs.LimitsComponent, "name": "limits", "value": h.Limits})
	}
	return all
}

// listOfHosts answers with what each of the user's virtual hosts has.
func (r *request) listOfHosts(items func(*node.Host) []object) (any, error) {
	hosts, err := r.hosts()
	if err != nil {
		return nil, err
	}
	var all []object
	for _, h := range hosts {
		all = append(all, items(h)...)
	}
	return r.list(all)
}

func listParameters(r *request) (any, error) {
	if !r.matches("component", defs.OperatorComponent) && !r.matches("component", defs.LimitsComponent) {
		return nil, errNotFound
	}
	component, named := r.path["component"]
	return r.listOfHosts(func(h *node.Host) []object {
		return filter(parametersOf(h), func(p object) bool { return !named || p["component"] == component })
	})
}

func listGlobals(r *request) (any, error) { return r.state.Globals(), nil }

func getGlobal(r *request) (any, error) {
	if value := r.state.Global(r.path["name"]); value != nil {
		return node.Global{Name: r.path["name"], Value: value}, nil
	}
	return nil, errNotFound
}

func (r *request) globalExists(d *node.Draft) bool { return d.Global(r.path["name"]) != nil }

func putGlobal(r *request) (any, error) {
	var g node.Global
	if err := r.decode(&g, "value"); err != nil {
		return nil, err
	}
	g.Name = r.path["name"]
	return r.change(not(r.globalExists), func(d *node.Draft) error { return d.PutGlobal(g) })
}

func deleteGlobal(r *request) (any, error) {
	return r.remove(r.globalExists, func(d *node.Draft) { d.DeleteGlobal(r.path["name"]) })
}

func listHostLimits(r *request) (any, error) {
	hosts, err := r.visibleHosts()
	limited := filter(hosts, func(h *node.Host) bool { return len(h.Limits) > 0 })
	return each(limited, func(h *node.Host) object { return object{"vhost": h.Name, "value": h.Limits} }), err
}

func listUserLimits(r *request) (any, error) {
	limited := filter(r.state.Users(), func(u *node.User) bool {
		return len(u.Limits) > 0 && r.matches("user", u.Name) && (r.monitors() || u.Name == r.login.Name)
	})
	return each(limited, func(u *node.User) object { return object{"user": u.Name, "value": u.Limits} }), nil
}

func setHostLimit(r *request) (any, error) {
	return r.setLimit(r.hostExists, errHostNotFound, func(d *node.Draft, value int) error {
		return d.SetHostLimit(r.path["vhost"], r.path["name"], value)
	})
}

func setUserLimit(r *request) (any, error) {
	return r.setLimit(r.userExists, notFound("user_not_found"), func(d *node.Draft, value int) error {
		return d.SetUserLimit(r.path["user"], r.path["name"], value)
	})
}

// setLimit serves PUT and DELETE, which sets a negative one.
func (r *request) setLimit(exists func(*node.Draft) bool, otherwise error, set func(*node.Draft, int) error) (any, error) {
	body := struct{ Value number }{-1}
	if r.Method == put {
		if err := r.decode(&body, "value"); err != nil {
			return nil, err
		}
	}
	return r.change(nil, func(d *node.Draft) error {
		if !exists(d) {
			return otherwise
		}
		return set(d, int(max(-1, min(body.Value, math.MaxInt32))))
	})
}
