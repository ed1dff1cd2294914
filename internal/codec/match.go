package codec

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// match decides whether a body with this label is a want. Where the label leaves
// that open, it returns how well the bytes have to fit.
func (ts *Types) match(l Label, want reflect.Type) (fit, error) {
	if l.Name == "" || l == ts.Label(want) {
		return anyFit, nil
	}
	id, from := identify(want), parseOrigin(l.Origin)
	own, owner := ts.registered[pointee(want)], ts.byName[l.Name]
	listed := own != nil && own == owner
	unchanged := from.full == id.full && from.shape == id.shape
	// As when "Order" is left to an OrderV1, and Order is registered as "order.v2".
	givenAway := own != nil && owner != nil && !listed && !unchanged

	switch {
	case own != nil && own == ts.byName[from.full]:
		return anyFit, nil
	case listed && (l.Name != id.name || l.Origin == "" || from.registered):
		return anyFit, nil
	case givenAway, l.Name != id.name && ts.bareName(l.Name) != id.bare:
		return 0, fmt.Errorf("it is an encoded %q and the consumer takes %v, whose name is %q; consume it as that type, or give both one name with WithType", l.Name, want, ts.Label(want).Name)
	case l.Origin != "":
		return anyFit, ts.matchOrigin(from, want)
	case l.Name != id.name:
		return exactFit, nil // the packages in the name differ: it moved, or it is another type
	case own != nil && len(ts.byBareName[id.bare]) > 1:
		return noUnknownField, nil // only the fields tell it from its registered namesakes
	case own != nil:
		return widerOrNarrower, nil // from before it was registered, or another type
	}
	return anyFit, nil
}

// matchOrigin accepts the type itself, whatever became of its fields, and a type
// of another package that has the same fields and may have moved, as it is not in use.
func (ts *Types) matchOrigin(from origin, want reflect.Type) error {
	id := identify(want)
	if from.full == id.full {
		return nil
	}
	if from.shape != id.shape {
		return otherType(from.full, want, hasOtherFields)
	}
	if _, ok := ts.inUse.Load(from.full); ok {
		return otherType(from.full, want, "is another of this program's types")
	}
	return nil
}

const hasOtherFields = "has other fields"

func otherType(name string, want reflect.Type, difference string) error {
	return fmt.Errorf("it is an encoded %q and the consumer takes %v, which %s; consume it as that type, or if they are one type, give %[1]q to WithType as a former name", name, want, difference)
}

// bareName drops the packages from the name of a slice, map or generic type, and
// puts the Go names of registered types in place of their former ones.
func (ts *Types) bareName(name string) string {
	if !strings.ContainsAny(name, "[{") {
		return name // a dot in it is not a package's, but part of a registered name
	}
	return mapTypeNames(name, func(word string) string {
		if r := ts.byName[word]; r != nil && pointee(r.typ).PkgPath() != "" {
			return identify(r.typ).bare
		}
		return word
	})
}

// fit is how closely a body has to agree with the type that it is decoded as.
type fit int

const (
	anyFit          fit = iota
	widerOrNarrower     // it has fields that the type lacks, or lacks some that the type has, but not both
	noUnknownField
	exactFit
)

// holds reports whether data fits the value that it was decoded into.
func (needed fit) holds(f Format, data []byte, into reflect.Value) bool {
	_, isJSON := f.(JSON)
	switch {
	case needed == exactFit:
		again, err := f.Marshal(into.Elem().Interface())
		return err == nil && (bytes.Equal(data, again) || isJSON && sameJSON(data, again))
	case needed == anyFit || !isJSON: // other formats cannot be asked about fields
		return true
	case needed == widerOrNarrower && hasEveryField(data, into):
		return true
	}
	return decodeStrictly(data, into.Type().Elem()) == nil
}

// hasEveryField reports whether data has each field that its decoded value is written with.
func hasEveryField(data []byte, into reflect.Value) bool {
	var sent, written map[string]json.RawMessage
	again, _ := json.Marshal(into.Interface())
	_, _ = json.Unmarshal(data, &sent), json.Unmarshal(again, &written) // what is no object has no fields
	names := slices.Collect(maps.Keys(sent))
	for name := range written {
		if _, ok := sent[name]; !ok && !slices.ContainsFunc(names, func(n string) bool { return strings.EqualFold(n, name) }) {
			return false
		}
	}
	return true
}

func sameJSON(a, b []byte) bool {
	var x, y any
	return json.Unmarshal(a, &x) == nil && json.Unmarshal(b, &y) == nil && reflect.DeepEqual(x, y)
}
