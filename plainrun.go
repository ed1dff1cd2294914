package warren

import (
	"slices"
	"unsafe"

	"github.com/warren/warren/internal/message"
)

// plainRun stands for entries that differ in little but their bodies: messages of
// one type that came in one second, with no priority, delay, group or large body.
// Their bodies are neighbours in a block of cells, so a backlog of them costs little
// more than the bodies, and gives the collector nothing more to follow.
type plainRun struct {
	block        anyBlock
	from, length int
	env          *message.Envelope
	envs         []*message.Envelope // in place of env, once two differ
	expiries     []int64             // nil unless they all have a TTL
	due          int64
	first        rank // once it is in a backlog
	hasWeight    bool
}

// shortestRun is the length below which entries are cheaper.
const shortestRun = 16

// block is the cells of one allocation.
type block[T any] []cell[T]

// next returns a block to follow b, which may be nil. Blocks grow with use, up to
// a few thousand bytes, so an idle queue costs little.
func (b block[T]) next() block[T] {
	const mostBytes, mostCells = 4096, 128
	most := min(mostBytes/max(1, int(unsafe.Sizeof(cell[T]{}))), mostCells)
	return make(block[T], max(1, min(2*len(b), most)))
}

type anyBlock interface {
	at(i int) any
	empty(from, to int)
}

func (b block[T]) at(i int) any       { return &b[i] }
func (b block[T]) empty(from, to int) { clear(b[from:to]) }

// extend adds the block's next cell. left counts that one and those after it.
func (r *plainRun) extend(env *message.Envelope, expires int64, left int) {
	if env != r.env && r.envs == nil {
		r.envs = make([]*message.Envelope, r.length, r.length+left)
		for i := range r.envs {
			r.envs[i] = r.env
		}
	}
	if r.length++; r.envs != nil {
		r.envs = append(r.envs, env)
	}
	if expires != 0 {
		r.expiries = append(slices.Grow(r.expiries, left), expires)
	}
}

func (r *plainRun) expiry(i int) int64 {
	if r.expiries != nil {
		return r.expiries[i]
	}
	return 0
}

func (r *plainRun) body(i int) any { return r.block.at(r.from + i) }

func (r *plainRun) envelope(i int) *message.Envelope {
	if r.envs != nil {
		return r.envs[i]
	}
	return r.env
}

func (r *plainRun) rank(i int) rank { return r.first + rank(i)*rankStep }

// get makes e the ith entry.
func (r *plainRun) get(i int, e *entry) {
	e.rank, e.due, e.expires = r.rank(i), r.due, r.expiry(i)
	e.body, e.env, e.ticket = r.body(i), r.envelope(i), nil
}

// unroll turns the segment's run, if it has one, into entries.
func (s *segment) unroll() {
	r := s.run
	if r == nil {
		return
	}
	s.entries = append(s.entries[:0], make([]entry, r.length-s.popped)...)
	for i := range s.entries {
		r.get(s.popped+i, &s.entries[i])
	}
	s.run, s.popped = nil, 0
}

// takesRuns is false where the next entry is not simply the oldest of the highest level.
func (b *backlog) takesRuns() bool { return !b.newestFirst && !b.quorum }

// adoptRun takes a run that is newer than any of its entries.
func (b *backlog) adoptRun(r *plainRun) {
	s := b.segmentFor(0, r.first)
	if s == nil || b.levels[0].length > 0 {
		s = b.addSegment(0, r.first, nil)
	}
	s.run = r
	b.grown(0, r.length)
	if r.expiries != nil {
		b.watch(s, slices.Min(r.expiries))
	}
}

// frontRun returns the run that the next entry is in, and its index there, or nil.
func (b *backlog) frontRun() (*plainRun, int) {
	if b.length == 0 {
		return nil, 0
	}
	if b.front == nil {
		b.findFront()
	}
	return b.front.run, b.front.popped
}

// skip drops the next n entries, which are in a run.
func (b *backlog) skip(n int) {
	b.front.popped += n
	b.shrunk(b.front, n)
}
