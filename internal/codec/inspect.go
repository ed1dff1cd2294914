package codec

import (
	"bytes"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
)

// inspection visits the parts of a value that encoding/json visits, and fails at
// one that it would drop. Unless there is a callback, it skips the types in
// which nothing can be dropped.
type inspection struct {
	text  func(string) error
	float func(v reflect.Value, inInterface bool)

	decoded     bool // the value came from JSON, so only its text is of interest
	inInterface bool
}

func (in inspection) needs(tr *traits) bool { return tr.mayLose || in.text != nil || in.float != nil }

func (in inspection) visit(v reflect.Value) error {
	if !v.IsValid() {
		return nil
	}
	tr := traitsOf(v.Type())
	switch {
	case !in.needs(tr):
		return nil
	case v.Kind() == reflect.Pointer:
		return in.visit(v.Elem())
	case in.decoded:
		if tr.unmarshals {
			return nil
		}
	case v.CanAddr() && tr.byPointer != noMarshaler:
		return in.visitMarshaler(v.Addr(), tr.layout, tr.byPointer)
	case tr.byValue != noMarshaler:
		return in.visitMarshaler(v, tr.layout, tr.byValue)
	}
	switch v.Kind() {
	case reflect.Interface:
		in.inInterface = true
		return in.visit(v.Elem())
	case reflect.String:
		if in.text != nil {
			return in.text(v.String())
		}
	case reflect.Float32, reflect.Float64:
		if in.float != nil {
			in.float(v, in.inInterface)
		}
	case reflect.Slice, reflect.Array:
		return in.visitElements(v)
	case reflect.Map:
		return in.visitMap(v)
	case reflect.Struct:
		return in.visitStruct(v, tr.layout)
	}
	return nil
}

func (in inspection) visitElements(v reflect.Value) error {
	if v.Type().Elem().Kind() == reflect.Uint8 {
		return nil
	}
	for i := range v.Len() {
		if err := in.visit(v.Index(i)); err != nil {
			return err
		}
	}
	return nil
}

func (in inspection) visitMap(v reflect.Value) error {
	if object, ok := reflect.TypeAssert[map[string]any](v); ok && in.text == nil {
		// The usual map, without reflect's copy of each element.
		in.inInterface = true
		for _, element := range object {
			if err := in.visit(reflect.ValueOf(element)); err != nil {
				return err
			}
		}
		return nil
	}
	for key, element := range v.Seq2() {
		if err := in.visit(element); err != nil {
			return err
		}
		if in.text == nil {
			continue
		}
		if err := in.visit(key); err != nil {
			return err
		}
	}
	return nil
}

func (in inspection) visitStruct(v reflect.Value, l *layout) error {
	for _, f := range l.lost {
		switch {
		case in.decoded || !f.isSetIn(v):
		case f.IsExported():
			return fmt.Errorf("%v has two fields named %q, so JSON would keep neither", v.Type(), f.name)
		default:
			owner := v.Type()
			if last := len(f.Index) - 1; last > 0 {
				owner = owner.FieldByIndex(f.Index[:last]).Type
			}
			return fmt.Errorf(`%v has no exported field, so JSON would keep none of it; export its fields, give it a marshaler, or tag it json:"-"`, owner)
		}
	}
	for i := range l.fields {
		f := &l.fields[i]
		value, err := v.FieldByIndexErr(f.Index)
		if err != nil || f.omitZero && saysZero(value) {
			continue
		}
		if err := in.visit(value); err != nil {
			if located := new(fieldError); errors.As(err, &located) {
				return err
			}
			return &fieldError{v.Type(), f.Name, err}
		}
	}
	return nil
}

// visitMarshaler trusts a type's own marshaler. But a struct that embeds, say, a
// time.Time takes over its marshaler, which knows nothing of the other fields.
func (in inspection) visitMarshaler(v reflect.Value, l *layout, kind marshaler) error {
	if !v.CanInterface() {
		return nil
	}
	for _, e := range l.embedded {
		whole := reflect.Indirect(v)
		other := slices.IndexFunc(l.fields, func(f field) bool { return f.Index[0] != e.Index[0] && f.isSetIn(whole) })
		if other >= 0 && encodeAlike(v, whole.Field(e.Index[0])) {
			return fmt.Errorf("%v is written by the marshaler of its embedded %v, so JSON would drop its field %s; give the embedded field a name", whole.Type(), e.Type, l.fields[other].Name)
		}
	}
	if kind != textMarshaler || in.text == nil {
		return nil
	}
	m, _ := reflect.TypeAssert[encoding.TextMarshaler](v)
	text, err := m.MarshalText()
	if err != nil {
		return err
	}
	return in.text(string(text))
}

func encodeAlike(whole, part reflect.Value) bool {
	if part.CanAddr() {
		part = part.Addr()
	}
	a, errWhole := json.Marshal(whole.Interface())
	b, errPart := json.Marshal(part.Interface())
	return errWhole == nil && errPart == nil && bytes.Equal(a, b)
}

func (f field) isSetIn(v reflect.Value) bool {
	value, err := v.FieldByIndexErr(f.Index)
	return err == nil && !value.IsZero()
}

// saysZero reports whether omitzero leaves v out.
func saysZero(v reflect.Value) bool {
	if v.IsZero() || !v.CanInterface() {
		return v.IsZero()
	}
	if v.Kind() == reflect.Struct && v.CanAddr() {
		v = v.Addr()
	}
	z, ok := reflect.TypeAssert[interface{ IsZero() bool }](v)
	return ok && z.IsZero()
}

// fieldError names the innermost field that an inspection failed in.
type fieldError struct {
	owner reflect.Type
	name  string
	cause error
}

func (e *fieldError) Error() string {
	return fmt.Sprintf("field %s of %v: %v", e.name, e.owner, e.cause)
}
