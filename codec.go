package warren

import (
	"bytes"
	"fmt"
	"maps"
	"reflect"
	"strings"

	"github.com/warren/warren/internal/codec"
	"github.com/warren/warren/internal/seam"
)

// Codec is used only where a Go value meets bytes: the disk, the wire, or a
// consumer that asks for the other form. It must be safe for concurrent use.
type Codec interface {
	ContentType() string
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, v any) error
}

// jsonCodec is the default.
type jsonCodec = codec.JSON

// headerOrigin goes beside seam.HeaderType on a stored value, and holds its
// codec.Label.Origin. It is neither set nor heeded on the wire, where each
// service declares its own types.
const headerOrigin = "x-warren-origin"

// Encode implements [seam.Host].
func (h *host) Encode(body any, env *seam.Envelope) ([]byte, *seam.Envelope, error) {
	return h.encode(body, env, false)
}

// encodeWithin encodes a body for a stored queue, within Limits.MessageBytes.
func (h *host) encodeWithin(body any, env *seam.Envelope) ([]byte, *seam.Envelope, error) {
	data, env, err := h.encode(body, env, true)
	if err != nil {
		return nil, nil, err
	}
	return data, env, h.checkSize(len(data))
}

func (h *host) encode(body any, env *seam.Envelope, withOrigin bool) ([]byte, *seam.Envelope, error) {
	if data, ok := body.([]byte); ok {
		return data, env, nil
	}
	data, err := h.marshal(body)
	if err != nil {
		return nil, nil, errorf("%w body: this %T cannot be encoded: %w", ErrInvalid, body, err)
	}
	label := h.types.Label(reflect.TypeOf(body))
	if !withOrigin {
		label.Origin = ""
	}
	return data, h.labelled(env, label), nil
}

// marshal returns a panic as an error, since it may run on the broker's own goroutine.
func (h *host) marshal(body any) (_ []byte, err error) {
	defer recoverInto(&err)
	return h.codec.Marshal(body)
}

func (h *host) checkSize(size int) error {
	if size > h.limits.MessageBytes {
		return errorf("%w: %d bytes, and Limits.MessageBytes is %d", ErrTooLarge, size, h.limits.MessageBytes)
	}
	return nil
}

func (h *host) labelled(env *seam.Envelope, label codec.Label) *seam.Envelope {
	if env.Details == nil {
		if details, ok := h.labels.Load(label); ok {
			shared := *env
			shared.Details, _ = details.(*seam.Details)
			return &shared
		}
	}
	own := withoutOrigin(env)
	own.Details.ContentType = h.codec.ContentType()
	own.Details.Headers[seam.HeaderType] = label.Name
	if label.Origin != "" {
		own.Details.Headers[headerOrigin] = label.Origin
	}
	if env.Details == nil {
		details := *own.Details
		h.labels.Store(label, &details)
	}
	return own
}

// withoutOrigin returns a copy of env whose headers may be changed.
func withoutOrigin(env *seam.Envelope) *seam.Envelope {
	own := env.Fork()
	own.Details.Headers = map[string]any{}
	maps.Copy(own.Details.Headers, env.Read().Headers)
	delete(own.Details.Headers, headerOrigin)
	return own
}

func (h *host) labelOf(env *seam.Envelope) codec.Label {
	label := codec.Label{Name: typeName(env)}
	if h.broker != nil {
		label.Origin, _ = env.Read().Headers[headerOrigin].(string)
	}
	return label
}

// fill makes m the message from, by the type rules.
func (m *Message[T]) fill(h *host, queue *string, from *seam.Message) (err error) {
	m.about = describe(queue, from)
	if c, ok := from.Body.(*cell[T]); ok && !from.Shared {
		m.Body = c.value
		return nil
	}
	m.Body, m.about.env, err = convert[T](h, plain(from.Body), from.Envelope, from.Shared)
	return err
}

func convert[T any](h *host, body any, env *seam.Envelope, shared bool) (result T, _ *seam.Envelope, err error) {
	want := reflect.TypeFor[T]()
	data, isBytes := body.([]byte)
	switch {
	case isBytes && wantsBytes(want, env, h.codec):
		if shared {
			body = bytes.Clone(data)
		}
	case isBytes && want == stringType && typeName(env) == "" && strings.HasPrefix(env.Read().ContentType, "text/"):
		body = string(data)
	case isBytes:
		if body, env, err = h.decode(data, env, want); err != nil || body == nil {
			return result, env, err
		}
	case want == bytesType:
		if body, env, err = h.encode(body, env, true); err != nil {
			return result, nil, fmt.Errorf("%w: the consumer takes []byte: %w", ErrType, err)
		}
	}
	result, ok := body.(T)
	if !ok {
		err = fmt.Errorf("%w: its type is %T and the consumer takes %v; consume it as that type, or as an interface that it implements", ErrType, body, want)
	}
	return result, env, err
}

var bytesType, stringType = reflect.TypeFor[[]byte](), reflect.TypeFor[string]()

// wantsBytes reports whether bytes go to a consumer of want as they are. A
// consumer of any asks for no form, so it gets them unless they claim one.
func wantsBytes(want reflect.Type, env *seam.Envelope, format Codec) bool {
	return want == bytesType ||
		want.Kind() == reflect.Interface && want.NumMethod() == 0 && typeName(env) == "" && env.Read().ContentType != format.ContentType()
}

func typeName(env *seam.Envelope) string {
	name, _ := env.Read().Headers[seam.HeaderType].(string)
	return name
}

// decode leaves the origin out of the envelope that it returns: it describes the
// bytes, and a handler that passes its headers on sends other bytes.
func (h *host) decode(data []byte, env *seam.Envelope, want reflect.Type) (any, *seam.Envelope, error) {
	body, err := h.types.Decode(h.codec, data, h.labelOf(env), want)
	if err != nil {
		return nil, env, fmt.Errorf("%w: %w", ErrType, err)
	}
	if _, ok := env.Read().Headers[headerOrigin]; ok {
		env = withoutOrigin(env)
	}
	return body, env, nil
}

// detached returns m with a body that no cell or handler can change.
func detached(m seam.Message) seam.Message {
	m.Body, m.Shared = plain(m.Body), false
	if data, ok := m.Body.([]byte); ok {
		m.Body = bytes.Clone(data)
	}
	return m
}

// view returns a detached message for Peek and hooks, which cannot ask for a type.
func (h *host) view(queue *string, from seam.Message) Message[any] {
	var m Message[any]
	_, isBytes := from.Body.([]byte)
	if isBytes && !h.types.Knows(h.labelOf(from.Envelope)) || m.fill(h, queue, &from) != nil {
		m = Message[any]{from.Body, describe(queue, &from)}
	}
	return m
}

// checkDecodable refuses a consumer of t that could take nothing from a stored
// queue, which holds only bytes: t is an interface that no registered type
// implements. An interface with no methods, such as any, always passes, since
// it also takes the bytes that AMQP clients publish.
func (h *host) checkDecodable(t reflect.Type) error {
	if t.Kind() != reflect.Interface || t.NumMethod() == 0 || h.types.Implements(t) {
		return nil
	}
	return badArgument("consumer", "its queue is stored, and no registered type implements %v; register each type that it takes with WithType", t)
}
