package codec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
)

// JSON is encoding/json, but for the cases in which that quietly turns a value
// into another. Those it either gets right or refuses.
type JSON struct{}

// ContentType implements [Format].
func (JSON) ContentType() string { return "application/json" }

// Marshal implements [Format].
func (JSON) Marshal(v any) ([]byte, error) {
	if v == nil {
		return json.Marshal(v)
	}
	value := reflect.ValueOf(v)
	tr := traitsOf(value.Type())
	if tr.needsAddress && value.Kind() != reflect.Pointer {
		pointer := reflect.New(value.Type())
		pointer.Elem().Set(value)
		value, v = pointer, pointer.Interface()
	}
	// Marshal goes first because it refuses cycles, which an inspection would follow.
	data, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	var in inspection
	if hasReplacement(data) {
		in.text = checkUTF8
	}
	if in.needs(tr) {
		if err := in.visit(value); err != nil {
			return nil, err
		}
	}
	if tr.hasInterface && hasLongInteger(data) {
		return markFloats(data, value)
	}
	return data, nil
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
	if traitsOf(into.Type()).hasInterface && hasLongInteger(data) {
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
		return checkSomeFieldFits(data, body.Type())
	}
	return nil
}

func takesNull(t reflect.Type) bool {
	return t.Kind() == reflect.Pointer || t.Kind() == reflect.Map || t.Kind() == reflect.Slice || t == reflect.TypeFor[any]()
}

// checkSomeFieldFits tells a struct whose fields were zero from an object of
// another shape, which decodes to the same.
func checkSomeFieldFits(data []byte, t reflect.Type) error {
	var fields map[string]json.RawMessage
	_ = json.Unmarshal(data, &fields) // what is no object has no fields to miss
	for name, value := range fields {
		one, _ := json.Marshal(map[string]json.RawMessage{name: value})
		if err := decodeStrictly(one, t); err == nil || !strings.HasSuffix(err.Error(), fmt.Sprintf("unknown field %q", name)) {
			return nil
		}
	}
	if len(fields) > 0 {
		return errors.New("it has none of that type's fields")
	}
	return nil
}

// decodeStrictly fails if data has a field that t lacks.
func decodeStrictly(data []byte, t reflect.Type) error {
	d := json.NewDecoder(bytes.NewReader(data))
	d.DisallowUnknownFields()
	return d.Decode(reflect.New(t).Interface())
}
