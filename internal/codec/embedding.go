package codec

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	"github.com/warren/warren/internal/errs"
)

// embedding is an embedded field with a marshaler or an unmarshaler. Unless the
// struct has its own, Go promotes that method, which knows nothing of the fields
// beside it. Reflection does not say whose a method is, so the checks try it.
type embedding struct {
	reflect.StructField
	beside []field
}

// embeddingsOf lists, at any depth, those of t's embeddings that have fields beside them.
func embeddingsOf(t reflect.Type) []embedding {
	var found []embedding
	var search func(owner reflect.Type, index []int, within []reflect.Type)
	search = func(owner reflect.Type, index []int, within []reflect.Type) {
		if owner.Kind() != reflect.Struct || !hasJSONMethod(owner) || slices.Contains(within, owner) {
			return
		}
		for i := range owner.NumField() {
			e := embedding{StructField: owner.Field(i)}
			if !e.Anonymous || !hasJSONMethod(pointee(e.Type)) {
				continue
			}
			e.Index = append(slices.Clip(index), i)
			for _, f := range fieldsBeside(owner, i) {
				f.Index = slices.Concat(index, f.Index)
				e.beside = append(e.beside, f)
			}
			if len(e.beside) > 0 {
				found = append(found, e)
			}
			search(pointee(e.Type), e.Index, append(within, owner))
		}
	}
	search(t, nil, nil)
	return found
}

func hasJSONMethod(t reflect.Type) bool {
	if t.Kind() == reflect.Interface {
		return t.Implements(jsonMarshalerType) || t.Implements(textMarshalerType)
	}
	l := layoutOf(t)
	return l.byPointer != noMarshaler || l.unmarshals
}

// fieldsBeside lists what struct t holds outside its field i, but for its unexported fields.
func fieldsBeside(t reflect.Type, i int) []field {
	l := layoutOf(t)
	lost := slices.DeleteFunc(slices.Clone(l.lost), func(f field) bool { return !t.Field(f.Index[0]).IsExported() })
	return slices.DeleteFunc(slices.Concat(l.fields, lost), func(f field) bool { return f.Index[0] == i })
}

// checkPromotedMarshaler fails if v is written just as a type that it embeds is,
// and decoding does not bring back a field beside that. v may be a pointer.
func checkPromotedMarshaler(v reflect.Value, embeddings []embedding) error {
	whole := reflect.Indirect(v)
	for _, e := range embeddings {
		if !e.hasSetField(whole) {
			continue
		}
		data, err := json.Marshal(v.Interface())
		if err != nil {
			return err
		}
		if !e.isWrittenAs(whole, data) {
			continue
		}
		if name, lost := e.lostField(whole, data); lost {
			return fmt.Errorf("%v is written by the marshaler of its embedded %v, so JSON would drop its field %s; give the embedded field a name", whole.Type(), e.Type, name)
		}
	}
	return nil
}

// checkPromotedUnmarshaler fails if decoding does not bring back a field beside
// an embedded type's unmarshaler. v has no marshaler.
func checkPromotedUnmarshaler(v reflect.Value, embeddings []embedding) error {
	for _, e := range embeddings {
		if !v.CanInterface() || !e.hasSetField(v) {
			continue
		}
		data, err := json.Marshal(addressable(v).Addr().Interface())
		if err != nil {
			return err
		}
		if name, lost := e.lostField(v, data); lost {
			return fmt.Errorf("%v is read by the unmarshaler of its embedded %v, so JSON would drop its field %s; give the embedded field a name", v.Type(), e.Type, name)
		}
	}
	return nil
}

func (e embedding) hasSetField(whole reflect.Value) bool {
	return slices.ContainsFunc(e.beside, func(f field) bool { return f.isSetIn(whole) })
}

// isWrittenAs reports whether the embedded part of whole, by itself, encodes to data.
func (e embedding) isWrittenAs(whole reflect.Value, data []byte) bool {
	part, err := addressable(whole).FieldByIndexErr(e.Index)
	if err != nil {
		return false
	}
	// NewAt reaches the methods of an embedded type that is not exported.
	alone, err := json.Marshal(reflect.NewAt(part.Type(), part.Addr().UnsafePointer()).Interface())
	return err == nil && bytes.Equal(alone, data)
}

// lostField names a field beside e that is set in whole, and not in what data decodes to.
func (e embedding) lostField(whole reflect.Value, data []byte) (name string, lost bool) {
	decoded := reflect.New(whole.Type())
	_ = tryUnmarshal(data, decoded.Interface()) // a failure shows in the fields
	for _, f := range e.beside {
		if f.isSetIn(whole) && !f.isSetIn(decoded.Elem()) {
			if !f.IsExported() && len(f.Index) > 1 {
				f.StructField = whole.Type().FieldByIndex(f.Index[:len(f.Index)-1])
			}
			return f.Name, true
		}
	}
	return "", false
}

// tryUnmarshal returns a panic as an error: a method promoted through a pointer is called on nil.
func tryUnmarshal(data []byte, v any) (err error) {
	defer errs.Recover(&err)
	return json.Unmarshal(data, v)
}

func addressable(v reflect.Value) reflect.Value {
	if v.CanAddr() {
		return v
	}
	return pointerToCopy(v).Elem()
}
