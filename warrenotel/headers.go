package warrenotel

import (
	"maps"
	"slices"
)

// headers carry a trace in a message.
type headers map[string]any

func (h headers) Get(key string) string {
	if raw, ok := h[key].([]byte); ok { // as some AMQP clients send text
		return string(raw)
	}
	text, _ := h[key].(string)
	return text
}

func (h headers) Set(key, value string) { h[key] = value }
func (h headers) Keys() []string        { return slices.Collect(maps.Keys(h)) }

// missingHeaders sets only the headers that a message does not have yet.
type missingHeaders struct{ headers }

func (h missingHeaders) Set(key, value string) {
	if _, has := h.headers[key]; !has {
		h.headers[key] = value
	}
}
