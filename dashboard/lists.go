package dashboard

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/message"
	server "github.com/warren/warren/internal/node"
)

const pageSize = 50

// pager is one page's share of a list, counted from 1.
type pager struct {
	First, Last, Total int
	Previous, Next     string
}

// pagerIn makes its links from a page and its other fields.
func pagerIn(query url.Values, total int, page string, fields ...string) pager {
	from := max(0, min(numberIn(query, "from"), (total-1)/pageSize*pageSize))
	linkTo := func(from int) string { return link(page, append(fields, "from", strconv.Itoa(from))...) }
	p := pager{First: from + 1, Last: min(from+pageSize, total), Total: total}
	if from > 0 {
		p.Previous = linkTo(max(0, from-pageSize))
	}
	if p.Last < total {
		p.Next = linkTo(p.Last)
	}
	return p
}

func share[T any](all []T, p pager) []T { return all[p.First-1 : p.Last] }

// bindingsView is every way into and out of an exchange or queue.
type bindingsView struct {
	Of   place
	Rows []bindingRow
	pager
}

type bindingRow struct {
	From, To       place
	Kind           edgeKind
	Key, Arguments string
}

// place is an exchange or queue as a table names it.
type place struct{ Kind, Name, Link string }

func placeOf(n *node) place {
	p := place{"exchange", n.label(), n.link()}
	if n.isQueue {
		p.Kind = "queue"
	}
	if n.missing {
		p.Kind, p.Link = "missing "+p.Kind, ""
	}
	return p
}

func bindingsOf(n *node, query url.Values) bindingsView {
	each := func(visit func(e *edge)) {
		for _, e := range n.in {
			if e.from != n {
				visit(e)
			}
		}
		for _, e := range n.out {
			visit(e)
		}
	}
	var total, number int
	each(func(e *edge) { total += len(e.routes) })
	v := bindingsView{Of: placeOf(n), pager: pagerIn(query, total, "bindings", n.fields()...)}
	each(func(e *edge) {
		for _, b := range e.routes {
			if number++; number < v.First || number > v.Last {
				continue
			}
			row := bindingRow{From: placeOf(e.from), To: placeOf(e.to), Kind: e.kind, Key: spell(b.Key)}
			if len(b.Args) > 0 {
				row.Arguments = readable(clip(message.Literal(b.Args), maxBodyBytes))
			}
			v.Rows = append(v.Rows, row)
		}
	})
	return v
}

func (h *handler) bindingsPage(r request) (page, error) {
	id := exchangeID(exchangeIn(r.query))
	if r.query.Has("queue") {
		id = queueID(nameIn(r.query, "queue"))
	}
	_, n := h.watcher.snapshotWith(id)
	if n == nil {
		return page{}, notDeclared(id)
	}
	return page{template: "bindings", live: true, Title: "Bindings of " + n.label(), Tab: "topology", Content: bindingsOf(n, r.query)}, nil
}

func notDeclared(id nodeID) error {
	if id.isQueue {
		return noQueue(id.name)
	}
	return problemf(http.StatusNotFound, "There is no exchange %q.", id.name)
}

type stopsView struct {
	Leads []lead
	pager
}

func (h *handler) stopsPage(r request) (page, error) {
	all := h.watcher.snapshot().allLeads()
	v := stopsView{pager: pagerIn(r.query, len(all), "stops")}
	v.Leads = share(firstBy(all, v.Last, moreUrgent), v.pager)
	return page{template: "stops", live: true, Title: "Where messages stop", Tab: "topology", Content: v}, nil
}

type schedulesView struct {
	Rows []scheduleRow
	pager
}

type scheduleRow struct {
	Name, Route, RouteLink, Trouble string
	Next                            moment
}

// schedules has the failing ones first.
func (h *handler) schedules(query url.Values) schedulesView {
	all, now := h.engine.Schedules(), h.engine.Now()
	v := schedulesView{pager: pagerIn(query, len(all), "schedules")}
	failingFirst := func(a, b bridge.Schedule) int { return falseFirst(a.Err == nil, b.Err == nil) }
	for _, s := range share(firstBy(all, v.Last, failingFirst), v.pager) {
		row := scheduleRow{Name: spell(s.Name), Route: routeInWords(s.Exchange, s.Key), Next: momentOf(s.Next, now)}
		row.RouteLink = link("route", "exchange", s.Exchange, "key", s.Key)
		if s.Err != nil {
			row.Trouble = "It cannot publish."
		}
		// Any other error may be a hook's.
		if h.options.Bodies || errors.Is(s.Err, warren.ErrFull) || errors.Is(s.Err, warren.ErrNotFound) {
			row.Trouble = cmp.Or(inWords(s.Err), row.Trouble)
		}
		v.Rows = append(v.Rows, row)
	}
	return v
}

func (h *handler) schedulesPage(r request) (page, error) {
	return page{template: "schedules", live: true, Title: "Schedules", Tab: "topology", Content: h.schedules(r.query)}, nil
}

type serverView struct {
	Hosts       []server.HostLink
	Connections []connectionRow
	pager
}

type connectionRow struct {
	Name, Client, User string
	Blocked            bool
	Channels, Unacked  int
	Reads              string // the queues that it consumes
	Opened             moment
}

func (h *handler) serverPage(r request) (page, error) {
	if r.site == nil {
		return page{}, problem{http.StatusNotFound, "This dashboard is not a server's."}
	}
	all, now := r.site.Connections(), h.engine.Now()
	v := serverView{Hosts: r.site.Hosts, pager: pagerIn(r.query, len(all), "server")}
	for _, c := range share(all, v.pager) {
		v.Connections = append(v.Connections, describeConnection(&c, now))
	}
	return page{template: "server", live: true, Title: "Server", Tab: "server", Content: v}, nil
}

func describeConnection(c *server.Connection, now time.Time) connectionRow {
	row := connectionRow{Name: c.Name, User: c.User, Blocked: c.Blocked, Channels: len(c.Channels), Opened: momentOf(c.Opened, now)}
	name, _ := c.Properties["connection_name"].(string)
	product, _ := c.Properties["product"].(string)
	row.Client = clip(cmp.Or(name, product), 200)
	var queues []string
	for _, ch := range c.Channels {
		row.Unacked += ch.Unacked
		for _, consumer := range ch.Consumers {
			queues = append(queues, spell(consumer.Queue))
		}
	}
	slices.Sort(queues)
	queues = slices.Compact(queues)
	if row.Reads = strings.Join(queues[:min(maxFan, len(queues))], ", "); len(queues) > maxFan {
		row.Reads += " and " + count(len(queues)-maxFan) + " more"
	}
	return row
}
