package message

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/warren/warren/internal/spec"
)

// Limits on headers and binding arguments. The size leaves room for the other
// properties in one AMQP frame of RabbitMQ's default size.
const (
	MaxTableDepth = 32
	MaxTableBytes = 120 << 10
)

// Decimal is AMQP's decimal: Value divided by ten to the power of Scale.
type Decimal struct {
	Scale uint8
	Value int32
}

// CopyTable returns a deep copy of table, or an error if it is beyond the
// limits or holds what not every bus can carry. The values that it allows are
// nil, bool, every int and uint, float32, float64, string, []byte, time.Time,
// time.Duration, Decimal, []string, []any and map[string]any.
func CopyTable(table map[string]any) (map[string]any, error) {
	fields, err := OwnHeaders(HeadersOf(table))
	return fields.Table(), err
}

// CopyValue returns a deep copy of a value from a table that was checked before.
func CopyValue(value any) any {
	switch v := value.(type) {
	case nil, string, int, int64, bool:
		return value
	case []byte:
		return bytes.Clone(v)
	case []string:
		return slices.Clone(v)
	case []any:
		copied := slices.Clone(v)
		for i, item := range v {
			copied[i] = CopyValue(item)
		}
		return copied
	}
	if table, ok := asTable(value); ok {
		return copyTable(table)
	}
	return value
}

func copyTable(table map[string]any) map[string]any {
	if table == nil {
		return nil
	}
	copied := make(map[string]any, len(table))
	for name, value := range table {
		copied[name] = CopyValue(value)
	}
	return copied
}

// asTable also accepts named map types, such as an AMQP client's Table.
func asTable(value any) (map[string]any, bool) {
	v, plain := reflect.ValueOf(value), reflect.TypeFor[map[string]any]()
	if v.Kind() != reflect.Map || !v.CanConvert(plain) {
		return nil, false
	}
	return reflect.TypeAssert[map[string]any](v.Convert(plain))
}

// tableRoom counts down the bytes that a table may take on the wire.
type tableRoom int

// valueBytes is at least what a value's tag and fixed part take.
const valueBytes = 9

func (r *tableRoom) take(n int) error {
	if *r -= tableRoom(n); *r < 0 {
		return fmt.Errorf("more than %d bytes in all", MaxTableBytes)
	}
	return nil
}

func (r *tableRoom) checkField(name string, value any, depth int) error {
	if len(name) > spec.MaxName {
		return fmt.Errorf("a name is longer than %d bytes", spec.MaxName)
	}
	if depth > MaxTableDepth {
		return fmt.Errorf("nested more than %d deep", MaxTableDepth)
	}
	if err := r.take(1 + len(name) + valueBytes); err != nil {
		return err
	}
	switch v := value.(type) {
	case nil, bool, int, int8, int16, int32, int64, uint, uint8, uint16, uint32, uint64,
		float32, float64, time.Time, time.Duration, Decimal:
		return nil
	case string:
		return r.take(len(v))
	case []byte:
		return r.take(len(v))
	case []string:
		return checkItems(r, v, depth)
	case []any:
		return checkItems(r, v, depth)
	}
	table, ok := asTable(value)
	if !ok {
		return fmt.Errorf("a %T cannot travel with a message: use a string, number, bool, time or []byte, or a []any or map[string]any of those", value)
	}
	for name, item := range table {
		if err := r.checkField(name, item, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func checkItems[T any](r *tableRoom, items []T, depth int) error {
	for _, item := range items {
		if err := r.checkField("", item, depth+1); err != nil {
			return err
		}
	}
	return nil
}
