package message

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// Header is a name, and a value of a type that CopyTable allows.
type Header struct {
	Name  string
	Value any
}

// Headers are in order of name, and are never changed once they are in an envelope.
// They are a list because a map of one or two would be most of what a message costs.
type Headers []Header

func byName(a, b Header) int { return strings.Compare(a.Name, b.Name) }

// HeadersOf shares the table's values.
func HeadersOf(table map[string]any) Headers {
	if len(table) == 0 {
		return nil
	}
	headers := make(Headers, 0, len(table))
	for name, value := range table {
		headers = append(headers, Header{name, value})
	}
	slices.SortFunc(headers, byName)
	return headers
}

// OwnHeaders checks and copies values as CopyTable does. The list itself is the
// caller's own, and is put in order. Of two with one name, the later stays.
func OwnHeaders(list []Header) (Headers, error) {
	if len(list) > 1 {
		slices.Reverse(list)
		slices.SortStableFunc(list, byName)
		list = slices.CompactFunc(list, func(a, b Header) bool { return a.Name == b.Name })
	}
	room := tableRoom(MaxTableBytes)
	for i, h := range list {
		if err := room.checkField(h.Name, h.Value, 1); err != nil {
			return nil, fmt.Errorf("%.64q: %w", h.Name, err)
		}
		if kind := reflect.ValueOf(h.Value).Kind(); kind == reflect.Slice || kind == reflect.Map {
			list[i].Value = CopyValue(h.Value)
		}
	}
	return list, nil
}

// Table returns a new map that shares h's values, or nil if there are none.
func (h Headers) Table() map[string]any {
	if len(h) == 0 {
		return nil
	}
	table := make(map[string]any, len(h))
	for _, header := range h {
		table[header.Name] = header.Value
	}
	return table
}

func (h Headers) find(name string) (int, bool) {
	return slices.BinarySearchFunc(h, Header{Name: name}, byName)
}

// Lookup returns the value with that name, and whether there is one.
func (h Headers) Lookup(name string) (any, bool) {
	if i, found := h.find(name); found {
		return h[i].Value, true
	}
	return nil, false
}

// With returns a copy of h in which name has that value.
func (h Headers) With(name string, value any) Headers {
	h = h.Without(name)
	i, _ := h.find(name)
	return slices.Concat(h[:i], Headers{{name, value}}, h[i:])
}

// Without returns headers that lack name, and leaves h as it is.
func (h Headers) Without(name string) Headers {
	if i, found := h.find(name); found {
		return slices.Concat(h[:i], h[i+1:])
	}
	return h
}

// NewEnvelope returns an empty envelope with room for that many headers. The usual
// few are in the same allocation.
func NewEnvelope(headers int) *Envelope {
	switch headers {
	case 1:
		both := new(struct {
			Envelope
			room [1]Header
		})
		both.Headers = both.room[:0]
		return &both.Envelope
	case 2, 3:
		both := new(struct {
			Envelope
			room [3]Header
		})
		both.Headers = both.room[:0]
		return &both.Envelope
	}
	return &Envelope{Headers: slices.Grow(Headers(nil), headers)}
}
