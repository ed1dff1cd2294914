package dashboard

import (
	"net/http"
	"net/url"
	"slices"

	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/spec"
)

type queueView struct {
	*snapshot
	queueRow
	Settings   []fact
	Picture    *picture
	Sections   []section
	CanRedrive bool
}

// Present counts the messages that have not left.
func (v queueView) Present() int { return v.Ready + v.Delayed + v.InFlight }

// section is the first of a queue's messages in one state.
type section struct {
	Title, Order string
	Messages     []messageView
}

// shownMessages is for each section.
const shownMessages = 25

func (h *handler) queuePage(query url.Values) (page, error) {
	name := nameIn(query, "queue")
	s, q := h.watcher.snapshotWith(queueID(name))
	state, ok := h.engine.Queue(name, false)
	if !ok || q == nil {
		return page{}, noQueue(name)
	}
	v := queueView{snapshot: s, queueRow: h.rowFor(s, q), Settings: settingsOf(&state.Queue), Picture: h.draw(around(q), highlight{focus: q})}
	messages := h.browse(name, "", shownMessages)
	add := func(title, order string, phases ...journal.Phase) {
		in := slices.DeleteFunc(slices.Clone(messages), func(m messageView) bool { return !slices.Contains(phases, m.phase) })
		if len(in) == shownMessages {
			order = "the first " + count(shownMessages) + ", " + order
		}
		if len(in) > 0 {
			v.Sections = append(v.Sections, section{title, order, in})
		}
	}
	add("Ready", "in delivery order", journal.Ready)
	add("Delayed and retrying", "by due time", journal.Delayed, journal.Retrying)
	add("Parked", "until the dead-letter route takes them", journal.Parked)
	v.CanRedrive = q.keepsDeadLetters() && q.waiting() > 0 || slices.ContainsFunc(messages, func(m messageView) bool { return len(m.Deaths) > 0 })
	return page{template: "queue", live: true, Title: spell(name), Tab: "queues", Content: v}, nil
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
	add(r.MessageTTL.Set, "Message TTL", r.MessageTTL.Value.String())
	add(r.Expires.Set, "Expires", "when unused for "+r.Expires.Value.String())
	add(r.MaxLength.Set, "Max length", count(r.MaxLength.Value))
	add(r.MaxBytes.Set, "Max bytes", size(r.MaxBytes.Value))
	add(r.MaxLength.Set || r.MaxBytes.Set, "When full", overflows[r.Overflow])
	add(r.DeliveryLimit.Set && r.DeliveryLimit.Value >= 0, "Delivery limit", count(r.DeliveryLimit.Value))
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
