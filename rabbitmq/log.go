package rabbitmq

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const (
	linesInFull   = 3 // of one kind, before they are only counted
	countInterval = time.Minute
)

// backgroundLog calls the user's logger in order, from a goroutine that nothing
// waits for. A logger may therefore block, publish, or close the bus.
//
// Every line has a subject, such as a queue. Lines that repeat a message about
// one subject are counted, and the last is logged each minute with that count.
type backgroundLog struct {
	logger func() *slog.Logger

	mu      sync.Mutex
	pending []slog.Record
	writing bool // a goroutine is emptying pending
	recent  map[lineKind]*repeats
}

type lineKind struct{ message, subject string }

type repeats struct {
	logged, skipped int
	last            slog.Record
	timer           *time.Timer
}

func newBackgroundLog(logger func() *slog.Logger) *backgroundLog {
	return &backgroundLog{logger: logger, recent: make(map[lineKind]*repeats)}
}

func (l *backgroundLog) info(message, key, subject string, args ...any) {
	l.add(slog.LevelInfo, message, key, subject, args...)
}

func (l *backgroundLog) warn(message, key, subject string, args ...any) {
	l.add(slog.LevelWarn, message, key, subject, args...)
}

func (l *backgroundLog) add(level slog.Level, message, key, subject string, args ...any) {
	record := slog.NewRecord(time.Now(), level, message, 0)
	record.Add(key, subject)
	record.Add(args...)

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.recent == nil {
		return // closed
	}
	kind := lineKind{message, subject}
	r := l.recent[kind]
	if r == nil {
		r = &repeats{timer: time.AfterFunc(countInterval, func() { l.endInterval(kind) })}
		l.recent[kind] = r
	}
	if r.logged < linesInFull {
		r.logged++
		l.enqueue(record)
		return
	}
	r.skipped++
	r.last = record
}

// endInterval logs the count for kind, or forgets a kind that has gone quiet.
func (l *backgroundLog) endInterval(kind lineKind) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := l.recent[kind]
	if r == nil || r.skipped == 0 {
		delete(l.recent, kind)
		return
	}
	l.enqueueCount(r)
	r.timer.Reset(countInterval)
}

// close logs the last counts, and does not wait for the logger.
func (l *backgroundLog) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range l.recent {
		r.timer.Stop()
		if r.skipped > 0 {
			l.enqueueCount(r)
		}
	}
	l.recent = nil
}

func (l *backgroundLog) enqueueCount(r *repeats) {
	r.last.Add("count", r.skipped)
	l.enqueue(r.last)
	r.skipped = 0
}

func (l *backgroundLog) enqueue(record slog.Record) {
	l.pending = append(l.pending, record)
	if !l.writing {
		l.writing = true
		go l.write()
	}
}

func (l *backgroundLog) write() {
	ctx := context.Background()
	for {
		l.mu.Lock()
		records := l.pending
		l.pending, l.writing = nil, len(records) > 0
		l.mu.Unlock()
		if len(records) == 0 {
			return
		}
		handler := l.logger().Handler()
		for _, record := range records {
			if handler.Enabled(ctx, record.Level) {
				_ = handler.Handle(ctx, record)
			}
		}
	}
}
