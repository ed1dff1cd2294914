package outbox

import (
	"math"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

// version1 is what each line of testdata/version1.jsonl holds. That file never changes.
func version1() []message.Publishing {
	noon := time.Date(2026, time.March, 1, 12, 0, 0, 5, time.UTC)
	return []message.Publishing{
		{Envelope: &message.Envelope{Key: "jobs", Details: &message.Details{}}},
		{
			Envelope: &message.Envelope{Exchange: "shop", Key: "größe\x00\xff\"\\", ID: "7", Group: "ann", Details: &message.Details{
				CorrelationID: "c", ReplyTo: "r", Type: "t", AppID: "a", UserID: "u", ContentType: "application/json", ContentEncoding: "gzip",
				Timestamp: noon,
			}, Headers: message.HeadersOf(map[string]any{
				"": nil, "\xfe": "\xfd", "bool": true, "int": -1, "int8": int8(-8), "int16": int16(-16), "int32": int32(-32),
				"int64": int64(math.MinInt64), "uint": uint(1), "uint8": uint8(8), "uint16": uint16(16), "uint32": uint32(32),
				"uint64": uint64(math.MaxUint64), "float32": float32(0.1), "float64": 1e-300, "infinite": math.Inf(-1),
				"duration": time.Minute, "decimal": message.Decimal{Scale: 2, Value: -1999}, "time": noon,
				"bytes": []byte{0, 255}, "strings": []string{"a", ""}, "list": []any{1, "b", []any{}}, "table": map[string]any{"in": uint8(1)},
				"empty": []any{[]byte{}, []string{}, map[string]any{}, ""},
				"nil":   []any{[]byte(nil), []string(nil), []any(nil), map[string]any(nil)},
			})},
			Terms: message.Terms{TTL: spec.Some(time.Hour), At: spec.Some(noon.UnixNano()), Priority: 9, Mandatory: true, Replace: true},
		},
		{
			Envelope: &message.Envelope{Exchange: "shop", ID: "8", Details: &message.Details{}},
			Terms:    message.Terms{TTL: spec.Some(time.Duration(0)), At: spec.Some(int64(0)), KeepFirst: true},
			Queues:   spec.Some([]string{"mail", "audit"}), Forwarded: true,
		},
	}
}

func TestVersion1Fixture(t *testing.T) {
	data, err := os.ReadFile("testdata/version1.jsonl")
	require.NoError(t, err)
	lines := strings.Split(strings.TrimSpace(string(data)), "\n")
	require.Len(t, lines, len(version1()))
	for i, want := range version1() {
		got, err := decodeEnvelope(lines[i])
		require.NoError(t, err)
		assert.Equal(t, want, got)
		written, err := encodeEnvelope(&want)
		require.NoError(t, err)
		assert.JSONEq(t, lines[i], written, "older relays read what this release writes")
	}
}

func TestLanesKeepTheirNumbers(t *testing.T) {
	assert.Equal(t, int64(5668749248278188055), laneOf(&message.Envelope{Exchange: "shop", Key: "paid", Group: "ann"}))
	assert.Equal(t, int64(8742573237327419856), laneOf(&message.Envelope{Exchange: "shop", Key: "paid"}))
}

func TestAnyTextAndNumberSurvivesAsASCII(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := string(rapid.SliceOf(rapid.Byte()).Draw(t, "bytes")) + rapid.String().Draw(t, "runes")
		numbers := []any{rapid.Float64().Draw(t, "f64"), rapid.Float32().Draw(t, "f32"), rapid.Int64().Draw(t, "i64")}
		want := message.Publishing{Envelope: &message.Envelope{Key: s, Headers: message.Headers{{Name: s, Value: numbers}}, Details: &message.Details{}}}
		stored, err := encodeEnvelope(&want)
		require.NoError(t, err)
		require.NotRegexp(t, `[^ -~]`, stored)
		got, err := decodeEnvelope(stored)
		require.NoError(t, err)
		require.Equal(t, want, got)
	})
}

func TestOddTimesAndNaNSurvive(t *testing.T) {
	now := time.Now()
	for _, want := range []time.Time{{}, now, now.In(time.FixedZone("", 19800)), now.In(time.FixedZone("", -60)), now.AddDate(20000, 0, 0)} {
		got, err := decodeValue(value{Type: "time", Bytes: encodeTime(want)})
		require.NoError(t, err)
		assert.True(t, want.Equal(got.(time.Time)), "%v became %v", want, got)
	}
	stored, err := encodeValue(math.NaN())
	require.NoError(t, err)
	got, err := decodeValue(stored)
	require.NoError(t, err)
	assert.True(t, math.IsNaN(got.(float64)))
}

func TestUnreadableEnvelopeSaysWhyAndKeepsItsGroup(t *testing.T) {
	for stored, why := range map[string]string{
		`{"version":2,"key":{},"group":"g"}`:                                   "version 2",
		`{"group":"g"}`:                                                        "version 0",
		`{"version":1,"later":true,"group":"g"}`:                               `unknown field "later"`,
		`{"version":1,"group":"g","timestamp":"AA=="}`:                         "Time.UnmarshalBinary",
		`{"version":1,"group":"g","headers":[{"name":"h","type":"complex"}]}`:  `no type "complex"`,
		`{"version":1,"group":"g","headers":[{"type":"uint8","text":"1000"}]}`: "overflow",
	} {
		p, err := decodeEnvelope(stored)
		require.ErrorContains(t, err, why)
		assert.Equal(t, "g", p.Envelope.Group)
	}
}
