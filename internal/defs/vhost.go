package defs

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/warren/warren"
)

// ErrSeveralVirtualHosts says that one of a file's virtual hosts must be chosen.
var ErrSeveralVirtualHosts = errors.New("the file has several virtual hosts")

// virtualHosts collects the names of virtual hosts, wherever a file mentions them.
type virtualHosts struct {
	chosen string
	first  string
	seen   map[string]bool
}

// wanted records a name, and reports whether that virtual host is the one to load.
func (v *virtualHosts) wanted(name string) bool {
	if name == "" {
		return true
	}
	v.seen[name], v.first = true, cmp.Or(v.first, name)
	return name == cmp.Or(v.chosen, v.first)
}

// check fails if a choice is needed and none was made or, once the file is
// completely read, if the chosen virtual host is not in it.
func (v *virtualHosts) check(complete bool) error {
	switch {
	case v.chosen == "" && len(v.seen) > 1:
		return fmt.Errorf("%w: choose one of %s", ErrSeveralVirtualHosts, v.list())
	case complete && v.chosen != "" && len(v.seen) > 0 && !v.seen[v.chosen]:
		return fmt.Errorf("virtual host %q: %w; the file has %s", v.chosen, warren.ErrNotFound, v.list())
	}
	return nil
}

func (v *virtualHosts) names() []string { return slices.Sorted(maps.Keys(v.seen)) }

func (v *virtualHosts) list() string {
	const most = 20
	var quoted []string
	for _, name := range v.names()[:min(most, len(v.seen))] {
		quoted = append(quoted, fmt.Sprintf("%.255q", name))
	}
	if len(v.seen) > most {
		quoted = append(quoted, fmt.Sprintf("and %d more", len(v.seen)-most))
	}
	return strings.Join(quoted, ", ")
}

// readVirtualHosts reads their settings: at the top of one virtual host's export, or
// in the list of a node's export.
func (l *loader) readVirtualHosts() error {
	head := l.doc.topLevel("original_vhost_name", "limits", "metadata")
	if l.hosts.wanted(head.text("original_vhost_name")) {
		l.virtualHost(head)
	}
	if head.err != nil {
		return l.doc.at(head.offset, head.err)
	}
	err := l.doc.each("vhosts", func(e *entry) {
		if _, has := e.fields["limits"]; has {
			l.fromRabbitmqctl = true
		}
		if l.hosts.wanted(e.named("virtual host")) {
			l.virtualHost(e)
		}
	})
	return cmp.Or(err, l.hosts.check(false))
}

func (l *loader) virtualHost(e *entry) {
	if len(e.object("limits")) > 0 && l.doc.parsed == nil {
		l.skip("the virtual host's limits", "they belong to a server, and not to a broker")
	}
	var kind string
	e.within("metadata", func() { kind = queueType(e.text("default_queue_type")) })
	if ignored := queueType(e.text("default_queue_type")); ignored != "" && ignored != cmp.Or(kind, classicType) {
		l.skip(fmt.Sprintf("default_queue_type %.64q of %s", ignored, e.what), `RabbitMQ too reads it only inside "metadata"`)
	}
	if kind != "" {
		l.policies.defaultType = kind
	}
	if kind != "" && kind != classicType && kind != quorumType {
		l.skip(fmt.Sprintf("default queue type %.64q", kind), "queues declared later are classic")
	}
}

// inChosenHost wraps visit so that it skips the entries of other virtual hosts.
func (l *loader) inChosenHost(visit func(*entry)) func(*entry) {
	return func(e *entry) {
		name := e.text("vhost")
		if name == "" && len(l.hosts.seen) > 1 {
			e.fail(invalid("vhost: it is missing, and the file has several"))
		} else if l.hosts.wanted(name) {
			visit(e)
		}
	}
}
