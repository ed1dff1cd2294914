package warren

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/seam"
)

// Logger implements [seam.Host].
func (h *host) Logger() *slog.Logger {
	return slog.New(countingHandler{cmp.Or(h.logger, slog.Default()).Handler(), &h.logging})
}

// countingHandler counts the goroutines that are in the user's logger. That may
// call Close, which must not wait for the goroutine that it was called on.
type countingHandler struct {
	slog.Handler
	logging *atomic.Int64
}

func (c countingHandler) Handle(ctx context.Context, r slog.Record) error {
	c.logging.Add(1)
	defer c.logging.Add(-1)
	return c.Handler.Handle(ctx, r)
}

func (c countingHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return countingHandler{c.Handler.WithAttrs(attrs), c.logging}
}

func (c countingHandler) WithGroup(name string) slog.Handler {
	return countingHandler{c.Handler.WithGroup(name), c.logging}
}

// origin names a queue in the log. A subscriber's has a random name, so its
// exchange and pattern go with that.
type origin struct {
	queue        string
	subscription *seam.Binding
}

func (o origin) attributes(more ...any) []any {
	if s := o.subscription; s != nil {
		return append([]any{"queue", o.queue, "exchange", s.Exchange, "pattern", s.Key}, more...)
	}
	return append([]any{"queue", o.queue}, more...)
}

// A line that repeats in one queue is logged in full at first, and then as a count
// each minute, until it has stayed away for a while.
const (
	fullLines   = 10
	countEvery  = time.Minute
	forgetAfter = 10 * time.Minute
)

type repeats struct {
	mu      sync.Mutex
	lines   map[repeatKey]*repeat
	sweepAt int
}

type repeatKey struct{ queue, message string }

type repeat struct {
	level     slog.Level
	inFull    int
	lastAt    int64
	counted   int
	last      []any       // the attributes of the last that was counted
	nextCount *time.Timer // nil while nothing is counted
}

// logRepeated logs what can happen for each message of a queue. A count leaves
// out the last attribute if that is a "stack".
func (h *host) logRepeated(ctx context.Context, level slog.Level, message string, from origin, attributes ...any) {
	key, now := repeatKey{from.queue, message}, h.clock.now()
	attributes = from.attributes(attributes...)
	r := &h.repeats
	r.mu.Lock()
	line := r.find(key, now)
	line.level, line.lastAt = level, now
	inFull := line.inFull < fullLines
	if inFull {
		line.inFull++
	} else {
		line.counted, line.last = line.counted+1, attributes
		if line.nextCount == nil {
			line.nextCount = time.AfterFunc(countEvery, func() { h.logCount(key, line) })
		}
	}
	r.mu.Unlock()
	if inFull {
		h.Logger().Log(ctx, level, message, attributes...)
	}
}

func (r *repeats) find(key repeatKey, now int64) *repeat {
	stale := func(_ repeatKey, line *repeat) bool {
		return line.counted == 0 && now-line.lastAt > int64(forgetAfter)
	}
	if line := r.lines[key]; line != nil && !stale(key, line) {
		return line
	}
	if len(r.lines) >= r.sweepAt { // queues come and go
		kept := make(map[repeatKey]*repeat)
		maps.DeleteFunc(r.lines, stale)
		maps.Copy(kept, r.lines)
		r.lines, r.sweepAt = kept, 2*len(kept)+1
	}
	r.lines[key] = new(repeat)
	return r.lines[key]
}

func (h *host) logCount(key repeatKey, line *repeat) {
	h.repeats.mu.Lock()
	level, counted, last := line.level, line.counted, line.last
	if line.nextCount != nil {
		line.nextCount.Stop()
	}
	line.counted, line.last, line.nextCount = 0, nil, nil
	h.repeats.mu.Unlock()
	if counted > 0 {
		if i := slices.Index(last, any("stack")); i >= 0 && i == len(last)-2 {
			last = last[:i]
		}
		h.Logger().Log(context.Background(), level, key.message+" repeatedly; this is the latest", append([]any{"count", counted}, last...)...)
	}
}

// flushCounts logs what has been counted so far, since the bus is closing.
func (h *host) flushCounts() {
	h.repeats.mu.Lock()
	lines := maps.Clone(h.repeats.lines)
	h.repeats.mu.Unlock()
	for key, line := range lines {
		h.logCount(key, line)
	}
}

// warnings are those that a queue gives about itself, each at most once an hour.
type warnings struct {
	pending                    []warning // for after the unlock
	backlog, refusal, eviction int64     // when each was last given
	backlogIsLong              bool
}

type warning struct {
	message    string
	attributes []any
}

func (q *queue) warn(lastAt *int64, message string, attributes ...any) {
	if now := q.broker.clock.now(); *lastAt == 0 || now-*lastAt >= int64(time.Hour) {
		*lastAt = now
		q.warnings.pending = append(q.warnings.pending, warning{message, q.origin().attributes(attributes...)})
	}
}

func (q *queue) origin() origin { return origin{q.name, q.subscription} }

// checkBacklog warns when the backlog passes a tenth of a limit. A small limit is
// there to be reached.
func (q *queue) checkBacklog() {
	const smallest = 10
	n := int64(q.waiting() + q.outbox.length)
	name, limit := "Limits.QueueLength", int64(q.broker.host.limits.QueueLength)
	if most := q.rules.MaxLength; most.Set && most.Value < limit {
		name, limit = "MaxLength", most.Value
	}
	long := limit/10 >= smallest && n > limit/10
	if most := q.rules.MaxBytes; !long && most.Set && n > smallest && q.load.bytes > most.Value/10 {
		name, limit, long = "MaxBytes", most.Value, true
	}
	if long && !q.warnings.backlogIsLong {
		q.warn(&q.warnings.backlog, "warren: a queue's backlog has passed a tenth of its limit", "waiting", n, name, limit, "consumers", q.consumers.count())
	}
	q.warnings.backlogIsLong = long
}
