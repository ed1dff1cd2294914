package dashboard

import (
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/spec"
)

type queueView struct {
	*snapshot
	queueRow
	Settings []fact
	Picture  *picture
	Bindings bindingsView
	Token    string // for Pause and Resume

	Filter   filter
	Filtered bool
	States   []state
	Reasons  []reason
	Cause    []fact // that the filter names
	Census   *censusView
	Flying   *section // beside the others, since it changes so much
	Sections []section
}

// Present counts the messages that have not left.
func (v queueView) Present() int { return v.Ready + v.Delayed + v.Parked + v.InFlight }

// Unlisted counts the messages in flight that no list can reach.
func (v queueView) Unlisted() int { return max(0, v.InFlight-bridge.MostInFlight) }

// ConfirmLink leads to an action on the dead letters that the filter takes.
func (v queueView) ConfirmLink(do string) string {
	return order{Do: do, Queue: v.Name, filter: v.Filter}.link("confirm")
}

// section is one page of a list of messages.
type section struct {
	Title, Order string
	Messages     []messageView
	Before       int // messages on earlier pages
	First, Next  string

	// Of a search.
	Searched, GoesOn bool // GoesOn: there is room for more, but time was up
	Seen, Of         int
}

// From is the number of the first message.
func (s section) From() int { return s.Before + 1 }

// Found counts the messages on this page and the earlier ones.
func (s section) Found() int { return s.Before + len(s.Messages) }

func (s section) hasDead() bool {
	return slices.ContainsFunc(s.Messages, func(m messageView) bool { return m.Dead })
}

// These many are on a page.
const shownMessages, shownInFlight, shownCauses = 25, 5, 10

func (h *handler) queuePage(r request) (page, error) {
	name := nameIn(r.query, "queue")
	s, q := h.watcher.snapshotWith(queueID(name))
	declared, ok := h.engine.Queue(name, false)
	if !ok || q == nil {
		return page{}, noQueue(name)
	}
	f, err := h.filterIn(r.query)
	if err != nil {
		return page{}, err
	}
	v := queueView{
		snapshot: s, queueRow: h.rowFor(s, q), Settings: settingsOf(&declared.Queue), Token: h.receipts.token(),
		Picture: h.draw(around(q), highlight{focus: q}), Bindings: bindingsOf(q, nil),
		Filter: f, Filtered: f != filter{}, States: states, Reasons: reasons,
	}
	if v.Filter.graph = s.graph; v.Filtered {
		err = h.listFiltered(&v, q, r)
	} else {
		err = h.listEachState(&v, q)
	}
	// A search is not made again and again.
	p := page{template: "queue", live: !f.searches(), Title: spell(name), Tab: "queues", Content: v}
	if v.Census != nil && !v.Census.Finished {
		p.Refresh = 2 * searchTime
	}
	return p, err
}

func (h *handler) listEachState(v *queueView, q *node) error {
	hasDead := q.keepsDeadLetters() && q.waiting() > 0
	for i, place := range everyPlace {
		f, room := filter{State: &states[i], graph: v.graph}, shownMessages
		if place == bridge.InFlight {
			room = shownInFlight
		}
		w := newWalk(place, 5*time.Millisecond)
		w.batch = room + 1
		s, err := h.list(q, f, w, room, 0)
		switch {
		case err != nil:
			return err
		case len(s.Messages) == 0:
		case place == bridge.InFlight:
			v.Flying = &s
		default:
			v.Sections, hasDead = append(v.Sections, s), hasDead || s.hasDead()
		}
	}
	if !hasDead {
		return nil
	}
	census, err := h.takeCensus(v.graph, q, shownCauses)
	if err == nil && (census.Total > 0 || !census.Finished) {
		v.Census = census
	}
	return err
}

