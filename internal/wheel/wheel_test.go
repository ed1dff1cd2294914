package wheel

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// pair is a Wheel beside its model, a list in order of ID. A timer's value is its ID.
type pair struct {
	t      *testing.T
	wheel  Wheel[uint64]
	timers []Timer[uint64]
	lastID uint64
	now    int64
}

func (p *pair) add(due int64) {
	p.lastID++
	timer := Timer[uint64]{p.lastID, due, p.lastID}
	p.wheel.Add(timer)
	p.timers = append(p.timers, timer)
}

func (p *pair) remove(i int) {
	timer := p.timers[i]
	value, found := p.wheel.Remove(timer.ID, timer.Due)
	require.True(p.t, found, "%+v", timer)
	require.Equal(p.t, timer.Value, value)
	_, found = p.wheel.Remove(timer.ID, timer.Due)
	require.False(p.t, found)
	p.timers = slices.Delete(p.timers, i, i+1)
}

// advance pops what is due at now.
func (p *pair) advance(now int64) {
	p.now = now
	isDue := func(t Timer[uint64]) bool { return RoundUp(t.Due) <= now }
	want := slices.DeleteFunc(slices.Clone(p.timers), func(t Timer[uint64]) bool { return !isDue(t) })
	p.timers = slices.DeleteFunc(p.timers, isDue)
	slices.SortFunc(want, func(a, b Timer[uint64]) int { return cmp.Or(cmp.Compare(RoundUp(a.Due), RoundUp(b.Due)), byID(a, b)) })
	got := popAll(&p.wheel, now)
	require.True(p.t, slices.Equal(want, got), "at %d: want %v, got %v", now, want[:min(20, len(want))], got[:min(20, len(got))])
	require.Greater(p.t, p.wheel.Next(), now, "the owner would spin")
}

func (p *pair) compare(n int) {
	require.Equal(p.t, len(p.timers), p.wheel.Len())
	var all []Timer[uint64]
	for t := range p.wheel.All() {
		all = append(all, Timer[uint64]{t.ID, t.Due, *t.Value})
	}
	slices.SortFunc(all, byID)
	require.True(p.t, slices.Equal(p.timers, all))

	slices.SortStableFunc(all, func(a, b Timer[uint64]) int { return cmp.Compare(RoundUp(a.Due), RoundUp(b.Due)) })
	require.True(p.t, slices.Equal(all[:min(n, len(all))], p.wheel.After(0, 0, n)), "the first %d", n)
	if half := len(all) / 2; half > 0 {
		last, rest := all[half-1], all[half:]
		require.Equal(p.t, last.Value, *p.wheel.Find(last.ID, last.Due))
		require.True(p.t, slices.Equal(rest[:min(n, len(rest))], p.wheel.After(last.ID, last.Due, n)), "%d from the middle", n)
	}
	if len(all) == 0 {
		require.Equal(p.t, Never, p.wheel.Next())
	} else {
		require.LessOrEqual(p.t, p.wheel.Next(), RoundUp(all[0].Due), "the owner would sleep too long")
	}
}

func byID(a, b Timer[uint64]) int { return cmp.Compare(a.ID, b.ID) }

func popAll[T any](w *Wheel[T], now int64) (popped []Timer[T]) {
	for t, ok := w.Pop(now); ok; t, ok = w.Pop(now) {
		popped = append(popped, t)
	}
	return popped
}

func values[T any](timers []Timer[T]) (values []T) {
	for _, t := range timers {
		values = append(values, t.Value)
	}
	return values
}

func TestWheelFollowsAList(t *testing.T) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 0))
			// Spans are of every size, from nanoseconds to the seed's own limit.
			span := func() int64 { return r.Int64N(1 << r.IntN(22+int(seed)*7/4)) }
			p := pair{t: t, now: r.Int64N(1 << 61)}
			for range 400 {
				switch op := r.IntN(10); {
				case op < 4:
					for due, n := p.now+span(), 1+r.IntN(6); n > 0; n-- {
						p.add(due + r.Int64N(3)*Tick/2)
					}
				case op == 4:
					p.add(max(0, p.now-span()))
				case op < 7 && len(p.timers) > 0:
					p.remove(r.IntN(len(p.timers)))
				case op < 9 && len(p.timers) > 0:
					p.advance(max(p.now, p.wheel.Next()-r.Int64N(2)))
				default:
					p.advance(p.now + span())
				}
				p.compare(r.IntN(1 << r.IntN(7)))
			}
			p.advance(Latest)
			assert.Zero(t, p.wheel.Len())
		})
	}
}

