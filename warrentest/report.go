package warrentest

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/warren/warren"
)

// What the report shows of a large broker.
const (
	shownMessages = 20  // of a queue
	shownRoutes   = 50  // of the routed and of the unroutable publishes
	shownBody     = 200 // bytes
)

// report says where a failed test's messages went.
func (b *Broker) report() string {
	var out strings.Builder
	out.WriteString("warrentest: where the messages went\n")
	queues := b.Stats().Queues
	b.reportPublishes(&out)
	for _, name := range slices.Sorted(maps.Keys(queues)) {
		b.reportQueue(&out, name, queues[name])
	}
	return strings.TrimSuffix(out.String(), "\n")
}

// route is the publishes that have an exchange, a key and an outcome in common.
type route struct {
	first publish
	count int
}

func (b *Broker) reportPublishes(out *strings.Builder) {
	publishes := b.history.all()
	if len(publishes) == 0 {
		out.WriteString("nothing was published\n")
	}
	for _, routed := range []bool{true, false} {
		routes := routesOf(publishes, routed)
		for _, r := range routes[:min(len(routes), shownRoutes)] {
			env := r.first.Envelope
			if routed {
				fmt.Fprintf(out, "published: %d to exchange %q with key %q\n", r.count, env.Exchange, env.Key)
				continue
			}
			fmt.Fprintf(out, "UNROUTABLE: %d to exchange %q with key %q, the first %s\n", r.count, env.Exchange, env.Key, showBody(r.first.Body))
			b.explain(out, r.first)
		}
		reportRest(out, len(routes)-shownRoutes, "keys")
	}
}

func routesOf(publishes []publish, routed bool) (routes []*route) {
	known := make(map[warren.Route]*route)
	for _, p := range publishes {
		if p.routed != routed {
			continue
		}
		to := warren.Route{Exchange: p.Envelope.Exchange, Key: p.Envelope.Key}
		if known[to] == nil {
			known[to] = &route{first: p}
			routes = append(routes, known[to])
		}
		known[to].count++
	}
	return routes
}

// explain says why an unroutable message was, as far as today's topology shows.
func (b *Broker) explain(out *strings.Builder, p publish) {
	headers := warren.WithProperties(warren.Properties{Headers: p.Envelope.Headers.Table()})
	e, err := b.Explain(p.Envelope.Exchange, p.Envelope.Key, headers)
	switch {
	case err != nil:
	case len(e.Queues) > 0:
		fmt.Fprintf(out, "    it would now reach %q: it was published before its route was there\n", e.Queues)
	default:
		for _, step := range e.Steps[:len(e.Steps)-1] { // the last is about Go's Publish
			fmt.Fprintf(out, "    %s\n", step)
		}
	}
}

func (b *Broker) reportQueue(out *strings.Builder, name string, q warren.QueueStats) {
	fmt.Fprintf(out, "queue %q: consumers %d, enqueued %d", name, q.Consumers, q.Enqueued)
	for _, count := range []struct {
		label string
		n     uint64
	}{
		{"ready", uint64(q.Ready)}, {"delayed", uint64(q.Delayed)}, {"unacknowledged", uint64(q.InFlight)}, {"acknowledged", q.Acked},
		{"dead-lettered", q.DeadLettered}, {"dropped", q.Dropped}, {"removed", q.Removed}, {"retried", q.Retried},
	} {
		if count.n > 0 {
			fmt.Fprintf(out, ", %s %d", count.label, count.n)
		}
	}
	out.WriteString("\n")
	messages, _ := b.Broker.Peek(name, shownMessages) // a queue that has just gone shows as empty
	for _, m := range messages {
		b.reportMessage(out, m)
	}
	reportRest(out, q.Ready+q.Delayed-shownMessages, "messages")
}

func (b *Broker) reportMessage(out *strings.Builder, m warren.Message[any]) {
	fmt.Fprintf(out, "    key %q", m.Key())
	if m.ID() != "" {
		fmt.Fprintf(out, ", id %q", m.ID())
	}
	if m.Attempt() > 1 {
		fmt.Fprintf(out, ", attempt %d", m.Attempt())
	}
	if now := b.Now(); m.Due().After(now) {
		fmt.Fprintf(out, ", due in %v", m.Due().Sub(now).Round(time.Millisecond))
	}
	fmt.Fprintf(out, ": %s\n", showBody(m.Body))
	for _, d := range m.Deaths() {
		fmt.Fprintf(out, "        died in %q: %s", d.Queue, d.Reason)
		if d.Count > 1 {
			fmt.Fprintf(out, ", %d times", d.Count)
		}
		if d.Error != "" {
			fmt.Fprintf(out, ": %s", quote(d.Error))
		}
		out.WriteString("\n")
	}
}

func reportRest(out *strings.Builder, n int, what string) {
	if n > 0 {
		fmt.Fprintf(out, "    and %d more %s\n", n, what)
	}
}

// showBody keeps a body on one line, and control characters out of the terminal.
func showBody(body any) string {
	if data, ok := body.([]byte); ok {
		return quote(string(data))
	}
	return fmt.Sprintf("%T %s", body, quote(fmt.Sprintf("%+v", body)))
}

func quote(text string) string {
	if len(text) > shownBody {
		return fmt.Sprintf("%#q... (%d bytes)", text[:shownBody], len(text))
	}
	return fmt.Sprintf("%#q", text)
}
