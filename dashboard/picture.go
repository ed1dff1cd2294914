package dashboard

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
)

// In pixels, for the fonts in app.css.
const (
	boxHeight      = 46.0
	labelHeight    = 18.0
	nameCharWidth  = 7.6
	labelCharWidth = 6.7
	noteCharWidth  = 6.2
)

// In characters.
const (
	maxName  = 26
	maxLabel = 22
)

// picture is an excerpt, ready for the template to write as SVG.
type picture struct {
	Width, Height int
	Boxes         []*box
	Wires         []*wire
	Traced        bool // what is not lit is dimmed
	Omitted       int  // wires
}

type box struct {
	slot
	out                           []*wire
	entrance, isQueue, afterDeath bool

	Class, Name, Note, Title, Link string
	Depth                          string // of a queue
	Round                          bool   // an exchange
	fill                           float64
}

type wire struct {
	from, to  *box
	backwards bool
	slots     []*slot
	label     *slot

	Kind         edgeKind
	Lit          bool
	Label, Title string
	LabelWidth   float64
}

// highlight is what a picture draws attention to.
type highlight struct {
	focus *node
	nodes map[*node]bool
	edges []*edge // between nodes of the excerpt, though perhaps not in the graph
}

func (h *handler) draw(x *excerpt, lit highlight) *picture {
	p := &picture{Traced: lit.nodes != nil}
	nodes := slices.SortedFunc(slices.Values(x.nodes), func(a, b *node) int {
		return cmp.Or(falseFirst(a.isQueue, b.isQueue), falseFirst(!a.living, !b.living), cmp.Compare(a.name, b.name))
	})
	boxes := make(map[*node]*box)
	for _, n := range nodes {
		b := h.boxFor(n)
		if lit.nodes[n] {
			b.Class += " lit"
		}
		if n == lit.focus {
			b.Class += " focus"
		}
		boxes[n], p.Boxes = b, append(p.Boxes, b)
	}
	// Lit wires take the places of the plain ones, so the picture holds still as a key is typed.
	rest := slices.Clone(lit.edges)
	for _, n := range nodes {
		hidden := 0
		for _, e := range n.out {
			if !x.has[e.to] {
				hidden++
			} else if i := slices.IndexFunc(rest, e.parallel); i >= 0 {
				p.connect(boxes[n], boxes[e.to], rest[i], true)
				rest = slices.Delete(rest, i, i+1)
			} else {
				p.connect(boxes[n], boxes[e.to], e, false)
			}
		}
		// Around a node, the other targets and sources of its neighbours are beside the point.
		if hidden > 0 && (lit.focus == nil || lit.focus == n) {
			p.join(boxes[n], p.fold(n, hidden))
		}
		if hidden = 0; !p.Traced && (lit.focus == nil || lit.focus == n) {
			for _, e := range n.in {
				if !x.has[e.from] {
					hidden++
				}
			}
		}
		if hidden > 0 {
			more := p.fold(n, hidden)
			more.entrance, more.isQueue = true, false
			p.join(more, boxes[n])
		}
	}
	for _, e := range rest {
		p.connect(boxes[e.from], boxes[e.to], e, true)
	}
	width, height := layOut(p.Boxes, p.Wires)
	p.Width, p.Height = int(width), int(height)
	slices.SortStableFunc(p.Wires, func(a, b *wire) int { return falseFirst(a.Lit, b.Lit) })
	return p
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

func (h *handler) boxFor(n *node) *box {
	b := &box{Class: "exchange", Name: shorten(n.label(), maxName), Link: n.link(), Title: "Exchange " + n.label()}
	b.entrance, b.isQueue, b.Round = n.isEntrance(), n.isQueue, !n.isQueue
	if n.isQueue {
		b.Class, b.Title = "queue", "Queue "+n.label()
	}
	switch {
	case n.missing:
		b.Class, b.Note, b.Link = b.Class+" missing", "does not exist", ""
	case n.isQueue:
		h.describeQueue(b, n)
	case n.published.Unroutable > 0:
		b.Class, b.Note = b.Class+" leaking", strings.TrimPrefix(n.kind, "x-")+" · "+brief(float64(n.published.Unroutable))+" unroutable"
	default:
		b.Note = strings.TrimPrefix(n.kind, "x-")
	}
	b.Title += ", " + b.Note
	b.measure()
	return b
}

func (h *handler) describeQueue(b *box, n *node) {
	waiting := float64(n.waiting())
	b.Depth, b.fill = brief(waiting), min(1, math.Log10(1+waiting)/5)
	b.Title += ", " + count(n.waiting()) + " waiting"
	switch state, _ := h.engine.Queue(n.name, false); {
	case state.Paused:
		b.Class, b.Note = "queue paused", "paused"
	case n.keepsDeadLetters():
		b.Class, b.Note = "queue graveyard", "dead letters"
	case n.stats.Consumers == 0:
		b.Note = "no consumer"
	default:
		b.Note = plural(n.stats.Consumers, "consumer")
	}
	if waiting == 0 {
		b.Class += " idle"
	}
}

func (b *box) measure() {
	const padding, depthWidth = 36, 34
	note := noteCharWidth * float64(width(b.Note))
	if b.Depth != "" {
		note = max(note, 72) + depthWidth // whatever it says, so that a live picture holds still
	}
	b.width = math.Ceil(max(nameCharWidth*float64(width(b.Name)), note) + padding)
	b.height, b.spacing = boxHeight, boxSpacing
}

func (p *picture) connect(from, to *box, e *edge, lit bool) {
	if len(p.Wires) >= maxEdges && !lit {
		p.Omitted++
		return
	}
	const listed = 10
	var keys []string
	for _, route := range e.routes[:min(listed, len(e.routes))] {
		if label := bindingLabel(route); label != "" {
			keys = append(keys, label)
		}
	}
	w := &wire{from: from, to: to, Kind: e.kind, Lit: lit, Title: clip(strings.Join(keys, ", "), 1000)}
	if len(keys) > 0 {
		if w.Label = shorten(keys[0], maxLabel); len(e.routes) > 1 {
			w.Label += fmt.Sprintf(" +%d", len(e.routes)-1)
		}
		w.LabelWidth = math.Ceil(labelCharWidth*float64(width(w.Label))) + 12
	}
	from.out, p.Wires = append(from.out, w), append(p.Wires, w)
}

// fold adds one box for the targets, or the sources, of a node that the picture leaves out.
func (p *picture) fold(n *node, hidden int) *box {
	b := &box{Class: "more", Name: count(hidden) + " more", Note: "list them", Link: link("bindings", n.fields()...), isQueue: true}
	b.Title = b.Name + " connected to " + n.label()
	b.measure()
	p.Boxes = append(p.Boxes, b)
	return b
}

func (p *picture) join(from, to *box) {
	w := &wire{from: from, to: to, Kind: bindingEdge}
	p.Wires, from.out = append(p.Wires, w), append(from.out, w)
}

// Fits reports whether the picture can shrink to a wide page and still be read.
func (p *picture) Fits() bool { return p.Width <= 1600 }

// frame is a rectangle in whole pixels.
type frame struct{ X, Y, Width, Height int }

// Frame is where the box is.
func (b *box) Frame() frame {
	return frame{int(b.x), int(math.Round(b.y - b.height/2)), int(b.width), int(b.height)}
}

// Bar is the length of the line that shows a queue's depth, on a log scale.
func (b *box) Bar() int { return int(b.fill * (b.width - 14)) }

// Words say what the wire shows, for a screen reader.
func (w *wire) Words() string {
	verbs := map[edgeKind]string{bindingEdge: "routes to", alternateEdge: "has the alternate", deadEdge: "sends dead letters to"}
	return strings.TrimSuffix(fmt.Sprintf("%s %s %s: %s", w.from.Name, verbs[w.Kind], w.to.Name, w.Label), ": ")
}

// LabelFrame is where the wire's label is.
func (w *wire) LabelFrame() frame {
	s := w.label
	return frame{int(s.x + (s.width-w.LabelWidth)/2), int(math.Round(s.y - labelHeight/2)), int(w.LabelWidth), labelHeight}
}

// Path runs in the direction that messages take, so its arrow is at the end.
func (w *wire) Path() string {
	if w.from == w.to {
		x, y := w.from.x+w.from.width, w.from.y
		return fmt.Sprintf("M%.0f %.0fC%.0f %.0f %.0[3]f %.0[5]f %.0[1]f %.0[5]f", x, y-12, x+minBend, y-12, y+12)
	}
	type point struct{ x, y float64 }
	var points []point // each two are the ends of a bend
	for i, s := range w.slots[1:] {
		before, after := w.slots[i], s
		if after.width == 0 && i+2 < len(w.slots) && before.height == boxHeight && w.slots[i+2].height == boxHeight {
			// With no label in the way, one wide bend is calmer than two.
			points = append(points, point{before.x + before.width, before.y}, point{w.slots[i+2].x, w.slots[i+2].y})
			break
		}
		points = append(points, point{before.x + before.width, before.y}, point{after.x, after.y})
	}
	if w.backwards {
		// Off the middle, where the wires that run forwards meet the box.
		points[0].y += 12
		points[len(points)-1].y += 12
		slices.Reverse(points)
	}
	var path strings.Builder
	command := 'M'
	for bend := range slices.Chunk(points, 2) {
		from, to := bend[0], bend[1]
		fmt.Fprintf(&path, "%c%.0f %.0fC%.0f %.0[3]f %.0[4]f %.0[5]f %.0f %.0[5]f", command, from.x, from.y, (from.x+to.x)/2, to.y, to.x)
		command = 'L'
	}
	return path.String()
}
