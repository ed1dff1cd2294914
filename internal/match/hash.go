package match

import (
	"hash/fnv"
	"math"
	"slices"
	"strconv"

	"github.com/warren/warren/internal/message"
)

// hashMatcher is multi-probe consistent hashing. Each binding has points on a
// ring, drawn from its name, and each key probes the ring at points drawn from
// itself. The binding nearest after any probe wins, with distances divided by
// weight. The choice depends on nothing else, so it survives a restart, and a
// binding that comes or goes moves only its own keys.
type hashMatcher[B Binding] struct {
	arcs     [][]ringPoint[B] // equal parts of the ring; their number is a power of two
	points   int
	heaviest float64
}

type ringPoint[B Binding] struct {
	at      uint64
	weight  float64
	binding B
}

// These keep a binding's share within a few percent of its weight's.
const pointsPerBinding, probesPerKey = 16, 32

// draw returns the ith point of the sequence that seed starts.
func draw(seed uint64, i int) uint64 { return mix(seed + uint64(i)*0x9e3779b97f4a7c15) }

func seedOf[B Binding](b B) uint64 { return hashText(b.Spec().Queue + "\x00" + b.Spec().ToExchange) }

func (m *hashMatcher[B]) arcLength() uint64 { return math.MaxUint64/uint64(len(m.arcs)) + 1 }

func (m *hashMatcher[B]) Add(b B) {
	weight, _ := strconv.Atoi(b.Spec().Key)
	for i := range pointsPerBinding {
		m.put(ringPoint[B]{draw(seedOf(b), i), float64(weight), b})
	}
	m.points += pointsPerBinding
	if m.points > 4*len(m.arcs) {
		m.resize(4 * len(m.arcs))
	}
}

func (m *hashMatcher[B]) put(p ringPoint[B]) {
	arc := &m.arcs[p.at/m.arcLength()]
	*arc, m.heaviest = append(*arc, p), max(m.heaviest, p.weight)
}

func (m *hashMatcher[B]) Remove(b B) {
	for i := range pointsPerBinding {
		arc := &m.arcs[draw(seedOf(b), i)/m.arcLength()]
		*arc = slices.DeleteFunc(*arc, func(p ringPoint[B]) bool { return p.binding == b })
	}
	m.points -= pointsPerBinding
	if m.points < len(m.arcs)/4 && len(m.arcs) > pointsPerBinding {
		m.resize(len(m.arcs) / 4)
	}
}

func (m *hashMatcher[B]) resize(arcs int) {
	old := m.arcs
	m.arcs, m.heaviest = make([][]ringPoint[B], arcs), 0
	for _, arc := range old {
		for _, p := range arc {
			m.put(p)
		}
	}
}

func (m *hashMatcher[B]) Match(key string, env *message.Envelope, into []B) []B {
	if key != env.Key || m.points == 0 {
		return into // CC keys do not count
	}
	var winner B
	seed, best, length := hashText(key), math.Inf(1), m.arcLength()
	for i := range probesPerKey {
		probe := draw(seed, i)
		first, nearest := int(probe/length), -float64(probe%length)
		// Arcs are searched for as long as the heaviest binding could win from there.
		for n := 0; n < len(m.arcs) && nearest < best*m.heaviest; n, nearest = n+1, nearest+float64(length) {
			for _, p := range m.arcs[(first+n)&(len(m.arcs)-1)] {
				if score := float64(p.at-probe) / p.weight; score < best {
					winner, best = p.binding, score
				}
			}
		}
	}
	return append(into, winner)
}

func hashText(text string) uint64 {
	h := fnv.New64a()
	_, _ = h.Write([]byte(text))
	return mix(h.Sum64())
}

// mix is SplitMix64's finaliser: each bit of x affects every bit of the result.
func mix(x uint64) uint64 {
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
