package dashboard

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/journal"
)

// messageView is all that a template can know of one, so what Options.Bodies keeps
// back is never in it.
type messageView struct {
	phase journal.Phase

	Queue, ID, Key, State string
	Attempt               int
	Due                   *moment
	Facts                 []fact
	Deaths                []death
	Actions, Open         bool

	// Only with Options.Bodies.
	Body    *body
	Headers []fact
	Error   string
}

type death struct {
	Queue, Reason, Route, RouteLink, Error string
	Count                                  int
	Time                                   moment
}

var states = map[journal.Phase]string{journal.Ready: "ready", journal.Delayed: "delayed", journal.Retrying: "retrying", journal.Parked: "parked"}

var reasons = map[warren.Reason]string{
	warren.Rejected:      "rejected",
	warren.Expired:       "expired",
	warren.MaxLen:        "overflowed",
	warren.DeliveryLimit: "out of retries",
	warren.QueueExpired:  "queue expired",
}

func (h *handler) browse(queue, id string, n int) []messageView {
	var waiting []bridge.Waiting
	var samples []bodySample
	h.engine.Browse(queue, id, n, func(w bridge.Waiting) {
		if waiting = append(waiting, w); h.options.Bodies {
			samples = append(samples, sampleOf(w.Body))
		}
	})
	now, messages := h.engine.Now(), make([]messageView, len(waiting))
	for i := range waiting {
		messages[i] = h.describe(queue, &waiting[i], now)
		if h.options.Bodies {
			messages[i].reveal(&waiting[i], samples[i])
		}
	}
	return messages
}

func (h *handler) describe(queue string, w *bridge.Waiting, now time.Time) messageView {
	env := w.Envelope
	m := messageView{phase: w.Phase, Queue: queue, ID: env.ID, Key: env.Key, State: states[w.Phase], Attempt: max(1, w.Attempt), Actions: h.options.Actions}
	m.Facts = []fact{{"Route", routeInWords(env.Exchange, env.Key), link("route", "exchange", env.Exchange, "key", env.Key)}}
	m.note("ID", env.ID)
	m.note("Group", env.Group)
	if w.Priority > 0 {
		m.note("Priority", count(w.Priority))
	}
	if w.Due != 0 {
		due := momentOf(time.Unix(0, w.Due), now)
		m.Due = &due
		m.note("Due", due.Exact)
	}
	const mostDeaths = 20 // over AMQP, a publisher can write the history itself
	deaths := env.Read().Deaths
	for _, d := range deaths[:min(mostDeaths, len(deaths))] {
		m.Deaths = append(m.Deaths, death{
			Queue: d.Queue, Reason: cmp.Or(reasons[warren.Reason(d.Reason)], "died"), Count: d.Count, Time: momentOf(d.Time, now),
			Route: routeInWords(d.Exchange, d.Key), RouteLink: link("route", "exchange", d.Exchange, "key", d.Key),
		})
	}
	return m
}

// Held reports whether the message waits for its due time.
func (m messageView) Held() bool {
	return m.Due != nil && (m.phase == journal.Delayed || m.phase == journal.Retrying)
}

// LastError is the start of the newest error.
func (m messageView) LastError() string {
	text := m.Error
	if text == "" && len(m.Deaths) > 0 {
		text = m.Deaths[0].Error
	}
	return clip(text, 200)
}

func routeInWords(exchange, key string) string {
	return exchangeID(exchange).label() + " → " + cmp.Or(spell(key), "(no key)")
}

func (m *messageView) note(name, value string) {
	if value != "" {
		m.Facts = append(m.Facts, fact{Name: name, Value: spell(value)})
	}
}

// reveal adds what the message carries.
func (m *messageView) reveal(w *bridge.Waiting, sample bodySample) {
	d := w.Envelope.Read()
	m.Body, m.Error = sample.format(), readable(w.Error)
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
		m.note("Timestamp", d.Timestamp.UTC().Format(time.RFC3339))
	}
	const mostHeaders, mostHeaderBytes = 50, 512
	names := slices.Sorted(maps.Keys(d.Headers))
	for _, name := range names[:min(mostHeaders, len(names))] {
		value := d.Headers[name]
		if data, ok := value.([]byte); ok {
			value = string(data)
		}
		m.Headers = append(m.Headers, fact{Name: spell(name), Value: readable(clip(fmt.Sprint(value), mostHeaderBytes))})
	}
	if len(names) > mostHeaders {
		m.Headers = append(m.Headers, fact{Name: "…", Value: count(len(names)-mostHeaders) + " more"})
	}
}
