package codec_test

import (
	"encoding/json"
	"errors"
	"math"
	"math/big"
	"math/rand/v2"
	"net/netip"
	"net/url"
	"reflect"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/codec"
)

type (
	Money struct{ cents int }
	cache struct{ hits int }
	Left  struct{ ID int }
	Right struct{ ID int }
	note  struct{ Text string }

	box[T any] struct{ V T }

	// word and Stamp have marshalers of their own.
	word  struct{ text string }
	Stamp struct {
		time.Time
		Zone string
	}
)

func (w word) MarshalText() ([]byte, error) { return []byte(w.text), nil }

func (w *word) UnmarshalText(text []byte) error {
	w.text = string(text)
	return nil
}

func (s Stamp) MarshalJSON() ([]byte, error) { return json.Marshal([]any{s.Time, s.Zone}) }

func (s *Stamp) UnmarshalJSON(data []byte) error {
	return json.Unmarshal(data, &[]any{&s.Time, &s.Zone})
}

var noon = time.Date(2026, 1, 2, 12, 0, 0, 0, time.UTC)

func roundTrip(t *testing.T, v any) any {
	t.Helper()
	data, err := codec.JSON{}.Marshal(v)
	require.NoError(t, err)
	into := reflect.New(reflect.TypeOf(v))
	require.NoError(t, codec.JSON{}.Unmarshal(data, into.Interface()), "%s", data)
	return into.Elem().Interface()
}

func TestOrdinaryValuesArriveWhole(t *testing.T) {
	for _, v := range []any{
		noon, box[*time.Time]{&noon}, time.Second, struct{}{}, map[string]struct{}{"a": {}},
		Money{}, box[Money]{}, box[*Money]{}, box[*Money]{&Money{}}, box[error]{}, []Money(nil),
		netip.MustParseAddr("127.0.0.1"), map[word]word{{"k"}: {"v"}}, Stamp{noon, "here"}, struct{ time.Time }{noon},
		big.NewInt(7), box[big.Int]{*big.NewInt(7)}, url.URL{Scheme: "https", Host: "example.com"},
		box[string]{"\uFFFD \\ufffd \\ud800 😀"}, box[[]byte]{[]byte{0xff}}, box[json.RawMessage]{[]byte("\"\\ufffd \xff\"")},
		struct{ note }{note{"promoted"}}, struct{ *Left }{}, box[json.Number]{"1846203957110482113"},
	} {
		assert.Equal(t, v, roundTrip(t, v))
	}
}

func TestWhatIsMeantToStayBehindDoes(t *testing.T) {
	type guarded struct {
		sync.Mutex
		cache
		Lock   *sync.RWMutex `json:",omitempty"`
		Name   string
		Secret Money `json:"-"`
		memo   Money
	}
	v := &guarded{cache: cache{1}, Name: "a", Secret: Money{1}, memo: Money{1}}
	v.Mutex.Lock()
	defer v.Unlock()
	assert.Equal(t, &guarded{Name: "a"}, roundTrip(t, v))

	type shadowing struct {
		Left
		ID int
	}
	assert.Equal(t, shadowing{ID: 2}, roundTrip(t, shadowing{Left{1}, 2}))
}

func TestWhatJSONWouldDropIsRefused(t *testing.T) {
	type (
		counter struct {
			sync.Mutex
			n int
		}
		priced struct {
			Money
			Name string
		}
		twins struct {
			Left
			Right
		}
		event struct {
			time.Time
			Name string
		}
	)
	for cause, values := range map[string][]any{
		"no exported field": {
			Money{1}, &Money{1}, box[box[*Money]]{box[*Money]{&Money{1}}}, []Money{{}, {1}}, [1]Money{{1}}, map[int]Money{1: {1}},
			map[string]any{"a": []any{Money{1}}}, box[error]{errors.New("boom")}, &counter{n: 1}, priced{Money{1}, "a"},
			url.URL{User: url.User("me")}, map[string]big.Int{"a": *big.NewInt(7)},
		},
		`two fields named "ID"`: {twins{Left: Left{1}}},
		"drop its field Name":   {event{noon, "a"}, []*event{{noon, "a"}}},
		"not UTF-8": {
			"\xff", box[string]{"a\xffb"}, []string{"\uFFFD", "\xff"}, map[string]int{"\xff": 1}, map[string]any{"a": "\xff"},
			struct{ note }{note{"\xff"}}, word{"\xff"}, map[word]int{{"\xff"}: 1},
		},
		"field V of codec_test.box[": {[]box[Money]{{Money{1}}}},
	} {
		for _, v := range values {
			_, err := codec.JSON{}.Marshal(v)
			assert.ErrorContains(t, err, cause, "%T", v)
		}
	}
}

func TestCycleIsRefused(t *testing.T) {
	v := &box[any]{}
	v.V = v
	_, err := codec.JSON{}.Marshal(v)
	require.ErrorContains(t, err, "cycle")
}

func TestTextThatDecodingWouldAlterIsRefused(t *testing.T) {
	for _, data := range []string{"{\"V\":\"caf\xe9\"}", `{"V":"\ud83d"}`, `{"V":["\uDE00\uD83D"]}`, "{\"V\":{\"\xff\":1}}"} {
		assert.ErrorContains(t, codec.JSON{}.Unmarshal([]byte(data), new(box[any])), "not UTF-8", data)
	}
	for data, want := range map[string]string{
		`{"V":"\ud83d\uDE00\ufffd"}`: "😀\uFFFD", `{"V":"\\ud83d\ufffd"}`: "\\ud83d\uFFFD", "{\"V\":\"a\",\"Unread\":\"\xff\"}": "a",
	} {
		var got box[string]
		require.NoError(t, codec.JSON{}.Unmarshal([]byte(data), &got))
		assert.Equal(t, want, got.V)
	}
}