func (h *handler) listFiltered(v *queueView, q *node, r request) error {
	w, err := walkIn(r.query, searchTime)
	if err != nil {
		return err
	}
	if !v.Filter.searches() {
		w.batch = shownMessages + 1
	}
	s, err := h.list(q, v.Filter, w, shownMessages, numberIn(r.query, "found"))
	if r.query.Has("after") {
		s.First = link("queue", append(v.Filter.fields(), "queue", q.name)...)
	}
	if c, ok := h.censuses.find(q.name, v.Filter.Cause); ok {
		v.Cause = c.facts()
	}
	v.Sections = []section{s}
	return err
}

// list goes on with a walk, which has found some messages before.
func (h *handler) list(q *node, f filter, w *walk, room, before int) (section, error) {
	found := collection{handler: h, room: room}
	err := w.run(h.engine, q.name, f.places(), func(m *bridge.Waiting) bool { return !f.matches(q, m) || found.add(m) })
	s := section{Title: "Matching messages", Messages: found.views(f.graph, q), Before: before, Searched: f.searches(), Seen: w.Seen}
	if !s.Searched {
		s.Title, s.Order = f.State.Title, f.State.Order
	}
	if s.Of = q.waiting() + q.stats.InFlight; f.State != nil && f.State.phase != 0 {
		s.Of = q.stats.Delayed
	}
	if !w.Finished {
		s.Next = link("queue", slices.Concat(f.fields(), w.fields(), []string{"queue", q.name, "found", strconv.Itoa(s.Found())})...)
		s.GoesOn = s.Searched && found.room > 0
	}
	return s, err
}

func noQueue(name string) error {
	return problemf(http.StatusNotFound, "There is no queue %q. It may have been deleted, or have expired.", name)
}

var overflows = map[spec.Overflow]string{
	spec.Refuse:              "refuses new messages",
	spec.Block:               "publishers wait",
	spec.Evict:               "the oldest message dies",
	spec.RefuseAndDeadLetter: "refuses new messages and dead-letters them",
}

// settingsOf lists what is in force, whether it was declared or comes from a policy.
func settingsOf(q *spec.Queue) []fact {
	r := q.Effective()
	facts := []fact{deadLetterFact(r)}
	add := func(applies bool, name, value string) {
		if applies {
			facts = append(facts, fact{Name: name, Value: value})
		}
	}
	add(r.MessageTTL.Set, "Message TTL", exactSpan(r.MessageTTL.Value))
	add(r.Expires.Set, "Expires", "when unused for "+exactSpan(r.Expires.Value))
	add(r.MaxLength.Set, "Max length", count(r.MaxLength.Value))
	add(r.MaxBytes.Set, "Max bytes", size(r.MaxBytes.Value))
	add(r.MaxLength.Set || r.MaxBytes.Set, "When full", overflows[r.Overflow])
	add(r.DeliveryLimit.Set && r.DeliveryLimit.Value >= 0, "Delivery limit", count(r.DeliveryLimit.Value))
	add(r.DedupeFor.Set, "Refuses an ID", "for "+exactSpan(r.DedupeFor.Value)+" after its message is acked")
	add(q.MaxPriority > 0, "Priorities", "0 to "+count(q.MaxPriority))
	add(q.NewestFirst, "Order", "newest first")
	add(q.SingleActive, "Consumers", "one is active at a time")
	add(q.AutoDelete, "Auto-delete", "when its last consumer leaves")
	add(q.Owner != 0, "Exclusive", "to one connection")
	add(q.Transient, "Transient", "never stored")
	add(q.Quorum, "Type", "quorum")
	add(q.LikeRabbitMQ, "Rules", "like RabbitMQ's")
	return facts
}

func deadLetterFact(r spec.Rules) fact {
	exchange, key := r.DeadLetterExchange, r.DeadLetterKey
	f := fact{Name: "Dead letters", Link: link("route", "exchange", exchange.Value, "key", key.Value)}
	switch {
	case !exchange.Set:
		f.Value, f.Link = "no route", ""
	case !key.Set:
		f.Value = "to " + exchangeID(exchange.Value).label() + ", with their own key"
	case exchange.Value == "":
		f.Value, f.Link = "to queue "+spell(key.Value), queueLink(key.Value)
	default:
		f.Value = "to " + spell(exchange.Value) + ", with key " + spell(key.Value)
	}
	return f
}
