package warren_test

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

// gatedStore is a store whose commits end when a test says so.
type gatedStore struct {
	journal.Store // for the methods that the broker does not call

	definitions []journal.Definition
	records     []journal.Record
	loadError   error

	commits chan []journal.Change
	results chan error
	closed  bool
}

func (s *gatedStore) Load(definition func(journal.Definition), summary func(*journal.Summary)) error {
	for _, d := range s.definitions {
		definition(d)
	}
	for _, r := range s.records {
		summary(&journal.Summary{Key: r.Key, Queue: r.Queue, Content: r.Content, Size: len(r.Body), Priority: r.Priority, State: r.State})
	}
	return s.loadError
}

func (s *gatedStore) Read(keys []uint64, visit func(uint64, []byte, *message.Envelope)) error {
	for _, r := range s.records {
		if slices.Contains(keys, r.Key) {
			visit(r.Key, r.Body, r.Envelope)
		}
	}
	return nil
}

func (s *gatedStore) Commit(changes []journal.Change) error {
	s.commits <- append([]journal.Change(nil), changes...)
	return <-s.results
}

func (s *gatedStore) Close() error {
	s.closed = true
	return nil
}

// newGatedStore holds the queues "a" and "b", which amq.fanout leads to. What
// dies in "a" goes to "b".
func newGatedStore(records ...journal.Record) *gatedStore {
	toB := spec.Rules{DeadLetterExchange: spec.Some(""), DeadLetterKey: spec.Some("b")}
	return &gatedStore{
		definitions: []journal.Definition{
			{Key: 1, Queue: &spec.Queue{Name: "a", Rules: toB}}, {Key: 2, Queue: &spec.Queue{Name: "b"}},
			{Key: 3, Binding: &spec.Binding{Exchange: "amq.fanout", Queue: "a"}}, {Key: 4, Binding: &spec.Binding{Exchange: "amq.fanout", Queue: "b"}},
		},
		records: records, commits: make(chan []journal.Change), results: make(chan error),
	}
}

func storedRecord(key, queue uint64, id string) journal.Record {
	return journal.Record{Key: key, Queue: queue, Content: key, Body: []byte(id), Envelope: &message.Envelope{ID: id}, State: journal.State{Order: key}}
}

func (s *gatedStore) open(t *testing.T, opts ...warren.Option) *warren.Broker {
	opened, err := bridge.Root.Open(s, opts)
	require.NoError(t, err)
	b, _ := opened.(*warren.Broker)
	t.Cleanup(func() { _ = b.Close() })
	return b
}

// pass lets the next commit succeed, and returns its operations.
func (s *gatedStore) pass() (ops []journal.Op) {
	for _, c := range <-s.commits {
		ops = append(ops, c.Op)
	}
	s.results <- nil
	return ops
}

// inBackground returns once call has returned or is blocked.
func inBackground(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	synctest.Wait()
	return result
}

func publishInBackground(ctx context.Context, b *warren.Broker, exchange, key string, opts ...warren.PublishOption) <-chan error {
	return inBackground(func() error { return warren.Publish(ctx, b, exchange, key, []byte("body"), opts...) })
}

func TestStoreCommitsBeforeConfirmAndDelivery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newGatedStore()
		b, delivered := s.open(t), make(chan struct{}, 1)
		_, err := warren.Consume(t.Context(), b, "a", func(context.Context, warren.Message[[]byte]) error {
			delivered <- struct{}{}
			return nil
		})
		require.NoError(t, err)
		published := publishInBackground(t.Context(), b, "", "a")
		assert.Empty(t, published)
		assert.Empty(t, delivered)
		assert.Equal(t, []journal.Op{journal.PutMessage}, s.pass())
		assert.NoError(t, <-published)
		<-delivered
		assert.Equal(t, []journal.Op{journal.RemoveMessage}, s.pass())
	})
}

func TestStoreCommitTakesWhatArrivedDuringTheLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newGatedStore()
		b := s.open(t)
		for range 10 {
			publishInBackground(t.Context(), b, "", "a")
		}
		assert.Len(t, s.pass(), 1)
		assert.Len(t, s.pass(), 9)
	})
}

func TestStoreGetsEachMoveInOneCommit(t *testing.T) {
	const put, remove = journal.PutMessage, journal.RemoveMessage
	synctest.Test(t, func(t *testing.T) {
		s := newGatedStore(storedRecord(5, 1, "first"))
		b := s.open(t)
		d, err := warren.Get[[]byte](t.Context(), b, "a")
		require.NoError(t, err)
		require.NoError(t, d.Reject())
		assert.Equal(t, []journal.Op{put, remove}, s.pass(), "dead letter")

		inBackground(func() error { _, err := b.Redrive(t.Context(), "b"); return err })
		assert.Equal(t, []journal.Op{remove, put}, s.pass(), "redrive")
		publishInBackground(t.Context(), b, "", "a", warren.ID("first"), warren.Replace())
		assert.Equal(t, []journal.Op{remove, put}, s.pass(), "replace")
		publishInBackground(t.Context(), b, "amq.fanout", "")
		assert.Equal(t, []journal.Op{put, put}, s.pass(), "fan-out")
	})
}

