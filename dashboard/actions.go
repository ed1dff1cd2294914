package dashboard

import (
	"context"
	"net/http"
	"net/url"
	"strings"

	"github.com/warren/warren/internal/bridge"
)

// action changes a queue. In its texts, {n} is a number of messages.
type action struct {
	run              func(context.Context, *handler, order) (int, error)
	done             string
	needsID, filters bool

	// An action with a Question is confirmed first.
	Question, Effect, Button string
	Destroys                 bool
}

var actions = map[string]action{
	"pause": {
		run:  func(ctx context.Context, h *handler, o order) (int, error) { return 0, h.broker.Pause(ctx, o.Queue) },
		done: "Paused. Messages still arrive and expire, but none is delivered.",
	},
	"resume": {
		run:  func(ctx context.Context, h *handler, o order) (int, error) { return 0, h.broker.Resume(ctx, o.Queue) },
		done: "Resumed.",
	},
	"purge": {
		run:      func(ctx context.Context, h *handler, o order) (int, error) { return h.broker.Purge(ctx, o.Queue) },
		done:     "Purged {n}.",
		Question: "Purge this queue?", Button: "Purge", Destroys: true,
		Effect: "Every waiting message is discarded, delayed ones too. They are not dead-lettered, and cannot be brought back.",
	},
	"cancel": {
		run: func(ctx context.Context, h *handler, o order) (int, error) {
			return h.engine.CancelAll(ctx, o.Queue, o.ID)
		},
		done: "Cancelled {n}.", needsID: true,
		Question: "Cancel this message?", Button: "Cancel message", Destroys: true,
		Effect: "Every message with this ID that waits in this queue is discarded, and cannot be brought back.",
	},
	"redrive": {
		run: func(ctx context.Context, h *handler, o order) (int, error) {
			return h.engine.RedriveChosen(ctx, o.Queue, o.chosen, o.ID)
		},
		done: "Sent back {n}.", needsID: true,
		Question: "Redrive this dead letter?", Button: "Redrive",
		Effect: "Every dead letter with this ID in this queue goes back to the queue it died in, and is handled again from attempt 1.",
	},
	"redrive-all": {
		run: func(ctx context.Context, h *handler, o order) (int, error) {
			return h.engine.RedriveChosen(ctx, o.Queue, o.chosen)
		},
		done: "Sent back {n}.", filters: true,
		Question: "Redrive these dead letters?", Button: "Redrive",
		Effect: "Each goes back to the queue it died in, and is handled again from attempt 1. What cannot go back stays here.",
	},
	"discard": {
		run: func(ctx context.Context, h *handler, o order) (int, error) {
			return h.engine.DiscardChosen(ctx, o.Queue, o.chosen)
		},
		done: "Discarded {n}.", filters: true,
		Question: "Discard these dead letters?", Button: "Discard", Destroys: true,
		Effect: "They cannot be brought back. The queue's other messages stay.",
	},
}

var (
	errGone     = problem{http.StatusNotFound, "No such message waits in this queue any more. It may have been delivered or removed, or have expired."}
	errReadOnly = problem{http.StatusForbidden, "This dashboard is read-only. Options.Actions, or the server's -http-actions, allows changes."}
)

// order is an action and what it is aimed at.
type order struct {
	action
	Do, Queue, ID string
	filter        filter
	queue         *node
}

func (h *handler) orderIn(query url.Values) (o order, err error) {
	o = order{Do: query.Get("do"), Queue: nameIn(query, "queue"), ID: nameIn(query, "id")}
	if !h.options.Actions {
		return o, errReadOnly
	}
	o.filter, err = h.filterIn(query)
	switch o.action = actions[o.Do]; {
	case err != nil:
		return o, err
	case o.run == nil:
		return o, problem{http.StatusBadRequest, "There is no such action."}
	case o.needsID != (o.ID != ""):
		return o, problem{http.StatusBadRequest, "An action on a message needs its ID, and one on a whole queue takes none."}
	case !o.filters && o.filter != filter{}:
		return o, problem{http.StatusBadRequest, "That action takes no filter."}
	}
	var s *snapshot
	if s, o.queue = h.watcher.snapshotWith(queueID(o.Queue)); o.queue == nil {
		return o, noQueue(o.Queue)
	}
	o.filter.graph = s.graph
	return o, nil
}

