package spec

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/warren/warren/internal/errs"
)

// QueueView is as much of a queue as Go code can say: the fields of warren.Queue.
type QueueView struct {
	Name                                string
	MessageTTL, Expires, DedupeFor      time.Duration
	DeadLetter                          Route
	MaxPriority                         uint8
	NewestFirst                         bool
	MaxLength                           int
	MaxBytes                            int64
	Overflow                            Overflow
	AutoDelete, Transient, LikeRabbitMQ bool
}

// Route has the fields of warren.Route.
type Route struct{ Exchange, Key string }

// Immediately is a MessageTTL of 0 in a QueueView, where zero is none.
const Immediately time.Duration = -1

func unlessZero[T comparable](v T) Optional[T] {
	var zero T
	return Optional[T]{Value: v, Set: v != zero}
}

// CheckRules refuses a bad value among those that an update can change.
func (v QueueView) CheckRules() error {
	if v.MessageTTL < Immediately {
		return errs.Invalid("MessageTTL", "%v is negative; for a TTL of 0 use Immediately", v.MessageTTL)
	}
	if v.Overflow < 0 || v.Overflow > Evict {
		return errs.Invalid("Overflow", "%d is not Refuse, Block or Evict", v.Overflow)
	}
	return cmp.Or(
		errs.NotNegative("Expires", v.Expires), errs.NotNegative("DedupeFor", v.DedupeFor),
		errs.NotNegative("MaxLength", v.MaxLength), errs.NotNegative("MaxBytes", v.MaxBytes),
		CheckText("DeadLetter.Exchange", v.DeadLetter.Exchange), CheckText("DeadLetter.Key", v.DeadLetter.Key),
	)
}

// Queue returns the queue that v declares.
func (v QueueView) Queue() Queue {
	rules := Rules{
		MessageTTL:         Optional[time.Duration]{Value: max(v.MessageTTL, 0), Set: v.MessageTTL != 0},
		Expires:            unlessZero(v.Expires),
		DedupeFor:          unlessZero(v.DedupeFor),
		DeadLetterExchange: Optional[string]{Value: v.DeadLetter.Exchange, Set: v.DeadLetter != Route{}},
		DeadLetterKey:      unlessZero(v.DeadLetter.Key),
		MaxLength:          unlessZero(int64(v.MaxLength)),
		MaxBytes:           unlessZero(v.MaxBytes),
		Overflow:           v.Overflow,
	}
	return Queue{
		Name: v.Name, Rules: rules, MaxPriority: v.MaxPriority, NewestFirst: v.NewestFirst,
		AutoDelete: v.AutoDelete, Transient: v.Transient, LikeRabbitMQ: v.LikeRabbitMQ,
	}
}

// View shows q with its policy.
func (q Queue) View() QueueView {
	r := q.Effective()
	v := QueueView{
		Name: q.Name, MessageTTL: r.MessageTTL.Value, Expires: r.Expires.Value, DedupeFor: r.DedupeFor.Value,
		DeadLetter:  Route{r.DeadLetterExchange.Value, r.DeadLetterKey.Value},
		MaxPriority: q.MaxPriority, NewestFirst: q.NewestFirst,
		MaxLength: int(r.MaxLength.Value), MaxBytes: r.MaxBytes.Value,
		AutoDelete: q.AutoDelete, Transient: q.Transient || q.Owner != 0, LikeRabbitMQ: q.LikeRabbitMQ,
	}
	if r.MessageTTL.Set && v.MessageTTL == 0 {
		v.MessageTTL = Immediately
	}
	if r.Overflow == RefuseAndDeadLetter {
		v.Overflow = Refuse
	} else if q.Rules.Overflow != 0 || q.Policy.Overflow != 0 {
		v.Overflow = r.Overflow
	}
	return v
}

