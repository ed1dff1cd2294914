package node

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/defs"
)

type importing struct {
	actor string // gets every permission in a new virtual host
	into  string // the one virtual host to load into, with no users; empty for the whole node
	// At the start, a queue that differs from the file is an error, and the actor and
	// its permissions stay as they are.
	atStart bool
}

// Import loads a definitions file, or nothing of a bad one. If into names a virtual
// host, it loads only exchanges, queues, bindings and policies, and all into that one.
func (d *Draft) Import(doc *defs.Document, into, actor string) error {
	return d.load(doc, importing{actor: actor, into: into})
}

func (d *Draft) load(doc *defs.Document, how importing) error {
	parts, err := doc.Split(how.into)
	if err != nil {
		return err
	}
	if how.into == "" {
		err = defs.Each(doc, "users", func(u UserSettings) error {
			if how.keeps(u.Name) {
				d.skip(defs.Skipped{What: fmt.Sprintf("user %q", u.Name), Why: "it is the server's own account"}, "")
				return nil
			}
			if err := d.PutUser(u); err != nil || !how.atStart {
				return err
			}
			d.lockDefaultGuest(u.Name)
			return nil
		})
	}
	for i := 0; i < len(parts) && err == nil; i++ {
		err = d.loadHost(cmp.Or(parts[i].Name, d.node.mainName), parts[i].Document, how)
	}
	if err != nil || how.into != "" {
		return err
	}
	return cmp.Or(
		defs.Each(doc, "permissions", func(p Permission) error {
			if how.keeps(p.User) {
				return nil
			}
			return d.PutPermission(p)
		}),
		defs.Each(doc, "topic_permissions", func(p TopicPermission) error {
			if how.keeps(p.User) {
				return nil
			}
			return d.PutTopicPermission(p)
		}),
		defs.Each(doc, "global_parameters", func(g Global) error {
			if g.Name == ClusterID {
				return nil
			}
			return d.PutGlobal(g)
		}),
	)
}

// lockDefaultGuest takes the password from the guest/guest that most exports have. Whoever
// chose another account did so to shut it out, and behind a proxy all clients are on loopback.
func (d *Draft) lockDefaultGuest(name string) {
	if u := *d.users[name]; name == Guest.User && u.hasPassword(Guest.Password) {
		u.PasswordHash = ""
		d.users[name] = &u
		d.skip(defs.Skipped{What: `the password of user "guest"`, Why: "everybody knows it, and the server has another account"}, "")
	}
}

// defines reports whether the Config's definitions have a virtual host.
func (n *Node) defines(host string) bool {
	if n.Definitions == nil {
		return false
	}
	parts, _ := n.Definitions.Split("") // loading them reports the error
	return slices.ContainsFunc(parts, func(p defs.Part) bool { return p.Name == host })
}

func (how importing) keeps(user string) bool { return how.atStart && user == how.actor }

func (d *Draft) skip(s defs.Skipped, host string) {
	d.after = append(d.after, func() error {
		d.node.Log.Info("warren: skipped in the definitions", "what", s.What, "why", s.Why, "vhost", host)
		return nil
	})
}

func (d *Draft) loadHost(name string, part *defs.Document, how importing) error {
	if err := cmp.Or(d.ensureHost(name, how.actor), d.loadHostSettings(name, part, how)); err != nil {
		return err
	}
	h := d.edit(name)
	options := defs.Options{FromStart: how.atStart, KeepExisting: !how.atStart}
	if how.atStart {
		options.Policies = h.policies // the broker does not have the stored ones yet
	}
	plan, err := part.Plan(bridge.Root.Admin(h.Broker), options)
	if err == nil {
		err = plan.Check()
	}
	if err != nil {
		return err
	}
	if !how.atStart {
		if limit, over := h.Limits.Reached(MaxQueues, func() int { return plan.Queues() - 1 }); over {
			return invalid("file: virtual host %q would have more than its limit of %d queues", name, limit)
		}
	}
	h.policies = plan.Policies()
	d.after = append(d.after, func() error { return plan.Apply(detached) })
	for _, s := range plan.Skipped() {
		d.skip(s, name)
	}
	return nil
}

// loadHostSettings reads what the broker's own loader leaves to the node.
func (d *Draft) loadHostSettings(name string, part *defs.Document, how importing) error {
	setLimits := func(limits Limits) (err error) {
		for limit, value := range limits {
			err = cmp.Or(err, d.SetHostLimit(name, limit, value))
		}
		return err
	}
	type host struct {
		HostSettings
		Metadata json.RawMessage `json:"metadata"`
		Limits   Limits          `json:"limits"`
	}
	type parameter struct {
		Component string          `json:"component"`
		Value     json.RawMessage `json:"value"`
	}
	return cmp.Or(
		defs.Each(part, "vhosts", func(given host) error {
			_ = json.Unmarshal(given.Metadata, &given.HostSettings) // an empty one may be a list
			if how.into == "" && (given.Description != "" || len(given.Tags) > 0) {
				h := d.edit(name)
				h.Description, h.Tags = given.Description, given.Tags
			}
			return setLimits(given.Limits)
		}),
		defs.Each(part, "parameters", func(p parameter) error {
			var limits Limits
			if p.Component != defs.LimitsComponent {
				return nil
			}
			if err := json.Unmarshal(p.Value, &limits); err != nil {
				return err
			}
			return setLimits(limits)
		}),
	)
}
