package model

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/warren/warren"
)

// compare requires the same topology, counts and waiting messages.
func (p *program) compare(t *rapid.T) {
	if p.model.open {
		return
	}
	var defs []warren.Definition
	stats := map[string]warren.QueueStats{}
	for _, q := range p.model.queues {
		if !q.gone {
			stats[q.Name] = q.stats()
		}
		if !q.gone && !isPrivate(q.Name) {
			defs = append(defs, q.Queue)
		}
	}
	counts := p.broker.Stats().Queues
	for name, s := range counts {
		require.Equal(t, s.Ready == 0, s.Oldest.IsZero(), "%s: %+v", name, s)
		s.Oldest = time.Time{}
		counts[name] = s
	}
	require.Equal(t, stats, counts)
	for _, x := range p.model.exchanges {
		defs = append(defs, x)
	}
	for _, b := range p.model.bindings {
		if !isPrivate(b.Queue) {
			defs = append(defs, b)
		}
	}
	require.Equal(t, sortedText(defs), sortedText(p.broker.Topology()))
	for _, name := range slices.Sorted(maps.Keys(stats)) {
		p.compareMessages(t, p.model.queue(name))
	}
}

func sortedText(defs []warren.Definition) (lines []string) {
	for _, def := range defs {
		lines = append(lines, fmt.Sprint(def))
	}
	slices.Sort(lines)
	return lines
}

func (p *program) compareMessages(t *rapid.T, q *queue) {
	peeked, err := p.broker.Peek(q.Name, math.MaxInt)
	if p.model.closed && p.path != "" && errors.Is(err, warren.ErrClosed) {
		return // some are only on disk
	}
	require.NoError(t, err)
	next := func(want []*message, ordered bool, text func(*message) string) {
		if len(want) == 0 {
			return
		}
		require.GreaterOrEqual(t, len(peeked), len(want), "Peek of %s", q.Name)
		var wanted, got []string
		for i, m := range want {
			body, _ := peeked[i].Body.([]byte)
			seen := observe(p.start, peeked[i], body)
			seen.due = (peeked[i].Due().Sub(p.start) + time.Millisecond - 1).Truncate(time.Millisecond) // deadlines round up
			wanted, got = append(wanted, text(m)), append(got, text(seen))
		}
		if peeked = peeked[len(want):]; !ordered {
			slices.Sort(wanted)
			slices.Sort(got)
		}
		require.Equal(t, wanted, got, "Peek of %s", q.Name)
	}
	live := filter(q.byUrgency(), func(m *message) bool { return m.expires > p.model.now })
	next(live, !slices.ContainsFunc(live, q.isBehind), (*message).describe)
	next(q.byDue(), false, func(m *message) string { return fmt.Sprint(m.describe(), " due ", m.due) })
	next(q.in(parked), false, func(m *message) string { return fmt.Sprint(m.body, m.history()) })
	require.Empty(t, peeked, "Peek of %s", q.Name)
}

// observe returns what a message shows, in the model's form.
func observe[T any](start time.Time, m warren.Message[T], body []byte) *message {
	colour, _ := m.Header("colour").(string)
	deaths := slices.Clone(m.Deaths())
	for i := range deaths {
		deaths[i].Time = time.Time{}.Add(deaths[i].Time.Sub(start))
	}
	return &message{
		body: string(body), exchange: m.Exchange(), key: m.Key(), id: m.ID(), group: m.Group(), colour: colour,
		priority: m.Properties().Priority, deaths: deaths, attempt: m.Attempt(),
	}
}

func (m *message) describe() string {
	return fmt.Sprintf("%s to %q/%q id=%s group=%s colour=%s priority=%d attempt=%d%s",
		m.body, m.exchange, m.key, m.id, m.group, m.colour, m.priority, m.attempt, m.history())
}

func (m *message) history() (text string) {
	for _, d := range m.deaths {
		if strings.Contains(d.Error, warren.ErrType.Error()) {
			d.Error = warren.ErrType.Error() // the rest is the codec's wording
		}
		text += fmt.Sprintf(" [%s in %s x%d at %v from %q/%q: %s]", d.Reason, d.Queue, d.Count, d.Time.Sub(time.Time{}), d.Exchange, d.Key, d.Error)
	}
	return text
}
