package dashboard

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

// About this much of a body is shown.
const (
	maxBodyBytes  = 8 << 10
	maxBinary     = 512
	maxBodyValues = 500
	maxBodyDepth  = 24
	maxValueSize  = 16 << 10 // only an array makes a type so large
)

// body is a message's body as text.
type body struct{ Text, Note string }

// bodySample is the start of a body, and shares nothing with it. It is taken
// while the message still waits, since a handler may change a Go value as soon
// as it has it, and reading a map at that moment would end the process.
type bodySample struct {
	value   any
	size    int    // of bytes or a string
	goType  string // of anything else
	partial bool
}

// sampleOf takes bounded time and runs none of the user's code.
func sampleOf(value any) bodySample {
	switch v := value.(type) {
	case nil:
		return bodySample{value: ""}
	case []byte:
		return bodySample{value: string(v[:min(maxBodyBytes, len(v))]), size: len(v), partial: len(v) > maxBodyBytes}
	case string:
		return bodySample{value: v[:min(maxBodyBytes, len(v))], size: len(v), partial: len(v) > maxBodyBytes}
	}
	c := copier{values: maxBodyValues, bytes: maxBodyBytes}
	s := bodySample{value: value, goType: fmt.Sprintf("%T", value)}
	c.detach(reflect.ValueOf(&s.value).Elem(), 0)
	s.partial = c.cut
	return s
}

// copier makes a deep copy of what encoding/json would read, until its budget is spent.
type copier struct {
	values, bytes int
	cut           bool
}

func (c *copier) spent(depth int) bool {
	over := c.values <= 0 || depth > maxBodyDepth
	c.cut = c.cut || over
	return over
}

func (c *copier) take(n int) int {
	taken := min(n, c.bytes)
	c.bytes, c.cut = c.bytes-taken, c.cut || taken < n
	return taken
}

func (c *copier) copyOf(from reflect.Value, depth int) reflect.Value {
	to := reflect.New(from.Type()).Elem()
	to.Set(from)
	c.detach(to, depth)
	return to
}

// detach replaces what v points to with copies.
func (c *copier) detach(v reflect.Value, depth int) {
	c.values--
	switch kind := v.Kind(); {
	case hasLock(v.Type()):
		v.SetZero()
		c.cut = true
	case kind == reflect.Struct:
		for i := range v.NumField() {
			if field := v.Type().Field(i); (field.IsExported() || field.Anonymous) && field.Tag.Get("json") != "-" {
				// An embedded struct's own name may be unexported, and its fields not.
				c.detach(reflect.NewAt(field.Type, v.Field(i).Addr().UnsafePointer()).Elem(), depth+1)
			}
		}
	case v.IsZero():
	case kind == reflect.String:
		v.SetString(v.String()[:c.take(v.Len())])
	case kind == reflect.Array:
		for i := 0; i < v.Len() && v.Type().Elem().Kind() > reflect.Complex128; i++ {
			c.detach(v.Index(i), depth+1)
		}
	case kind != reflect.Pointer && kind != reflect.Interface && kind != reflect.Slice && kind != reflect.Map:
	case c.spent(depth) || heldType(v).Size() > maxValueSize || hasLock(heldType(v)):
		v.SetZero()
		c.cut = true
	case kind == reflect.Pointer:
		v.Set(c.copyOf(v.Elem(), depth+1).Addr())
	case kind == reflect.Interface:
		v.Set(c.copyOf(v.Elem(), depth+1))
	case kind == reflect.Map:
		copied := reflect.MakeMap(v.Type())
		for entry := v.MapRange(); entry.Next() && !c.spent(depth); {
			copied.SetMapIndex(c.copyOf(entry.Key(), depth+1), c.copyOf(entry.Value(), depth+1))
		}
		v.Set(copied)
	case v.Type().Elem().Kind() == reflect.Uint8:
		v.SetBytes(bytes.Clone(v.Bytes()[:c.take(v.Len())]))
	default:
		copied := reflect.MakeSlice(v.Type(), 0, 0)
		for i := 0; i < v.Len() && !c.spent(depth); i++ {
			copied = reflect.Append(copied, c.copyOf(v.Index(i), depth+1))
		}
		v.Set(copied)
	}
}

// hasLock reports whether t is a struct that others may be changing even now.
func hasLock(t reflect.Type) bool {
	locker := reflect.TypeFor[sync.Locker]()
	for i := 0; t.Kind() == reflect.Struct && i < t.NumField(); i++ {
		if field := t.Field(i).Type; field.Implements(locker) || reflect.PointerTo(field).Implements(locker) {
			return true
		}
	}
	return false
}

// heldType is the type of what a pointer, interface, slice or map holds.
func heldType(v reflect.Value) reflect.Type {
	if v.Kind() == reflect.Interface {
		return v.Elem().Type()
	}
	return v.Type().Elem()
}

func (s bodySample) format() *body {
	var b body
	if text, ok := s.value.(string); ok {
		b.Text, b.Note = formatBytes(text), size(int64(s.size))
		s.partial = s.partial || !isText(text) && len(text) > maxBinary
	} else {
		b.Note = s.goType
		text, err := formatValue(s.value)
		if err != nil {
			return &body{Note: readable(clip(fmt.Sprintf("%s, which cannot be shown as JSON: %s", b.Note, strings.TrimPrefix(err.Error(), "json: ")), maxBinary))}
		}
		b.Text, s.partial = readable(clip(text, 2*maxBodyBytes)), s.partial || len(text) > 2*maxBodyBytes
	}
	if s.partial {
		b.Note += ", shown in part"
	}
	return &b
}

func formatBytes(text string) string {
	if !isText(text) {
		return hex.Dump([]byte(text[:min(maxBinary, len(text))]))
	}
	var indented bytes.Buffer
	// Deep nesting would indent to the square of its size.
	if strings.Count(text, "[")+strings.Count(text, "{") <= maxBodyValues && json.Indent(&indented, []byte(text), "", "  ") == nil && indented.Len() <= 4*maxBodyBytes {
		text = indented.String()
	}
	return readable(strings.ReplaceAll(text, "\r\n", "\n"))
}

// isText allows for a last character that was cut in two.
func isText(text string) bool {
	if len(text) == maxBodyBytes {
		text = clip(text, maxBodyBytes-utf8.UTFMax)
	}
	return utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && !unicode.IsSpace(r) })
}

func formatValue(value any) (text string, err error) {
	defer func() {
		if recover() != nil {
			err = fmt.Errorf("a method of %T panicked", value)
		}
	}()
	var b strings.Builder
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false) // the template escapes it
	encoder.SetIndent("", "  ")
	err = encoder.Encode(value)
	return strings.TrimSpace(b.String()), err
}

// clip cuts text to at most n bytes, between characters, and marks the cut.
func clip(text string, n int) string {
	if len(text) <= n {
		return text
	}
	for back := 1; back < utf8.UTFMax && !utf8.RuneStart(text[n]); back++ {
		n--
	}
	return text[:n] + "…"
}
