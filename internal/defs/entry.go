package defs

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/message"
)

// entry is one object in a file. Reading a bad field gives a zero value, and the
// first such error is kept.
type entry struct {
	fields map[string]any
	offset int
	what   string // for people, such as `queue "orders"`
	err    error
}

func (e *entry) fail(err error) {
	if err != nil && !errors.Is(err, warren.ErrInvalid) {
		err = invalid("%v", err)
	}
	e.err = cmp.Or(e.err, err)
}

// field returns a field of type T, or otherwise if it is absent or null.
func field[T any](e *entry, name, want string, otherwise T) T {
	value, ok := e.fields[name].(T)
	if ok {
		return value
	}
	if e.fields[name] != nil {
		given, _ := json.Marshal(e.fields[name])
		e.fail(invalid("%s: %.64s is not %s", name, given, want))
	}
	return otherwise
}

func (e *entry) flag(name string, otherwise bool) bool {
	return field(e, name, "true or false", otherwise)
}

func (e *entry) text(name string) string { return field(e, name, "a string", "") }

// required is text for a field that must be there, though it may be empty.
func (e *entry) required(name string) string {
	if e.fields[name] == nil {
		e.fail(invalid("%s: it is missing", name))
	}
	return e.text(name)
}

// named returns the entry's name, and has later errors mention it.
func (e *entry) named(kind string) string {
	name := e.required("name")
	if e.err == nil {
		e.what = fmt.Sprintf("%s %.255q", kind, name)
	}
	return name
}

// object also accepts a list of pairs, which is how rabbitmqctl writes a nested
// object, and how every export writes some empty ones.
func (e *entry) object(name string) map[string]any {
	list, isList := e.fields[name].([]any)
	if !isList {
		return field[map[string]any](e, name, "an object", nil)
	}
	object := make(map[string]any)
	for _, item := range list {
		pair, _ := item.([]any)
		if len(pair) != 2 {
			return field[map[string]any](e, name, "an object", nil)
		}
		object[fmt.Sprint(pair[0])] = pair[1]
	}
	return object
}

// within calls read with the fields of the object in a field.
func (e *entry) within(name string, read func()) {
	outer := e.fields
	e.fields = e.object(name)
	read()
	e.fields = outer
}

// table returns arguments with AMQP's types, and never nil.
func (e *entry) table(name string) map[string]any {
	table := e.object(name)
	if table == nil {
		return make(map[string]any)
	}
	FromJSON(table)
	if _, err := message.CopyTable(table); err != nil {
		e.fail(invalid("%s: %v", name, err))
	}
	return table
}

// settings is like table, but makes an integer of a whole float such as 6e4. A binding
// must not use it, since a headers exchange compares types too.
func (e *entry) settings(name string) map[string]any {
	table := e.table(name)
	for key, value := range table {
		if f, ok := value.(float64); ok && f == math.Trunc(f) && math.Abs(f) <= 1<<53 {
			table[key] = int64(f)
		}
	}
	return table
}

// FromJSON turns numbers into int64 or float64, in place. One too large for
// either stays as it is, for CopyTable to refuse.
func FromJSON(value any) any {
	switch v := value.(type) {
	case json.Number:
		if n, err := v.Int64(); err == nil {
			return n
		}
		if f, err := v.Float64(); err == nil {
			return f
		}
	case []any:
		for i := range v {
			v[i] = FromJSON(v[i])
		}
	case map[string]any:
		for name := range v {
			v[name] = FromJSON(v[name])
		}
	}
	return value
}

// Table gives AMQP's types to an object that was decoded with json.Number, in place.
func Table(name string, object map[string]any) (map[string]any, error) {
	e := entry{fields: map[string]any{name: object}}
	table := e.table(name)
	return table, e.err
}

// Settings is [Table] for the arguments of a queue or an exchange.
func Settings(name string, object map[string]any) (map[string]any, error) {
	e := entry{fields: map[string]any{name: object}}
	table := e.settings(name)
	return table, e.err
}
