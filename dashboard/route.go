package dashboard

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/message"
)

// address is the part of a form that says where a message goes.
type address struct {
	Exchange, Key, Headers, ID string
	Exchanges                  []string // to suggest
}

func addressIn(form url.Values, s *snapshot) address {
	a := address{Exchange: exchangeIn(form), Key: nameIn(form, "key"), ID: nameIn(form, "id"), Headers: strings.TrimSpace(form.Get("headers"))}
	const mostSuggestions = 500
	for _, x := range s.exchanges {
		if x.name != "" && !x.unused() && len(a.Exchanges) < mostSuggestions {
			a.Exchanges = append(a.Exchanges, x.name)
		}
	}
	return a
}

// envelope reads the headers as it would an AMQP client's, so CC and BCC are further keys.
func (a address) envelope() (*message.Envelope, error) {
	env := &message.Envelope{Exchange: a.Exchange, Key: a.Key, ID: a.ID, Details: new(message.Details)}
	table, err := a.headers()
	if err != nil {
		return nil, problemf(http.StatusBadRequest, `The headers must be a JSON object, such as {"region": "eu"}: %v.`, err)
	}
	for _, name := range []string{amqpmap.HeaderCC, amqpmap.HeaderBCC} {
		value, given := table[name]
		keys, isList := value.([]any)
		if given && (!isList || slices.ContainsFunc(keys, func(key any) bool { _, isText := key.(string); return !isText })) {
			return nil, problemf(http.StatusBadRequest, `%s must be a list of routing keys, such as ["a", "b"].`, name)
		}
	}
	return env, amqpmap.SetHeaders(env, table)
}

// headers reads a JSON object, in which whole numbers are integers.
func (a address) headers() (map[string]any, error) {
	if a.Headers == "" {
		return nil, nil
	}
	if err := checkJSON(a.Headers); err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(strings.NewReader(a.Headers))
	decoder.UseNumber()
	var table map[string]any
	if decoder.Decode(&table) != nil {
		return nil, errors.New("this is another kind of value")
	}
	_, err := withNumbers(table)
	return table, err
}

// checkJSON says where text stops being JSON.
func checkJSON(text string) error {
	var syntax *json.SyntaxError
	switch err := json.Unmarshal([]byte(text+" "), new(json.RawMessage)); {
	case !errors.As(err, &syntax):
		return err
	case int(syntax.Offset) > len(text):
		return errors.New("it ends too soon")
	}
	return fmt.Errorf("there is a mistake at character %s", count(len([]rune(text[:syntax.Offset]))))
}

func withNumbers(value any) (_ any, err error) {
	switch v := value.(type) {
	case json.Number:
		if n, err := v.Int64(); err == nil {
			return n, nil
		}
		if n, err := v.Float64(); err == nil && strings.ContainsAny(v.String(), ".eE") {
			return n, nil
		}
		return nil, fmt.Errorf("%s is too large for a header, unless it is in quotes", clip(v.String(), 40))
	case []any:
		for i := 0; i < len(v) && err == nil; i++ {
			v[i], err = withNumbers(v[i])
		}
	case map[string]any:
		for name, item := range v {
			if v[name], err = withNumbers(item); err != nil {
				break
			}
		}
	}
	return value, err
}

type routeView struct {
	address
	Asked                 bool
	Message               *tracedMessage
	Problem               string
	Queues, Steps         []string
	MoreQueues, MoreSteps int
	Reached               int
	Picture               *picture
}

// tracedMessage is a waiting message whose headers and properties a trace uses.
type tracedMessage struct {
	Queue, Position, ID string
}

func (h *handler) routePage(r request) (page, error) {
	s := h.watcher.snapshot()
	v := routeView{address: addressIn(r.query, s)}
	if v.Asked = v.Exchange != "" || v.Key != ""; v.Asked {
		env, err := h.envelopeToTrace(&v, r.query)
		if err == nil {
			err = h.trace(&v, env, s)
		}
		v.Problem = inWords(err)
	}
	if v.Picture == nil {
		v.Picture = h.draw(overview(s.inUse()), highlight{})
	}
	return page{template: "route", Title: "Trace a route", Tab: "route", Content: v}, nil
}

func (h *handler) envelopeToTrace(v *routeView, query url.Values) (env *message.Envelope, _ error) {
	if !query.Has("message") {
		return v.envelope()
	}
	at, err := positionIn(query, "message")
	if err != nil {
		return nil, err
	}
	v.Message = &tracedMessage{Queue: nameIn(query, "queue"), Position: positionText(at)}
	if err := h.engine.Look(v.Message.Queue, at, func(w *bridge.Waiting) { env = w.Envelope.Fork() }); err != nil {
		return nil, err
	}
	if env == nil {
		return nil, problem{http.StatusNotFound, "That message has moved on, and its route may depend on its headers."}
	}
	v.Message.ID, env.Exchange, env.Key = env.ID, v.Exchange, v.Key
	if i := slices.IndexFunc(env.Details.Deaths, func(d message.Death) bool { return d.Exchange == v.Exchange && d.Key == v.Key }); i >= 0 {
		env.Details.CC = env.Details.Deaths[i].CC
	}
	return env, nil
}

func (h *handler) trace(v *routeView, env *message.Envelope, s *snapshot) error {
	// An internal exchange refuses publishes, but dead letters take its routes.
	_, err := h.broker.Explain(v.Exchange, v.Key, warren.ID(v.ID))
	if err != nil && !errors.Is(err, errs.ErrInternal) {
		return err
	}
	hops := h.engine.Path(env)
	var queues []string
	for _, hop := range hops {
		if hop.Queue != "" && !hop.Missing && !hop.Repeat {
			queues = append(queues, hop.Queue)
		}
		if len(v.Steps) < pageSize {
			v.Steps = append(v.Steps, readable(clip(hop.Explain(v.Key), maxBodyBytes)))
		}
	}
	slices.Sort(queues)
	v.Reached, v.Queues = len(queues), queues[:min(2*maxFan, len(queues))]
	v.MoreQueues, v.MoreSteps = v.Reached-len(v.Queues), len(hops)-len(v.Steps)
	v.Picture = h.draw(s.lightUp(v.Exchange, hops))
	return err
}

// lightUp returns the path, amid the ways that the message did not take.
func (g *graph) lightUp(exchange string, hops []bridge.Hop) (*excerpt, highlight) {
	x, lit := new(excerpt), highlight{nodes: make(map[*node]bool)}
	unknown := make(map[nodeID]*node) // the graph is shared, and may be a moment old
	light := func(id nodeID, missing bool) *node {
		n := g.byID[id]
		if n == nil {
			if unknown[id] == nil {
				unknown[id] = &node{nodeID: id, missing: missing}
			}
			n = unknown[id]
		}
		x.add(n)
		lit.nodes[n] = true
		return n
	}
	start := light(exchangeID(exchange), false)
	for _, hop := range hops {
		if hop.Queue == "" && hop.ToExchange == "" || len(x.nodes) > maxNodes/2 {
			continue
		}
		e := &edge{from: light(exchangeID(hop.Exchange), false), to: light(targetOf(hop.Binding), hop.Missing), kind: bindingEdge}
		if hop.Alternate {
			e.kind = alternateEdge
		}
		if i := slices.IndexFunc(lit.edges, e.parallel); i >= 0 {
			e = lit.edges[i]
		} else {
			lit.edges = append(lit.edges, e)
		}
		e.routes = append(e.routes, &hop.Binding)
	}
	x.addDownstream(start, maxFan)
	return x, lit
}
