package warren

import (
	"bytes"
	"fmt"
	"maps"
	"reflect"
	"strings"
	"sync"

	"github.com/warren/warren/internal/seam"
)

// Codec is used only where a Go value meets bytes: the disk, the wire, or a
// consumer that asks for the other form. It must be safe for concurrent use.
type Codec interface {
	ContentType() string
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, v any) error
}

// typeNames says what Go types are called once they are encoded.
type typeNames struct {
	names  map[reflect.Type]string // by the type behind any pointers
	types  map[string]reflect.Type
	labels sync.Map // name to *seam.Details, shared by messages that have no others
}

func pointee(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer && t.Name() == "" {
		t = t.Elem()
	}
	return t
}

func (n *typeNames) register(t reflect.Type, name string) error {
	field := fmt.Sprintf("WithType[%v]", t)
	if name == "" || t.Kind() == reflect.Interface {
		return badArgument(field, "it needs a name, and a type that is not an interface")
	}
	if other, taken := n.types[name]; taken && pointee(other) != pointee(t) {
		return badArgument(field, "%q is already the name of %v", name, other)
	}
	if other, named := n.names[pointee(t)]; named && other != name {
		return badArgument(field, "the type is already named %q", other)
	}
	if n.names == nil {
		n.names, n.types = make(map[reflect.Type]string), make(map[string]reflect.Type)
	}
	n.names[pointee(t)], n.types[name] = name, t
	return nil
}

func (n *typeNames) of(t reflect.Type) string {
	t = pointee(t)
	if name, registered := n.names[t]; registered {
		return name
	}
	if t.Name() != "" {
		return t.Name()
	}
	return t.String()
}

// Encode implements [seam.Host].
func (h *host) Encode(body any, env *seam.Envelope) ([]byte, *seam.Envelope, error) {
	if data, ok := body.([]byte); ok {
		return data, env, nil
	}
	data, err := h.marshal(body)
	if err != nil {
		return nil, nil, errorf("%w body: this %T cannot be encoded: %w", ErrInvalid, body, err)
	}
	return data, h.labelled(env, h.types.of(reflect.TypeOf(body))), nil
}

// marshal returns a panic as an error, since it may run on the broker's own goroutine.
func (h *host) marshal(body any) (_ []byte, err error) {
	defer recoverInto(&err)
	return h.codec.Marshal(body)
}

// encodeWithin is Encode for a message that is being published.
func (h *host) encodeWithin(body any, env *seam.Envelope) ([]byte, *seam.Envelope, error) {
	data, env, err := h.Encode(body, env)
	if err != nil {
		return nil, nil, err
	}
	return data, env, h.checkSize(len(data))
}

func (h *host) checkSize(size int) error {
	if size > h.limits.MessageBytes {
		return errorf("%w: %d bytes, and Limits.MessageBytes is %d", ErrTooLarge, size, h.limits.MessageBytes)
	}
	return nil
}

func (h *host) labelled(env *seam.Envelope, name string) *seam.Envelope {
	if env.Details == nil {
		if label, ok := h.types.labels.Load(name); ok {
			shared := *env
			shared.Details, _ = label.(*seam.Details)
			return &shared
		}
	}
	own := env.Fork()
	own.Details.ContentType = h.codec.ContentType()
	own.Details.Headers = map[string]any{}
	maps.Copy(own.Details.Headers, env.Read().Headers)
	own.Details.Headers[seam.HeaderType] = name
	if env.Details == nil {
		label := *own.Details
		h.types.labels.Store(name, &label)
	}
	return own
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
		if body, err = h.decode(data, env, want); err != nil || body == nil {
			return result, env, err
		}
	case want == bytesType:
		if body, env, err = h.Encode(body, env); err != nil {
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
func wantsBytes(want reflect.Type, env *seam.Envelope, codec Codec) bool {
	return want == bytesType ||
		want.Kind() == reflect.Interface && want.NumMethod() == 0 && typeName(env) == "" && env.Read().ContentType != codec.ContentType()
}

func typeName(env *seam.Envelope) string {
	name, _ := env.Read().Headers[seam.HeaderType].(string)
	return name
}

func (h *host) decode(data []byte, env *seam.Envelope, want reflect.Type) (any, error) {
	switch name := typeName(env); {
	case name == "":
	case want.Kind() == reflect.Interface:
		registered, ok := h.types.types[name]
		if !ok {
			return nil, fmt.Errorf("%w: it is an encoded %q and the consumer takes %v, an interface; register its type with WithType", ErrType, name, want)
		}
		if pointer := reflect.PointerTo(registered); !registered.Implements(want) && pointer.Implements(want) {
			registered = pointer
		}
		want = registered
	case name != h.types.of(want):
		return nil, fmt.Errorf("%w: it is an encoded %q and the consumer takes %v, whose name is %q; consume it as that type, or give both one name with WithType", ErrType, name, want, h.types.of(want))
	}
	into := reflect.New(want)
	if err := h.codec.Unmarshal(data, into.Interface()); err != nil {
		return nil, fmt.Errorf("%w: its bytes do not decode as %v (%w); consume it as []byte to see them", ErrType, want, err)
	}
	return into.Elem().Interface(), nil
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
	if _, registered := h.types.types[typeName(from.Envelope)]; isBytes && !registered || m.fill(h, queue, &from) != nil {
		m = Message[any]{from.Body, describe(queue, &from)}
	}
	return m
}

// checkDecodable refuses a consumer of t that could take nothing from a stored
// queue, which holds only bytes: t is an interface that no registered type
// implements. An interface with no methods, such as any, always passes, since
// it also takes the bytes that AMQP clients publish.
func (h *host) checkDecodable(t reflect.Type) error { //nolint:unused // for Consume, Deliveries and Get
	if t.Kind() != reflect.Interface || t.NumMethod() == 0 {
		return nil
	}
	for _, registered := range h.types.types {
		if registered.Implements(t) || reflect.PointerTo(registered).Implements(t) {
			return nil
		}
	}
	return badArgument("consumer", "its queue is stored, and no registered type implements %v; register each type that it takes with WithType", t)
}
