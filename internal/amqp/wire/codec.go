package wire

import (
	"encoding/binary"
	"math"
)

// codec reads fields from b or appends them to it, so that one description of a
// layout serves both ways. After an error it reads zeros.
type codec struct {
	b       []byte
	writing bool
	err     error
}

var zeros [8]byte

func (c *codec) fail(err error) {
	if c.b = nil; c.err == nil {
		c.err = err
	}
}

func (c *codec) take(n uint32) []byte {
	if uint64(n) > uint64(len(c.b)) {
		c.fail(errShort)
		return zeros[:min(n, uint32(len(zeros)))]
	}
	taken := c.b[:n]
	c.b = c.b[n:]
	return taken
}

var errShort = malformed("field: it runs past the end of its frame")

// finish returns the first error of a read, which must have used every byte.
func (c *codec) finish() error {
	if len(c.b) > 0 {
		return malformed("frame: %d bytes follow its last field", len(c.b))
	}
	return c.err
}

func (c *codec) readOctet() uint8     { return c.take(1)[0] }
func (c *codec) readShort() uint16    { return binary.BigEndian.Uint16(c.take(2)) }
func (c *codec) readLong() uint32     { return binary.BigEndian.Uint32(c.take(4)) }
func (c *codec) readLongLong() uint64 { return binary.BigEndian.Uint64(c.take(8)) }

func (c *codec) octet(v *uint8) {
	if c.writing {
		c.b = append(c.b, *v)
	} else {
		*v = c.readOctet()
	}
}

func (c *codec) short(v *uint16) {
	if c.writing {
		c.b = binary.BigEndian.AppendUint16(c.b, *v)
	} else {
		*v = c.readShort()
	}
}

func (c *codec) long(v *uint32) {
	if c.writing {
		c.b = binary.BigEndian.AppendUint32(c.b, *v)
	} else {
		*v = c.readLong()
	}
}

func (c *codec) longLong(v *uint64) {
	if c.writing {
		c.b = binary.BigEndian.AppendUint64(c.b, *v)
	} else {
		*v = c.readLongLong()
	}
}

// name is a short string. Reading one that *v holds already allocates nothing.
func (c *codec) name(v *string) {
	if c.writing {
		c.b = appendName(c.b, *v)
	} else if b := c.take(uint32(c.readOctet())); string(b) != *v {
		*v = string(b)
	}
}

// appendName cuts a string that is too long, which keeps the frame readable.
func appendName(b []byte, s string) []byte {
	s = s[:min(len(s), math.MaxUint8)]
	return append(append(b, byte(len(s))), s...)
}

// text is a long string.
func (c *codec) text(v *string) {
	if c.writing {
		c.b = appendText(c.b, *v)
	} else {
		*v = string(c.take(c.readLong()))
	}
}

func appendText[T string | []byte](b []byte, s T) []byte {
	return append(binary.BigEndian.AppendUint32(b, uint32(len(s))), s...)
}

// bits packs up to eight flags in an octet.
func (c *codec) bits(flags ...*bool) {
	var packed uint8
	for i, flag := range flags {
		if *flag {
			packed |= 1 << i
		}
	}
	if c.octet(&packed); !c.writing {
		for i, flag := range flags {
			*flag = packed&(1<<i) != 0
		}
	}
}

func (c *codec) table(v *map[string]any) {
	if c.writing {
		c.b = appendTable(c.b, *v)
	} else {
		*v = c.readTable(1)
	}
}

// The protocol reserves some fields, which are written as zero and ignored.

func (c *codec) reservedShort() { c.short(new(uint16)) }
func (c *codec) reservedName()  { c.name(new(string)) }
