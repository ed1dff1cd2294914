package message

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOwnHeadersKeepsTheLaterOfTwoAndSorts(t *testing.T) {
	got, err := OwnHeaders([]Header{{"b", 1}, {"a", make(chan int)}, {"c", nil}, {"b", 2}, {"a", 3}})
	require.NoError(t, err)
	assert.Equal(t, Headers{{"a", 3}, {"b", 2}, {"c", nil}}, got)

	_, found := got.Lookup("c")
	assert.True(t, found)
	_, found = got.Lookup("bb")
	assert.False(t, found)
}

func TestWithAndWithoutLeaveTheOriginal(t *testing.T) {
	original := append(NewEnvelope(3).Headers, Header{"a", 1}, Header{"c", 3})
	assert.Equal(t, Headers{{"a", 1}, {"b", 2}, {"c", 3}}, original.With("b", 2))
	assert.Equal(t, Headers{{"a", 0}, {"c", 3}}, original.With("a", 0))
	assert.Equal(t, Headers{{"c", 3}}, original.Without("a"))
	assert.Equal(t, original, original.Without("b"))
	assert.Equal(t, table{"a": 1, "c": 3}, original.Table())
}
