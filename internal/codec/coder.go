package codec

import (
	"bytes"
	"fmt"
	"reflect"
	"strings"
	"sync"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/message"
)

// headerOrigin goes beside message.HeaderType on a stored value, and holds its
// Label.Origin. It is neither set nor heeded on the wire, where each
// service declares its own types.
const headerOrigin = "x-warren-origin"

// Coder encodes and decodes the bodies of one bus.
type Coder struct {
	Format   Format
	Types    Types
	MaxBytes int  // Limits.MessageBytes
	Remote   bool // its messages come over the wire

	labels sync.Map // Label to a *message.Envelope, whose headers and details serve for messages that have no others
}

// Encode turns a Go value into bytes, and returns an envelope that names its type
// and content type. Bytes pass through.
func (c *Coder) Encode(body any, env *message.Envelope) ([]byte, *message.Envelope, error) {
	return c.encode(c.Format, body, env, false)
}

// EncodeStored encodes a body for a stored queue, within Limits.MessageBytes.
func (c *Coder) EncodeStored(body any, env *message.Envelope) ([]byte, *message.Envelope, error) {
	format := c.Format
	if _, isJSON := format.(JSON); isJSON {
		format = storedJSON{}
	}
	data, env, err := c.encode(format, body, env, true)
	if err != nil {
		return nil, nil, err
	}
	return data, env, c.CheckSize(len(data))
}

func (c *Coder) encode(format Format, body any, env *message.Envelope, withOrigin bool) ([]byte, *message.Envelope, error) {
	if data, ok := body.([]byte); ok {
		return data, env, nil
	}
	data, err := marshal(format, body)
	if err != nil {
		return nil, nil, errs.Errorf("%w body: this %T cannot be encoded: %w", errs.ErrInvalid, body, err)
	}
	label := c.Types.Label(reflect.TypeOf(body))
	if !withOrigin {
		label.Origin = ""
	}
	return data, c.labelled(env, label), nil
}

// marshal returns a panic as an error, since it may run on the broker's own goroutine.
func marshal(format Format, body any) (_ []byte, err error) {
	defer errs.Recover(&err)
	return format.Marshal(body)
}

// CheckSize refuses a body beyond Limits.MessageBytes.
func (c *Coder) CheckSize(size int) error {
	if size > c.MaxBytes {
		return errs.Errorf("%w: %d bytes, and Limits.MessageBytes is %d", errs.ErrTooLarge, size, c.MaxBytes)
	}
	return nil
}

func (c *Coder) labelled(env *message.Envelope, label Label) *message.Envelope {
	known, ok := c.labels.Load(label)
	if !ok {
		headers := message.Headers{{Name: message.HeaderType, Value: label.Name}}
		if label.Origin != "" {
			headers = headers.With(headerOrigin, label.Origin)
		}
		known, _ = c.labels.LoadOrStore(label, &message.Envelope{Headers: headers, Details: &message.Details{ContentType: c.Format.ContentType()}})
	}
	shared, _ := known.(*message.Envelope)
	own := withoutOrigin(env)
	if own.Details == nil {
		own.Details = shared.Details
	} else {
		own = own.Fork()
		own.Details.ContentType = shared.Details.ContentType
	}
	if len(own.Headers) == 0 {
		own.Headers = shared.Headers
		return own
	}
	for _, h := range shared.Headers {
		own.Headers = own.Headers.With(h.Name, h.Value)
	}
	return own
}

// withoutOrigin returns a copy of env, which shares its details.
func withoutOrigin(env *message.Envelope) *message.Envelope {
	own := *env
	own.Headers = env.Headers.Without(headerOrigin)
	return &own
}

func (c *Coder) labelOf(env *message.Envelope) Label {
	label := Label{Name: env.TypeName()}
	if !c.Remote {
		label.Origin, _ = env.Header(headerOrigin).(string)
	}
	return label
}

// Convert returns a body as a want, by the type rules. Bytes that are shared with
// others are copied. The result is nil only for an interface that decodes as null.
func (c *Coder) Convert(body any, env *message.Envelope, want reflect.Type, shared bool) (any, *message.Envelope, error) {
	data, isBytes := body.([]byte)
	switch {
	case isBytes && wantsBytes(want, env, c.Format):
		if shared {
			body = bytes.Clone(data)
		}
	case isBytes && want == stringType && env.TypeName() == "" && strings.HasPrefix(env.Read().ContentType, "text/"):
		body = string(data)
	case isBytes:
		return c.decode(data, env, want)
	case want == bytesType:
		data, env, err := c.encode(c.Format, body, env, true)
		if err != nil {
			return nil, nil, fmt.Errorf("%w: the consumer takes []byte: %w", errs.ErrType, err)
		}
		return data, env, nil
	default:
		body = adjustPointer(body, want)
	}
	return body, env, nil
}

// adjustPointer copies a *T for a consumer of T, and a T for a consumer of *T,
// since they are one type once encoded. Any other body is returned as it is.
func adjustPointer(body any, want reflect.Type) any {
	v := reflect.ValueOf(body)
	switch {
	case !v.IsValid() || v.Type() == want || want.Kind() == reflect.Interface:
	case v.Type() == reflect.PointerTo(want) && !v.IsNil():
		return v.Elem().Interface()
	case want == reflect.PointerTo(v.Type()):
		return pointerToCopy(v).Interface()
	}
	return body
}

func pointerToCopy(v reflect.Value) reflect.Value {
	pointer := reflect.New(v.Type())
	pointer.Elem().Set(v)
	return pointer
}

// Knows reports whether an encoded body may be of a registered type.
func (c *Coder) Knows(env *message.Envelope) bool { return c.Types.Knows(c.labelOf(env)) }

var bytesType, stringType = reflect.TypeFor[[]byte](), reflect.TypeFor[string]()

// wantsBytes reports whether bytes go to a consumer of want as they are. A
// consumer of any asks for no form, so it gets them unless they claim one.
func wantsBytes(want reflect.Type, env *message.Envelope, format Format) bool {
	return want == bytesType ||
		want.Kind() == reflect.Interface && want.NumMethod() == 0 && env.TypeName() == "" && env.Read().ContentType != format.ContentType()
}

// decode leaves the origin out of the envelope that it returns: it describes the
// bytes, and a handler that passes its headers on sends other bytes.
func (c *Coder) decode(data []byte, env *message.Envelope, want reflect.Type) (any, *message.Envelope, error) {
	body, err := c.Types.Decode(c.Format, data, c.labelOf(env), want)
	if err != nil {
		return nil, env, fmt.Errorf("%w: %w", errs.ErrType, err)
	}
	if env.Header(headerOrigin) != nil {
		env = withoutOrigin(env)
	}
	return body, env, nil
}

// CheckDecodable refuses a consumer of t that could take nothing from a stored
// queue, which holds only bytes: t is an interface that no registered type
// implements. An interface with no methods, such as any, always passes, since
// it also takes the bytes that AMQP clients publish. From now on, t counts as a
// type that is in use.
func (c *Coder) CheckDecodable(t reflect.Type) error {
	c.Types.use(t)
	if t.Kind() != reflect.Interface || t.NumMethod() == 0 || c.Types.Implements(t) {
		return nil
	}
	return errs.Invalid("consumer", "its queue is stored, and no registered type implements %v; register each type that it takes with WithType", t)
}
