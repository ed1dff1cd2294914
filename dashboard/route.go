package dashboard

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/message"
)

// address is the part of a form that says where a message goes.
type address struct {
	Exchange, Key, Headers string
	Exchanges              []string // to suggest
}

func addressIn(form url.Values, s *snapshot) address {
	a := address{Exchange: nameIn(form, "exchange"), Key: nameIn(form, "key"), Headers: strings.TrimSpace(form.Get("headers"))}
	const mostSuggestions = 500
	for _, x := range s.exchanges {
		if x.name != "" && !x.unused() && len(a.Exchanges) < mostSuggestions {
			a.Exchanges = append(a.Exchanges, x.name)
		}
	}
	return a
}

// headers reads a JSON object, in which whole numbers are integers.
func (a address) headers() (map[string]any, error) {
	if a.Headers == "" {
		return nil, nil
	}
	decoder := json.NewDecoder(strings.NewReader(a.Headers))
	decoder.UseNumber()
	var table map[string]any
	err := decoder.Decode(&table)
	if _, end := decoder.Token(); err == nil && end != io.EOF {
		err = errors.New("there is more after the object")
	}
	if err == nil {
		_, err = withNumbers(table)
	}
	if err != nil {
		return nil, problemf(http.StatusBadRequest, `The headers must be a JSON object, such as {"region": "eu"}: %v.`, err)
	}
	return table, nil
}

func withNumbers(value any) (_ any, err error) {
	switch v := value.(type) {
	case json.Number:
		if n, err := v.Int64(); err == nil {
			return n, nil
		}
		return v.Float64()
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
	Problem               string
	Queues, Steps         []string
	MoreQueues, MoreSteps int
	Reached               int
	Picture               *picture
}

func (h *handler) routePage(query url.Values) (page, error) {
	s := h.watcher.snapshot()
	v := routeView{address: addressIn(query, s)}
	if v.Asked = v.Exchange != "" || v.Key != ""; v.Asked {
		if err := h.trace(&v, s); err != nil {
			v.Problem = readable(err.Error())
		}
	}
	if v.Picture == nil {
		v.Picture = h.draw(overview(s.inUse()), highlight{})
	}
	return page{template: "route", Title: "Trace a route", Tab: "route", Content: v}, nil
}

func (h *handler) trace(v *routeView, s *snapshot) error {
	headers, err := v.headers()
	if err != nil {
		return err
	}
	explained, err := h.broker.Explain(v.Exchange, v.Key, warren.WithProperties(warren.Properties{Headers: headers}))
	if err != nil && !errors.Is(err, errs.ErrInternal) {
		return err
	}
	v.Reached = len(explained.Queues)
	v.Queues, v.Steps = explained.Queues[:min(2*maxFan, v.Reached)], explained.Steps[:min(pageSize, len(explained.Steps))]
	v.MoreQueues, v.MoreSteps = v.Reached-len(v.Queues), len(explained.Steps)-len(v.Steps)
	for i, step := range v.Steps {
		v.Steps[i] = readable(clip(step, maxBodyBytes))
	}
	// An internal exchange refuses publishes, but dead letters take its routes.
	hops := h.engine.Path(&message.Envelope{Exchange: v.Exchange, Key: v.Key, Details: &message.Details{Headers: headers}})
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
		if label := bindingLabel(hop.Binding); label != "" {
			e.keys = append(e.keys, label)
		}
	}
	x.addDownstream(start, maxFan)
	return x, lit
}
