// Package definitions loads the JSON that RabbitMQ exports into a broker, so that
// a test runs on the production topology, and writes a broker's own in that format.
//
//	skipped, err := definitions.LoadFile(ctx, broker, "testdata/production.json",
//		definitions.VirtualHost("shop"))
package definitions

import (
	"context"
	"fmt"
	"io"
	"os"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/defs"
)

// MaxBytes is the size of the largest file that Load reads. Beyond it, the error
// is [warren.ErrInvalid].
const MaxBytes = defs.MaxBytes

// ErrSeveralVirtualHosts says that the file needs the option [VirtualHost].
var ErrSeveralVirtualHosts = defs.ErrSeveralVirtualHosts

// Skipped is a part of a file that does not apply to a warren broker.
type Skipped struct {
	What string // such as `queue "events"` or `3 users`
	Why  string
}

func (s Skipped) String() string { return s.What + ": " + s.Why }

// Option configures Load and Export.
type Option struct{ apply func(*settings) }

type settings struct{ virtualHost string }

func settingsOf(opts []Option) (s settings) {
	for _, o := range opts {
		if o.apply != nil {
			o.apply(&s)
		}
	}
	return s
}

// VirtualHost chooses which of a file's virtual hosts to load, or names the one
// that is exported. For Load, one that the file lacks is [warren.ErrNotFound]. An
// empty name is the same as leaving the option out.
func VirtualHost(name string) Option {
	return Option{func(s *settings) { s.virtualHost = name }}
}

// Load declares the exchanges, queues and bindings in r, which is an export of a
// RabbitMQ 3 or 4 node or of one virtual host, and returns what it left out. The
// queues are LikeRabbitMQ.
//
// The file's policies govern all of the broker's queues and exchanges, also those
// declared later. They add to the policies of an earlier Load, and replace those
// of the same name, so calls on one broker must not overlap.
//
// Load declares everything or nothing. For a bad file the error has the line and
// the cause, and is [warren.ErrInvalid], or as from Declare [warren.ErrConflict]
// or [warren.ErrNotFound].
func Load(ctx context.Context, b *warren.Broker, r io.Reader, opts ...Option) ([]Skipped, error) {
	skipped, err := load(ctx, b, r, opts)
	if err != nil {
		return nil, fmt.Errorf("definitions: %w", err)
	}
	return skipped, nil
}

// LoadFile is [Load] for the file at path.
func LoadFile(ctx context.Context, b *warren.Broker, path string, opts ...Option) ([]Skipped, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("definitions: %w", err)
	}
	defer f.Close()
	skipped, err := load(ctx, b, f, opts)
	if err != nil {
		return nil, fmt.Errorf("definitions: %s: %w", path, err)
	}
	return skipped, nil
}

var errNilBroker = fmt.Errorf("%w broker: it is nil", warren.ErrInvalid)

func load(ctx context.Context, b *warren.Broker, r io.Reader, opts []Option) ([]Skipped, error) {
	if b == nil {
		return nil, errNilBroker
	}
	doc, err := defs.Read(r)
	if err != nil {
		return nil, err
	}
	plan, err := doc.Plan(bridge.Root.Admin(b), defs.Options{VirtualHost: settingsOf(opts).virtualHost})
	if err != nil {
		return nil, err
	}
	if err := plan.Apply(ctx); err != nil {
		return nil, err
	}
	var skipped []Skipped
	for _, s := range plan.Skipped() {
		skipped = append(skipped, Skipped(s))
	}
	return skipped, nil
}
