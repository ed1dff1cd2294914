package warrenotel

import (
	"maps"
	"slices"

	"github.com/warren/warren"
)

// headers carry a trace in a message.
type headers map[string]any

func textOf(value any) string {
	if raw, ok := value.([]byte); ok { // as some AMQP clients send text
		return string(raw)
	}
	text, _ := value.(string)
	return text
}

func (h headers) Get(key string) string { return textOf(h[key]) }
func (h headers) Set(key, value string) { h[key] = value }
func (h headers) Keys() []string        { return slices.Collect(maps.Keys(h)) }

// missingHeaders sets only the headers that a message does not have yet.
type missingHeaders struct{ headers }

func (h missingHeaders) Set(key, value string) {
	if _, has := h.headers[key]; !has {
		h.headers[key] = value
	}
}

// received reads a message's headers without a copy of them all.
type received struct{ message warren.Message[any] }

func (r received) Get(key string) string { return textOf(r.message.Header(key)) }
func (r received) Keys() []string        { return headers(r.message.Properties().Headers).Keys() }
func (received) Set(string, string)      {}
