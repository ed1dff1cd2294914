package outbox

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

const envelopeVersion = 1

// envelope is all of a message but its body, as it is stored: see docs/outbox.md.
// A later release may add a field that it writes only when it is used.
type envelope struct {
	Version int `json:"version"`

	Exchange text   `json:"exchange,omitzero"`
	Key      text   `json:"key,omitzero"`
	ID       text   `json:"id,omitzero"`
	Group    text   `json:"group,omitzero"`
	Queues   []text `json:"queues,omitzero"`

	At        *int64         `json:"at,omitzero"`
	TTL       *time.Duration `json:"ttl,omitzero"`
	Priority  uint8          `json:"priority,omitzero"`
	Mandatory bool           `json:"mandatory,omitzero"`
	Replace   bool           `json:"replace,omitzero"`
	KeepFirst bool           `json:"keep_first,omitzero"`

	CorrelationID   text    `json:"correlation_id,omitzero"`
	ReplyTo         text    `json:"reply_to,omitzero"`
	Type            text    `json:"type,omitzero"`
	AppID           text    `json:"app_id,omitzero"`
	UserID          text    `json:"user_id,omitzero"`
	ContentType     text    `json:"content_type,omitzero"`
	ContentEncoding text    `json:"content_encoding,omitzero"`
	Timestamp       []byte  `json:"timestamp,omitzero"`
	Headers         []value `json:"headers,omitzero"`
}

// text is stored as ASCII, so any bytes survive JSON and any character set.
type text string

func (t text) MarshalText() ([]byte, error) { return []byte(escape(string(t))), nil }

func (t *text) UnmarshalText(data []byte) error {
	s, err := strconv.Unquote(`"` + string(data) + `"`)
	*t = text(s)
	return err
}

// escape returns the inside of a Go string literal.
func escape(s string) string {
	quoted := strconv.QuoteToASCII(s)
	return quoted[1 : len(quoted)-1]
}

func encodeEnvelope(p *message.Publishing) (_ string, err error) {
	env, d := p.Envelope, p.Envelope.Read()
	e := envelope{
		Version:  envelopeVersion,
		Exchange: text(env.Exchange), Key: text(env.Key), ID: text(env.ID), Group: text(env.Group),
		Queues: convertAll[text](p.Queues.Value), At: pointerTo(p.At), TTL: pointerTo(p.TTL),
		Priority: p.Priority, Mandatory: p.Mandatory, Replace: p.Replace, KeepFirst: p.KeepFirst,
		CorrelationID: text(d.CorrelationID), ReplyTo: text(d.ReplyTo), Type: text(d.Type), AppID: text(d.AppID),
		UserID: text(d.UserID), ContentType: text(d.ContentType), ContentEncoding: text(d.ContentEncoding),
	}
	if !d.Timestamp.IsZero() {
		e.Timestamp = encodeTime(d.Timestamp)
	}
	if e.Headers, err = encodeTable(env.Headers.Table()); err != nil {
		return "", errs.Invalid("header", "%v", err)
	}
	data, err := json.Marshal(&e)
	return string(data), err
}

// decodeEnvelope returns an envelope even with an error, and in it the group if
// that can be read.
func decodeEnvelope(stored string) (p message.Publishing, _ error) {
	var e envelope
	decoder := json.NewDecoder(strings.NewReader(stored))
	decoder.DisallowUnknownFields() // to publish without an option would be wrong
	err := decoder.Decode(&e)
	if e.Version != envelopeVersion && (err == nil || e.Version != 0) {
		err = fmt.Errorf("it is of version %d, and this release knows version %d", e.Version, envelopeVersion)
	}
	d := &message.Details{
		CorrelationID: string(e.CorrelationID), ReplyTo: string(e.ReplyTo), Type: string(e.Type), AppID: string(e.AppID),
		UserID: string(e.UserID), ContentType: string(e.ContentType), ContentEncoding: string(e.ContentEncoding),
	}
	p.Envelope = &message.Envelope{Exchange: string(e.Exchange), Key: string(e.Key), ID: string(e.ID), Group: string(e.Group), Details: d}
	p.Terms = message.Terms{
		At: optional(e.At), TTL: optional(e.TTL), Priority: e.Priority, Mandatory: e.Mandatory, Replace: e.Replace, KeepFirst: e.KeepFirst,
	}
	if e.Queues != nil { // it has been routed, and some queues have it
		p.Queues, p.Forwarded, p.Mandatory = spec.Some(convertAll[string](e.Queues)), true, false
	}
	if e.Timestamp != nil {
		err = cmp.Or(err, d.Timestamp.UnmarshalBinary(e.Timestamp))
	}
	if err == nil {
		var table map[string]any
		table, err = decodeTable(e.Headers)
		p.Envelope.Headers = message.HeadersOf(table)
	}
	if err != nil {
		return p, fmt.Errorf("its envelope cannot be read: %w", err)
	}
	return p, nil
}

func convertAll[To, From ~string](from []From) []To {
	if from == nil {
		return nil
	}
	to := make([]To, len(from))
	for i, s := range from {
		to[i] = To(s)
	}
	return to
}

func pointerTo[T any](o spec.Optional[T]) *T {
	if !o.Set {
		return nil
	}
	return &o.Value
}

func optional[T any](p *T) (o spec.Optional[T]) {
	if p != nil {
		o = spec.Some(*p)
	}
	return o
}
