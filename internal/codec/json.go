package codec

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// JSON is encoding/json, but for the cases in which that quietly turns a value
// into another. Those it either gets right or refuses.
type JSON struct{}

// ContentType implements [Format].
func (JSON) ContentType() string { return "application/json" }

// Marshal implements [Format].
func (JSON) Marshal(v any) ([]byte, error) { return marshalJSON(v, inspection{}) }

// storedJSON also refuses a value that its own type would not read back. That is
// no fault on the wire, where the consumer declares a type of its own.
type storedJSON struct{ JSON }

func (storedJSON) Marshal(v any) ([]byte, error) { return marshalJSON(v, inspection{readBack: true}) }

func marshalJSON(v any, in inspection) ([]byte, error) {
	if v == nil {
		return json.Marshal(v)
	}
	value := reflect.ValueOf(v)
	tr := traitsOf(value.Type())
	if tr.needsAddress && value.Kind() != reflect.Pointer {
		value = pointerToCopy(value)
		v = value.Interface()
	}
	// Marshal goes first because it refuses cycles, which an inspection would follow.
	data, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	if hasReplacement(data) {
		in.text = checkUTF8
	}
	if in.needs(tr) {
		if err := in.visit(value); err != nil {
			return nil, err
		}
	}
	if !tr.hasInterface || !hasLongInteger(data) {
		return data, nil
	}
	if tr.hasOwnInterface {
		if err := checkDigitsReturn(data, value.Type()); err != nil {
			return nil, err
		}
	}
	return markFloats(data, value)
}

// Unmarshal implements [Format]. v points to a zero value.
func (JSON) Unmarshal(data []byte, v any) error {
	into := reflect.ValueOf(v).Elem()
	if string(bytes.TrimSpace(data)) == "null" && !takesNull(into.Type()) {
		return errors.New("the body is null")
	}
	if err := json.Unmarshal(data, v); err != nil {
		return err
	}
	tr := traitsOf(into.Type())
	if tr.hasInterface && hasLongInteger(data) {
		if err := decodeKeepingDigits(data, into); err != nil {
			return err
		}
	}
	if hasBadText(data) {
		if err := (inspection{text: checkNotReplaced, decoded: true}).visit(into); err != nil {
			return err
		}
	}
	if body := reflect.Indirect(into); body.Kind() == reflect.Struct && body.NumField() > 0 && body.IsZero() {
		if err := checkSomeFieldFits(data, body.Type()); err != nil {
			return err
		}
	}
	if tr.hasSealed {
		var sent any
		_ = json.Unmarshal(data, &sent) // it has decoded once, and a number out of range does not stop it
		return checkSealed(sent, into.Type())
	}
	return nil
}

func takesNull(t reflect.Type) bool {
	if l := layoutOf(t); l.unmarshals && l.byPointer == jsonMarshaler {
		if zero, _ := marshal(JSON{}, reflect.New(t).Interface()); string(zero) == "null" {
			return true // an optional value, which writes null when it is not set
		}
	}
	return t.Kind() == reflect.Pointer || t.Kind() == reflect.Map || t.Kind() == reflect.Slice || t == reflect.TypeFor[any]()
}

// checkSomeFieldFits tells a struct whose fields were zero from an object of
// another shape, which decodes to the same.
func checkSomeFieldFits(data []byte, t reflect.Type) error {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(data, &fields) // what is no object has no fields to miss
	for name := range fields {
		// Only the name is in question, and the value may have unknown fields of its own.
		one, _ := json.Marshal(map[string]any{name: nil})
		if err := decodeStrictly(one, t); err == nil || !strings.HasSuffix(err.Error(), fmt.Sprintf("unknown field %q", name)) {
			return nil
		}
	}
	if len(fields) > 0 {
		return errors.New("it has none of that type's fields")
	}
	return nil
}

// checkSealed fails if sent, which is decoded JSON, has a value for a part of t
// that stays zero whatever is decoded into it.
func checkSealed(sent any, t reflect.Type) (err error) {
	t = pointee(t)
	tr := traitsOf(t)
	object, _ := sent.(map[string]any)
	switch {
	case !tr.hasSealed || tr.unmarshals:
	case tr.isSealed():
		zero, _ := json.Marshal(reflect.New(t).Interface())
		if data, _ := json.Marshal(object); len(object) > 0 && !sameJSON(data, zero) {
			return fmt.Errorf("%v has neither an exported field nor an unmarshaler, so it would be left empty", t)
		}
	case t.Kind() == reflect.Struct:
		for name, value := range object {
			if i := slices.IndexFunc(tr.fields, func(f field) bool { return strings.EqualFold(f.name, name) }); i >= 0 {
				err = cmp.Or(err, checkSealed(value, tr.fields[i].Type))
			}
		}
	case t.Kind() == reflect.Map:
		for _, value := range object {
			err = cmp.Or(err, checkSealed(value, t.Elem()))
		}
	default:
		list, _ := sent.([]any)
		for _, value := range list {
			err = cmp.Or(err, checkSealed(value, t.Elem()))
		}
	}
	return err
}

// decodeStrictly fails if data has a field that t lacks.
func decodeStrictly(data []byte, t reflect.Type) error {
	d := json.NewDecoder(bytes.NewReader(data))
	d.DisallowUnknownFields()
	return d.Decode(reflect.New(t).Interface())
}
