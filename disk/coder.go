package disk

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/warren/warren/internal/spec"
)

// coder writes or reads the fields that it is shown, so that one list of a
// record's fields serves both ways. Writing never changes a field.
type coder struct {
	data    []byte
	at      int // how much of data has been read
	reading bool
	err     error // the first; after it, reading gives zeros
}

var (
	errMalformed    = errors.New("a record is malformed")
	errUnknownField = fmt.Errorf("%w, or has a field that this build does not know", errMalformed)
)

func reader(data []byte) coder { return coder{data: data, reading: true} }

func (c *coder) fail(err error) {
	if c.err == nil {
		c.err = err
	}
	if c.reading {
		c.at = len(c.data)
	}
}

func (c *coder) left() int { return len(c.data) - c.at }

// end returns the error of a reader that should have read everything.
func (c *coder) end() error {
	if c.left() > 0 {
		c.fail(errMalformed)
	}
	return c.err
}

func (c *coder) readUint() uint64 {
	if c.at < len(c.data) && c.data[c.at] < 0x80 {
		c.at++
		return uint64(c.data[c.at-1])
	}
	n, size := binary.Uvarint(c.data[c.at:])
	if size <= 0 {
		c.fail(errMalformed)
		return 0
	}
	c.at += size
	return n
}

// take returns the next n bytes, without copying them.
func (c *coder) take(n uint64) []byte {
	if n > uint64(c.left()) {
		c.fail(errMalformed)
		return nil
	}
	from := c.at
	c.at += int(n)
	return c.data[from:c.at:c.at]
}

func (c *coder) part() []byte { return c.take(c.readUint()) }

func unsigned[T ~uint | ~uint8 | ~uint16 | ~uint32 | ~uint64](c *coder, v *T) {
	if !c.reading {
		c.data = binary.AppendUvarint(c.data, uint64(*v))
		return
	}
	n := c.readUint()
	if *v = T(n); uint64(*v) != n {
		c.fail(errMalformed)
	}
}

func signed[T ~int | ~int8 | ~int16 | ~int32 | ~int64](c *coder, v *T) {
	if !c.reading {
		c.data = binary.AppendVarint(c.data, int64(*v))
		return
	}
	zigzag := c.readUint()
	n := int64(zigzag>>1) ^ -int64(zigzag&1)
	if *v = T(n); int64(*v) != n {
		c.fail(errMalformed)
	}
}

// flags packs booleans into one number, the first in the lowest bit.
func (c *coder) flags(flags ...*bool) {
	var bits uint64
	for i, flag := range flags {
		if *flag {
			bits |= 1 << i
		}
	}
	unsigned(c, &bits)
	if !c.reading {
		return
	}
	for i, flag := range flags {
		*flag = bits&(1<<i) != 0
	}
	if bits>>len(flags) != 0 {
		c.fail(errMalformed)
	}
}

func (c *coder) text(s *string) {
	if c.reading {
		*s = string(c.part())
	} else {
		c.data = append(binary.AppendUvarint(c.data, uint64(len(*s))), *s...)
	}
}

func (c *coder) texts(texts ...*string) {
	for _, s := range texts {
		c.text(s)
	}
}

// length codes the length of a slice or a map, and whether there is one: nil
// and empty are different values. Every item takes at least a byte, which bounds
// what a reader allocates.
func (c *coder) length(n int, present bool) (int, bool) {
	var coded uint64
	if present {
		coded = uint64(n) + 1
	}
	unsigned(c, &coded)
	if coded == 0 {
		return 0, false
	}
	if c.reading && coded-1 > uint64(c.left()) {
		c.fail(errMalformed)
		return 0, false
	}
	return int(coded - 1), true
}

// bytes reads without copying.
func (c *coder) bytes(b *[]byte) {
	switch n, present := c.length(len(*b), *b != nil); {
	case !c.reading:
		c.data = append(c.data, *b...)
	case present:
		*b = c.take(uint64(n))
	default:
		*b = nil
	}
}

func list[T any](c *coder, items *[]T, item func(*coder, *T)) {
	n, present := c.length(len(*items), *items != nil)
	if c.reading {
		if *items = nil; present {
			*items = make([]T, n)
		}
	}
	for i := range *items {
		item(c, &(*items)[i])
	}
}

func (c *coder) textList(items *[]string) { list(c, items, (*coder).text) }

func optional[T any](c *coder, o *spec.Optional[T], value func(*coder, *T)) {
	if c.flags(&o.Set); o.Set {
		value(c, &o.Value)
	}
}

// pointer codes whether p is set and, if it is, what it points to.
func pointer[T any](c *coder, p **T, value func(*coder, *T)) {
	present := *p != nil
	if c.flags(&present); !present {
		return
	}
	if c.reading {
		*p = new(T)
	}
	value(c, *p)
}

// How a time is zoned.
const (
	zeroTime uint8 = iota
	inUTC
	inLocal
	inFixedZone
)

func (c *coder) time(t *time.Time) {
	zoning := inFixedZone
	switch {
	case t.IsZero():
		zoning = zeroTime
	case t.Location() == time.UTC:
		zoning = inUTC
	case t.Location() == time.Local:
		zoning = inLocal
	}
	if unsigned(c, &zoning); zoning == zeroTime {
		return
	}
	seconds, nanoseconds := t.Unix(), uint32(t.Nanosecond())
	signed(c, &seconds)
	unsigned(c, &nanoseconds)
	zone := time.UTC
	switch zoning {
	case inUTC:
	case inLocal:
		zone = time.Local
	case inFixedZone:
		name, offset := t.Zone()
		c.text(&name)
		signed(c, &offset)
		zone = time.FixedZone(name, offset)
	default:
		c.fail(errMalformed)
	}
	if c.reading {
		*t = time.Unix(seconds, int64(nanoseconds)).In(zone)
	}
}
