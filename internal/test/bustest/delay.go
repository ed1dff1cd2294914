package bustest

import (
	"errors"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

var delayTests = suite{
	"a delayed message is never early, and shows no trace of its wait": func(r *Rig) {
		q := r.Queue("q")
		x := r.Exchange(warren.Topic, "a.*", q)
		seen, _ := r.Consume(q, nil)
		for _, to := range []warren.Route{{Exchange: x, Key: "a.b"}, {Key: q}} {
			opts := []warren.PublishOption{{}, warren.Priority(2), warren.Priority(7)}
			if to.Exchange == "" || r.InProcess() {
				opts = append(opts, warren.Mandatory())
			}
			for _, opt := range opts {
				due := time.Now().Add(Moment)
				r.Send(to.Exchange, to.Key, "later", warren.At(due), warren.Header("mine", "kept"), opt)
				m := Await(r, seen)
				assert.False(r, time.Now().Before(due), "it came %v early", time.Until(due))
				assert.Equal(r, []any{to.Exchange, to.Key, 1}, []any{m.Exchange(), m.Key(), m.Attempt()})
				assert.WithinDuration(r, due, m.Due(), 10*time.Millisecond)
				assert.Empty(r, m.Deaths())
				headers := m.Properties().Headers
				delete(headers, "x-warren-type")
				assert.Equal(r, map[string]any{"mine": "kept"}, headers)
			}
		}
	},

	"Due is the wall clock's time at the publish, plus the delay": func(r *Rig) {
		q := r.Queue("q")
		before := time.Now().Round(0)
		r.Send("", q, "m", warren.Delay(Moment))
		after := time.Now().Round(0)
		const rounding = 2 * time.Millisecond
		assert.WithinRange(r, r.Receive(q).Due(), before.Add(Moment-rounding), after.Add(Moment+rounding))
	},

	"a short wait passes a long one": func(r *Rig) {
		q := r.Queue("q")
		x := r.Exchange(warren.Fanout, "", q)
		r.Send("", q, "long", warren.Delay(5*time.Minute))
		r.Send(x, "", "long", warren.Delay(5*time.Minute))
		r.Send("", q, "short", warren.Delay(Moment))
		r.Send("", q, "past", warren.At(time.Now().Add(-time.Hour)))
		assert.ElementsMatch(r, []string{"short", "past"}, []string{r.Receive(q).Body, r.Receive(q).Body})
		r.Empty(q)
	},

	"a delayed publish has the errors of any other": func(r *Rig) {
		x, later := r.Exchange(warren.Direct, ""), warren.Delay(Moment)
		unroutable := errors.ErrUnsupported // RabbitMQ routes it only when it is due
		if r.InProcess() {
			unroutable = warren.ErrUnroutable
		}
		assert.ErrorIs(r, warren.Publish(r.Ctx, r.Bus, x, "k", "", later, warren.Mandatory()), unroutable)
		assert.ErrorIs(r, warren.Publish(r.Ctx, r.Bus, r.Name("missing"), "", "", later), warren.ErrNotFound)
		assert.ErrorIs(r, warren.Publish(r.Ctx, r.Bus, "", r.Name("missing"), "", later), warren.ErrNotFound)
	},

	"delayed messages with no route hold up no others": func(r *Rig) {
		q := r.Queue("q")
		x := r.Exchange(warren.Direct, "bound", q)
		for range 100 {
			r.Send(x, "unbound", "", warren.Delay(Moment))
		}
		r.Send(x, "bound", "through", warren.Delay(Moment))
		assert.Equal(r, "through", r.Receive(q).Body)
	},

	"a delayed message keeps its priority": func(r *Rig) {
		q, clock := r.Name("q"), r.Queue("clock")
		r.Declare(warren.Queue{Name: q, MaxPriority: 9})
		r.Send("", q, "low", warren.Priority(1))
		r.Send("", q, "high", warren.Priority(8), warren.Delay(time.Millisecond))
		r.Send("", clock, "", warren.Priority(8), warren.Delay(5*Moment))
		r.Receive(clock)
		assert.Equal(r, "high", r.Receive(q).Body)
	},

	"a TTL counts from the end of the delay": func(r *Rig) {
		q, dead := r.Mortal(warren.Queue{})
		seen, c := r.Consume(q, nil)
		r.Send("", q, "in time", warren.Delay(2*time.Second), warren.TTL(1900*time.Millisecond))
		assert.Equal(r, "in time", Await(r, seen).Body)
		require.NoError(r, c.Stop(r.Ctx))

		r.Send("", q, "too late", warren.Delay(time.Millisecond), warren.TTL(time.Millisecond))
		time.Sleep(Moment)
		seen, _ = r.Consume(q, nil)
		m := r.Receive(dead)
		assert.Equal(r, "too late", m.Body)
		assertDeaths(r, m, warren.Death{Queue: q, Key: q, Reason: warren.Expired, Count: 1})
		assert.Empty(r, seen)
	},
}
