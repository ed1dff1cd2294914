package defs

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/spec"
)

const (
	queueTypeArg = "x-queue-type"
	classicType  = "classic"
	quorumType   = "quorum"

	queueKind    = "queue"
	exchangeKind = "exchange"

	usersWhy = "a broker has no users: they belong to a server"

	reservedPrefix = "amq."
	reservedName   = `names that start with "amq." are the broker's own`
)

// loader turns a document into a topology, policies and a list of what is skipped.
type loader struct {
	doc   *Document
	admin bridge.Admin
	hosts virtualHosts
	// rabbitmqctl leaves out exclusive queues and internal exchanges, but not
	// their bindings.
	fromRabbitmqctl bool
	fromStart       bool

	topology spec.Topology
	offsets  []int // of the topology's exchanges, then its queues, then its bindings
	policies *Policies
	loaded   map[resource]bool      // false for what is skipped
	kinds    map[string]warren.Kind // of the exchanges that are loaded
	unused   map[string]int         // how often each argument without an effect occurs
	skipped  []Skipped
}

// resource names an exchange or a queue.
type resource struct{ kind, name string }

func (r resource) String() string { return fmt.Sprintf("%s %.255q", r.kind, r.name) }

func newLoader(doc *Document, admin bridge.Admin, o Options) *loader {
	return &loader{
		doc: doc, admin: admin, policies: cmp.Or(o.Policies, PoliciesOf(admin)).clone(), fromStart: o.FromStart,
		hosts: virtualHosts{chosen: o.VirtualHost, seen: make(map[string]bool)}, loaded: make(map[resource]bool),
		kinds: make(map[string]warren.Kind), unused: make(map[string]int),
	}
}

func (l *loader) skip(what, why string) { l.skipped = append(l.skipped, Skipped{what, why}) }

var (
	topologySections = []string{"vhosts", "exchanges", "queues", "bindings", "policies", "parameters"}
	headSections     = []string{
		"rabbit_version", "rabbitmq_version", "product_name", "product_version", "rabbitmq_definition_format",
		"original_cluster_name", "original_vhost_name", "explanation", "description", "metadata", "limits",
	}
	otherSections = map[string]string{
		"users":             usersWhy,
		"permissions":       usersWhy,
		"topic_permissions": usersWhy,
		"global_parameters": "they are settings of a RabbitMQ cluster",
	}
)

func (l *loader) read() error {
	if l.doc.parsed == nil {
		if err := l.skipOtherSections(); err != nil {
			return err
		}
	}
	if err := l.readVirtualHosts(); err != nil {
		return err
	}
	for _, s := range []struct {
		name  string
		visit func(*entry)
	}{
		{"policies", l.policy}, {"parameters", l.parameter},
		{"exchanges", l.exchange}, {"queues", l.queue}, {"bindings", l.binding},
	} {
		if err := l.doc.each(s.name, l.inChosenHost(s.visit)); err != nil {
			return cmp.Or(l.hosts.check(false), err)
		}
	}
	l.policies.sort()
	for _, name := range slices.Sorted(maps.Keys(l.unused)) {
		l.skip(fmt.Sprintf("argument %q (%d in all)", name, l.unused[name]), "it is kept, but has no effect in warren")
	}
	for _, name := range l.hosts.names() {
		if name != l.hosts.chosen && l.hosts.chosen != "" {
			l.skip(fmt.Sprintf("virtual host %.255q", name), "another was chosen")
		}
	}
	return l.hosts.check(true)
}

func (l *loader) skipOtherSections() error {
	recognised := false
	for _, name := range l.doc.names {
		why, other := otherSections[name]
		switch {
		case other:
			count := 0
			if err := l.doc.each(name, func(*entry) { count++ }); err != nil {
				return err
			}
			recognised = true
			if count > 0 {
				l.skip(fmt.Sprintf("%s (%d in all)", name, count), why)
			}
		case slices.Contains(topologySections, name):
			recognised = true
		case !slices.Contains(headSections, name):
			l.skip(fmt.Sprintf("%.64q", name), "it is not part of the format")
		}
	}
	if !recognised {
		return l.doc.at(l.doc.valueAfter(0), invalid("file: it is not RabbitMQ's definitions, since it has none of %q", topologySections))
	}
	return nil
}

// locate adds the line and column of the entry that the broker refused, if it names one.
func (l *loader) locate(err error) error {
	var refusal spec.Refusal
	if errors.As(err, &refusal) {
		return l.doc.at(l.offsets[refusal.Index], err)
	}
	return err
}
