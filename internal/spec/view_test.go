package spec

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/errs"
)

func TestCheckRulesNamesTheField(t *testing.T) {
	assert.NoError(t, QueueView{}.CheckRules())
	assert.NoError(t, QueueView{MessageTTL: Immediately, Overflow: Evict, DeadLetter: Route{longest, longest}}.CheckRules())
	for _, c := range []struct {
		field string
		view  QueueView
	}{
		{"MessageTTL", QueueView{MessageTTL: -2}},
		{"Expires", QueueView{Expires: -1}},
		{"MaxLength", QueueView{MaxLength: -1}},
		{"MaxBytes", QueueView{MaxBytes: -1}},
		{"Overflow", QueueView{Overflow: -1}},
		{"Overflow", QueueView{Overflow: RefuseAndDeadLetter}},
		{"DeadLetter.Exchange", QueueView{DeadLetter: Route{Exchange: tooLong}}},
		{"DeadLetter.Key", QueueView{DeadLetter: Route{Key: tooLong}}},
	} {
		assertInvalid(t, c.view.CheckRules(), c.field)
	}
}

var everyRule = QueueView{
	MessageTTL: time.Second, Expires: time.Hour, DeadLetter: Route{"dlx", "dead"}, MaxLength: 3, MaxBytes: 4, Overflow: Block,
}

func TestViewShowsWhatWasDeclared(t *testing.T) {
	for _, v := range []QueueView{
		{}, everyRule, {MessageTTL: Immediately}, {DeadLetter: Route{Key: "dlq"}}, {DeadLetter: Route{Exchange: "dlx"}},
		{Name: "q", MaxPriority: 2, NewestFirst: true, AutoDelete: true, Transient: true, LikeRabbitMQ: true},
	} {
		assert.Equal(t, v, v.Queue().View())
	}
}

func TestUpdatedSetsAndClearsEveryRule(t *testing.T) {
	q, err := Queue{}.Updated(everyRule)
	require.NoError(t, err)
	assert.Equal(t, everyRule.Queue(), q)
	q, err = q.Updated(QueueView{})
	require.NoError(t, err)
	assert.Equal(t, Queue{}, q)

	_, err = q.Updated(QueueView{NewestFirst: true})
	assert.ErrorIs(t, err, errs.ErrConflict)
}

func TestUpdatedLeavesAPolicysRulesToThePolicy(t *testing.T) {
	q := Queue{Policy: everyRule.Queue().Rules}
	updated, err := q.Updated(q.View())
	require.NoError(t, err)
	assert.Equal(t, q, updated)
}
