package amqpmap

import (
	"fmt"
	"time"

	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

// Headers that stand for fields of an envelope or a message.
const (
	HeaderGroup         = "x-warren-group"
	HeaderDeadline      = "x-warren-deadline" // Unix milliseconds
	HeaderCC            = "CC"
	HeaderBCC           = "BCC"
	HeaderDeath         = "x-death"
	HeaderDelay         = "x-delay"          // milliseconds, for an x-delayed-message exchange
	HeaderDeliveryCount = "x-delivery-count" // on a quorum queue's redeliveries
)

// Headers returns a new table of the headers that env has on the wire, or nil
// if it has none: its own in AMQP's types, its group, deadline and deaths.
func Headers(env *message.Envelope) map[string]any {
	d := env.Read()
	if len(env.Headers)+len(d.Deaths)+len(env.Group) == 0 && d.Deadline.IsZero() {
		return nil
	}
	headers := make(map[string]any, len(env.Headers))
	for _, h := range env.Headers {
		headers[h.Name] = Value(h.Value)
	}
	if env.Group != "" {
		headers[HeaderGroup] = env.Group
	}
	if !d.Deadline.IsZero() {
		headers[HeaderDeadline] = d.Deadline.Add(time.Millisecond - 1).UnixMilli()
	}
	PutDeaths(headers, d.Deaths)
	if d.LastExchange.Set {
		headers[lastDeath+"exchange"] = d.LastExchange.Value
	}
	return headers
}

// SetHeaders gives headers from the wire to env, which must have Details of its
// own, and changes the map. The group, the deadline and BCC move to their fields;
// CC is copied to its field and stays. Deaths stay too, since RabbitMQ 4 does
// not believe a publisher's: a consumer calls [TakeDeaths] first. Its error is
// an [*ArgError].
func SetHeaders(env *message.Envelope, headers map[string]any) (err error) {
	d := env.Details
	if d.CC, err = routingKeys(headers, HeaderCC); err != nil {
		return err
	}
	if d.BCC, err = routingKeys(headers, HeaderBCC); err != nil {
		return err
	}
	delete(headers, HeaderBCC)
	if group, _ := headers[HeaderGroup].(string); group != "" && len(group) <= spec.MaxName {
		env.Group = group
		delete(headers, HeaderGroup)
	}
	if ms, ok := headers[HeaderDeadline].(int64); ok {
		d.Deadline = time.UnixMilli(ms)
		delete(headers, HeaderDeadline)
	}
	env.Headers = message.HeadersOf(headers)
	return nil
}

func routingKeys(headers map[string]any, name string) ([]string, error) {
	value, given := headers[name]
	list, ok := value.([]any)
	if given && !ok {
		err := wrongType(value, "an array")
		err.Name, err.Term = name, fmt.Sprintf("{unacceptable_type_in_header,%q,%s}", name, TypeName(value))
		return nil, err
	}
	return texts(list), nil
}

// texts skips what is not a string, as RabbitMQ does.
func texts(list []any) (found []string) {
	for _, item := range list {
		if s, ok := item.(string); ok {
			found = append(found, s)
		}
	}
	return found
}
