package spec

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestEffectiveTakesTheSmallerNumber(t *testing.T) {
	var none Optional[int64]
	some := Some[int64]
	rules := func(n Optional[int64]) Rules {
		d := Optional[time.Duration]{time.Duration(n.Value), n.Set}
		return Rules{MessageTTL: d, Expires: d, MaxLength: n, MaxBytes: n, DeliveryLimit: n, Overflow: Block}
	}
	for _, c := range []struct{ a, b, want Optional[int64] }{
		{none, none, none},
		{some(5), none, some(5)},
		{some(5), some(7), some(5)},
		{some(0), some(7), some(0)},
		{some(0), none, some(0)},
		{some(-1), some(7), some(7)},
		{some(-1), some(0), some(0)},
		{some(-1), none, some(-1)},
	} {
		assert.Equal(t, rules(c.want), (&Queue{Rules: rules(c.a), Policy: rules(c.b)}).Effective())
		assert.Equal(t, rules(c.want), (&Queue{Rules: rules(c.b), Policy: rules(c.a)}).Effective())
	}
}

func TestEffectivePrefersTheDeclaredRoute(t *testing.T) {
	q := Queue{
		Rules:  Rules{DeadLetterExchange: Some(""), Overflow: Refuse},
		Policy: Rules{DeadLetterExchange: Some("dlx"), DeadLetterKey: Some("dead"), Overflow: Evict},
	}
	assert.Equal(t, Rules{DeadLetterExchange: Some(""), DeadLetterKey: Some("dead"), Overflow: Refuse}, q.Effective())
}

func TestEffectiveDefaults(t *testing.T) {
	route, unlimited := Some("dlx"), Some[int64](-1)
	for _, c := range []struct {
		queue Queue
		want  Rules
	}{
		{Queue{}, Rules{Overflow: Refuse}},
		{Queue{LikeRabbitMQ: true}, Rules{Overflow: Evict}},
		{Queue{Policy: Rules{DeadLetterExchange: route}}, Rules{DeadLetterExchange: route, Overflow: Evict}},
		{Queue{LikeRabbitMQ: true, Policy: Rules{Overflow: Refuse}}, Rules{Overflow: Refuse}},
		{Queue{Quorum: true}, Rules{DeliveryLimit: Some[int64](20), Overflow: Refuse}},
		{Queue{Quorum: true, Policy: Rules{DeliveryLimit: unlimited}}, Rules{DeliveryLimit: unlimited, Overflow: Refuse}},
		{Queue{Policy: Rules{DeadLetterKey: Some("no exchange")}}, Rules{Overflow: Refuse}},
	} {
		assert.Equal(t, c.want, c.queue.Effective(), "%+v", c.queue)
	}
}

func TestEffectiveOverflowOfAQuorumQueue(t *testing.T) {
	for _, c := range []struct{ own, policy, want Overflow }{
		{Refuse, 0, Refuse}, {Evict, Refuse, Refuse}, {Refuse, Evict, Evict}, {RefuseAndDeadLetter, 0, Evict},
	} {
		q := Queue{Quorum: true, Rules: Rules{Overflow: c.own}, Policy: Rules{Overflow: c.policy}}
		assert.Equal(t, c.want, q.Effective().Overflow, "%+v", c)
	}
}

func TestEffectivePrefersWhatIsDeclaredWhereNothingIsSmaller(t *testing.T) {
	own := Rules{DeadLetterExchange: Some("own"), DeadLetterKey: Some("own"), Overflow: Block}
	policy := Rules{DeadLetterExchange: Some("policy"), DeadLetterKey: Some("policy"), Overflow: Evict}
	assert.Equal(t, own, Queue{Rules: own, Policy: policy}.Effective())
	assert.Equal(t, "own", Exchange{Alternate: "own", PolicyAlternate: "policy"}.AlternateInForce())
	assert.Equal(t, "policy", Exchange{PolicyAlternate: "policy"}.AlternateInForce())
}

func TestNoPolicyAppliesToTheDelayQueue(t *testing.T) {
	assert.Equal(t, Queue{}.Effective(), Queue{Name: DelayQueue, Policy: everyRule.Queue().Rules}.Effective())
}