func TestNumbersInAnInterface(t *testing.T) {
	const id int64 = 1_846_203_957_110_482_113
	huge, _ := new(big.Int).SetString("123456789012345678901234567890", 10)
	for _, c := range [][2]any{
		{7, 7.0}, {0.1, 0.1}, {int64(1 << 53), float64(1 << 53)}, {int64(1e18), 1e18}, {1e300, 1e300},
		{id, id}, {-id, -id}, {int64(1<<53 + 1), int64(1<<53 + 1)}, {int64(1 << 60), int64(1 << 60)},
		{uint64(math.MaxUint64), uint64(math.MaxUint64)}, {huge, json.Number(huge.String())},
		{float64(1 << 60), float64(1 << 60)}, {float64(1 << 68), float64(1 << 68)},
		{[]float64{1 << 60}, []any{float64(1 << 60)}}, {box[int64]{id}, map[string]any{"V": id}},
	} {
		assert.Equal(t, box[any]{c[1]}, roundTrip(t, box[any]{c[0]}))
	}
	type mixed struct {
		ByName map[string]box[any]
		List   []*box[[]any]
		Typed  int64
		Text   string
		Number json.Number
	}
	v := mixed{map[string]box[any]{"a": {id}}, []*box[[]any]{{[]any{id, 1.0, float64(1 << 60)}}, nil}, id, `" 1152921504606847000`, "1"}
	assert.Equal(t, v, roundTrip(t, v))

	_, err := codec.JSON{}.Marshal([]any{float64(1 << 60), int64(1152921504606847000)})
	require.ErrorContains(t, err, "cannot tell apart")
}

// args decodes itself in the usual way, which makes every number a float64.
type args map[string]any

func (a *args) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, (*map[string]any)(a)) }

func TestIntegerThatAnUnmarshalerWouldRoundIsRefused(t *testing.T) {
	type job struct {
		ID   int64
		Args args
	}
	fine := job{1<<53 + 1, args{"n": 7.0, "large": float64(1 << 60)}}
	assert.Equal(t, fine, roundTrip(t, fine))
	_, err := codec.JSON{}.Marshal(job{Args: args{"id": int64(1<<53 + 1)}})
	require.ErrorContains(t, err, "would round 9007199254740993")
}

// writeOnly has a marshaler and no unmarshaler.
type writeOnly struct{ cents int }

func (w writeOnly) MarshalJSON() ([]byte, error) { return json.Marshal(box[int]{w.cents}) }

func TestValueThatDecodingWouldEmptyIsRefused(t *testing.T) {
	assert.Equal(t, box[writeOnly]{}, roundTrip(t, box[writeOnly]{}))
	data, err := codec.JSON{}.Marshal(box[[]map[string]writeOnly]{[]map[string]writeOnly{{"a": {5}}}})
	require.NoError(t, err)
	require.ErrorContains(t, codec.JSON{}.Unmarshal(data, new(box[[]map[string]writeOnly])), "left empty")
	require.ErrorContains(t, codec.JSON{}.Unmarshal(data, new(box[[]map[string]*Money])), "left empty")
	require.NoError(t, codec.JSON{}.Unmarshal(data, new(box[[]map[string]box[int]])))
}

func TestAnyIntegerKeepsItsDigitsAndAnyFloatItsValue(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		n := int64(random.Uint64()) >> random.IntN(16) << random.IntN(12)
		digits, err := json.Marshal(roundTrip(t, []any{n}))
		require.NoError(t, err)
		require.Equal(t, "["+strconv.FormatInt(n, 10)+"]", string(digits))

		f := math.Ldexp(random.NormFloat64(), random.IntN(80))
		require.Equal(t, []any{f}, roundTrip(t, []any{f}))
	}
}

func BenchmarkJSON(b *testing.B) {
	type line struct {
		SKU   string
		Count int
	}
	type plain struct {
		ID, Customer string
		Cents        int64
		At           time.Time
		Lines        []line
	}
	for name, v := range map[string]any{
		"struct": plain{"o-1", "a@example.com", 1250, noon, []line{{"tea", 2}, {"cups", 6}}},
		"any":    box[map[string]any]{map[string]any{"id": "o-1", "cents": 1250, "tags": []any{"tea", "cups"}}},
	} {
		for _, with := range []struct {
			name      string
			marshal   func(any) ([]byte, error)
			unmarshal func([]byte, any) error
		}{{"encoding-json", json.Marshal, json.Unmarshal}, {"codec", codec.JSON{}.Marshal, codec.JSON{}.Unmarshal}} {
			data, err := with.marshal(v)
			require.NoError(b, err)
			b.Run(name+"/marshal/"+with.name, func(b *testing.B) {
				for b.Loop() {
					_, _ = with.marshal(v)
				}
			})
			b.Run(name+"/unmarshal/"+with.name, func(b *testing.B) {
				for b.Loop() {
					_ = with.unmarshal(data, reflect.New(reflect.TypeOf(v)).Interface())
				}
			})
		}
	}
}
