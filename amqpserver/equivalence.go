package amqpserver

import (
	"cmp"
	"fmt"
	"reflect"

	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/seam"
)

// A declaration of what exists must agree with it. What exists is compared by the
// arguments that would declare it, so it does not matter who did.

func (c *conn) sameQueue(have, want seam.Queue) error {
	if have.Owner != want.Owner {
		return c.locked(have.Name)
	}
	name := c.queueNamed(have.Name)
	haveArgs := amqpmap.QueueArgs(have)
	haveArgs["x-queue-type"] = amqpmap.QueueType(have)
	return cmp.Or(
		sameField(name, "durable", !have.Transient, !want.Transient),
		sameField(name, "auto_delete", have.AutoDelete, want.AutoDelete),
		sameArgs(name, haveArgs, want.Args, amqpmap.QueueArgNames(have)...),
	)
}

func (c *conn) sameExchange(have, want seam.Exchange) error {
	name := c.exchangeNamed(have.Name)
	return cmp.Or(
		sameField(name, "type", amqpmap.ExchangeType(have), amqpmap.ExchangeType(want)),
		sameField(name, "durable", !have.Transient, !want.Transient),
		sameField(name, "auto_delete", have.AutoDelete, want.AutoDelete),
		sameField(name, "internal", have.Internal, want.Internal),
		sameArgs(name, amqpmap.ExchangeArgs(have), want.Args, amqpmap.AlternateExchange),
	)
}

func sameField(r resource, field string, have, want any) error {
	if reflect.DeepEqual(have, want) {
		return nil
	}
	quoted := func(value any) string {
		if value == nil {
			return "none"
		}
		return "'" + term(value) + "'"
	}
	return inequivalent(r, field, quoted(have), quoted(want))
}

func sameArgs(r resource, haveArgs, wantArgs map[string]any, names ...string) error {
	for _, name := range names {
		have, inHave := haveArgs[name]
		want, inWant := wantArgs[name]
		if inHave != inWant {
			return inequivalent(r, name, describeArg(have, inHave), describeArg(want, inWant))
		}
		if err := sameField(r, name, widened(have), widened(want)); err != nil {
			return err
		}
	}
	return nil
}

func widened(value any) any {
	if n, ok := amqpmap.Int(value); ok {
		return n
	}
	return value
}

func describeArg(value any, given bool) string {
	if !given {
		return "none"
	}
	return fmt.Sprintf("the value '%s' of type '%s'", term(value), amqpmap.TypeName(value))
}

// term is a plain value as RabbitMQ's texts show it.
func term(value any) string {
	if value == nil {
		return "undefined"
	}
	return fmt.Sprint(value)
}

func inequivalent(r resource, field, have, want string) error {
	return preconditionFailed.because("inequivalent arg '%s' for %v: received %s but current is %s", field, r, want, have)
}
