package node

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/spec"
)

// State is a node at one moment. Neither it nor what it returns may be changed.
type State struct {
	hosts       map[string]*Host
	users       map[string]*User
	permissions map[grantee]*Permission
	topics      map[grantee]map[string]*TopicPermission // by exchange
	topicCount  int
	globals     map[string]json.RawMessage
	seed        *User // as the Config's account was when it last changed
}

func emptyState() *State {
	return &State{
		hosts: map[string]*Host{}, users: map[string]*User{}, permissions: map[grantee]*Permission{},
		topics: map[grantee]map[string]*TopicPermission{}, globals: map[string]json.RawMessage{},
	}
}

func (s *State) clone() *State {
	return &State{maps.Clone(s.hosts), maps.Clone(s.users), maps.Clone(s.permissions), maps.Clone(s.topics), s.topicCount, maps.Clone(s.globals), s.seed}
}

// Draft is the next State, while it is being made. Its errors for bad input are
// [warren.ErrInvalid].
type Draft struct {
	*State
	node     *Node
	opened   []*Host        // to remove if the change fails
	restored []*Host        // to close if it fails
	after    []func() error // what it does to brokers and clients, once it is stored
	unsaved  bool
	starting bool

	deletedIDs []string                                // of virtual hosts, whose files go once it is stored
	ownTopics  map[grantee]map[string]*TopicPermission // those that no earlier State shares
}

// Change applies edit wholly, or not at all if that or the node's file fails.
func (n *Node) Change(edit func(*Draft) error) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.change(edit)
}

func (n *Node) change(edit func(*Draft) error) error {
	if n.closed {
		return warren.ErrClosed
	}
	d := &Draft{State: n.State().clone(), node: n, ownTopics: map[grantee]map[string]*TopicPermission{}}
	err := edit(d)
	if err == nil && n.Path != "" && !d.unsaved {
		// The next start would do the same again, and a server that starts can drain a full
		// disk. But only the file says which files are those of new virtual hosts.
		if err = n.save(d.State, d.deletedIDs); err != nil && d.starting && len(d.opened) == 0 {
			n.Log.Warn("warren: starting all the same", "error", err)
			err = nil
		}
	}
	if err != nil && !errors.Is(err, errUnsynced) {
		for _, h := range d.opened {
			err = errors.Join(err, n.remove(h))
		}
		for _, h := range d.restored {
			_ = h.Broker.Close() // nothing has used it
		}
		return err
	}
	n.state.Store(d.State)
	for _, step := range d.after {
		err = errors.Join(err, step())
	}
	return err
}

// detached is for the steps of a change that is stored, which no caller may cut short.
var detached = context.Background()

func byName[T any](all map[string]T) []T {
	sorted := make([]T, 0, len(all))
	for _, name := range slices.Sorted(maps.Keys(all)) {
		sorted = append(sorted, all[name])
	}
	return sorted
}

func checkName(kind, name string) error {
	if name == "" || len(name) > spec.MaxName || !utf8.ValidString(name) {
		return invalid("%s: its name must be 1 to %d bytes of UTF-8", kind, spec.MaxName)
	}
	return nil
}

// checkRoom refuses a new key in a full map.
func checkRoom[K comparable, V any](kind string, all map[K]V, key K, most int) error {
	if _, exists := all[key]; !exists && len(all) >= most {
		return invalid("%s: the limit of %d is reached", kind, most)
	}
	return nil
}

// The global parameters that have a meaning.
const (
	ClusterName = "cluster_name"
	ClusterID   = "internal_cluster_id"
)

// Global is a global parameter.
type Global struct {
	Name  string          `json:"name"`
	Value json.RawMessage `json:"value"`
}

// Globals lists the global parameters by name.
func (s *State) Globals() []Global {
	all := []Global{}
	for _, name := range slices.Sorted(maps.Keys(s.globals)) {
		all = append(all, Global{name, s.globals[name]})
	}
	return all
}

// Global returns a global parameter's value, or nil.
func (s *State) Global(name string) json.RawMessage { return s.globals[name] }

// ClusterName is "warren" unless a parameter says otherwise.
func (s *State) ClusterName() (name string) {
	_ = json.Unmarshal(s.globals[ClusterName], &name) // absent, or not a string
	return cmp.Or(name, "warren")
}

// PutGlobal sets a global parameter.
func (d *Draft) PutGlobal(g Global) error {
	const kind = "global parameter"
	if err := cmp.Or(checkName(kind, g.Name), checkRoom(kind, d.globals, g.Name, MaxGlobalParameters)); err != nil {
		return err
	}
	if g.Value == nil {
		return invalid("%s: it has no value", kind)
	}
	// Each client gets the name in its handshake, where frames are small.
	if g.Name == ClusterName && len(g.Value) > spec.MaxName {
		return invalid("cluster name: it is longer than %d bytes", spec.MaxName)
	}
	d.globals[g.Name] = g.Value
	return nil
}

// DeleteGlobal removes a global parameter.
func (d *Draft) DeleteGlobal(name string) { delete(d.globals, name) }
