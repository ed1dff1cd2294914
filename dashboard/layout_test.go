package dashboard

import (
	"fmt"
	"image"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/message"
)

// tangle has cycles, self-loops, islands and routes to nowhere.
func tangle(r *rand.Rand) (defs []warren.Definition) {
	exchanges, queues := 1+r.IntN(30), 1+r.IntN(60)
	name := func(prefix string, n int) string { return fmt.Sprint(prefix, r.IntN(n)) }
	for i := range exchanges {
		x := warren.Exchange{Name: fmt.Sprint("x", i)}
		if r.IntN(4) == 0 {
			x.Alternate = name("x", exchanges+1)
		}
		defs = append(defs, x)
	}
	for i := range queues {
		routes := []warren.Route{{}, {}, {Key: name("q", queues+1)}, {Exchange: name("x", exchanges+1), Key: "dead"}}
		defs = append(defs, warren.Queue{Name: fmt.Sprint("q", i), DeadLetter: routes[r.IntN(len(routes))]})
	}
	for range r.IntN(3 * queues) {
		b := warren.Binding{Exchange: name("x", exchanges), Key: []string{"", "k", "a.long.key"}[r.IntN(3)], Queue: name("q", queues)}
		if r.IntN(4) == 0 {
			b.Queue, b.ToExchange = "", name("x", exchanges)
		}
		defs = append(defs, b)
	}
	return defs
}

func TestNothingInAPictureOverlaps(t *testing.T) {
	for seed := range uint64(60) {
		b := warren.New()
		require.NoError(t, b.Declare(t.Context(), tangle(rand.New(rand.NewPCG(seed, 0)))...))
		h := &handler{engine: bridge.Root.Inspector(b)}
		g := newGraph(h.engine, b.Stats())
		for _, p := range []*picture{
			h.draw(overview(g.inUse()), highlight{}),
			h.draw(around(g.queues[0]), highlight{focus: g.queues[0]}),
			h.draw(g.lightUp("x0", h.engine.Path(&message.Envelope{Exchange: "x0", Key: "k"}))),
		} {
			var taken []image.Rectangle
			claim := func(f frame) {
				r := image.Rect(f.X, f.Y, f.X+f.Width, f.Y+f.Height)
				if !r.In(image.Rect(0, 0, p.Width, p.Height)) {
					t.Fatalf("seed %d: %v is outside the picture", seed, r)
				}
				for _, other := range taken {
					if r.Overlaps(other) {
						t.Fatalf("seed %d: %v overlaps %v", seed, r, other)
					}
				}
				taken = append(taken, r)
			}
			for _, box := range p.Boxes {
				claim(box.Frame())
			}
			for _, w := range p.Wires {
				require.Regexp(t, `^M[-0-9 CL]+$`, w.Path(), "seed %d", seed)
				if w.Label != "" {
					claim(w.LabelFrame())
				}
			}
		}
		require.NoError(t, b.Close())
	}
}
