package warren

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/warren/warren/internal/seam"
)

// This file checks the public definitions, and converts between them and the
// seam's, which can say more.

func topologyOf(defs []Definition, nameOnly bool) (t seam.Topology, err error) {
	for i, def := range defs {
		if v := reflect.ValueOf(def); def == nil || v.Kind() == reflect.Pointer && v.IsNil() {
			return t, badArgument("definition", "number %d is nil", i+1)
		}
		if err := def.addTo(&t, nameOnly); err != nil {
			return t, err
		}
	}
	return t, nil
}

func (x Exchange) addTo(t *seam.Topology, nameOnly bool) error {
	spec := seam.Exchange{
		Name: x.Name, Kind: string(cmp.Or(x.Kind, Direct)), Alternate: x.Alternate,
		Internal: x.Internal, AutoDelete: x.AutoDelete, Transient: x.Transient,
	}
	var err error
	if _, builtIn := builtInExchanges[x.Name]; nameOnly || !builtIn || x.Name == "" {
		err = checkName(x.Name)
	}
	if err == nil && !nameOnly {
		err = cmp.Or(checkKind(spec.Kind), checkText("Alternate", x.Alternate))
	}
	if err != nil {
		return exchangeError(x.Name, err)
	}
	t.Exchanges = append(t.Exchanges, spec)
	return nil
}

func (q Queue) addTo(t *seam.Topology, nameOnly bool) error {
	if !nameOnly {
		if err := cmp.Or(checkName(q.Name), q.checkRules()); err != nil {
			return queueError(q.Name, err)
		}
	}
	t.Queues = append(t.Queues, q.spec())
	return nil
}

func (q Queue) checkRules() error {
	if q.MessageTTL < Immediately {
		return invalid("MessageTTL", "%v is negative; for a TTL of 0 use Immediately", q.MessageTTL)
	}
	if q.Overflow < 0 || q.Overflow > Evict {
		return invalid("Overflow", "%d is not Refuse, Block or Evict", q.Overflow)
	}
	return cmp.Or(
		notNegative("Expires", q.Expires), notNegative("MaxLength", q.MaxLength), notNegative("MaxBytes", q.MaxBytes),
		checkText("DeadLetter.Exchange", q.DeadLetter.Exchange), checkText("DeadLetter.Key", q.DeadLetter.Key),
	)
}

func (b Binding) addTo(t *seam.Topology, _ bool) error {
	spec := seam.Binding(b)
	var err error
	if spec.Args, err = seam.CopyTable(b.Args); err != nil {
		return bindingError(spec, invalid("Args", "%v", err))
	}
	if err := checkEnds(spec); err != nil {
		return bindingError(spec, err)
	}
	t.Bindings = append(t.Bindings, spec)
	return nil
}

func checkEnds(b seam.Binding) error {
	switch {
	case b.Exchange == "":
		return invalid("Exchange", "the default exchange takes no bindings")
	case (b.Queue == "") == (b.ToExchange == ""):
		return invalid("Queue and ToExchange", "exactly one must be set")
	}
	return checkText("Key", b.Key)
}

func bindingError(b seam.Binding, cause error) error {
	return errorf("binding from %q to %q with key %.64q: %w", b.Exchange, cmp.Or(b.Queue, b.ToExchange), b.Key, cause)
}

func checkName(name string) error {
	switch {
	case name == "":
		return invalid("Name", "it is empty")
	case strings.HasPrefix(name, "amq."):
		return invalid("Name", `those that start with "amq." are reserved`)
	}
	return checkText("Name", name)
}

func checkText(field, text string) error {
	if len(text) > seam.MaxName {
		return invalid(field, "%d bytes, and the most is %d", len(text), seam.MaxName)
	}
	return nil
}

func notNegative[N ~int | ~int64](field string, n N) error {
	if n < 0 {
		return invalid(field, "%v is negative", n)
	}
	return nil
}

func unlessZero[T comparable](v T) seam.Optional[T] {
	var zero T
	return seam.Optional[T]{Value: v, Set: v != zero}
}

func (q Queue) spec() seam.Queue {
	rules := seam.Rules{
		MessageTTL:         unlessZero(q.MessageTTL),
		Expires:            unlessZero(q.Expires),
		DeadLetterExchange: seam.Optional[string]{Value: q.DeadLetter.Exchange, Set: q.DeadLetter != Route{}},
		DeadLetterKey:      unlessZero(q.DeadLetter.Key),
		MaxLength:          unlessZero(int64(q.MaxLength)),
		MaxBytes:           unlessZero(q.MaxBytes),
		Overflow:           seam.Overflow(q.Overflow),
	}
	rules.MessageTTL.Value = max(q.MessageTTL, 0)
	return seam.Queue{
		Name: q.Name, Rules: rules, MaxPriority: q.MaxPriority, NewestFirst: q.NewestFirst,
		AutoDelete: q.AutoDelete, Transient: q.Transient, LikeRabbitMQ: q.LikeRabbitMQ,
	}
}

