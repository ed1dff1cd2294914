package rabbitmq

import (
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/message"
)

// toWire gives amqp091's types, in place, to a table that amqpmap made.
func toWire(table map[string]any) amqp.Table {
	for name, value := range table {
		table[name] = valueToWire(value)
	}
	return table
}

func valueToWire(value any) any {
	switch v := value.(type) {
	case message.Decimal:
		return amqp.Decimal(v)
	case map[string]any:
		return toWire(v)
	case []any:
		for i, item := range v {
			v[i] = valueToWire(item)
		}
	}
	return value
}

// fromWire is the reverse of toWire.
func fromWire(table amqp.Table) map[string]any {
	for name, value := range table {
		table[name] = valueFromWire(value)
	}
	return table
}

func valueFromWire(value any) any {
	switch v := value.(type) {
	case amqp.Decimal:
		return message.Decimal(v)
	case amqp.Table:
		return fromWire(v)
	case []any:
		for i, item := range v {
			v[i] = valueFromWire(item)
		}
	}
	return value
}

// maxItems leaves room for the bus's own headers below the 8,192 that amqp091
// reads in one list or table.
const maxItems = 8000

// checkValue refuses what would end a connection: RabbitMQ does that for a float
// that is not finite, and amqp091 at each delivery of a list that is too long.
func checkValue(value any) error {
	switch v := value.(type) {
	case float32:
		return checkValue(float64(v))
	case float64:
		if math.IsNaN(v) || math.IsInf(v, 0) {
			return unsupported("%v in headers or binding arguments; send it as a string", v)
		}
	case []string:
		return checkItems(len(v), slices.Values([]any{}))
	case []any:
		return checkItems(len(v), slices.Values(v))
	case map[string]any:
		return checkItems(len(v), maps.Values(v))
	}
	return nil
}

func checkItems(n int, items iter.Seq[any]) error {
	if n > maxItems {
		return fmt.Errorf("%w: a list or table in its headers or arguments has %d items, and on RabbitMQ the most is %d", warren.ErrTooLarge, n, maxItems)
	}
	for item := range items {
		if err := checkValue(item); err != nil {
			return err
		}
	}
	return nil
}

// wireBytes is at least the size of a value on the wire.
func wireBytes(value any) int {
	n := 9 // its tag and its fixed part
	switch v := value.(type) {
	case string:
		n += len(v)
	case []byte:
		n += len(v)
	case []any:
		for _, item := range v {
			n += wireBytes(item)
		}
	case amqp.Table:
		for name, item := range v {
			n += 1 + len(name) + wireBytes(item)
		}
	}
	return n
}
