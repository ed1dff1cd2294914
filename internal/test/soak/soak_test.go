//go:build linux

package main

import (
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestShortSoak(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "warren")
	out, err := exec.Command("go", "build", "-buildvcs=false", "-o", binary, "../../../cmd/warren").CombinedOutput()
	require.NoError(t, err, "%s", out)

	for name, command := range map[string][]string{"memory": {binary}, "disk": {binary, "-data", binary + ".db"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, err := run(t.Context(), config{command: command, connections: 50, rate: 500, duration: 3 * time.Second, visit: time.Second})
			require.NoError(t, err)
			assert.NoError(t, r.verdict(), "%v", r)
		})
	}
}

func TestVerdictNoticesEachFailure(t *testing.T) {
	tenMinutes := func(growth int) (during []sample) {
		for i := range 600 {
			during = append(during, sample{at: time.Duration(i) * time.Second, memory: 100<<20 + i*growth})
		}
		return during
	}
	sound := counts{confirmed: 1}
	assert.NoError(t, report{counts: sound, during: tenMinutes(0)}.verdict())
	assert.ErrorContains(t, report{counts: sound, during: tenMinutes(64 << 10)}.verdict(), "memory grew")
	assert.ErrorContains(t, report{counts: sound, after: sample{files: 1}}.verdict(), "stayed open")
	assert.ErrorContains(t, report{}.verdict(), "no message")

	var l ledger
	lost, early, late := l.issue(), l.issue(), l.issue()
	l.mark(early, handled)
	for _, n := range []uint64{lost, early, late} {
		l.mark(n, confirmed)
	}
	l.mark(late, handled)
	assert.EqualError(t, report{counts: l.total()}.verdict(), "1 confirmed messages were lost")

	l.arrived(amqp.Delivery{Body: bodyOf(late)})
	l.arrived(amqp.Delivery{Body: bodyOf(late), Redelivered: true})
	require.NoError(t, l.err())
	l.arrived(amqp.Delivery{Body: bodyOf(late)})
	l.arrived(amqp.Delivery{Body: bodyOf(late)[:8]})
	assert.ErrorContains(t, l.err(), "arrived twice")
	assert.ErrorContains(t, l.err(), "nobody published")
}
