package management

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"time"
	"unicode/utf8"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/defs"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/node"
)

// A get takes no more once it has this many messages, or this many bytes of them.
const (
	maxGetCount = 100_000
	maxGetBytes = 64 << 20
)

type textProperty struct {
	flag  wire.Property
	value *string
}

func textProperties(p *wire.Properties) map[string]textProperty {
	return map[string]textProperty{
		"content_type": {wire.ContentType, &p.ContentType}, "content_encoding": {wire.ContentEncoding, &p.ContentEncoding},
		"correlation_id": {wire.CorrelationID, &p.CorrelationID}, "reply_to": {wire.ReplyTo, &p.ReplyTo},
		"expiration": {wire.Expiration, &p.Expiration}, "message_id": {wire.MessageID, &p.MessageID}, "type": {wire.Type, &p.Type},
		"user_id": {wire.UserID, &p.UserID}, "app_id": {wire.AppID, &p.AppID}, "cluster_id": {wire.ClusterID, &p.ClusterID},
	}
}

// readProperties ignores names that it does not know, as RabbitMQ does.
func readProperties(given table) (p wire.Properties, err error) {
	for name, property := range textProperties(&p) {
		if value := given[name]; value != nil {
			text, isText := value.(string)
			if !isText {
				return p, badRequest(fmt.Sprintf("the property %s must be a string", name))
			}
			*property.value, p.Present, err = text, p.Present|property.flag, cmp.Or(err, checkShort(name, text))
		}
	}
	whole := func(name string, flag wire.Property, most int64) int64 {
		if given[name] == nil {
			return 0
		}
		n, bad := json.Number(fmt.Sprint(given[name])).Int64()
		if p.Present |= flag; bad != nil || n < 0 || n > most {
			err = cmp.Or[error](err, badRequest(fmt.Sprintf("the property %s must be a whole number from 0 to %d", name, most)))
		}
		return n
	}
	p.DeliveryMode = uint8(whole("delivery_mode", wire.DeliveryMode, math.MaxUint8))
	p.Priority = uint8(whole("priority", wire.Priority, math.MaxUint8))
	if seconds := whole("timestamp", wire.Timestamp, math.MaxInt64); p.Present&wire.Timestamp != 0 {
		p.Timestamp = time.Unix(seconds, 0)
	}
	if err != nil || given["headers"] == nil {
		return p, err
	}
	headers, isObject := given["headers"].(object)
	if list, isList := given["headers"].([]any); !isObject && (!isList || len(list) > 0) {
		return p, badRequest("the property headers must be an object")
	}
	headers, err = defs.Table("headers", headers)
	p.Headers, p.Present = amqpmap.Table(headers), p.Present|wire.Headers
	return p, err
}

func showProperties(p wire.Properties) any {
	shown := object{}
	add := func(name string, flag wire.Property, value any) {
		if p.Present&flag != 0 {
			shown[name] = showValue(value)
		}
	}
	for name, property := range textProperties(&p) {
		add(name, property.flag, *property.value)
	}
	add("delivery_mode", wire.DeliveryMode, p.DeliveryMode)
	add("priority", wire.Priority, p.Priority)
	add("timestamp", wire.Timestamp, p.Timestamp)
	add("headers", wire.Headers, p.Headers)
	if len(shown) == 0 {
		return []object{} // as RabbitMQ has it
	}
	return shown
}

func publish(r *request) (any, error) {
	h, x, err := r.exchange(notFound("exchange_not_found"))
	if err != nil {
		return nil, err
	}
	var body struct {
		Key        string `json:"routing_key"`
		Properties table
		Payload    string
		Encoding   string `json:"payload_encoding"`
	}
	limit := maxBodyBytes + 2*int64(min(engineOf(h).MaxMessageBytes(), math.MaxInt32))
	if err := r.decodeUpTo(limit, &body, "routing_key", "properties", "payload", "payload_encoding"); err != nil {
		return nil, err
	}
	payload := []byte(body.Payload)
	if body.Encoding == "base64" {
		if payload, err = base64.StdEncoding.DecodeString(body.Payload); err != nil {
			return nil, badRequest([]string{"not_base64", err.Error()})
		}
	} else if body.Encoding != "string" {
		return nil, badRequest([]string{"unsupported_encoding", body.Encoding})
	}
	properties, err := readProperties(body.Properties)
	if err = cmp.Or(err, checkShort("routing_key", body.Key)); err != nil {
		return nil, err
	}
	routed, err := r.server.Session(r.Context(), r.login, h).Publish(x.Name, body.Key, properties, payload)
	var refusal node.Refusal
	switch {
	case errors.As(err, &refusal):
		code, _ := refusal.Reply()
		return nil, badRequest(fmt.Sprint(code, " ", refusal))
	case errors.Is(err, warren.ErrFull):
		return nil, badRequest("rejected Unable to publish message. Check queue limits.")
	}
	return object{"routed": routed}, err
}

var ackModes = map[string]message.Verb{
	"ack_requeue_true": message.Requeue, "ack_requeue_false": message.Ack,
	"reject_requeue_true": message.Requeue, "reject_requeue_false": message.Reject,
}

func getMessages(r *request) (any, error) {
	h, q, err := r.queue(notFound("queue_not_found"))
	if err != nil {
		return nil, err
	}
	body := struct {
		AckMode, Encoding string
		Count, Truncate   number
	}{Truncate: -1}
	if err := r.decode(&body, "ackmode", "count", "encoding"); err != nil {
		return nil, err
	}
	verb, known := ackModes[body.AckMode]
	switch {
	case !known:
		return nil, badRequest("Invalid ackmode value: " + body.AckMode +
			". Valid values are: ack_requeue_true, ack_requeue_false, reject_requeue_true, reject_requeue_false")
	case body.Encoding != "auto" && body.Encoding != "base64":
		return nil, badRequest("Unsupported encoding. Please use auto or base64.")
	case body.Count == 0:
		return []object{}, nil
	case body.Count < 0: // RabbitMQ counts down, and never reaches zero
		body.Count = maxGetCount
	}
	got, size := []object{}, 0
	err = r.server.Session(r.Context(), r.login, h).Get(q.Name, verb, func(m node.Message) bool {
		payload := m.Body
		if body.Truncate >= 0 {
			payload = payload[:min(number(len(payload)), body.Truncate)]
		}
		shown := object{
			"exchange": m.Exchange, "routing_key": m.Key, "redelivered": m.Redelivered, "message_count": m.Left,
			"properties": showProperties(m.Properties), "payload_bytes": len(m.Body), "payload": string(payload), "payload_encoding": "string",
		}
		if body.Encoding == "base64" || !utf8.Valid(payload) {
			shown["payload"], shown["payload_encoding"] = base64.StdEncoding.EncodeToString(payload), "base64"
		}
		got, size = append(got, shown), size+len(payload)+len(m.Properties.Append(nil))
		return number(len(got)) < min(body.Count, maxGetCount) && size < maxGetBytes
	})
	var refusal node.Refusal
	if errors.As(err, &refusal) {
		if code, _ := refusal.Reply(); code == accessRefused {
			return nil, notAuthorised(refusal.Error())
		}
	}
	return got, err
}
