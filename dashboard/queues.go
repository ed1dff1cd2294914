package dashboard

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/warren/warren"
)

type queuesView struct {
	*snapshot
	Filter, Exchange, Sort string
	Columns                []column
	Rows                   []queueRow
	pager
}

type column struct{ Name, Title, Link, Order string }

type queueRow struct {
	Name string
	warren.QueueStats
	Died              uint64
	Parked            int
	Waited            *moment // since when the oldest has been ready
	Paused, Graveyard bool
	Plot              plot
}

// queueColumns are in the table's order. A column of numbers sorts with the greatest first.
var queueColumns = []struct {
	name, title string
	value       func(*snapshot, *node) float64
}{
	{"name", "Queue", nil},
	{"ready", "Ready", func(_ *snapshot, q *node) float64 { return float64(q.stats.Ready) }},
	{"oldest", "Oldest", func(s *snapshot, q *node) float64 { return ageInSeconds(q.stats.Oldest, s.taken) }},
	{"delayed", "Delayed", func(_ *snapshot, q *node) float64 { return float64(q.stats.Delayed) }},
	{"inflight", "In flight", func(_ *snapshot, q *node) float64 { return float64(q.stats.InFlight) }},
	{"dead", "Dead", func(_ *snapshot, q *node) float64 { return float64(q.died()) }},
	{"consumers", "Consumers", func(_ *snapshot, q *node) float64 { return float64(q.stats.Consumers) }},
	{"rate", "Rate", func(s *snapshot, q *node) float64 { return float64(s.history.latest(q.name).In) }},
}

func ageInSeconds(t, now time.Time) float64 {
	if t.IsZero() {
		return math.Inf(-1)
	}
	return now.Sub(t).Seconds()
}

func (h *handler) queuesPage(r request) (page, error) {
	query, s := r.query, h.watcher.snapshot()
	v := queuesView{snapshot: s, Filter: query.Get("filter"), Exchange: exchangeIn(query), Sort: cmp.Or(query.Get("sort"), "name")}
	queues := matching(s.queuesBoundTo(v.Exchange), v.Filter)
	fields := func(sort string) []string {
		return []string{"filter", unspell(v.Filter), "exchange", v.Exchange, "sort", sort}
	}
	v.pager = pagerIn(query, len(queues), "queues", fields(v.Sort)...)
	for _, c := range queueColumns {
		order := "none"
		if c.name == v.Sort {
			if order = "ascending"; c.value != nil {
				order, queues = "descending", firstBy(queues, v.Last, func(a, b *node) int { return cmp.Compare(c.value(s, b), c.value(s, a)) })
			}
		}
		v.Columns = append(v.Columns, column{c.name, c.title, link("queues", fields(c.name)...), order})
	}
	for _, q := range share(queues, v.pager) {
		v.Rows = append(v.Rows, h.rowFor(s, q))
	}
	return page{template: "queues", live: true, Title: "Queues", Tab: "queues", Content: v}, nil
}

// queuesBoundTo returns a new slice, by name. Every queue is bound to the default exchange.
func (g *graph) queuesBoundTo(exchange string) (queues []*node) {
	if exchange == "" {
		return slices.Clone(g.queues)
	}
	if x := g.find(exchangeID(exchange)); x != nil {
		for _, e := range x.out {
			if e.to.isQueue {
				queues = append(queues, e.to)
			}
		}
	}
	return queues
}

func (h *handler) rowFor(s *snapshot, q *node) queueRow {
	state, _ := h.engine.Queue(q.name, false)
	row := queueRow{
		Name: q.name, QueueStats: q.stats, Died: q.died(), Parked: q.parked,
		Paused: state.Paused, Graveyard: q.keepsDeadLetters(), Plot: s.history.plot(q.name),
	}
	if !q.stats.Oldest.IsZero() {
		oldest := momentOf(q.stats.Oldest, h.engine.Now())
		row.Waited = &oldest
	}
	return row
}
