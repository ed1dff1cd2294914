package amqpserver

import (
	"cmp"
	"context"
	"errors"
	"strconv"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/spec"
)

var bindingReplies = map[wire.ID]wire.ID{
	wire.QueueBind: wire.QueueBindOk, wire.QueueUnbind: wire.QueueUnbindOk,
	wire.ExchangeBind: wire.ExchangeBindOk, wire.ExchangeUnbind: wire.ExchangeUnbindOk,
}

// changeBinding binds or unbinds a queue or an exchange. Unbinding what is not
// there is no error.
func (ch *channel) changeBinding(m *wire.Method) error {
	c := ch.conn
	b, err := ch.bindingOf(m)
	if err == nil {
		err = c.permitBinding(b)
	}
	if err != nil {
		return err
	}
	missing := c.checkExchangeExists(b.Exchange)
	if b.ToExchange != "" {
		missing = cmp.Or(missing, c.checkExchangeExists(b.ToExchange))
	} else if q, ok := c.engine.Queue(b.Queue, false); !ok {
		missing = cmp.Or[error](missing, c.queueNamed(b.Queue).missing())
	} else if err := c.checkAccess(q.Queue); err != nil && missing == nil {
		return err
	}
	change := spec.Topology{Bindings: []spec.Binding{b}}
	if m.ID == wire.QueueUnbind || m.ID == wire.ExchangeUnbind {
		err = c.engine.Delete(context.Background(), change)
	} else if err = missing; err == nil {
		if err = c.engine.Declare(context.Background(), change); errors.Is(err, warren.ErrInvalid) {
			err = cmp.Or(c.invalidBinding(b), err)
		}
	}
	if err == nil && (m.ID == wire.QueueUnbind || !m.NoWait) { // queue.unbind has no such flag
		ch.reply(bindingReplies[m.ID])
	}
	return err
}

// invalidBinding puts the broker's refusal of b in RabbitMQ's words, if it has any.
func (c *conn) invalidBinding(b spec.Binding) error {
	x, _ := c.engine.Exchange(b.Exchange)
	if mode, ok := b.Args["x-match"]; ok && x.Kind == string(warren.Headers) {
		if _, isText := mode.(string); !isText {
			return preconditionFailed.because("Invalid x-match field type %s (value %s); expected longstr", amqpmap.TypeName(mode), erlangTerm(mode))
		}
		return preconditionFailed.because("Invalid x-match field value <<%q>>; expected all, any, all-with-x, or any-with-x", mode)
	}
	if x.Kind != string(warren.ConsistentHash) {
		return nil
	}
	if _, err := strconv.Atoi(b.Key); err != nil {
		return preconditionFailed.because("The binding key must be an integer: <<%q>>", b.Key)
	}
	return preconditionFailed.because("The binding key must be greater than 0")
}

func (ch *channel) bindingOf(m *wire.Method) (b spec.Binding, err error) {
	b = spec.Binding{Exchange: withoutLineBreaks(m.Exchange), Key: m.Key, Args: m.Args}
	if m.ID == wire.ExchangeBind || m.ID == wire.ExchangeUnbind {
		b.ToExchange = withoutLineBreaks(m.Destination)
		err = checkNotDefault(b.ToExchange)
	} else {
		b.Queue, err = ch.queueName(m.Queue)
		if m.Queue == "" && m.Key == "" {
			b.Key = b.Queue
		}
		b.Queue = withoutLineBreaks(b.Queue)
	}
	return b, cmp.Or(err, checkNotDefault(b.Exchange))
}
