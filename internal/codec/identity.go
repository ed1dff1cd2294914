package codec

import (
	"crypto/sha256"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// identity is what a Go type is called. All of it ends up in files and on the
// wire, so the way that it is worked out must not change.
type identity struct {
	name  string // Order, []shop.Order, Envelope[example.com/shop.Order]
	bare  string // Order, []Order, Envelope[Order]
	full  string // example.com/shop.Order, []example.com/shop.Order
	shape string // a hash of the fields, at every depth
}

var identities sync.Map

func identify(t reflect.Type) *identity {
	return cached(&identities, t, func(t reflect.Type) *identity {
		t = pointee(t)
		name := t.Name()
		if name == "" {
			name = t.String()
		}
		shape := sha256.Sum256(appendShape(nil, t, map[reflect.Type]int{}))
		return &identity{name, dropPackages(name), fullName(t), fmt.Sprintf("%x", shape[:8])}
	})
}

func pointee(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer && t.Name() == "" {
		t = t.Elem()
	}
	return t
}

func dropPackages(name string) string {
	return mapTypeNames(name, func(bare string) string { return bare })
}

// mapTypeNames replaces each type that name mentions by rename of its bare name.
func mapTypeNames(name string, rename func(string) string) string {
	var b strings.Builder
	for name != "" {
		end := strings.IndexAny(name, " [](){}*,;\"")
		if end < 0 {
			end = len(name)
		}
		word, _, _ := strings.Cut(name[:end], "·") // the compiler numbers types that are declared in functions
		b.WriteString(rename(word[strings.LastIndexByte(word, '.')+1:]))
		next := min(end+1, len(name))
		b.WriteString(name[end:next])
		name = name[next:]
	}
	return b.String()
}

func fullName(t reflect.Type) string {
	if t.PkgPath() != "" {
		return t.PkgPath() + "." + t.Name()
	}
	switch t.Kind() {
	case reflect.Pointer:
		return "*" + fullName(t.Elem())
	case reflect.Slice:
		return "[]" + fullName(t.Elem())
	case reflect.Array:
		return fmt.Sprintf("[%d]%s", t.Len(), fullName(t.Elem()))
	case reflect.Map:
		return fmt.Sprintf("map[%s]%s", fullName(t.Key()), fullName(t.Elem()))
	}
	return t.String()
}

// appendShape describes the names and kinds of t's fields. It leaves out their
// order and the names of their types, which make no difference to a body.
func appendShape(b []byte, t reflect.Type, seen map[reflect.Type]int) []byte {
	t = pointee(t)
	if n, ok := seen[t]; ok {
		return fmt.Appendf(b, "#%d", n)
	}
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array:
		seen[t] = len(seen)
		return appendShape(append(b, "[]"...), t.Elem(), seen)
	case reflect.Map:
		seen[t] = len(seen)
		return appendShape(fmt.Appendf(b, "map[%v]", t.Key().Kind()), t.Elem(), seen)
	case reflect.Struct:
		seen[t] = len(seen)
		l := layoutOf(t)
		b = append(b, '{')
		for _, f := range slices.SortedFunc(slices.Values(l.fields), func(a, b field) int { return strings.Compare(a.name, b.name) }) {
			b = append(appendShape(fmt.Appendf(b, "%q:", f.name), f.Type, seen), ',')
		}
		if len(l.fields) == 0 { // its marshaler, if it has one, writes these
			for _, f := range l.lost {
				b = fmt.Appendf(b, "%s:%v,", f.Name, f.Type.Kind())
			}
		}
		return append(b, '}')
	}
	return append(b, t.Kind().String()...)
}

// origin is Label.Origin taken apart.
type origin struct {
	full, shape string
	registered  bool // the sender registered the type under its Go name
}

const registeredMark = "registered "

func (o origin) String() string {
	if o.registered {
		return registeredMark + o.shape + " " + o.full
	}
	return o.shape + " " + o.full
}

func parseOrigin(text string) (o origin) {
	text, o.registered = strings.CutPrefix(text, registeredMark)
	o.shape, o.full, _ = strings.Cut(text, " ")
	return o
}
