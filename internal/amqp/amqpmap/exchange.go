package amqpmap

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/warren/warren/internal/spec"
)

// AlternateExchange names an exchange argument, and the policy key too.
const AlternateExchange = "alternate-exchange"

const (
	delayedType    = "x-delayed-message"
	hashType       = "x-consistent-hash"
	delayedTypeArg = "x-delayed-type"
	hashHeader     = "hash-header"
	hashProperty   = "hash-property"
)

var exchangeKinds = []string{"direct", "fanout", "topic", "headers", hashType}

// ErrExchangeType is an exchange type that warren does not have.
var ErrExchangeType = errors.New("unknown exchange type")

// Exchange returns the exchange that RabbitMQ makes of a declaration, with args
// kept. Its error is an [*ArgError] or [ErrExchangeType].
func Exchange(name, kind string, durable, autoDelete, internal bool, args map[string]any) (spec.Exchange, error) {
	x := spec.Exchange{Name: name, Kind: kind, Transient: !durable, AutoDelete: autoDelete, Internal: internal, Args: args}
	if x.Delayed = kind == delayedType; x.Delayed {
		if x.Kind, _ = args[delayedTypeArg].(string); !slices.Contains(exchangeKinds, x.Kind) {
			return x, &ArgError{delayedTypeArg, fmt.Sprintf("it must be one of %q", exchangeKinds), "invalid_exchange_type"}
		}
	}
	if !slices.Contains(exchangeKinds, x.Kind) {
		return x, fmt.Errorf("%w %.64q: use one of %q, or %q", ErrExchangeType, kind, exchangeKinds, delayedType)
	}
	var err error
	if x.Alternate, err = Alternate(args); err != nil || x.Kind != hashType {
		return x, err
	}
	if args == nil {
		x.Args = map[string]any{} // which tells it from one that Go code declared
	}
	x.HashHeader, _ = args[hashHeader].(string)
	x.HashProperty, _ = args[hashProperty].(string)
	if x.HashHeader != "" && x.HashProperty != "" {
		return x, &ArgError{hashProperty, "it cannot be used with " + hashHeader, "mutually_exclusive"}
	}
	return x, cmp.Or(
		check(shortText).apply(args, hashHeader),
		oneOf("unsupported_property", "correlation_id", "message_id", "timestamp").apply(args, hashProperty),
	)
}

// Alternate returns the alternate exchange in an exchange's arguments or a
// policy's definition. Its error is an [*ArgError].
func Alternate(table map[string]any) (string, error) {
	name, _ := table[AlternateExchange].(string)
	return name, check(shortText).apply(table, AlternateExchange)
}

// ExchangeType is the type that declares x.
func ExchangeType(x spec.Exchange) string {
	if x.Delayed {
		return delayedType
	}
	return x.Kind
}

// ExchangeArgs returns the arguments that declare x: those in x.Args, brought up
// to date with its fields. A policy's alternate exchange is left out.
func ExchangeArgs(x spec.Exchange) map[string]any {
	args := convertTable(x.Args)
	for name, value := range map[string]string{AlternateExchange: x.Alternate, hashHeader: x.HashHeader, hashProperty: x.HashProperty} {
		if value != "" {
			args[name] = value
		}
	}
	if x.Delayed {
		args[delayedTypeArg] = x.Kind
	}
	return args
}