// chosen reports whether w is one of the dead letters that o is aimed at.
func (o order) chosen(w *bridge.Waiting) bool {
	return o.filter.graph.isDead(o.queue, w) && o.filter.matches(o.queue, w)
}

func (o order) link(page string, more ...string) string {
	return link(page, append(append(more, "do", o.Do, "queue", o.Queue, "id", o.ID), o.filter.fields()...)...)
}

type confirmView struct {
	order
	Facts  []fact
	Action string
}

func (h *handler) confirmPage(r request) (page, error) {
	o, err := h.orderIn(r.query)
	if err != nil {
		return page{}, err
	}
	if o.Question == "" {
		return page{}, problem{http.StatusNotFound, "That action needs no confirmation."}
	}
	facts := []fact{{Name: "Queue", Value: spell(o.Queue)}}
	switch {
	case o.needsID:
		facts = append(facts, fact{Name: "ID", Value: spell(o.ID)})
	case o.filters:
		about, err := h.describeChoice(o)
		if err != nil {
			return page{}, err
		}
		facts = append(facts, about...)
	default:
		stats := h.broker.Stats().Queues[o.Queue] // what is about to be lost must not be an old number
		facts = append(facts, fact{Name: "Waiting now", Value: plural(stats.Ready+stats.Delayed, "message")})
	}
	v := confirmView{o, facts, o.link("queue", "once", h.receipts.token())}
	return page{template: "confirm", Title: o.Question, Tab: "queues", Content: v}, nil
}

// describeChoice says which dead letters an order is aimed at, and how many there are.
func (h *handler) describeChoice(o order) ([]fact, error) {
	var n int
	var facts []fact
	w := newWalk(bridge.Ready, searchTime)
	err := w.run(h.engine, o.Queue, waitingPlaces, func(m *bridge.Waiting) bool {
		if o.chosen(m) {
			if n++; n == 1 && o.filter.Cause != "" {
				facts = h.causeOf(m).facts()
			}
		}
		return true
	})
	number := plural(n, "dead letter")
	if !w.Finished {
		number += " among the first " + plural(w.Seen, "message") + ", and any further ones"
		if c, ok := h.censuses.find(o.Queue, o.filter.Cause); ok {
			facts, number = c.facts(), count(c.Count)+" or more at the last count"
		}
	}
	return append(append(facts, o.filter.facts()...), fact{Name: "Waiting now", Value: number}), err
}

func (h *handler) act(w http.ResponseWriter, r *http.Request, query url.Values) error {
	// A second click abandons the first request, which must not stop halfway.
	ctx := context.WithoutCancel(r.Context())
	if query.Get("page") == "publish" {
		return h.publish(ctx, w, r, query.Get("once"))
	}
	o, err := h.orderIn(query)
	if err != nil {
		return err
	}
	done, err := h.receipts.once(query.Get("once"), o.link(""), func() outcome { return h.carryOut(ctx, o) })
	if err != nil {
		return err
	}
	if done.err == nil {
		done.redirect(w)
	}
	return done.err
}

func (h *handler) carryOut(ctx context.Context, o order) outcome {
	n, err := o.run(ctx, h, o)
	if n == 0 && err == nil && o.needsID {
		err = errGone
	}
	if n == 0 && err != nil {
		return outcome{err: err}
	}
	details := []any{"queue", o.Queue}
	if o.needsID {
		details = append(details, "id", o.ID)
	}
	if o.Question != "" {
		details = append(details, "count", n)
	}
	h.censuses.forget(o.Queue)
	h.acted(o.Do, err, details...)
	return outcome{next: queueLink(o.Queue), Text: strings.ReplaceAll(o.done, "{n}", plural(n, "message")), Trouble: inWords(err)}
}

// acted leaves a trace for whoever wonders later where the messages went.
func (h *handler) acted(do string, trouble error, details ...any) {
	h.watcher.forget()
	if trouble != nil {
		details = append(details, "error", trouble)
	}
	h.engine.Logger().Info("warren: dashboard action", append([]any{"action", do}, details...)...)
}
