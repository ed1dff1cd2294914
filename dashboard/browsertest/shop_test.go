package browsertest

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/dashboard"
)

const markup = `<img src=x onerror="console.log(1)">`

// shop is a broker with two dead letters.
type shop struct {
	*warren.Broker
	t    *testing.T
	paid chan string // the items that are charged on a second try
	log  logBuffer
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *logBuffer) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func newShop(t *testing.T) *shop {
	s := &shop{t: t, paid: make(chan string, 2)}
	s.Broker = warren.New(warren.WithLogger(slog.New(slog.NewTextHandler(&s.log, nil))))
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	s.declare(
		warren.Exchange{Name: "shop", Kind: warren.Topic, Alternate: "unmatched"},
		warren.Exchange{Name: "unmatched", Kind: warren.Fanout},
		warren.Queue{Name: "payments", DeadLetter: warren.Route{Key: "dead/letters"}},
		warren.Queue{Name: "dead/letters"},
		warren.Queue{Name: "strays"},
		warren.Binding{Exchange: "shop", Key: "order.*", Queue: "payments"},
		warren.Binding{Exchange: "unmatched", Queue: "strays"},
	)
	s.consume("payments", func(_ context.Context, m warren.Message[string]) error {
		if len(m.Deaths()) == 0 {
			return warren.Reject(errors.New("card declined " + markup))
		}
		s.paid <- m.Body
		return nil
	})
	require.NoError(t, warren.Publish(t.Context(), s.Broker, "shop", "order.placed", "mug", warren.ID("order-1")))
	require.NoError(t, warren.Publish(t.Context(), s.Broker, "shop", "order.placed", "teapot", warren.ID("order-2")))
	require.NoError(t, s.Idle(t.Context()))
	return s
}

func (s *shop) handler() http.Handler {
	return dashboard.Handler(s.Broker, dashboard.Options{Bodies: true, Actions: true})
}

func openShop(t *testing.T) (*browser, *shop) {
	s := newShop(t)
	return newBrowser(t, s.handler()), s
}

func (s *shop) declare(defs ...warren.Definition) {
	s.t.Helper()
	require.NoError(s.t, s.Declare(s.t.Context(), defs...))
}

func (s *shop) publish(queue, body string, opts ...warren.PublishOption) {
	s.t.Helper()
	require.NoError(s.t, warren.Publish(s.t.Context(), s.Broker, "", queue, body, opts...))
}

func (s *shop) consume(queue string, handle warren.Handler[string], opts ...warren.ConsumeOption) *warren.Consumer {
	s.t.Helper()
	c, err := warren.Consume(s.t.Context(), s.Broker, queue, handle, opts...)
	require.NoError(s.t, err)
	return c
}

// rejectAll rejects each ready message in queue, with its body as the error.
func (s *shop) rejectAll(queue string) {
	s.t.Helper()
	c := s.consume(queue, func(_ context.Context, m warren.Message[string]) error { return warren.Reject(errors.New(m.Body)) })
	require.NoError(s.t, s.Idle(s.t.Context()))
	require.NoError(s.t, c.Stop(s.t.Context()))
}

// withDead declares a queue whose dead letters go to the queue "dead".
func (s *shop) withDead(name string) {
	s.declare(warren.Queue{Name: name, DeadLetter: warren.Route{Key: "dead"}}, warren.Queue{Name: "dead"})
}

func (s *shop) ready(queue string) int { return s.Stats().Queues[queue].Ready }
