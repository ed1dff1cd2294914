package handler

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyTheLastCallIsRunning(t *testing.T) {
	r := new(Runner)
	r.watchdog.ticking.Store(true) // so that it sets no timer
	var calls []*Call
	for range 2*callsInBlock + 1 {
		calls = append(calls, r.NextCall())
		require.Same(t, calls[len(calls)-1], r.lastCall())
		for i, call := range calls {
			require.Same(t, r, call.runner())
			require.Equal(t, i == len(calls)-1, call.IsRunning())
		}
	}
	r.endCall()
	require.False(t, r.lastCall().IsRunning())
}
