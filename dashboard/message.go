package dashboard

import (
	"cmp"
	"time"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
)

// messageView is all that a template can know of one, so what Options.Bodies keeps
// back is never in it.
type messageView struct {
	Rank                  uint64 // tells it from the others when a page is updated
	Queue, ID, Key, State string
	Attempt               int
	Due, Taken, Expires   *moment
	Facts                 []fact
	Deaths                []death
	Dead                  bool // it is a dead letter here, and has not only been one
	Actions, Open, Hidden bool

	// Only with Options.Bodies.
	Body             *body
	Headers          []fact
	Error, LastError string
}

type death struct {
	Queue, Reason, Route, RouteLink, Error string
	Count                                  int
	Time                                   moment
}

// collection keeps the messages that a page lists.
type collection struct {
	*handler
	room  int
	items []collected
}

type collected struct {
	bridge.Waiting
	sample bodySample
}

// add is false if there is no room. It may run under the queue's lock.
func (c *collection) add(w *bridge.Waiting) bool {
	if c.room == 0 {
		return false
	}
	item := collected{Waiting: *w}
	if item.Body = nil; c.options.Bodies {
		item.sample = sampleOf(w.Body)
	}
	c.items, c.room = append(c.items, item), c.room-1
	return true
}

func (c *collection) views(g *graph, q *node) []messageView {
	now, messages := c.engine.Now(), make([]messageView, len(c.items))
	for i := range c.items {
		m, w := &messages[i], &c.items[i].Waiting
		*m = describe(g, q, w, now)
		if m.Actions, m.Hidden = c.options.Actions && m.Taken == nil, !c.options.Bodies; c.options.Bodies {
			m.reveal(w, c.items[i].sample, now)
		}
	}
	return messages
}

func describe(g *graph, q *node, w *bridge.Waiting, now time.Time) messageView {
	env := w.Envelope
	m := messageView{Rank: w.Position.Rank, Queue: q.name, ID: env.ID, Key: env.Key, State: "ready", Attempt: max(1, w.Attempt), Dead: g.isDead(q, w)}
	// The link names the message, since its headers may be secret and have types that JSON lacks.
	routeLink := func(exchange, key string) string {
		if !g.readsMessages && env.Read().HasOneKey() {
			return link("route", "exchange", exchange, "key", key)
		}
		return link("route", "exchange", exchange, "key", key, "queue", q.name, "message", positionText(w.Position))
	}
	m.Facts = []fact{{Name: "Route", Value: routeInWords(env.Exchange, env.Key), Link: routeLink(env.Exchange, env.Key)}}
	m.note("ID", env.ID)
	m.note("Group", env.Group)
	if w.Priority > 0 {
		m.note("Priority", count(w.Priority))
	}
	due := m.noteTime("Due", w.Due, now)
	switch w.Position.Place {
	case bridge.InFlight:
		m.State, m.Taken = "in flight", m.noteTime("Taken", w.Position.Time, now)
	case bridge.Held:
		if m.State, m.Due = "delayed", due; w.Phase == journal.Retrying {
			m.State = "retrying"
		}
	case bridge.Parked:
		m.State = "parked"
	case bridge.BehindGroup:
		m.State = "in line"
	case bridge.Ready, bridge.Staged:
	}
	if m.Taken == nil {
		m.Expires = m.noteTime("Expires", w.Expires, now)
	}
	if w.TTL > 0 {
		m.note("Expires", exactSpan(w.TTL)+" after it is ready")
	}
	const mostDeaths = 20 // over AMQP, a publisher can write the history itself
	deaths := env.Read().Deaths
	for _, d := range deaths[:min(mostDeaths, len(deaths))] {
		m.Deaths = append(m.Deaths, death{
			Queue: d.Queue, Reason: reasonInWords(d.Reason), Count: d.Count, Time: momentOf(d.Time, now),
			Route: routeInWords(d.Exchange, d.Key), RouteLink: routeLink(d.Exchange, d.Key),
		})
	}
	if len(deaths) > mostDeaths {
		m.note("Earlier deaths", count(len(deaths)-mostDeaths)+" not listed")
	}
	return m
}

func routeInWords(exchange, key string) string {
	return exchangeID(exchange).label() + " → " + cmp.Or(spell(key), "(no key)")
}

func (m *messageView) note(name, value string) {
	if value != "" {
		m.Facts = append(m.Facts, fact{Name: name, Value: spell(value)})
	}
}

// noteTime returns nil for a time of zero.
func (m *messageView) noteTime(name string, unixNano int64, now time.Time) *moment {
	if unixNano == 0 {
		return nil
	}
	t := momentOf(time.Unix(0, unixNano), now)
	m.Facts = append(m.Facts, fact{Name: name, Time: &t})
	return &t
}

// reveal adds what the message carries.
func (m *messageView) reveal(w *bridge.Waiting, sample bodySample, now time.Time) {
	d := w.Envelope.Read()
	if m.Error = readable(w.Error); m.Dead {
		m.LastError = readable(clip(lastError(w), 200))
	} else {
		m.LastError = readable(clip(w.Error, 200))
	}
	if m.Taken == nil {
		m.Body = sample.format()
	}
	for i := range m.Deaths {
		m.Deaths[i].Error = readable(clip(d.Deaths[i].Error, maxBodyBytes))
	}
	m.note("Type", d.Type)
	m.note("Content type", d.ContentType)
	m.note("Encoding", d.ContentEncoding)
	m.note("Correlation ID", d.CorrelationID)
	m.note("Reply to", d.ReplyTo)
	m.note("App ID", d.AppID)
	m.note("User ID", d.UserID)
	if !d.Timestamp.IsZero() {
		t := momentOf(d.Timestamp, now)
		m.Facts = append(m.Facts, fact{Name: "Timestamp", Time: &t})
	}
	const mostHeaders, mostHeaderBytes = 50, 512
	headers := w.Envelope.Headers
	for _, h := range headers[:min(mostHeaders, len(headers))] {
		header := fact{Name: spell(h.Name), Value: readable(clip(valueInWords(h.Value), mostHeaderBytes))}
		if t, ok := h.Value.(time.Time); ok {
			at := momentOf(t, now)
			header.Time = &at
		}
		m.Headers = append(m.Headers, header)
	}
	if len(headers) > mostHeaders {
		m.Headers = append(m.Headers, fact{Name: "…", Value: count(len(headers)-mostHeaders) + " more"})
	}
}

// valueInWords writes a header or an argument, and text without quotes.
func valueInWords(value any) string {
	switch v := value.(type) {
	case string:
		return v
	case []byte:
		return string(v)
	}
	return message.Literal(value)
}
