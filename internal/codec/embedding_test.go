package codec_test

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/codec"
	envelope "github.com/warren/warren/internal/message"
)

// NullTime writes what its embedded type does, by methods of its own.
type NullTime struct {
	time.Time
	Valid bool
}

func (n NullTime) MarshalJSON() ([]byte, error) {
	if !n.Valid {
		return []byte("null"), nil
	}
	return n.Time.MarshalJSON()
}

func (n *NullTime) UnmarshalJSON(data []byte) error {
	n.Valid = string(data) != "null"
	return json.Unmarshal(data, &n.Time)
}

// redacted leaves a field out on purpose.
type redacted struct {
	time.Time
	Password string
}

func (r redacted) MarshalJSON() ([]byte, error) { return json.Marshal(box[time.Time]{r.Time}) }

// Lenient has an unmarshaler and no marshaler.
type Lenient struct{ ID int }

func (l *Lenient) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, (*Left)(l)) }

// timer decodes its interface itself.
type timer struct{ After fmt.Stringer }

func (t *timer) UnmarshalJSON(data []byte) error {
	var plain struct{ After time.Duration }
	err := json.Unmarshal(data, &plain)
	t.After = plain.After
	return err
}

// level has a marshaler and no unmarshaler.
type level int

func (level) MarshalText() ([]byte, error) { return []byte("high"), nil }

func storing(v any) error {
	c := codec.Coder{Format: codec.JSON{}, MaxBytes: 1 << 10}
	_, _, err := c.EncodeStored(v, new(envelope.Envelope))
	return err
}

func TestFieldBesideAPromotedMarshalerIsRefused(t *testing.T) {
	type (
		Base struct {
			time.Time
			Name string
		}
		stamp  struct{ time.Time }
		tagged struct {
			Base `json:"base"`
		}
		hidden struct {
			stamp
			Name string
		}
		worded struct {
			word
			Name string
		}
		pointed struct {
			*time.Time
			Name string
		}
		open struct {
			json.Marshaler
			Name string
		}
		nullable struct {
			NullTime
			Name string
		}
		visit struct {
			time.Time
			netip.Addr
		}
	)
	base := Base{noon, "a"}
	for _, v := range []any{
		struct{ Base }{base}, &struct{ *Base }{&base}, tagged{base}, hidden{stamp{noon}, "a"}, worded{word{"w"}, "a"},
		pointed{&noon, "a"}, open{noon, "a"}, nullable{NullTime{noon, true}, "a"}, map[int]hidden{1: {stamp{noon}, "a"}},
	} {
		_, err := codec.JSON{}.Marshal(v)
		assert.ErrorContains(t, err, "drop its field Name", "%T", v)
	}
	_, err := codec.JSON{}.Marshal(visit{noon, netip.MustParseAddr("127.0.0.1")})
	require.ErrorContains(t, err, "drop its field Addr")
}

func TestEmbeddingThatLosesNothingIsAccepted(t *testing.T) {
	type cached struct {
		time.Time
		text string
	}
	type unnamed struct {
		time.Time
		Name string
	}
	paid := NullTime{noon, true}
	for _, v := range []any{paid, &paid, NullTime{}, box[NullTime]{paid}, struct{ NullTime }{paid}, struct{ Stamp }{Stamp{noon, "here"}}, unnamed{Time: noon}} {
		assert.Equal(t, v, roundTrip(t, v))
		assert.NoError(t, storing(v))
	}
	require.ErrorContains(t, codec.JSON{}.Unmarshal([]byte("null"), new(time.Time)), "null")
	assert.NoError(t, storing(redacted{noon, "secret"}))
	assert.NoError(t, storing(cached{noon, "noon"}))
}

func TestWhatItsOwnTypeCannotReadIsRefusedOnlyWhenStored(t *testing.T) {
	type job struct {
		Lenient
		Name string
		Tags []string `json:",omitempty"`
	}
	for cause, values := range map[string][]any{
		"interface fmt.Stringer": {
			box[fmt.Stringer]{time.Second}, []fmt.Stringer{nil, &noon}, map[string]*box[fmt.Stringer]{"a": {time.Duration(0)}},
		},
		"drop its field Name": {job{Name: "a"}, []*job{{Name: "a"}}},
	} {
		for _, v := range values {
			assert.ErrorContains(t, storing(v), cause, "%T", v)
			_, err := codec.JSON{}.Marshal(v)
			assert.NoError(t, err)
		}
	}
	for _, v := range []any{
		box[fmt.Stringer]{}, box[fmt.Stringer]{(*time.Time)(nil)}, box[timer]{timer{time.Second}}, job{Lenient: Lenient{1}, Tags: []string{}},
		box[any]{box[fmt.Stringer]{time.Second}}, map[string]any{"a": job{Name: "a"}}, box[level]{1},
	} {
		assert.NoError(t, storing(v), "%T", v)
	}
}
