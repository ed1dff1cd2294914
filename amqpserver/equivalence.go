package amqpserver

import (
	"cmp"
	"fmt"
	"reflect"

	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/spec"
)

// Declaring a queue or an exchange again must repeat its settings. They are compared
// as AMQP arguments, so that it makes no difference if Go code declared it first.

func (c *conn) checkSameQueue(have, want spec.Queue) error {
	if have.Owner != want.Owner {
		return c.locked(have.Name)
	}
	name := c.queueNamed(have.Name)
	haveArgs := amqpmap.QueueArgs(have)
	haveArgs["x-queue-type"] = amqpmap.QueueType(have)
	return cmp.Or(
		checkSameField(name, "durable", !have.Transient, !want.Transient),
		checkSameField(name, "auto_delete", have.AutoDelete, want.AutoDelete),
		checkSameArgs(name, haveArgs, want.Args, amqpmap.QueueArgNames(have)...),
	)
}

func (c *conn) checkSameExchange(have, want spec.Exchange) error {
	name := c.exchangeNamed(have.Name)
	return cmp.Or(
		checkSameField(name, "type", amqpmap.ExchangeType(have), amqpmap.ExchangeType(want)),
		checkSameField(name, "durable", !have.Transient, !want.Transient),
		checkSameField(name, "auto_delete", have.AutoDelete, want.AutoDelete),
		checkSameField(name, "internal", have.Internal, want.Internal),
		checkSameArgs(name, amqpmap.ExchangeArgs(have), want.Args, amqpmap.AlternateExchange),
	)
}

func checkSameField(r resource, field string, have, want any) error {
	if reflect.DeepEqual(have, want) {
		return nil
	}
	quoted := func(value any) string {
		if value == nil {
			return "none"
		}
		return "'" + erlangTerm(value) + "'"
	}
	return inequivalent(r, field, quoted(have), quoted(want))
}

func checkSameArgs(r resource, haveArgs, wantArgs map[string]any, names ...string) error {
	for _, name := range names {
		have, inHave := haveArgs[name]
		want, inWant := wantArgs[name]
		if inHave != inWant {
			return inequivalent(r, name, describeArg(have, inHave), describeArg(want, inWant))
		}
		if err := checkSameField(r, name, widened(have), widened(want)); err != nil {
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
	return fmt.Sprintf("the value '%s' of type '%s'", erlangTerm(value), amqpmap.TypeName(value))
}

// erlangTerm prints a scalar as RabbitMQ's error texts do.
func erlangTerm(value any) string {
	if value == nil {
		return "undefined"
	}
	return fmt.Sprint(value)
}

func inequivalent(r resource, field, have, want string) error {
	return preconditionFailed.because("inequivalent arg '%s' for %v: received %s but current is %s", field, r, want, have)
}
