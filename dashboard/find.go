package dashboard

import (
	"cmp"
	"errors"
	"slices"
	"strconv"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
)

type findView struct {
	ID       string
	Found    []section // one for each queue, whose name is the title
	Count    int       // of messages, by earlier requests too
	Seen     int
	Next     string // goes on with the search
	GoesOn   bool   // by itself, since there is room for more
	Unlisted int    // messages in flight that could not be looked at
	Leads    []lead
}

// findPage is not live, since it may read every waiting message.
func (h *handler) findPage(r request) (page, error) {
	v := findView{ID: nameIn(r.query, "id"), Count: numberIn(r.query, "found")}
	var err error
	if v.ID != "" {
		err = h.find(&v, r)
	}
	return page{template: "find", Title: "Find a message", Tab: "find", Content: v}, err
}

func (h *handler) find(v *findView, r request) error {
	from := nameIn(r.query, "queue")
	if from == "" {
		h.watcher.forget() // a queue that was empty a moment ago may have it now
	}
	s, room := h.watcher.snapshot(), pageSize
	w, err := walkIn(r.query, searchTime)
	if err != nil {
		return err
	}
	v.Leads, _ = s.leads()
	for _, q := range s.queues {
		v.Unlisted += max(0, q.stats.InFlight-bridge.MostInFlight)
	}
	start, _ := slices.BinarySearchFunc(s.queues, from, func(q *node, name string) int { return cmp.Compare(q.name, name) })
	for _, q := range s.queues[start:] {
		if q.waiting()+q.stats.InFlight == 0 {
			continue
		}
		if w.Finished = false; q.name != from {
			w.at = bridge.Position{}
		}
		found := collection{handler: h, room: room}
		if err := h.findIn(q, v.ID, w, &found); err != nil && !errors.Is(err, warren.ErrNotFound) {
			return err
		}
		if messages := found.views(s.graph, q); len(messages) > 0 {
			messages[0].Open = v.Count < 3
			v.Found, v.Count, room = append(v.Found, section{Title: q.name, Messages: messages}), v.Count+len(messages), room-len(messages)
		}
		if v.Seen = w.Seen; !w.Finished {
			v.Next, v.GoesOn = link("find", append(w.fields(), "id", v.ID, "queue", q.name, "found", strconv.Itoa(v.Count))...), room > 0
			break
		}
	}
	return nil
}

// findIn asks the queue's index, if it has one and few messages have the ID, and otherwise walks.
func (h *handler) findIn(q *node, id string, w *walk, found *collection) error {
	take := func(m *bridge.Waiting) bool { return m.Envelope.ID != id || found.add(m) }
	if w.at.Place != bridge.InFlight || !h.engine.HasIndex(q.name) {
		return w.run(h.engine, q.name, everyPlace, take)
	}
	if err := w.run(h.engine, q.name, everyPlace[:1], take); err != nil || !w.Finished {
		return err
	}
	indexed := collection{handler: h, room: found.room + 1}
	if err := h.engine.Browse(q.name, id, indexed.room, func(m bridge.Waiting) { indexed.add(&m) }); err != nil {
		return err
	}
	if w.Finished = indexed.room > 0; !w.Finished {
		return w.run(h.engine, q.name, everyPlace, take)
	}
	found.items, w.Seen, w.steps = append(found.items, indexed.items...), w.Seen+q.waiting(), w.steps+1
	return nil
}
