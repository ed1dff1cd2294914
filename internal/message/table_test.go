package message

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/spec"
)

type table = map[string]any

func TestCopyTableKeepsEveryAllowedValue(t *testing.T) {
	want := table{"": []any{
		nil, true, 1, int8(2), int16(3), int32(4), int64(5), uint(6), uint8(7), uint16(8), uint32(9), uint64(10),
		float32(1.5), 2.5, "text", []byte{0}, time.Unix(1, 2), time.Second, Decimal{2, 314},
		[]string{"a"}, []any{}, table{}, table(nil),
	}}
	got, err := CopyTable(want)
	require.NoError(t, err)
	assert.Equal(t, want, got)

	got, err = CopyTable(table{})
	require.NoError(t, err)
	assert.Nil(t, got)
}

func TestCopyTableSharesNothing(t *testing.T) {
	type named map[string]any
	data, texts := []byte("a"), []string{"a"}
	inner := named{"data": data}
	list := []any{texts, inner}
	original := table{"list": list}
	got, err := CopyTable(original)
	require.NoError(t, err)
	data[0], texts[0], inner["more"], list[0], original["more"] = 'b', "b", 1, nil, 1
	assert.Equal(t, table{"list": []any{[]string{"a"}, table{"data": []byte("a")}}}, got)
}

func nested(depth int, wrap func(any) any) (value any) {
	for range depth - 1 {
		value = wrap(value)
	}
	return value
}

func TestCopyTableLimits(t *testing.T) {
	inList, inTable := func(v any) any { return []any{v} }, func(v any) any { return table{"t": v} }
	room := MaxTableBytes - 1 - len("field") - valueBytes
	cycle := table{}
	cycle["self"] = cycle
	// Two to the 30th values, in 30 slices.
	var doubling any
	for range 30 {
		doubling = []any{doubling, doubling}
	}
	type text string
	for name, c := range map[string]struct {
		value any
		error string
	}{
		"deepest list":    {nested(MaxTableDepth, inList), ""},
		"deepest table":   {nested(MaxTableDepth, inTable), ""},
		"longest text":    {strings.Repeat("x", room), ""},
		"longest name":    {table{strings.Repeat("x", spec.MaxName): 1}, ""},
		"list too deep":   {nested(MaxTableDepth+1, inList), "nested more than 32 deep"},
		"table too deep":  {nested(MaxTableDepth+1, inTable), "nested more than 32 deep"},
		"cycle":           {cycle, "nested more than 32 deep"},
		"text too long":   {strings.Repeat("x", room+1), "bytes in all"},
		"bytes too long":  {make([]byte, room+1), "bytes in all"},
		"too many texts":  {make([]string, room), "bytes in all"},
		"shared branches": {doubling, "bytes in all"},
		"name too long":   {table{strings.Repeat("x", spec.MaxName+1): 1}, "longer than 255 bytes"},
		"struct":          {struct{}{}, "a struct {} cannot travel"},
		"pointer":         {[]any{new(int)}, "a *int cannot travel"},
		"named text":      {text("a"), "a message.text cannot travel"},
		"other map":       {map[string]string{}, "a map[string]string cannot travel"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := CopyTable(table{"field": c.value})
			if c.error == "" {
				assert.NoError(t, err)
				return
			}
			assert.ErrorContains(t, err, `"field": `)
			assert.ErrorContains(t, err, c.error)
		})
	}
}