// The commit loop starts with the first change, and would overtake a long operation.
func TestStoreNeverGetsPartOfALongOperation(t *testing.T) {
	const queues, rounds = 2000, 10
	s := newGatedStore()
	s.definitions = append(s.definitions, journal.Definition{Key: 5, Queue: &spec.Queue{
		Name: "dying", Transient: true, Rules: spec.Rules{MessageTTL: spec.Some[time.Duration](0), DeadLetterExchange: spec.Some("amq.fanout")},
	}})
	for key := uint64(10); len(s.definitions) < 2*queues; key += 2 {
		name := fmt.Sprint(key)
		s.definitions = append(s.definitions,
			journal.Definition{Key: key, Queue: &spec.Queue{Name: name}},
			journal.Definition{Key: key + 1, Binding: &spec.Binding{Exchange: "amq.fanout", Queue: name}})
	}
	b := s.open(t)
	published := make(chan error)
	for _, to := range slices.Repeat([]warren.Route{{Exchange: "amq.fanout"}, {Key: "dying"}}, rounds) {
		go func() { published <- warren.Publish(t.Context(), b, to.Exchange, to.Key, 1) }()
		for stored := 0; stored < queues; {
			n := len(s.pass())
			assert.Equal(t, queues, n, "by way of %+v", to)
			stored += n
		}
		require.NoError(t, <-published)
	}
}

func TestStoreFailureFailsEveryLaterWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log strings.Builder
		ctx, s := t.Context(), newGatedStore(storedRecord(5, 1, "safe"))
		b := s.open(t, warren.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		first, second := publishInBackground(ctx, b, "", "a"), publishInBackground(ctx, b, "", "a")
		<-s.commits
		s.results <- assert.AnError
		assert.ErrorIs(t, <-first, assert.AnError)
		assert.ErrorIs(t, <-second, assert.AnError)

		_, cancelError := b.Cancel(ctx, "a", "safe")
		_, purgeError := b.Purge(ctx, "a")
		for _, err := range []error{
			cancelError, purgeError, b.Pause(ctx, "a"), b.Declare(ctx, warren.Queue{Name: "c"}),
			b.Delete(ctx, warren.Queue{Name: "a"}), warren.Publish(ctx, b, "", "a", 1),
		} {
			assert.ErrorIs(t, err, assert.AnError)
		}
		assert.Equal(t, 1, b.Stats().Queues["a"].Ready, "only what is stored is delivered")
		assert.ErrorIs(t, b.Close(), assert.AnError)
		assert.True(t, s.closed)
		assert.Equal(t, 1, strings.Count(log.String(), "the store failed"))
	})
}

func TestStoreWaitEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newGatedStore()
		b := s.open(t)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.ErrorIs(t, <-publishInBackground(ctx, b, "", "a"), context.DeadlineExceeded)
		closed := inBackground(b.Close)
		assert.Empty(t, closed, "Close waits for the commit")
		s.pass()
		assert.NoError(t, <-closed)
	})
}

func TestStoreLosesMessagesThatOutlivedTheirQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newGatedStore(storedRecord(6, 5, "orphan"))
		b := s.open(t)
		assert.Equal(t, []journal.Op{journal.RemoveMessage}, s.pass())
		publishInBackground(t.Context(), b, "", "a")
		assert.Greater(t, (<-s.commits)[0].Record.Key, uint64(6), "no key is used twice")
		s.results <- nil
	})
}

func TestStoreIsNotWrittenIfLoadingFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		overdue, nowOrNever := storedRecord(7, 1, "overdue"), storedRecord(8, 2, "now or never")
		overdue.Expires, nowOrNever.Expires = 1, -1
		s := newGatedStore(storedRecord(6, 5, "orphan"), overdue, nowOrNever)
		s.loadError = assert.AnError
		_, err := bridge.Root.Open(s, []warren.Option(nil))
		assert.ErrorIs(t, err, assert.AnError)
		assert.True(t, s.closed)
		select {
		case changes := <-s.commits:
			t.Errorf("it committed %v", changes)
		case <-time.After(time.Hour):
		}
	})
}

func TestStoreStartsATTLAtTheCommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newGatedStore()
		b := s.open(t)
		publishInBackground(t.Context(), b, "", "b", warren.TTL(time.Second))
		time.Sleep(time.Minute)
		s.pass()
		time.Sleep(time.Second - time.Millisecond)
		synctest.Wait()
		assert.Equal(t, 1, b.Stats().Queues["b"].Ready)
		assert.Equal(t, []journal.Op{journal.RemoveMessage}, s.pass())
	})
}

// The commit is the last work, and ends before Close does.
func TestIdleThatCloseCutsShortIsErrClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newGatedStore()
		b := s.open(t)
		publishInBackground(t.Context(), b, "", "a")
		idle, closed := inBackground(func() error { return b.Idle(t.Context()) }), inBackground(b.Close)
		s.pass()
		assert.ErrorIs(t, <-idle, warren.ErrClosed)
		assert.NoError(t, <-closed)
	})
}

func TestStoreLetsNoRequestOvertakeACommit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newGatedStore()
		b := s.open(t)
		publishInBackground(t.Context(), b, "", "b", warren.ID("stored"))
		inBackground(func() error { return errOf(warren.Call[int](t.Context(), b, "", "b", 1, warren.ID("request"))) })
		s.pass()
		for _, id := range []string{"stored", "request"} {
			d, err := warren.Get[[]byte](t.Context(), b, "b")
			require.NoError(t, err)
			assert.Equal(t, id, d.ID())
		}
	})
}
