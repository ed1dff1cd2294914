package node

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/pcre"
	"github.com/warren/warren/internal/spec"
)

// Access is a way to use a queue or an exchange.
type Access int

// The ways.
const (
	Configure Access = iota
	Write
	Read
)

func (a Access) String() string { return [...]string{"configure", "write", "read"}[a] }

type grantee struct{ host, user string }

// patterns say which names each Access takes. Nil takes all.
type patterns [3]func(name string) bool

func (p *patterns) compile(a Access, pattern string) (err error) {
	if pattern == ".*" || pattern == "^.*" {
		return nil
	}
	if p[a], err = pcre.Compile(cmp.Or(pattern, "^$")); err != nil {
		return invalid("%v pattern %.255q: %v", a, pattern, err)
	}
	return nil
}

func (p *patterns) allow(a Access, name string) bool { return p[a] == nil || p[a](name) }

// Permission lets a user into a virtual host.
type Permission struct {
	User      string `json:"user"`
	Host      string `json:"vhost"`
	Configure string `json:"configure"`
	Write     string `json:"write"`
	Read      string `json:"read"`

	patterns patterns
}

// TopicPermission limits the keys that a user publishes and binds with on one topic exchange.
type TopicPermission struct {
	User     string `json:"user"`
	Host     string `json:"vhost"`
	Exchange string `json:"exchange"`
	Write    string `json:"write"`
	Read     string `json:"read"`

	patterns patterns
}

// ErrNoGrantee refuses a permission whose user or virtual host is missing.
var ErrNoGrantee = errors.New("its user or its virtual host does not exist")

func (d *Draft) checkGrantee(g grantee) error {
	if d.users[g.user] == nil || d.hosts[g.host] == nil {
		return fmt.Errorf("%w permission of %.255q in %.255q: %w", warren.ErrInvalid, g.user, g.host, ErrNoGrantee)
	}
	return nil
}

// PutPermission sets what a user may do in a virtual host.
func (d *Draft) PutPermission(p Permission) error {
	g := grantee{p.Host, p.User}
	err := cmp.Or(
		d.checkGrantee(g), checkRoom("permission", d.permissions, g, MaxPermissions),
		p.patterns.compile(Configure, p.Configure), p.patterns.compile(Write, p.Write), p.patterns.compile(Read, p.Read),
	)
	if err == nil {
		d.permissions[g] = &p
	}
	return err
}

func (d *Draft) grantAll(user, host string) error {
	if d.users[user] == nil {
		return nil
	}
	return d.PutPermission(Permission{User: user, Host: host, Configure: ".*", Write: ".*", Read: ".*"})
}

// DeletePermission takes a user's access to a virtual host away.
func (d *Draft) DeletePermission(host, user string) { delete(d.permissions, grantee{host, user}) }

// PutTopicPermission sets a topic permission. Its patterns may have {username} and {vhost}.
func (d *Draft) PutTopicPermission(p TopicPermission) error {
	g := grantee{p.Host, p.User}
	expand := strings.NewReplacer("{username}", regexp.QuoteMeta(p.User), "{vhost}", regexp.QuoteMeta(p.Host)).Replace
	if err := cmp.Or(d.checkGrantee(g), p.patterns.compile(Write, expand(p.Write)), p.patterns.compile(Read, expand(p.Read))); err != nil {
		return err
	}
	if len(p.Exchange) > spec.MaxName {
		return invalid("exchange: its name is longer than %d bytes", spec.MaxName)
	}
	if d.topics[g][p.Exchange] == nil && d.topicCount >= MaxPermissions {
		return invalid("topic permission: the limit of %d is reached", MaxPermissions)
	}
	d.editTopics(g, func(topics map[string]*TopicPermission) { topics[p.Exchange] = &p })
	return nil
}

// DeleteTopicPermissions removes those of a user in a virtual host whose exchange is chosen.
func (d *Draft) DeleteTopicPermissions(host, user string, chosen func(exchange string) bool) {
	d.editTopics(grantee{host, user}, func(topics map[string]*TopicPermission) {
		maps.DeleteFunc(topics, func(exchange string, _ *TopicPermission) bool { return chosen(exchange) })
	})
}

// editTopics copies a grantee's topic permissions once in a draft, and not for each edit.
func (d *Draft) editTopics(g grantee, edit func(map[string]*TopicPermission)) {
	topics := d.ownTopics[g]
	if topics == nil {
		topics = map[string]*TopicPermission{}
		maps.Copy(topics, d.topics[g])
		d.ownTopics[g] = topics
	}
	d.topicCount -= len(topics)
	edit(topics)
	d.topicCount += len(topics)
	if d.topics[g] = topics; len(topics) == 0 {
		delete(d.topics, g)
	}
}

func (d *Draft) revoke(chosen func(grantee) bool) {
	maps.DeleteFunc(d.permissions, func(g grantee, _ *Permission) bool { return chosen(g) })
	for g := range d.topics {
		if chosen(g) {
			d.editTopics(g, func(topics map[string]*TopicPermission) { clear(topics) })
		}
	}
}

func compareGrantees(a, b grantee) int {
	return cmp.Or(cmp.Compare(a.host, b.host), cmp.Compare(a.user, b.user))
}

// Permission returns that of a user in a virtual host, or nil.
func (s *State) Permission(host, user string) *Permission { return s.permissions[grantee{host, user}] }

// Permissions lists them by virtual host and user.
func (s *State) Permissions() []*Permission {
	all := []*Permission{}
	for _, g := range slices.SortedFunc(maps.Keys(s.permissions), compareGrantees) {
		all = append(all, s.permissions[g])
	}
	return all
}

// TopicPermissionsOf lists those of a user in a virtual host, by exchange.
func (s *State) TopicPermissionsOf(host, user string) []*TopicPermission {
	return byName(s.topics[grantee{host, user}])
}

// TopicPermissions lists them by virtual host, user and exchange.
func (s *State) TopicPermissions() []*TopicPermission {
	all := []*TopicPermission{}
	for _, g := range slices.SortedFunc(maps.Keys(s.topics), compareGrantees) {
		all = append(all, byName(s.topics[g])...)
	}
	return all
}

// Grant is what one login may do in one virtual host. The zero value allows nothing.
type Grant struct {
	patterns *patterns
	topics   map[string]*TopicPermission
}

// Grant returns what a login may do in a virtual host.
func (s *State) Grant(l Login, host string) Grant {
	g := grantee{host, l.Name}
	switch p := s.permissions[g]; {
	case l.Trusted:
		return Grant{patterns: new(patterns)}
	case p != nil:
		return Grant{&p.patterns, s.topics[g]}
	}
	return Grant{}
}

// Admits reports whether the login may enter the virtual host.
func (g Grant) Admits() bool { return g.patterns != nil }

// Allows reports whether the login may use a queue or an exchange.
func (g Grant) Allows(a Access, name string) bool { return g.Admits() && g.patterns.allow(a, name) }

// AllowsKey reports whether the login may use a key on a topic exchange.
func (g Grant) AllowsKey(a Access, exchange, key string) bool {
	p := g.topics[exchange]
	return p == nil || p.patterns.allow(a, key)
}

// AllowsAll reports whether the login has an access to every name and key.
func (g Grant) AllowsAll(a Access) bool {
	return g.Admits() && g.patterns[a] == nil && len(g.topics) == 0
}
