package codec

import (
	"cmp"
	"encoding"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"sync"
)

// layout is how encoding/json treats one type, leaving aside the types inside it.
type layout struct {
	byValue, byPointer marshaler // what it calls, without and with the value's address
	unmarshals         bool

	fields []field // that it writes
	lost   []field // that it drops, although nothing says that they may be dropped
}

type marshaler int

const (
	noMarshaler marshaler = iota
	textMarshaler
	jsonMarshaler
)

// field is a field of a struct, or of one that it embeds. Index leads from the outer struct.
type field struct {
	reflect.StructField
	name             string // in JSON
	tagged, omitZero bool
}

var layouts sync.Map

func layoutOf(t reflect.Type) *layout {
	return cached(&layouts, t, func(t reflect.Type) *layout {
		pointer := reflect.PointerTo(t)
		l := &layout{
			byValue: marshalerOf(t), byPointer: marshalerOf(pointer),
			unmarshals: pointer.Implements(reflect.TypeFor[json.Unmarshaler]()) || pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]()),
		}
		if t.Kind() == reflect.Struct {
			var all []field
			all, l.lost, _ = scan(t, nil, []reflect.Type{t})
			l.resolve(all)
		}
		return l
	})
}

var jsonMarshalerType, textMarshalerType = reflect.TypeFor[json.Marshaler](), reflect.TypeFor[encoding.TextMarshaler]()

func marshalerOf(t reflect.Type) marshaler {
	switch {
	case t.Kind() == reflect.Pointer && t.Elem().Kind() == reflect.Interface, t.Kind() == reflect.Interface:
		return noMarshaler // the value inside decides
	case t.Implements(jsonMarshalerType):
		return jsonMarshaler
	case t.Implements(textMarshalerType):
		return textMarshaler
	}
	return noMarshaler
}

// scan lists the fields of struct t, which is embedded at index. Unexported fields
// beside exported ones are taken for a cache; those of a struct that exports
// nothing are its whole value, and count as lost.
func scan(t reflect.Type, index []int, within []reflect.Type) (all, lost []field, exports bool) {
	var unexported []field
	for i := range t.NumField() {
		f := field{StructField: t.Field(i)}
		f.Index = append(slices.Clip(index), i)
		tag, inner := f.Tag.Get("json"), pointee(f.Type)
		name, options, _ := strings.Cut(tag, ",")
		f.name, f.tagged = cmp.Or(name, f.Name), name != ""
		f.omitZero = slices.Contains(strings.Split(options, ","), "omitzero")
		embedsStruct := f.Anonymous && inner.Kind() == reflect.Struct
		switch {
		case isLock(inner), f.Name == "_":
		case tag == "-":
			exports = exports || f.IsExported()
		case embedsStruct && !f.tagged:
			if slices.Contains(within, inner) {
				continue
			}
			promoted, dropped, innerExports := scan(inner, f.Index, append(within, inner))
			all, exports = append(all, promoted...), exports || innerExports
			if f.IsExported() || innerExports {
				lost = append(lost, dropped...)
			} else {
				unexported = append(unexported, dropped...)
			}
		case f.IsExported() || embedsStruct:
			all, exports = append(all, f), true
		default:
			unexported = append(unexported, f)
		}
	}
	if !exports {
		lost = append(lost, unexported...)
	}
	return all, lost, exports
}

// isLock reports whether t's state is no part of a value, and is not safe to read.
func isLock(t reflect.Type) bool {
	return t.PkgPath() == "sync" && t != reflect.TypeFor[sync.Map]()
}

// resolve applies encoding/json's rule for fields of one name: the outermost
// wins, then the tagged one, and in a tie none is written.
func (l *layout) resolve(all []field) {
	rank := func(f field) int {
		if f.tagged {
			return 2 * len(f.Index)
		}
		return 2*len(f.Index) + 1
	}
	for _, f := range all {
		hidden := slices.ContainsFunc(all, func(o field) bool { return o.name == f.name && rank(o) < rank(f) })
		tied := slices.ContainsFunc(all, func(o field) bool {
			return o.name == f.name && rank(o) == rank(f) && !slices.Equal(o.Index, f.Index)
		})
		switch {
		case hidden:
		case tied:
			l.lost = append(l.lost, f)
		default:
			l.fields = append(l.fields, f)
		}
	}
}

// isSealed reports whether the type is a struct with state that decoding cannot set.
func (l *layout) isSealed() bool { return len(l.fields) == 0 && len(l.lost) > 0 && !l.unmarshals }

// traits say what values of a type may hold at any depth, so that most types
// need no look at their values.
type traits struct {
	*layout
	embeddings []embedding // of the type itself

	mayLose         bool // something that JSON drops
	hasInterface    bool
	hasSealed       bool // see isSealed
	hasOwnInterface bool // an interface that its owner's unmarshaler fills
	needsAddress    bool // a marshaler, such as big.Int's, that is called only through a pointer
}

var allTraits sync.Map

func traitsOf(t reflect.Type) *traits {
	return cached(&allTraits, t, func(t reflect.Type) *traits {
		tr := &traits{layout: layoutOf(t), embeddings: embeddingsOf(t)}
		seen := map[reflect.Type]bool{}
		tr.gather(t, seen)
		for inner := range seen {
			if tr.hasInterface && layoutOf(inner).unmarshals {
				var own traits
				own.gather(inner, map[reflect.Type]bool{})
				tr.hasOwnInterface = tr.hasOwnInterface || own.hasInterface
			}
		}
		return tr
	})
}

func (tr *traits) gather(t reflect.Type, seen map[reflect.Type]bool) {
	if seen[t] {
		return
	}
	seen[t] = true
	l := layoutOf(t)
	switch t.Kind() {
	case reflect.Interface:
		tr.mayLose, tr.hasInterface = true, true
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		tr.gather(t.Elem(), seen)
	case reflect.Struct:
		mayBePromoted := len(embeddingsOf(t)) > 0
		tr.mayLose = tr.mayLose || mayBePromoted || len(l.lost) > 0 && l.byValue == noMarshaler
		tr.hasSealed = tr.hasSealed || l.isSealed()
		for _, f := range l.fields {
			tr.gather(f.Type, seen)
		}
	}
	if l.byValue == noMarshaler && l.byPointer != noMarshaler && l.unmarshals {
		tr.needsAddress = true
	}
}
