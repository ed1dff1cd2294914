package dashboard

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/journal"
)

// state is a kind of message that a queue's page can list.
type state struct {
	Name, Title, Order string
	places             []bridge.Place
	phase              journal.Phase // narrows Held
}

// states start with those that make up a queue's page, of which each has one place.
var states = []state{
	{Name: "inflight", Title: "In flight", Order: "longest first", places: everyPlace[0:1]},
	{Name: "ready", Title: "Ready", Order: "in delivery order", places: everyPlace[1:2]},
	{Name: "grouped", Title: "Waiting for their group", Order: "by priority and age", places: everyPlace[2:3]},
	{Name: "held", Title: "Delayed and retrying", Order: "by due time", places: everyPlace[3:4]},
	{Name: "parked", Title: "Parked", Order: "until a dead-letter route takes them", places: everyPlace[4:5]},
	{Name: "storing", Title: "Being stored", Order: "until the disk has them", places: everyPlace[5:6]},
	{Name: "delayed", Title: "Delayed", places: everyPlace[3:4], phase: journal.Delayed},
	{Name: "retrying", Title: "Retrying", places: everyPlace[3:4], phase: journal.Retrying},
	{Name: "dead", Title: "Dead letters", places: waitingPlaces},
}

type reason struct {
	Name  warren.Reason
	Title string
}

var reasons = []reason{
	{warren.Rejected, "rejected"},
	{warren.DeliveryLimit, "out of retries"},
	{warren.Expired, "expired"},
	{warren.MaxLen, "overflowed"},
	{warren.Crashed, "crashed"},
	{warren.QueueExpired, "queue expired"},
}

func reasonInWords(name string) string {
	if i := slices.IndexFunc(reasons, func(r reason) bool { return string(r.Name) == name }); i >= 0 {
		return reasons[i].Title
	}
	return "died"
}

// filter chooses among a queue's messages. The zero one takes them all.
type filter struct {
	State      *state
	Key, Error string // parts of them; Error is in lower case
	Reason     string // of the latest death
	Cause      string // a cause's ID

	graph      *graph
	withErrors bool // causes tell errors apart
}

func (h *handler) filterIn(query url.Values) (filter, error) {
	f := filter{
		Key: nameIn(query, "key"), Error: strings.ToLower(nameIn(query, "error")),
		Reason: query.Get("reason"), Cause: query.Get("cause"),
	}
	f.withErrors = f.Cause != "" && h.options.Bodies
	if i := slices.IndexFunc(states, func(s state) bool { return s.Name == query.Get("state") }); i >= 0 {
		f.State = &states[i]
	}
	switch {
	case f.Error != "" && !h.options.Bodies: // guesses would spell them out
		return f, problem{http.StatusForbidden, "Error texts are hidden, so they cannot be searched. Options.Bodies, or the server's -http-bodies, shows them."}
	case f.State == nil && query.Get("state") != "":
		return f, problem{http.StatusBadRequest, "There is no such state."}
	case f.Reason != "" && reasonInWords(f.Reason) == "died":
		return f, problem{http.StatusBadRequest, "There is no such reason."}
	}
	return f, nil
}

// StateName is empty for any state.
func (f filter) StateName() string {
	if f.State == nil {
		return ""
	}
	return f.State.Name
}

func (f filter) fields() []string {
	return []string{"state", f.StateName(), "key", f.Key, "reason", f.Reason, "error", f.Error, "cause", f.Cause}
}

func (f filter) facts() (facts []fact) {
	add := func(applies bool, name, value string) {
		if applies {
			facts = append(facts, fact{Name: name, Value: value})
		}
	}
	if f.State != nil {
		add(true, "State", strings.ToLower(f.State.Title))
	}
	add(f.Key != "", "Key has", spell(f.Key))
	add(f.Reason != "", "Reason", reasonInWords(f.Reason))
	add(f.Error != "", "Error has", spell(f.Error))
	return facts
}

// searches reports whether f may have to pass over many messages to find one.
func (f filter) searches() bool {
	return f.Key+f.Error+f.Reason+f.Cause != "" || f.State != nil && f.State.Order == ""
}

func (f filter) places() []bridge.Place {
	if f.State == nil {
		return everyPlace
	}
	return f.State.places
}

func (f filter) matches(q *node, w *bridge.Waiting) bool {
	deaths := w.Envelope.Read().Deaths
	switch s := f.State; {
	case s != nil && (!slices.Contains(s.places, w.Position.Place) || s.phase != journal.Ready && s.phase != w.Phase):
	case (f.StateName() == "dead" || f.Cause != "") && !f.graph.isDead(q, w):
	case !strings.Contains(w.Envelope.Key, f.Key) && (len(deaths) == 0 || !strings.Contains(deaths[0].Key, f.Key)):
	case f.Reason != "" && (len(deaths) == 0 || deaths[0].Reason != f.Reason):
	case f.Cause != "" && causeID(w, f.withErrors) != f.Cause:
	case f.Error != "" && !strings.Contains(strings.ToLower(lastError(w)), f.Error):
	default:
		return true
	}
	return false
}

func lastError(w *bridge.Waiting) string {
	if deaths := w.Envelope.Read().Deaths; w.Error == "" && len(deaths) > 0 {
		return deaths[0].Error
	}
	return w.Error
}

// isDead reports whether w is a dead letter in q. One that was redriven, or that has
// come through a retry or delay queue, has deaths too, but is work to be done.
func (g *graph) isDead(q *node, w *bridge.Waiting) bool {
	deaths := w.Envelope.Read().Deaths
	switch {
	case len(deaths) == 0 || w.Position.Place == bridge.InFlight:
		return false
	case w.Position.Place == bridge.Parked:
		return true
	case deaths[0].Queue == q.name:
		return false
	case deaths[0].Reason != string(warren.Expired) || q.keepsDeadLetters():
		return true
	}
	for i := range deaths {
		if deaths[i].Queue == q.name {
			return false
		}
	}
	from := g.find(queueID(deaths[0].Queue)) // a queue that nobody reads is there to delay
	return from == nil || from.stats.Consumers > 0 || from.stats.Acked > 0
}
