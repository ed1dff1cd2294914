// Package amqpmap maps between the broker's types and AMQP's names, both ways:
// queue and exchange arguments, policy keys, and headers. Tables are plain
// map[string]any, nested ones too, and whole numbers have an integer type.
package amqpmap

import (
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/warren/warren/internal/message"
)

// ArgError says what is wrong with one argument or policy key.
type ArgError struct {
	Name    string // as it was given, such as "x-message-ttl"
	Problem string // for people, such as "-1 is negative"
	// Term is the problem as RabbitMQ prints it, such as "{value_negative,-1}".
	// It is empty if the argument is one that the queue's type does not take.
	Term string
}

func (e *ArgError) Error() string { return e.Name + ": " + e.Problem }

func wrongType(value any, want string) *ArgError {
	shown := fmt.Sprintf("%.64s", fmt.Sprint(value))
	if _, isText := value.(string); isText {
		shown = strconv.Quote(shown)
	}
	return &ArgError{Problem: shown + " is not " + want, Term: "{unacceptable_type," + TypeName(value) + "}"}
}

// Table returns a copy of table with [Value] applied throughout, or nil if it is empty.
func Table(table map[string]any) map[string]any {
	if len(table) == 0 {
		return nil
	}
	return convertTable(table)
}

func convertTable(table map[string]any) map[string]any {
	converted := make(map[string]any, len(table))
	for name, value := range table {
		converted[name] = Value(value)
	}
	return converted
}

// Value gives AMQP's form to a value that [message.CopyTable] allows. An int, a
// uint and a uint64 become an int64, or their digits if that is too small; a
// time.Duration becomes nanoseconds; and a []string becomes a []any.
func Value(value any) any {
	switch v := value.(type) {
	case int:
		return int64(v)
	case uint:
		return Value(uint64(v))
	case uint64:
		if v > math.MaxInt64 {
			return strconv.FormatUint(v, 10)
		}
		return int64(v)
	case time.Duration:
		return int64(v)
	case []string:
		return convertList(v)
	case []any:
		return convertList(v)
	case map[string]any:
		return convertTable(v)
	}
	return value
}

func convertList[T any](list []T) []any {
	converted := make([]any, len(list))
	for i, item := range list {
		converted[i] = Value(item)
	}
	return converted
}

// Int returns a whole number of any width.
func Int(value any) (int64, bool) {
	switch v := value.(type) {
	case int8:
		return int64(v), true
	case uint8:
		return int64(v), true
	case int16:
		return int64(v), true
	case uint16:
		return int64(v), true
	case int32:
		return int64(v), true
	case uint32:
		return int64(v), true
	}
	n, ok := Value(value).(int64)
	return n, ok
}

// TypeName is what RabbitMQ calls a value's type.
func TypeName(value any) string {
	switch Value(value).(type) {
	case bool:
		return "bool"
	case int8:
		return "byte"
	case uint8:
		return "unsignedbyte"
	case int16:
		return "short"
	case uint16:
		return "unsignedshort"
	case int32:
		return "signedint"
	case uint32:
		return "unsignedint"
	case int64:
		return "long"
	case float32:
		return "float"
	case float64:
		return "double"
	case message.Decimal:
		return "decimal"
	case string:
		return "longstr"
	case []byte:
		return "binary"
	case time.Time:
		return "timestamp"
	case []any:
		return "array"
	case map[string]any:
		return "table"
	}
	return "void"
}

// Milliseconds is d as AMQP counts time, rounded up so that nothing is early.
func Milliseconds(d time.Duration) int64 {
	if d%time.Millisecond > 0 {
		return d.Milliseconds() + 1
	}
	return d.Milliseconds()
}
