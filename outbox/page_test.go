package outbox

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/message"
)

// scriptedBus takes each message, and confirms it with the next of its results.
type scriptedBus struct {
	bridge.Outlet
	results []error
}

func (b *scriptedBus) Pipeline(context.Context) bridge.Pipeline { return b }
func (b *scriptedBus) LogRepeated(string, ...any)               {}

func (b *scriptedBus) Send(context.Context, *message.Publishing) (bridge.Commit, error) {
	c := confirm{b.results[0]}
	b.results = b.results[1:]
	return c, nil
}

type confirm struct{ err error }

func (c confirm) Err() error { return c.err }

func (confirm) Done() <-chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}

func threeRows() []*row {
	state := rowState{envelope: `{"version":1,"key":"jobs"}`}
	return []*row{{id: 1, was: state, now: state}, {id: 2, was: state, now: state}, {id: 3, was: state, now: state}}
}

func TestNothingOvertakesAFailedCommit(t *testing.T) {
	failed, rows := errors.New("the store failed"), threeRows()
	assert.ErrorIs(t, newPage(rows).send(t.Context(), nil, &scriptedBus{results: []error{nil, failed, nil}}), failed)
	assert.Equal(t, []bool{true, false, false}, []bool{rows[0].published, rows[1].published, rows[2].published})
	assert.Equal(t, rows[1].was, rows[1].now)
}

func TestLateRefusalHoldsOnlyItsRow(t *testing.T) {
	refusal, rows := &bridge.Refusal{Cause: errors.New("returned")}, threeRows()
	assert.NoError(t, newPage(rows).send(t.Context(), nil, &scriptedBus{results: []error{nil, refusal, nil}}))
	assert.Equal(t, []bool{true, false, true}, []bool{rows[0].published, rows[1].published, rows[2].published})
	assert.Equal(t, rowState{2, rows[1].was.envelope, "returned"}, rows[1].now)
}
