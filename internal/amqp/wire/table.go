package wire

import (
	"bytes"
	"encoding/binary"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/warren/warren/internal/message"
)

// nested returns a codec for a table or an array, whose items are at depth.
func (c *codec) nested(depth int) codec {
	inner := codec{b: c.take(c.readLong())}
	if c.err != nil {
		return codec{}
	}
	if len(inner.b) > 0 && depth > message.MaxTableDepth {
		inner.fail(malformed("table: it is nested more than %d deep", message.MaxTableDepth))
	}
	return inner
}

// readTable returns nil for an empty table at the top. Of two fields with one
// name the first counts, as in RabbitMQ.
func (c *codec) readTable(depth int) (table map[string]any) {
	inner := c.nested(depth)
	if len(inner.b) > 0 || depth > 1 {
		table = map[string]any{}
	}
	for len(inner.b) > 0 {
		name := string(inner.take(uint32(inner.readOctet())))
		value := inner.readValue(depth)
		if _, repeated := table[name]; !repeated {
			table[name] = value
		}
	}
	if inner.err != nil {
		c.fail(inner.err)
	}
	return table
}

func (c *codec) readArray(depth int) []any {
	inner, items := c.nested(depth), []any{}
	for len(inner.b) > 0 {
		items = append(items, inner.readValue(depth))
	}
	if inner.err != nil {
		c.fail(inner.err)
	}
	return items
}

func (c *codec) readValue(depth int) any {
	switch tag := c.readOctet(); tag {
	case 't':
		return c.readOctet() != 0
	case 'b':
		return int8(c.readOctet())
	case 'B':
		return c.readOctet()
	case 's':
		return int16(c.readShort())
	case 'u':
		return c.readShort()
	case 'I':
		return int32(c.readLong())
	case 'i':
		return c.readLong()
	case 'l', 'L':
		return int64(c.readLongLong())
	case 'f':
		return math.Float32frombits(c.readLong())
	case 'd':
		return math.Float64frombits(c.readLongLong())
	case 'D':
		return message.Decimal{Scale: c.readOctet(), Value: int32(c.readLong())}
	case 'S':
		return string(c.take(c.readLong()))
	case 'x':
		return bytes.Clone(c.take(c.readLong()))
	case 'T':
		return time.Unix(int64(c.readLongLong()), 0)
	case 'A':
		return c.readArray(depth + 1)
	case 'F':
		return c.readTable(depth + 1)
	case 'V':
	default:
		c.fail(malformed("table: field type %q is unknown", tag))
	}
	return nil
}

// skipValue passes over strings and containers without building them.
func (c *codec) skipValue() {
	if len(c.b) > 0 && strings.IndexByte("SxAF", c.b[0]) >= 0 {
		c.readOctet()
		c.take(c.readLong())
	} else {
		c.readValue(1)
	}
}

// OrderedTable is a value to write in place of a nested table whose order matters.
type OrderedTable struct {
	Fields map[string]any
	First  []string // names to write before the others, in this order
}

// appendTable writes the fields that first names, and then the rest in order of name.
func appendTable(b []byte, table map[string]any, first ...string) []byte {
	start := len(b)
	b = append(b, 0, 0, 0, 0)
	for _, name := range first {
		if value, ok := table[name]; ok {
			b = appendValue(appendName(b, name), value)
		}
	}
	names := slices.AppendSeq(make([]string, 0, 16), maps.Keys(table))
	slices.Sort(names)
	for _, name := range names {
		if !slices.Contains(first, name) {
			b = appendValue(appendName(b, name), table[name])
		}
	}
	return putLength(b, start)
}

func putLength(b []byte, at int) []byte {
	binary.BigEndian.PutUint32(b[at:], uint32(len(b)-at-4))
	return b
}

// appendValue takes the types that readValue returns, and OrderedTable. Any other is void.
func appendValue(b []byte, value any) []byte {
	be := binary.BigEndian
	switch v := value.(type) {
	case bool:
		if v {
			return append(b, 't', 1)
		}
		return append(b, 't', 0)
	case int8:
		return append(b, 'b', byte(v))
	case uint8:
		return append(b, 'B', v)
	case int16:
		return be.AppendUint16(append(b, 's'), uint16(v))
	case uint16:
		return be.AppendUint16(append(b, 'u'), v)
	case int32:
		return be.AppendUint32(append(b, 'I'), uint32(v))
	case uint32:
		return be.AppendUint32(append(b, 'i'), v)
	case int64:
		return be.AppendUint64(append(b, 'l'), uint64(v))
	case float32:
		return be.AppendUint32(append(b, 'f'), math.Float32bits(v))
	case float64:
		return be.AppendUint64(append(b, 'd'), math.Float64bits(v))
	case message.Decimal:
		return be.AppendUint32(append(b, 'D', v.Scale), uint32(v.Value))
	case string:
		return appendText(append(b, 'S'), v)
	case []byte:
		return appendText(append(b, 'x'), v)
	case time.Time:
		return be.AppendUint64(append(b, 'T'), uint64(v.Unix()))
	case []any:
		start := len(b) + 1
		b = append(b, 'A', 0, 0, 0, 0)
		for _, item := range v {
			b = appendValue(b, item)
		}
		return putLength(b, start)
	case map[string]any:
		return appendTable(append(b, 'F'), v)
	case OrderedTable:
		return appendTable(append(b, 'F'), v.Fields, v.First...)
	}
	return append(b, 'V')
}

// ParseFields reads a table that has no length before it, as AMQPLAIN sends one.
func ParseFields(b []byte) (map[string]any, error) {
	c := codec{b: appendText(nil, b)}
	table := c.readTable(1)
	return table, c.finish()
}
