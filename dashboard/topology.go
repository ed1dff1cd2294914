package dashboard

import (
	"cmp"
	"slices"
	"strings"

	"github.com/warren/warren"
)

type topologyView struct {
	*snapshot
	Filter                   string
	Focused                  bool // on Exchange
	Exchange                 string
	Picture                  *picture
	Drawn, Total             int
	Ready, Delayed, InFlight int
	DeadLetters              int
	Queues, Consumers        int
	Plot                     plot
	Leads                    []lead
	MoreLeads                int
	Schedules                schedulesView
	Bindings                 bindingsView
	Published                warren.ExchangeStats
}

func (h *handler) topologyPage(r request) (page, error) {
	query, name := r.query, exchangeIn(r.query)
	s, focus := h.watcher.snapshotWith(exchangeID(name))
	if focus == nil {
		return page{}, notDeclared(exchangeID(name))
	}
	v := topologyView{snapshot: s, Filter: query.Get("filter"), Queues: len(s.queues), Plot: s.history.plot(allQueues)}
	for _, q := range s.queues {
		v.Ready, v.Delayed, v.InFlight = v.Ready+q.stats.Ready, v.Delayed+q.stats.Delayed, v.InFlight+q.stats.InFlight
		v.Consumers += q.stats.Consumers
		if v.DeadLetters += q.parked; q.keepsDeadLetters() {
			v.DeadLetters += q.waiting() - q.parked
		}
	}
	v.Leads, v.MoreLeads = s.leads()

	if query.Get("exchange") != "" {
		v.Focused, v.Exchange, v.Picture = true, name, h.draw(around(focus), highlight{focus: focus})
		v.Bindings, v.Published = bindingsOf(focus, nil), focus.published
	} else {
		v.Schedules = h.schedules(nil)
		nodes := matching(s.inUse(), v.Filter)
		x := overview(nodes)
		for _, n := range nodes {
			if x.has[n] {
				v.Drawn++
			}
		}
		v.Total, v.Picture = len(nodes), h.draw(x, highlight{})
	}
	return page{template: "topology", live: true, Title: "Topology", Tab: "topology", Content: v}, nil
}

// matching keeps the nodes whose name holds filter, in either case. It reuses nodes.
func matching(nodes []*node, filter string) []*node {
	if filter = strings.ToLower(unspell(filter)); filter == "" {
		return nodes
	}
	return slices.DeleteFunc(nodes, func(n *node) bool { return !strings.Contains(strings.ToLower(cmp.Or(n.name, defaultExchange)), filter) })
}

// lead is a place where messages stopped or were lost.
type lead struct {
	*node
	kind  leadKind
	Count uint64
}

// leadKind is in order of urgency.
type leadKind int

const (
	lettersAreParked leadKind = iota
	deadLettersWait
	routeIsBroken
	wereDropped
	wereUnroutable
	nobodyConsumes
)

// leads returns the most urgent few, and how many others there are.
func (g *graph) leads() (first []lead, more int) {
	const shown = 6
	all := g.allLeads()
	first = firstBy(all, shown, moreUrgent)
	return first, len(all) - len(first)
}

func moreUrgent(a, b lead) int {
	return cmp.Or(cmp.Compare(a.kind, b.kind), cmp.Compare(b.Count, a.Count))
}

func (g *graph) allLeads() (all []lead) {
	note := func(n *node, kind leadKind, count uint64) {
		if count > 0 {
			all = append(all, lead{n, kind, count})
		}
	}
	for _, x := range g.exchanges {
		note(x, wereUnroutable, x.published.Unroutable)
	}
	for _, q := range g.queues {
		note(q, wereDropped, q.stats.Dropped)
		note(q, lettersAreParked, uint64(q.parked))
		switch {
		case q.keepsDeadLetters():
			note(q, deadLettersWait, uint64(q.waiting()-q.parked))
		case q.parked == 0 && len(q.out) > 0 && q.out[0].to.isDeadEnd():
			note(q, routeIsBroken, 1)
		case q.stats.Consumers == 0:
			note(q, nobodyConsumes, uint64(q.stats.Ready))
		}
	}
	return all
}

// Place is the name of the queue or exchange.
func (l lead) Place() string { return l.label() }

// Key tells l from the others when a page is updated.
func (l lead) Key() string { return count(l.kind) + l.label() }

// Link leads to where one would look next.
func (l lead) Link() string {
	if l.kind == lettersAreParked {
		return link("queue", "queue", l.name, "state", "parked")
	}
	if l.isQueue {
		return l.link()
	}
	return link("route", "exchange", l.name)
}

// Lost reports whether the messages are dead or gone, and not only waiting.
func (l lead) Lost() bool { return l.kind != nobodyConsumes }

// Text says what happened there.
func (l lead) Text() string {
	return map[leadKind]string{
		lettersAreParked: plural(l.Count, "dead letter") + " that no route has taken",
		deadLettersWait:  plural(l.Count, "dead letter") + " waiting",
		routeIsBroken:    "Its dead-letter route leads nowhere",
		wereDropped:      count(l.Count) + " died with nowhere to go",
		wereUnroutable:   count(l.Count) + " reached no queue",
		nobodyConsumes:   count(l.Count) + " ready, and no consumer",
	}[l.kind]
}