// publicQueue is as much of spec, with its policy, as a Queue can say.
func publicQueue(spec seam.Queue) Queue {
	r := spec.Effective()
	q := Queue{
		Name: spec.Name, MessageTTL: r.MessageTTL.Value, Expires: r.Expires.Value,
		DeadLetter:  Route{r.DeadLetterExchange.Value, r.DeadLetterKey.Value},
		MaxPriority: spec.MaxPriority, NewestFirst: spec.NewestFirst,
		MaxLength: int(r.MaxLength.Value), MaxBytes: r.MaxBytes.Value,
		Overflow:   Overflow(cmp.Or(spec.Rules.Overflow, spec.Policy.Overflow)),
		AutoDelete: spec.AutoDelete, Transient: spec.Transient || spec.Owner != 0, LikeRabbitMQ: spec.LikeRabbitMQ,
	}
	if r.MessageTTL.Set && q.MessageTTL == 0 {
		q.MessageTTL = Immediately
	}
	if q.Overflow != 0 {
		q.Overflow = Overflow(r.Overflow)
	}
	if r.Overflow == seam.RefuseAndDeadLetter {
		q.Overflow = Refuse
	}
	return q
}

// rulesOver returns the rules that an Update to q leaves declared. A Queue cannot
// say all that AMQP can, nor which values are a policy's, so a field that is as
// Topology shows it stays as it was.
func (q Queue) rulesOver(have seam.Queue) seam.Rules {
	shown, rules, want := publicQueue(have), have.Rules, q.spec().Rules
	if q.MessageTTL != shown.MessageTTL {
		rules.MessageTTL = want.MessageTTL
	}
	if q.Expires != shown.Expires {
		rules.Expires = want.Expires
	}
	if q.MaxLength != shown.MaxLength {
		rules.MaxLength = want.MaxLength
	}
	if q.MaxBytes != shown.MaxBytes {
		rules.MaxBytes = want.MaxBytes
	}
	if q.DeadLetter != shown.DeadLetter {
		rules.DeadLetterExchange, rules.DeadLetterKey = want.DeadLetterExchange, want.DeadLetterKey
	}
	// RabbitMQ's default is to drop, which is not what a Queue with no Overflow asks for.
	switch was, fromAMQP := have.Effective(), have.Args != nil; {
	case q.Overflow != 0 || !fromAMQP:
		if q.Overflow != shown.Overflow {
			rules.Overflow = want.Overflow
		}
	case shown.Overflow == 0 && !q.LikeRabbitMQ && !was.MaxLength.Set && !was.MaxBytes.Set &&
		(rules.MaxLength.Set || rules.MaxBytes.Set) && q.DeadLetter == Route{}:
		rules.Overflow = seam.Refuse
	}
	return rules
}

func publicExchange(x seam.Exchange) Exchange {
	return Exchange{x.Name, Kind(x.Kind), cmp.Or(x.Alternate, x.PolicyAlternate), x.Internal, x.AutoDelete, x.Transient}
}

// queueConflict accepts the queue as it was declared, or as Topology shows it.
func queueConflict(have, want seam.Queue) error {
	declared := have
	declared.Policy, want.Policy = seam.Rules{}, seam.Rules{}
	leftOpen := want.Rules.Overflow == 0 && want.Args == nil && have.Args != nil && have.Effective().Overflow != seam.Evict // as Update leaves it
	if leftOpen || declared.Effective().Overflow == want.Effective().Overflow {
		want.Rules.Overflow = have.Rules.Overflow
	}
	// Go code may share a queue that an AMQP client or a definitions file made.
	want.LikeRabbitMQ = want.LikeRabbitMQ || have.LikeRabbitMQ && have.Args != nil
	err := difference(publicQueue(declared), publicQueue(want))
	if err != nil && publicQueue(have) != publicQueue(want) {
		return queueError(have.Name, err)
	}
	// A Queue cannot say these, so only asking for them is a conflict.
	type features struct{ Quorum, SingleActive bool }
	if err := difference(features{have.Quorum && want.Quorum, have.SingleActive && want.SingleActive}, features{want.Quorum, want.SingleActive}); err != nil {
		return queueError(have.Name, err)
	}
	return nil
}

func exchangeConflict(have, want seam.Exchange) error {
	declared := have
	declared.PolicyAlternate, want.PolicyAlternate = "", ""
	err := difference(publicExchange(declared), publicExchange(want))
	if err != nil && publicExchange(have) != publicExchange(want) {
		return exchangeError(have.Name, err)
	}
	return nil
}

// difference names the first field in which two structs differ.
func difference[S comparable](have, want S) error {
	if have == want {
		return nil
	}
	a, b, i := reflect.ValueOf(have), reflect.ValueOf(want), 0
	for a.Field(i).Equal(b.Field(i)) {
		i++
	}
	show := func(v reflect.Value) string {
		if v.Kind() == reflect.String {
			return fmt.Sprintf("%q", v)
		}
		return fmt.Sprintf("%+v", v)
	}
	field, advice := a.Type().Field(i).Name, "that cannot change, so use the same value or another name"
	if slices.Contains([]string{"MessageTTL", "Expires", "DeadLetter", "MaxLength", "MaxBytes", "Overflow"}, field) {
		advice = "use the same value, or change it with Broker.Update, which keeps the messages"
	}
	return fmt.Errorf("%w: %s is %s, not %s; %s", ErrConflict, field, show(a.Field(i)), show(b.Field(i)), advice)
}
