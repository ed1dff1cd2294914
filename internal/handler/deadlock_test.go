package handler

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/logs"
)

type waitedRequest struct{ ended bool }

func (r *waitedRequest) HasEnded() bool { return r.ended }
func (*waitedRequest) Server() *Call    { return nil }

// callBetween is a running handler of one queue that waits for a reply from the
// one worker of another.
func callBetween(from, to string, request Request) *Wait {
	runner := &Runner{consumer: &Consumer{Source: logs.Source{Queue: from}}}
	runner.watchdog.ticking.Store(true) // so that it sets no timer
	call := runner.NextCall()
	takers := new(atomic.Int64)
	takers.Store(1)
	return &Wait{By: call, On: []Workforce{{Queue: to, Takers: takers}}, Request: request}
}

func TestWaitThatIsAboutToEndClosesNoCycle(t *testing.T) {
	for name, end := range map[string]func(*WaitGraph, *Wait, *waitedRequest){
		"answered":           func(_ *WaitGraph, _ *Wait, r *waitedRequest) { r.ended = true },
		"handler returned":   func(_ *WaitGraph, w *Wait, _ *waitedRequest) { w.By.runner().callNumber.Store(0) },
		"worker added":       func(_ *WaitGraph, w *Wait, _ *waitedRequest) { w.On[0].Takers.Add(1) },
		"taken off the list": func(g *WaitGraph, w *Wait, _ *waitedRequest) { g.End(w) },
	} {
		t.Run(name, func(t *testing.T) {
			var graph WaitGraph
			request := new(waitedRequest)
			there, back := callBetween("a", "b", request), callBetween("b", "a", new(waitedRequest))
			require.True(t, graph.Begin(there))
			require.False(t, graph.Begin(back))
			end(&graph, there, request)
			assert.True(t, graph.Begin(back))
		})
	}
}
