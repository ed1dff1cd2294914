package codec

import (
	"encoding"
	"errors"
	"fmt"
	"reflect"
)

// inspection visits the parts of a value that encoding/json visits, and fails at
// one that it would drop. Unless there is a callback, it skips the types in
// which nothing can be dropped.
type inspection struct {
	text  func(string) error
	float func(v reflect.Value, inInterface bool)

	decoded     bool // the value came from JSON, so only its text is of interest
	readBack    bool // the value will be decoded as its own type, by encoding/json's rules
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
		return in.visitMarshaler(v.Addr(), tr, tr.byPointer)
	case tr.byValue != noMarshaler:
		return in.visitMarshaler(v, tr, tr.byValue)
	case in.readBack && tr.unmarshals:
		if err := checkPromotedUnmarshaler(v, tr.embeddings); err != nil {
			return err
		}
		in.readBack = false
	}
	switch v.Kind() {
	case reflect.Interface:
		if in.readBack && v.Type().NumMethod() > 0 && reflect.Indirect(v.Elem()).IsValid() {
			return fmt.Errorf(`JSON cannot decode into the interface %v; use a concrete type or any, give the struct that holds it an UnmarshalJSON, or tag it json:"-"`, v.Type())
		}
		in.inInterface, in.readBack = true, false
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
		in.inInterface, in.readBack = true, false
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

// visitMarshaler trusts a type's own marshaler, but not one that it got by embedding.
func (in inspection) visitMarshaler(v reflect.Value, tr *traits, kind marshaler) error {
	if !v.CanInterface() {
		return nil
	}
	if err := checkPromotedMarshaler(v, tr.embeddings); err != nil {
		return err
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

// isSetIn reports whether the field holds anything that could be lost.
func (f field) isSetIn(v reflect.Value) bool {
	value, err := v.FieldByIndexErr(f.Index)
	if value.Kind() == reflect.Slice || value.Kind() == reflect.Map {
		return value.Len() > 0
	}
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
