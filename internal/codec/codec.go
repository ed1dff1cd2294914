// Package codec turns Go values into message bodies and back. It holds the rules
// for which bodies a type may be decoded from, and the default format, JSON.
package codec

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// Format is warren.Codec.
type Format interface {
	ContentType() string
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, v any) error
}

// Label is what travels with an encoded value to say what it is.
type Label struct {
	Name   string // empty for bytes that no Go value was encoded to
	Origin string // tells types of one name apart; may be empty
}

// consistent drops an origin that is some other type's, as when an AMQP client
// has copied the headers of one message to another.
func (l Label) consistent() Label {
	if l.Origin == "" {
		return l
	}
	full := parseOrigin(l.Origin).full
	prefix, found := strings.CutSuffix(full, l.Name)
	qualifiesName := found && (prefix == "" || strings.HasSuffix(prefix, ".") && !strings.Contains(prefix, "["))
	if !qualifiesName && dropPackages(full) != dropPackages(l.Name) {
		l.Origin = ""
	}
	return l
}

// Types names Go types and decodes bodies as them. The zero value is ready. Once
// the calls to Register are over, it is safe for concurrent use.
type Types struct {
	registered map[reflect.Type]*registration // by the type behind any pointers
	byName     map[string]*registration       // by name and by former name
	byBareName map[string][]*registration
	labels     sync.Map // reflect.Type to Label
	inUse      sync.Map // the full names of the types registered, encoded or consumed, as a set
}

type registration struct {
	typ  reflect.Type
	name string
}

// Register gives t a name. Bodies that bear a former name are decoded as t too.
func (ts *Types) Register(t reflect.Type, name string, former ...string) error {
	names := append([]string{name}, former...)
	if slices.Contains(names, "") || t.Kind() == reflect.Interface {
		return errors.New("it needs names that are not empty, and a type that is not an interface")
	}
	r := ts.registered[pointee(t)]
	for _, n := range names {
		if other := ts.byName[n]; other != nil && other != r {
			return fmt.Errorf("%q is already the name of %v", n, other.typ)
		}
	}
	if r != nil && r.name != name {
		return fmt.Errorf("the type is already named %q", r.name)
	}
	if ts.registered == nil {
		ts.registered = map[reflect.Type]*registration{}
		ts.byName = map[string]*registration{}
		ts.byBareName = map[string][]*registration{}
	}
	if r == nil {
		r = &registration{name: name}
		bare := identify(t).bare
		ts.registered[pointee(t)], ts.byBareName[bare] = r, append(ts.byBareName[bare], r)
	}
	r.typ = t
	ts.use(t)
	for _, n := range names {
		ts.byName[n] = r
	}
	return nil
}

// use notes that the program has t, which therefore has not moved to another package.
func (ts *Types) use(t reflect.Type) { ts.inUse.Store(identify(t).full, struct{}{}) }

// Label returns the label for values of t. Only a type that goes by its Go name
// has an origin, since a name that the user chose already tells it from others.
func (ts *Types) Label(t reflect.Type) Label {
	return cached(&ts.labels, t, func(t reflect.Type) Label {
		ts.use(t)
		id, r := identify(t), ts.registered[pointee(t)]
		if r != nil && r.name != id.name {
			return Label{Name: r.name}
		}
		return Label{id.name, origin{id.full, id.shape, r != nil}.String()}
	})
}

// Implements reports whether any registered type can be given to a consumer of iface.
func (ts *Types) Implements(iface reflect.Type) bool {
	for _, r := range ts.registered {
		if r.as(iface).Implements(iface) {
			return true
		}
	}
	return false
}

// as returns the registered type, or a pointer to it if iface needs that.
func (r *registration) as(iface reflect.Type) reflect.Type {
	if pointer := reflect.PointerTo(r.typ); !r.typ.Implements(iface) && pointer.Implements(iface) {
		return pointer
	}
	return r.typ
}

// Knows reports whether the label may be that of a registered type.
func (ts *Types) Knows(l Label) bool { return len(ts.candidates(l.consistent())) > 0 }

// candidates returns the registered types that the label may stand for.
func (ts *Types) candidates(l Label) []*registration {
	if len(ts.registered) == 0 || l.Name == "" {
		return nil
	}
	if r := ts.byName[parseOrigin(l.Origin).full]; r != nil {
		return []*registration{r}
	}
	named := ts.byName[l.Name]
	if named != nil && l.Origin == "" {
		return []*registration{named}
	}
	found := ts.byBareName[ts.bareName(l.Name)]
	if named != nil && !slices.Contains(found, named) {
		found = append([]*registration{named}, found...)
	}
	return found
}

// Decode returns data as a want. If want is an interface, the result has the
// registered type that the label stands for, which may not implement want.
func (ts *Types) Decode(f Format, data []byte, l Label, want reflect.Type) (any, error) {
	l = l.consistent()
	if l.Name == "" || want.Kind() != reflect.Interface {
		return ts.decodeAs(f, data, l, want)
	}
	candidates := ts.candidates(l)
	if len(candidates) == 0 {
		return nil, fmt.Errorf("it is an encoded %q and the consumer takes %v, an interface; register its type with WithType", l.Name, want)
	}
	var values []any
	var failures []error
	for _, r := range candidates {
		if v, err := ts.decodeAs(f, data, l, r.as(want)); err != nil {
			failures = append(failures, err)
		} else {
			values = append(values, v)
		}
	}
	switch len(values) {
	case 0:
		return nil, errors.Join(failures...)
	case 1:
		return values[0], nil
	}
	return nil, fmt.Errorf("it is an encoded %q, which may be a %T or a %T; give that name to one of them as a former name in WithType", l.Name, values[0], values[1])
}

func (ts *Types) decodeAs(f Format, data []byte, l Label, want reflect.Type) (any, error) {
	needed, err := ts.match(l, want)
	if err != nil {
		return nil, err
	}
	into := reflect.New(want)
	if err := f.Unmarshal(data, into.Interface()); err != nil {
		return nil, fmt.Errorf("its bytes do not decode as %v (%w); consume it as []byte to see them", want, err)
	}
	if !needed.holds(f, data, into) {
		return nil, otherType(l.Name, want, hasOtherFields)
	}
	return into.Elem().Interface(), nil
}

// cached returns compute(t), which it keeps in cache.
func cached[V any](cache *sync.Map, t reflect.Type, compute func(reflect.Type) V) V {
	v, ok := cache.Load(t)
	if !ok {
		v, _ = cache.LoadOrStore(t, compute(t))
	}
	return v.(V)
}
