package rabbitmq

import (
	"context"
	"log/slog"
	"sync"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/logs"
)

// backgroundLog calls the user's logger in order, from a goroutine that nothing
// waits for. A logger may therefore block, publish, or close the bus. Repeats are
// counted, which also bounds what waits for a slow logger.
type backgroundLog struct {
	logger  func() *slog.Logger
	repeats logs.Log

	mu      sync.Mutex
	pending []slog.Record
	writing bool // a goroutine is emptying pending
}

func newBackgroundLog(logger func() *slog.Logger) *backgroundLog {
	l := &backgroundLog{logger: logger}
	l.repeats.To, l.repeats.Clock = slog.New(l), new(clock.Clock)
	l.repeats.Clock.Start()
	return l
}

// node logs what concerns the connection.
func (l *backgroundLog) node(level slog.Level, text string, attributes ...any) {
	l.repeats.Repeated(context.Background(), level, text, logs.Source{}, attributes...)
}

// queue warns of what concerns one queue.
func (l *backgroundLog) queue(text, queue string, attributes ...any) {
	l.repeats.Repeated(context.Background(), slog.LevelWarn, text, logs.Source{Queue: queue}, attributes...)
}

// flush logs the last counts, and does not wait for the logger.
func (l *backgroundLog) flush() { l.repeats.Flush() }

// It is a slog.Handler only for repeats, which adds no attributes or groups to it.

func (l *backgroundLog) Enabled(context.Context, slog.Level) bool { return true }
func (l *backgroundLog) WithAttrs([]slog.Attr) slog.Handler       { return l }
func (l *backgroundLog) WithGroup(string) slog.Handler            { return l }

func (l *backgroundLog) Handle(_ context.Context, r slog.Record) error {
	record := slog.NewRecord(r.Time, r.Level, r.Message, r.PC)
	for attr := range r.Attrs {
		if !attr.Equal(slog.String("queue", "")) { // a line about the node has none
			record.AddAttrs(attr)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending = append(l.pending, record)
	if !l.writing {
		l.writing = true
		go l.write()
	}
	return nil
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
