// Package logs stands between a bus and the user's logger, and keeps a failure
// that repeats from drowning the rest.
package logs

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/spec"
)

// Log is a bus's log.
type Log struct {
	To    *slog.Logger // nil for slog.Default
	Clock *clock.Clock

	writers atomic.Int64

	mu      sync.Mutex
	repeats map[repeatKey]*repeat
	sweepAt int
}

// Logger returns the user's logger.
func (l *Log) Logger() *slog.Logger {
	return slog.New(countingHandler{cmp.Or(l.To, slog.Default()).Handler(), &l.writers})
}

// Busy reports whether any goroutine is in the user's logger. That may call
// Close, which must then not wait for the goroutine that it was called on.
func (l *Log) Busy() bool { return l.writers.Load() > 0 }

type countingHandler struct {
	slog.Handler
	writers *atomic.Int64
}

func (c countingHandler) Handle(ctx context.Context, r slog.Record) error {
	c.writers.Add(1)
	defer c.writers.Add(-1)
	return c.Handler.Handle(ctx, r)
}

func (c countingHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return countingHandler{c.Handler.WithAttrs(attrs), c.writers}
}

func (c countingHandler) WithGroup(name string) slog.Handler {
	return countingHandler{c.Handler.WithGroup(name), c.writers}
}

// Source names a queue in the log. A subscriber's has a random name, so its
// exchange and pattern go with that.
type Source struct {
	Queue        string
	Subscription *spec.Binding
	Schedule     string // in place of a queue
}

// With returns the source's attributes, and then more.
func (s Source) With(more ...any) []any {
	if s == (Source{}) {
		return more
	}
	if s.Schedule != "" {
		return append([]any{"schedule", s.Schedule}, more...)
	}
	if s.Queue == "" { // it is about the whole bus
		return more
	}
	if b := s.Subscription; b != nil {
		return append([]any{"queue", s.Queue, "exchange", b.Exchange, "pattern", b.Key}, more...)
	}
	return append([]any{"queue", s.Queue}, more...)
}

// Stack is an attribute's value that is logged only with a line in full.
type Stack string

const (
	fullLines  = 10 // in each period
	fullAlike  = 5  // of which so many may have one error, so that a new one is still seen
	period     = time.Hour
	countEvery = time.Minute
)

type repeatKey struct{ queue, schedule, text string }

type repeat struct {
	level     slog.Level
	since     int64
	inFull    []string // the errors of this period's full lines
	counted   int
	latest    []any       // the attributes of the last that was counted
	nextCount *time.Timer // nil while nothing is counted
}

// Repeated logs what can happen for each message of a queue: in full at first, and
// then as a count each minute. Each hour it starts afresh.
func (l *Log) Repeated(ctx context.Context, level slog.Level, text string, from Source, attributes ...any) {
	key, now := repeatKey{from.Queue, from.Schedule, text}, l.Clock.Now()
	attributes = from.With(attributes...)
	var cause string
	for _, value := range attributes {
		if err, ok := value.(error); ok {
			cause = errs.Text(err)
		}
	}
	l.mu.Lock()
	r := l.find(key, now)
	r.level = level
	inFull := r.hasRoomFor(cause)
	if inFull {
		r.inFull = append(r.inFull, cause)
	} else {
		r.counted, r.latest = r.counted+1, attributes
		if r.nextCount == nil {
			r.nextCount = time.AfterFunc(countEvery, func() { l.logCount(key, r) })
		}
	}
	l.mu.Unlock()
	if inFull {
		l.Logger().Log(ctx, level, text, attributes...)
	}
}

func (r *repeat) hasRoomFor(cause string) bool {
	alike := 0
	for _, other := range r.inFull {
		if other == cause {
			alike++
		}
	}
	return len(r.inFull) < fullLines && alike < fullAlike
}

func (l *Log) find(key repeatKey, now int64) *repeat {
	if l.repeats[key] == nil && len(l.repeats) >= l.sweepAt { // queues come and go
		kept := make(map[repeatKey]*repeat)
		for key, r := range l.repeats {
			if r.counted > 0 || now-r.since < int64(period) {
				kept[key] = r
			}
		}
		l.repeats, l.sweepAt = kept, 2*len(kept)+1
	}
	r := cmp.Or(l.repeats[key], new(repeat))
	if now-r.since >= int64(period) {
		r.since, r.inFull = now, nil
	}
	l.repeats[key] = r
	return r
}

func (l *Log) logCount(key repeatKey, r *repeat) {
	l.mu.Lock()
	level, counted, latest := r.level, r.counted, r.latest
	if r.nextCount != nil {
		r.nextCount.Stop()
	}
	r.counted, r.latest, r.nextCount = 0, nil, nil
	l.mu.Unlock()
	if counted == 0 {
		return
	}
	attributes := []any{"count", counted}
	for pair := range slices.Chunk(latest, 2) {
		if _, isStack := pair[1].(Stack); !isStack {
			attributes = append(attributes, pair...)
		}
	}
	l.Logger().Log(context.Background(), level, key.text+" repeatedly; this is the latest", attributes...)
}

// Flush logs what has been counted so far.
func (l *Log) Flush() {
	l.mu.Lock()
	repeats := maps.Clone(l.repeats)
	l.mu.Unlock()
	for key, r := range repeats {
		l.logCount(key, r)
	}
}
