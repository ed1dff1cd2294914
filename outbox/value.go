package outbox

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/warren/warren/internal/message"
)

// value is a header, or a part of one, with the Go type that JSON alone would lose.
type value struct {
	Name  text    `json:"name,omitzero"` // in a table
	Type  string  `json:"type"`
	Text  text    `json:"text,omitzero"`
	Texts []text  `json:"texts,omitzero"`
	Bytes []byte  `json:"bytes,omitzero"`
	Items []value `json:"items,omitzero"`
}

func encodeTable(table map[string]any) ([]value, error) {
	if table == nil {
		return nil, nil
	}
	fields := make([]value, 0, len(table))
	for _, name := range slices.Sorted(maps.Keys(table)) {
		field, err := encodeValue(table[name])
		if err != nil {
			return nil, err
		}
		field.Name = text(name)
		fields = append(fields, field)
	}
	return fields, nil
}

// encodeValue takes what [message.CopyTable] returns.
func encodeValue(from any) (to value, err error) {
	switch v := from.(type) {
	case nil:
		return value{Type: "nil"}, nil
	case string:
		return value{Type: "string", Text: text(v)}, nil
	case bool, int, int8, int16, int32, int64, uint, uint8, uint16, uint32, uint64, float32, float64:
		return value{Type: fmt.Sprintf("%T", v), Text: text(fmt.Sprint(v))}, nil
	case time.Duration:
		return value{Type: "duration", Text: text(strconv.FormatInt(int64(v), 10))}, nil
	case message.Decimal:
		return value{Type: "decimal", Text: text(fmt.Sprint(v.Value, v.Scale))}, nil
	case time.Time:
		return value{Type: "time", Bytes: encodeTime(v)}, nil
	case []byte:
		return value{Type: "bytes", Bytes: v}, nil
	case []string:
		return value{Type: "strings", Texts: convertAll[text](v)}, nil
	case []any:
		to.Type = "list"
		to.Items, err = mapAll(v, encodeValue)
	case map[string]any:
		to.Type = "table"
		to.Items, err = encodeTable(v)
	default:
		err = fmt.Errorf("a %T cannot be stored", v)
	}
	return to, err
}

// encodeTime keeps the instant, and the zone's offset unless Go cannot.
func encodeTime(t time.Time) []byte {
	data, err := t.MarshalBinary()
	if err != nil {
		return encodeTime(t.UTC())
	}
	return data
}

func decodeTable(fields []value) (_ map[string]any, err error) {
	if fields == nil {
		return nil, nil
	}
	table := make(map[string]any, len(fields))
	for _, field := range fields {
		if table[string(field.Name)], err = decodeValue(field); err != nil {
			return nil, fmt.Errorf("header %.64q: %w", string(field.Name), err)
		}
	}
	return table, nil
}

var scalars = map[string]func(text) (any, error){
	"bool": scan[bool], "float32": scan[float32], "float64": scan[float64], "duration": scan[time.Duration],
	"int": scan[int], "int8": scan[int8], "int16": scan[int16], "int32": scan[int32], "int64": scan[int64],
	"uint": scan[uint], "uint8": scan[uint8], "uint16": scan[uint16], "uint32": scan[uint32], "uint64": scan[uint64],
}

func scan[T any](from text) (any, error) {
	var to T
	_, err := fmt.Sscan(string(from), &to)
	return to, err
}

func decodeValue(v value) (any, error) {
	switch v.Type {
	case "nil":
		return nil, nil
	case "string":
		return string(v.Text), nil
	case "decimal":
		var d message.Decimal
		_, err := fmt.Sscan(string(v.Text), &d.Value, &d.Scale)
		return d, err
	case "time":
		var t time.Time
		err := t.UnmarshalBinary(v.Bytes)
		return t, err
	case "bytes":
		return v.Bytes, nil
	case "strings":
		return convertAll[string](v.Texts), nil
	case "list":
		return mapAll(v.Items, decodeValue)
	case "table":
		return decodeTable(v.Items)
	}
	if parse := scalars[v.Type]; parse != nil {
		return parse(v.Text)
	}
	return nil, fmt.Errorf("this release knows no type %.64q", v.Type)
}

// mapAll keeps nil and empty apart.
func mapAll[From, To any](from []From, convert func(From) (To, error)) (to []To, err error) {
	if from != nil {
		to = make([]To, len(from))
	}
	for i := 0; i < len(from) && err == nil; i++ {
		to[i], err = convert(from[i])
	}
	return to, err
}
