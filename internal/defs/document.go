// Package defs reads and writes RabbitMQ's definitions files, and keeps a broker's policies.
package defs

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/warren/warren"
)

// Document is a JSON object, split into its sections. It keeps the text, so that
// errors can give a line and column.
type Document struct {
	text     []byte
	sections map[string]section
	names    []string // in the file's order

	// parsed is set, in place of the two above, in one virtual host's part of a file.
	parsed map[string][]*entry
}

// MaxBytes is the size of the largest file.
const MaxBytes = 64 << 20

type section struct{ start, end int }

// maxSections is far more than the twenty or so that RabbitMQ writes.
const maxSections = 1000

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w %s", warren.ErrInvalid, fmt.Sprintf(format, args...))
}

// Read checks that r holds a JSON object, and no more than that.
func Read(r io.Reader) (*Document, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > MaxBytes {
		return nil, invalid("file: it is larger than %d MiB; export one virtual host", MaxBytes>>20)
	}
	d := &Document{text: withoutByteOrderMark(data), sections: make(map[string]section)}
	// encoding/json would put U+FFFD in the name, and say nothing.
	for offset := 0; offset < len(d.text); {
		char, size := utf8.DecodeRune(d.text[offset:])
		if char == utf8.RuneError && size == 1 {
			return nil, d.at(offset, invalid("text: byte %#x is not UTF-8; save the file as UTF-8", d.text[offset]))
		}
		offset += size
	}
	var syntax *json.SyntaxError
	if errors.As(json.Unmarshal(d.text, new(struct{})), &syntax) {
		return nil, d.at(max(0, int(syntax.Offset)-1), invalid("JSON: %v", syntax))
	}
	return d, d.split()
}

// withoutByteOrderMark also turns UTF-16, which PowerShell writes, into UTF-8. Package
// x/text does the same, but every program that serves AMQP would then need that module.
func withoutByteOrderMark(data []byte) []byte {
	const mark = '\uFEFF'
	for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
		if len(data) >= 2 && order.Uint16(data) == mark {
			units := make([]uint16, len(data)/2-1)
			for i := range units {
				units[i] = order.Uint16(data[2+2*i:])
			}
			return []byte(string(utf16.Decode(units)))
		}
	}
	return bytes.TrimPrefix(data, []byte(string(mark)))
}

func (d *Document) split() error {
	dec := json.NewDecoder(bytes.NewReader(d.text))
	if first, _ := dec.Token(); first != json.Delim('{') {
		return d.at(d.valueAfter(0), invalid(`file: it must be a JSON object, with lists such as "queues" in it`))
	}
	for dec.More() {
		key, err := dec.Token()
		name, _ := key.(string)
		start := d.valueAfter(int(dec.InputOffset()))
		if err = errors.Join(err, dec.Decode(new(ignored))); err != nil {
			return d.at(start, invalid("JSON: %v", err))
		}
		if _, again := d.sections[name]; again {
			return d.at(start, invalid("file: %.64q is there twice; join the two", name))
		}
		if len(d.names) == maxSections {
			return d.at(start, invalid("file: it has more than %d keys at the top", maxSections))
		}
		d.sections[name], d.names = section{start, int(dec.InputOffset())}, append(d.names, name)
	}
	return nil
}

// ignored takes any JSON value, and keeps none of it.
type ignored struct{}

func (*ignored) UnmarshalJSON([]byte) error { return nil }

// valueAfter returns where the next value starts, from the end of a token.
func (d *Document) valueAfter(offset int) int {
	return len(d.text) - len(bytes.TrimLeft(d.text[offset:], " \t\r\n,:"))
}

func (d *Document) decoder(s section) *json.Decoder {
	dec := json.NewDecoder(bytes.NewReader(d.text[s.start:s.end]))
	dec.UseNumber()
	return dec
}

// at adds the line and column of offset to err.
func (d *Document) at(offset int, err error) error {
	before := d.text[:offset]
	column := utf8.RuneCount(before[bytes.LastIndexByte(before, '\n')+1:]) + 1
	return fmt.Errorf("line %d, column %d: %w", bytes.Count(before, []byte("\n"))+1, column, err)
}

// each visits the objects in a section that is a list, or null, or absent.
func (d *Document) each(name string, visit func(*entry)) error {
	for _, e := range d.parsed[name] {
		if err := d.visit(e, visit); err != nil {
			return err
		}
	}
	s, present := d.sections[name]
	if !present {
		return nil
	}
	dec := d.decoder(s)
	if first, _ := dec.Token(); first != nil && first != json.Delim('[') {
		return d.at(s.start, invalid("%s: it must be a list", name))
	}
	for dec.More() {
		e := entry{offset: d.valueAfter(s.start + int(dec.InputOffset())), what: "an entry in " + name}
		if dec.Decode(&e.fields) != nil || e.fields == nil {
			return d.at(e.offset, invalid("entry in %s: it must be an object", name))
		}
		if err := d.visit(&e, visit); err != nil {
			return err
		}
	}
	return nil
}

func (d *Document) visit(e *entry, visit func(*entry)) error {
	if visit(e); e.err != nil {
		return d.at(e.offset, fmt.Errorf("%s: %w", e.what, e.err))
	}
	return nil
}

// Each decodes the objects in a section for visit, and adds their place to its error.
// It quotes none of their values, which may be passwords.
func Each[T any](d *Document, section string, visit func(T) error) error {
	return d.each(section, func(e *entry) {
		var item T
		text, err := json.Marshal(e.fields)
		if e.fail(cmp.Or(err, json.Unmarshal(text, &item))); e.err == nil {
			e.fail(visit(item))
		}
	})
}

// topLevel returns the named sections as the fields of one entry.
func (d *Document) topLevel(names ...string) *entry {
	e := &entry{fields: make(map[string]any)}
	for _, name := range names {
		var value any
		if s, present := d.sections[name]; present {
			e.offset = s.start
			e.fail(d.decoder(s).Decode(&value))
		}
		e.fields[name] = value
	}
	return e
}
