package amqpserver

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/node"
)

func checkNotDefault(exchange string) error {
	if exchange == "" {
		return accessRefused.because("operation not permitted on the default exchange")
	}
	return nil
}

func (ch *channel) declareExchange(m *wire.Method) error {
	c, name := ch.conn, withoutLineBreaks(m.Exchange)
	err := checkNotDefault(name)
	if m.Passive {
		err = cmp.Or(err, c.checkExchangeExists(name))
	} else if err == nil {
		err = c.ensureExchange(name, m)
	}
	if err == nil {
		ch.replyTo(m, &wire.Method{ID: wire.ExchangeDeclareOk})
	}
	return err
}

func (c *conn) checkExchangeExists(name string) error {
	if _, ok := c.engine.Exchange(name); !ok {
		return c.exchangeNamed(name).missing()
	}
	return nil
}

func (c *conn) ensureExchange(name string, m *wire.Method) (err error) {
	want, invalid := amqpmap.Exchange(name, m.Type, m.Durable, m.AutoDelete, m.Internal, m.Args)
	if errors.Is(invalid, amqpmap.ErrExchangeType) {
		return preconditionFailed.because("unknown exchange type '%s'", m.Type)
	}
	named := c.exchangeNamed(name)
	if err := c.permit(node.Configure, named); err != nil {
		return err
	}
	have, found := c.engine.Exchange(name)
	if !found {
		if invalid != nil {
			invalid = preconditionFailed.because("invalid arg for %v: %v", named, invalid)
		}
		if err := cmp.Or(
			checkNotReserved(named), checkNamesExchange(named, m.Args, amqpmap.AlternateExchange),
			c.permitRoute(named, m.Args[amqpmap.AlternateExchange]), invalid,
		); err != nil {
			return err
		}
		if have, err = c.engine.EnsureExchange(context.Background(), want); err != nil {
			return err
		}
	}
	return c.checkSameExchange(have, want)
}

// checkNamesExchange checks the type of an argument that, if given, names an exchange.
func checkNamesExchange(r resource, args map[string]any, arg string) error {
	value, given := args[arg]
	if _, isText := value.(string); given && !isText {
		return preconditionFailed.because("invalid type '%s' for arg '%s' in %v", amqpmap.TypeName(value), arg, r)
	}
	return nil
}

func (ch *channel) deleteExchange(m *wire.Method) error {
	c, name := ch.conn, withoutLineBreaks(m.Exchange)
	if err := checkNotDefault(name); err != nil {
		return err
	}
	if strings.HasPrefix(name, "amq.") {
		return accessRefused.because("deletion of system %v not allowed", c.exchangeNamed(name))
	}
	if err := c.permit(node.Configure, c.exchangeNamed(name)); err != nil {
		return err
	}
	err := c.engine.DeleteExchange(context.Background(), name, m.IfUnused)
	if errors.Is(err, errs.ErrInUse) {
		return preconditionFailed.because("%v in use", c.exchangeNamed(name))
	}
	if err == nil {
		ch.replyTo(m, &wire.Method{ID: wire.ExchangeDeleteOk})
	}
	return err
}
