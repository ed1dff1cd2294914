package warren

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
	"github.com/warren/warren/internal/wheel"
)

// sortedBacklog checks a backlog against a slice in delivery order.
type sortedBacklog struct {
	*testing.T
	random *rand.Rand
	def    spec.Queue
	real   backlog
	want   []entry
	taken  []entry // may come back to their places
	last   rank
	now    int64
}

func TestBacklogAgainstASortedSlice(t *testing.T) {
	for name, def := range map[string]spec.Queue{
		"plain":                    {},
		"newest first":             {NewestFirst: true},
		"priorities":               {MaxPriority: 2},
		"priorities, newest first": {MaxPriority: 2, NewestFirst: true},
		"all priorities":           {MaxPriority: 255},
		"expiry at the head":       {MaxPriority: 1, LikeRabbitMQ: true},
	} {
		for seed := range uint64(2) {
			t.Run(fmt.Sprint(name, ", seed ", seed), func(t *testing.T) {
				b := &sortedBacklog{T: t, random: rand.New(rand.NewPCG(seed, 0)), def: def, real: newBacklog(def.Behavior()), now: 1e18}
				longest := 0
				for range 500 {
					b.step()
					if b.random.IntN(4) == 0 { // since looking turns runs into entries
						b.compare()
					}
					longest = max(longest, len(b.want))
				}
				require.Greater(t, longest, 3*segmentLength)
			})
		}
	}
}

// step does one thing many times, so that whole segments fill, split and go.
func (b *sortedBacklog) step() {
	times := 1 + b.random.IntN(1<<b.random.IntN(10))
	switch action := b.random.IntN(20); {
	case action < 5 && len(b.want) < 8*segmentLength:
		mortal := b.random.IntN(2) == 0
		for range times {
			b.push(b.fresh([]uint8{0, 0, 0, 1, 2, 63, 64, 255}[b.random.IntN(8)], mortal))
		}
	case action < 7 && len(b.want) < 8*segmentLength:
		b.adopt(min(times, segmentLength))
		for b.real.takesRuns() && b.random.IntN(2) == 0 {
			b.adoptRun(1 + b.random.IntN(segmentLength))
		}
	case action < 10:
		for range min(times, len(b.want)) {
			var e entry
			b.real.pop(&e)
			b.took(0, e)
		}
	case action < 14:
		for range min(times, len(b.want)) {
			var e entry
			i := b.random.IntN(len(b.want))
			b.real.remove(b.want[i].rank, &e)
			b.took(i, e)
		}
	case action < 17:
		for range min(times, len(b.taken)) {
			i := b.random.IntN(len(b.taken))
			b.push(b.taken[i])
			b.taken = slices.Delete(b.taken, i, i+1)
		}
	case action == 17 && times == 2:
		b.real.clear()
		b.want = nil
	default:
		b.expire(int64(times) * wheel.Tick)
	}
}

func (b *sortedBacklog) fresh(priority uint8, mortal bool) entry {
	b.last += rankStep
	e := entry{rank: b.last | rank(priority)}
	if mortal && b.random.IntN(4) > 0 {
		e.expires = b.now + (1+b.random.Int64N(300))*wheel.Tick
	}
	return e
}

func (b *sortedBacklog) level(e entry) int { return int(min(e.rank.priority(), b.def.MaxPriority)) }

func (b *sortedBacklog) insert(e entry) {
	i, _ := slices.BinarySearchFunc(b.want, e, func(x, y entry) int {
		if b.def.NewestFirst {
			return cmp.Or(b.level(y)-b.level(x), cmp.Compare(y.rank, x.rank))
		}
		return cmp.Or(b.level(y)-b.level(x), cmp.Compare(x.rank, y.rank))
	})
	b.want = slices.Insert(b.want, i, e)
}

func (b *sortedBacklog) push(e entry) {
	b.insert(e)
	b.real.push(&e)
}

func (b *sortedBacklog) adopt(n int) {
	batch, soonest := make([]entry, n, segmentLength), int64(0)
	for i := range batch {
		batch[i] = b.fresh(0, n%2 == 0)
		b.insert(batch[i])
		soonest = clock.Sooner(soonest, batch[i].expires)
	}
	require.Empty(b, b.real.adopt(batch, soonest))
}

// adoptRun gives it no expiries, rising ones or random ones.
func (b *sortedBacklog) adoptRun(n int) {
	r, expiries := &plainRun{block: make(block[int], n+1), from: 1, first: b.last + rankStep}, b.random.IntN(3)
	for i := range n {
		var expires int64
		if expiries > 0 {
			expires = b.now + wheel.Tick*[]int64{1: int64(1 + i), 2: 1 + b.random.Int64N(300)}[expiries]
		}
		var env *message.Envelope
		if n%2 == 0 && i > n/2 {
			env = new(message.Envelope)
		}
		r.extend(env, expires, n-i)
		b.last += rankStep
		b.insert(entry{rank: b.last, content: content{body: r.body(i), env: env, expires: expires}})
	}
	b.real.adoptRun(r)
}

func (b *sortedBacklog) took(i int, e entry) {
	if e != b.want[i] {
		b.Fatalf("took %+v, want %+v", e, b.want[i])
	}
	b.want, b.taken = slices.Delete(b.want, i, i+1), append(b.taken, e)
}

func (b *sortedBacklog) expire(after int64) {
	b.now += after
	var expired, want, kept []entry
	for b.real.nextExpiry() <= b.now {
		expired = append(expired, b.real.takeExpired(b.now, nil)...)
	}
	for _, e := range b.want {
		if e.expires != 0 && e.expires <= b.now && (!b.def.LikeRabbitMQ || len(kept) == 0) {
			want = append(want, e)
		} else {
			kept = append(kept, e)
		}
	}
	byRank := func(x, y entry) int { return cmp.Compare(x.rank, y.rank) }
	slices.SortFunc(expired, byRank)
	slices.SortFunc(want, byRank)
	require.True(b, slices.Equal(want, expired), "%d entries expired, want %d", len(expired), len(want))
	b.want = kept
}

func (b *sortedBacklog) compare() {
	var got []entry
	for e := range b.real.all {
		got = append(got, *e)
	}
	require.Equal(b, len(b.want), b.real.length)
	require.True(b, slices.Equal(b.want, got), "the order differs")
	if len(b.want) > 0 {
		victim := slices.MinFunc(b.want, func(x, y entry) int { return cmp.Or(b.level(x)-b.level(y), cmp.Compare(x.rank, y.rank)) })
		require.Equal(b, victim.rank, b.real.leastUrgent())
		require.Equal(b, b.want[0], *b.real.next())
	}
}

func blockLengths[T any](blocks int) (lengths []int) {
	for b := block[T](nil).next(); len(lengths) < blocks; b = b.next() {
		lengths = append(lengths, len(b))
	}
	return lengths
}

func TestBlocksGrowWithUseUpToAFewThousandBytes(t *testing.T) {
	require.Equal(t, []int{1, 2, 4, 8, 16, 32, 64, 128, 128}, blockLengths[byte](9))
	require.Equal(t, []int{1, 2, 4, 4}, blockLengths[[1000]byte](4))
	require.Equal(t, []int{1, 1}, blockLengths[[5000]byte](2))
	require.Equal(t, []int{1, 2}, blockLengths[struct{}](2))
}
