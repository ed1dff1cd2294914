package codec

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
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
	case own != nil:
		return noUnknownField, nil // from before it was registered, or another type
	}
	return anyFit, nil
}

// matchOrigin accepts the type itself, whatever became of its fields, and a type
// of another package that has the same fields and so may have moved.
func (ts *Types) matchOrigin(from origin, want reflect.Type) error {
	id := identify(want)
	if from.full == id.full {
		return nil
	}
	for _, r := range ts.byBareName[id.bare] {
		if identify(r.typ).full == from.full {
			return fmt.Errorf("it is an encoded %q and the consumer takes %v; consume it as that type", from.full, want)
		}
	}
	if from.shape != id.shape {
		return otherFields(from.full, want)
	}
	return nil
}

func otherFields(name string, want reflect.Type) error {
	return fmt.Errorf("it is an encoded %q and the consumer takes %v, which has other fields; if they are one type, give %[1]q to WithType as a former name", name, want)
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
	anyFit fit = iota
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
	case needed == noUnknownField && isJSON: // other formats cannot be asked
		return decodeStrictly(data, into.Type().Elem()) == nil
	}
	return true
}

func sameJSON(a, b []byte) bool {
	var x, y any
	return json.Unmarshal(a, &x) == nil && json.Unmarshal(b, &y) == nil && reflect.DeepEqual(x, y)
}