func TestCrowdedSlots(t *testing.T) {
	const now, count = 1 << 60, crowded + 500
	r := rand.New(rand.NewPCG(1, 0))
	allBut := func(odd int, due int64) func(int) int64 {
		return func(i int) int64 {
			if i == odd {
				return due
			}
			return now
		}
	}
	for _, c := range []struct {
		name string
		due  func(i int) int64
	}{
		{"spread", func(int) int64 { return now + r.Int64N(1<<r.IntN(50)) }},
		{"one tick", func(int) int64 { return RoundUp(now) - r.Int64N(Tick) }},
		{"one tick and a far timer", allBut(7, Latest)},
		{"one tick and then an earlier timer", allBut(crowded+9, now-Tick)},
	} {
		t.Run(c.name, func(t *testing.T) {
			p := pair{t: t}
			for i := range count {
				if p.add(c.due(i)); i == 0 {
					p.compare(1) // the wheel remembers its first slot
				}
			}
			for range 100 {
				p.remove(r.IntN(len(p.timers)))
			}
			p.compare(100)
			p.advance(now - 1)
			p.advance(now + 1000*Tick)
			p.advance(Latest)
			p.compare(1)
			assert.Nil(t, p.wheel.all.finer, "levels are left behind")
		})
	}
}

func TestATickKeepsItsOrderThroughEveryLevel(t *testing.T) {
	const due = (1<<36 - 1) * Tick
	var w Wheel[int]
	var want []int
	var id uint64
	add := func(due int64, value int) {
		id++
		w.Add(Timer[int]{id, due, value})
	}
	// Each round adds to the same tick from one level nearer.
	for left := int64(1 << 30); left > 0; left >>= slotBits {
		for range 100 {
			want = append(want, len(want))
			add(due-int64(len(want)), len(want)-1)
		}
		add(due-left*Tick, -1)
		require.Equal(t, []int{-1}, values(popAll(&w, due-left*Tick)))
	}
	assert.Empty(t, popAll(&w, due-1))
	assert.Equal(t, want, values(popAll(&w, due)))
}

func TestNeverEarly(t *testing.T) {
	for _, c := range []struct{ due, fires int64 }{
		{1, Tick}, {Tick - 1, Tick}, {Tick, Tick}, {Tick + 1, 2 * Tick},
		{64*Tick - 1, 64 * Tick}, {64*Tick + 1, 65 * Tick}, {Latest - 1, Latest}, {Latest, Latest},
	} {
		var w Wheel[int]
		w.Add(Timer[int]{1, c.due, 7})
		assert.Equal(t, c.fires, w.Next())
		assert.Empty(t, popAll(&w, c.fires-1))
		assert.Equal(t, []Timer[int]{{1, c.due, 7}}, popAll(&w, c.fires))
	}
}

func TestOverdueTimersFireFirstAndInOrder(t *testing.T) {
	const now = 1000 * Tick
	var w Wheel[string]
	w.Add(Timer[string]{1, now + Tick, "on time"})
	require.Empty(t, popAll(&w, now))
	w.Add(Timer[string]{2, now - Tick, "late"})
	w.Add(Timer[string]{3, 5, "removed"})
	w.Add(Timer[string]{4, 0, "later"})
	_, found := w.Remove(3, 5)
	assert.True(t, found)
	assert.Zero(t, w.Next())
	assert.Equal(t, []string{"later", "late"}, values(w.After(0, 0, 2)))
	assert.Equal(t, []string{"later", "late", "on time"}, values(popAll(&w, now+Tick)))
}

func TestRemoveOfWhatIsAbsent(t *testing.T) {
	var w Wheel[int]
	w.Add(Timer[int]{1, 5000 * Tick, 1})
	for _, due := range []int64{0, 5000 * Tick, 9000 * Tick, Latest} {
		_, found := w.Remove(2, due)
		assert.False(t, found)
	}
	assert.Equal(t, 1, w.Len())
}

func TestAllYieldsValuesInPlace(t *testing.T) {
	var w Wheel[int]
	w.Add(Timer[int]{1, Tick, 1})
	w.Add(Timer[int]{2, Latest, 1})
	for timer := range w.All() {
		*timer.Value = 2
		break
	}
	assert.ElementsMatch(t, []int{1, 2}, values(popAll(&w, Latest)))
}
