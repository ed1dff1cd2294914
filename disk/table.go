package disk

import (
	"bytes"
	"fmt"
	"math"
	"time"

	"github.com/warren/warren/internal/message"
)

// tag names the Go type of a value in a table. The numbers are in the format.
type tag uint8

const (
	tagNil tag = iota
	tagBool
	tagInt
	tagInt8
	tagInt16
	tagInt32
	tagInt64
	tagUint
	tagUint8
	tagUint16
	tagUint32
	tagUint64
	tagFloat32
	tagFloat64
	tagString
	tagBytes
	tagTime
	tagDuration
	tagDecimal
	tagStrings
	tagList
	tagTable
	tagUnknown
)

// maxDepth is beyond what the broker accepts, and spares a reader's stack.
const maxDepth = 2 * message.MaxTableDepth

var errTooDeep = fmt.Errorf("%w: a table is nested too deep", errMalformed)

// table writes the names in order, so that equal tables are equal bytes.
func (c *coder) table(table *map[string]any, depth int) {
	fields := message.HeadersOf(*table)
	if fields == nil && *table != nil {
		fields = message.Headers{}
	}
	if c.fields(&fields, depth); c.reading && fields != nil {
		if *table = fields.Table(); *table == nil {
			*table = map[string]any{}
		}
	}
}

func (c *coder) fields(fields *message.Headers, depth int) {
	list(c, (*[]message.Header)(fields), func(c *coder, field *message.Header) {
		c.text(&field.Name)
		if read := c.value(field.Value, depth); c.reading {
			field.Value = read
		}
	})
}

// value writes v, or returns what it reads.
func (c *coder) value(v any, depth int) any {
	if depth > maxDepth {
		c.fail(errTooDeep)
		return nil
	}
	t := tagOf(v)
	if t == tagUnknown {
		v = message.CopyValue(v) // which makes a named table a plain one
		t = tagOf(v)
	}
	switch unsigned(c, &t); t {
	case tagNil:
		return nil
	case tagBool:
		return as(c, v, func(c *coder, b *bool) { c.flags(b) })
	case tagInt:
		return as(c, v, signed[int])
	case tagInt8:
		return as(c, v, signed[int8])
	case tagInt16:
		return as(c, v, signed[int16])
	case tagInt32:
		return as(c, v, signed[int32])
	case tagInt64:
		return as(c, v, signed[int64])
	case tagUint:
		return as(c, v, unsigned[uint])
	case tagUint8:
		return as(c, v, unsigned[uint8])
	case tagUint16:
		return as(c, v, unsigned[uint16])
	case tagUint32:
		return as(c, v, unsigned[uint32])
	case tagUint64:
		return as(c, v, unsigned[uint64])
	case tagFloat32:
		return as(c, v, (*coder).float32)
	case tagFloat64:
		return as(c, v, (*coder).float64)
	case tagString:
		return as(c, v, (*coder).text)
	case tagBytes:
		return as(c, v, (*coder).ownBytes)
	case tagTime:
		return as(c, v, (*coder).time)
	case tagDuration:
		return as(c, v, signed[time.Duration])
	case tagDecimal:
		return as(c, v, (*coder).decimal)
	case tagStrings:
		return as(c, v, (*coder).textList)
	case tagList:
		return as(c, v, func(c *coder, items *[]any) { c.values(items, depth+1) })
	case tagTable:
		return as(c, v, func(c *coder, table *map[string]any) { c.table(table, depth+1) })
	}
	if c.reading {
		c.fail(errMalformed)
	} else {
		c.fail(fmt.Errorf("a %T cannot be stored in a table", v))
	}
	return nil
}

func as[T any](c *coder, v any, code func(*coder, *T)) any {
	typed, _ := v.(T)
	if code(c, &typed); c.reading {
		return typed
	}
	return v
}

func (c *coder) values(items *[]any, depth int) {
	list(c, items, func(c *coder, item *any) {
		if read := c.value(*item, depth); c.reading {
			*item = read
		}
	})
}

// The floats assign when writing too, which is safe on the copy that as makes.

func (c *coder) float32(f *float32) {
	bits := math.Float32bits(*f)
	unsigned(c, &bits)
	*f = math.Float32frombits(bits)
}

func (c *coder) float64(f *float64) {
	bits := math.Float64bits(*f)
	unsigned(c, &bits)
	*f = math.Float64frombits(bits)
}

func (c *coder) ownBytes(b *[]byte) {
	if c.bytes(b); c.reading {
		*b = bytes.Clone(*b)
	}
}

func (c *coder) decimal(d *message.Decimal) {
	unsigned(c, &d.Scale)
	signed(c, &d.Value)
}

func tagOf(v any) tag {
	switch v.(type) {
	case nil:
		return tagNil
	case bool:
		return tagBool
	case int:
		return tagInt
	case int8:
		return tagInt8
	case int16:
		return tagInt16
	case int32:
		return tagInt32
	case int64:
		return tagInt64
	case uint:
		return tagUint
	case uint8:
		return tagUint8
	case uint16:
		return tagUint16
	case uint32:
		return tagUint32
	case uint64:
		return tagUint64
	case float32:
		return tagFloat32
	case float64:
		return tagFloat64
	case string:
		return tagString
	case []byte:
		return tagBytes
	case time.Time:
		return tagTime
	case time.Duration:
		return tagDuration
	case message.Decimal:
		return tagDecimal
	case []string:
		return tagStrings
	case []any:
		return tagList
	case map[string]any:
		return tagTable
	}
	return tagUnknown
}