// Updated returns q with the rules of v, or a conflict if v differs in more. A view
// cannot say all that AMQP can, nor which values are a policy's, so a field that is
// as q's own view has it stays as it was declared.
func (q Queue) Updated(v QueueView) (Queue, error) {
	shown, was, want := q.View(), q.Effective(), v.Queue()
	rules := &q.Rules
	rules.DedupeFor = want.Rules.DedupeFor
	if v.MessageTTL != shown.MessageTTL {
		rules.MessageTTL = want.Rules.MessageTTL
	}
	if v.Expires != shown.Expires {
		rules.Expires = want.Rules.Expires
	}
	if v.MaxLength != shown.MaxLength {
		rules.MaxLength = want.Rules.MaxLength
	}
	if v.MaxBytes != shown.MaxBytes {
		rules.MaxBytes = want.Rules.MaxBytes
	}
	if v.DeadLetter.Exchange != shown.DeadLetter.Exchange || (v.DeadLetter == Route{}) != (shown.DeadLetter == Route{}) {
		rules.DeadLetterExchange = want.Rules.DeadLetterExchange
	}
	if v.DeadLetter.Key != shown.DeadLetter.Key {
		rules.DeadLetterKey = want.Rules.DeadLetterKey
	}
	// RabbitMQ's default is to drop, which is not what leaving Overflow out asks for.
	leftOut := v.Overflow == 0 && q.FromAMQP()
	wouldDrop := shown.Overflow == 0 && !was.Limited() && rules.Limited() && v.DeadLetter == Route{}
	switch {
	case !leftOut && v.Overflow != shown.Overflow:
		rules.Overflow = v.Overflow
	case leftOut && wouldDrop && !v.LikeRabbitMQ:
		rules.Overflow = Refuse
	}
	want.Rules = q.Rules
	return q, q.Conflict(want)
}

// Applied is Updated for all that can change. What cannot is left as a conflict with v.
func (q Queue) Applied(v QueueView) Queue {
	if !q.Quorum && q.Owner == 0 {
		q.MaxPriority, q.NewestFirst, q.AutoDelete, q.Transient = v.MaxPriority, v.NewestFirst, v.AutoDelete, v.Transient
		q.LikeRabbitMQ = v.LikeRabbitMQ || q.LikeRabbitMQ && q.FromAMQP()
	}
	q, _ = q.Updated(v)
	return q
}

// Conflict is nil if want is q as it was declared, or as its view shows it.
func (q Queue) Conflict(want Queue) error {
	declared := q
	declared.Policy, want.Policy = Rules{}, Rules{}
	asUpdateLeavesIt := q.FromAMQP() && !want.FromAMQP() && want.Rules.Overflow == 0 && q.Effective().Overflow != Evict
	if asUpdateLeavesIt || declared.Effective().Overflow == want.Effective().Overflow {
		want.Rules.Overflow = q.Rules.Overflow
	}
	// Go code may share a queue that an AMQP client or a definitions file made.
	want.LikeRabbitMQ = want.LikeRabbitMQ || q.LikeRabbitMQ && q.FromAMQP()
	if err := difference(declared.View(), want.View()); err != nil && q.View() != want.View() {
		return errs.Queue(q.Name, err)
	}
	// A view cannot say these, so only asking for them is a conflict.
	type features struct{ Quorum, SingleActive bool }
	granted := features{q.Quorum && want.Quorum, q.SingleActive && want.SingleActive}
	if err := difference(granted, features{want.Quorum, want.SingleActive}); err != nil {
		return errs.Queue(q.Name, err)
	}
	return nil
}

// AlternateInForce is the declared alternate exchange, or else the policy's.
func (x Exchange) AlternateInForce() string { return cmp.Or(x.Alternate, x.PolicyAlternate) }

// Applied returns x changed to want. A built-in exchange cannot change.
func (x Exchange) Applied(want Exchange) Exchange {
	switch {
	case IsBuiltIn(x.Name) || x.Conflict(want) == nil:
	case x.Kind != want.Kind:
		want.PolicyAlternate = x.PolicyAlternate
		return want
	default:
		x.Alternate, x.Internal, x.AutoDelete, x.Transient = want.Alternate, want.Internal, want.AutoDelete, want.Transient
	}
	return x
}

// Conflict is nil if want is x as it was declared, or with its policy.
func (x Exchange) Conflict(want Exchange) error {
	type view struct {
		Kind, Alternate                 string
		Internal, AutoDelete, Transient bool
	}
	viewOf := func(x Exchange) view { return view{x.Kind, x.Alternate, x.Internal, x.AutoDelete, x.Transient} }
	withPolicy := viewOf(x)
	withPolicy.Alternate = x.AlternateInForce()
	if err := difference(viewOf(x), viewOf(want)); err != nil && withPolicy != viewOf(want) {
		return errs.Exchange(x.Name, err)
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
	if slices.Contains([]string{"MessageTTL", "Expires", "DedupeFor", "DeadLetter", "MaxLength", "MaxBytes", "Overflow"}, field) {
		advice = "use the same value, or change it with Broker.Update or Broker.Apply, which keep the messages"
	} else if !slices.Contains([]string{"Transient", "Quorum", "SingleActive"}, field) {
		advice = "use the same value, or change it with Broker.Apply, which keeps the messages"
	}
	return fmt.Errorf("%w: %s is %s, not %s; %s", errs.ErrConflict, field, show(a.Field(i)), show(b.Field(i)), advice)
}
