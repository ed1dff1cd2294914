package defs

import (
	"context"
	"slices"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/spec"
)

// Skipped is a part of a file that does not apply.
type Skipped struct{ What, Why string }

// Options say how a file is loaded.
type Options struct {
	VirtualHost string    // which of the file's, if it has several
	Policies    *Policies // what the file's are added to; nil for the broker's own
	FromStart   bool      // see Policy
	// KeepExisting leaves a queue or an exchange as it is where the file has other
	// settings for it, as RabbitMQ's import does. Otherwise that is a conflict.
	KeepExisting bool
}

// Plan is what a file would do to a broker.
type Plan struct{ l *loader }

// Plan reads the file against what a broker has, and changes nothing.
func (d *Document) Plan(admin bridge.Admin, o Options) (Plan, error) {
	l := newLoader(d, admin, o)
	if err := l.read(); err != nil {
		return Plan{}, err
	}
	if o.KeepExisting {
		l.keepExisting()
	}
	return Plan{l}, nil
}

func (l *loader) keepExisting() {
	for i, x := range l.topology.Exchanges {
		if have, exists := l.admin.Exchange(x.Name); exists {
			l.topology.Exchanges[i] = have
		}
	}
	for i, q := range l.topology.Queues {
		if have, exists := l.admin.Queue(q.Name, false); exists {
			l.topology.Queues[i] = have.Queue
		}
	}
}

// Skipped lists what the plan leaves out.
func (p Plan) Skipped() []Skipped { return p.l.skipped }

// Policies are those that the broker will have.
func (p Plan) Policies() *Policies { return p.l.policies }

// Queues counts those that the broker will have.
func (p Plan) Queues() int {
	names := make(map[string]bool)
	for _, q := range slices.Concat(p.l.admin.Topology().Queues, p.l.topology.Queues) {
		names[q.Name] = true
	}
	delete(names, spec.DelayQueue)
	return len(names)
}

// Check returns the refusal that Apply would meet now.
func (p Plan) Check() error { return p.l.locate(p.l.topology.Check(declared{p.l.admin})) }

// Apply declares everything or nothing.
func (p Plan) Apply(ctx context.Context) error {
	return p.l.locate(p.l.admin.DeclareWith(ctx, p.l.topology, p.l.policies))
}

// declared implements [spec.Declared].
type declared struct{ bridge.Catalog }

func (d declared) Queue(name string) (spec.Queue, bool) {
	q, exists := d.Catalog.Queue(name, false)
	return q.Queue, exists
}
