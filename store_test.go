package warren_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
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
		summary(&journal.Summary{Key: r.Key, Queue: r.Queue, Content: r.Content, Size: len(r.Body), Priority: r.Priority, ID: []byte(r.Envelope.ID), State: r.State})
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

func (s *gatedStore) Note([]journal.Change) error { return nil }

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
	return openOn(t, s, opts...)
}

func openOn(t *testing.T, s journal.Store, opts ...warren.Option) *warren.Broker {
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

// fillingStore has room for so many messages, or fails every commit.
type fillingStore struct {
	*watchedStore
	room atomic.Int64 // negative: it is broken
}

func newFillingStore(room int64, records ...journal.Record) *fillingStore {
	s := &fillingStore{watchedStore: newWatchedStore(records...)}
	s.room.Store(room)
	return s
}

func (s *fillingStore) ids() (ids []string) {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range slices.Sorted(maps.Keys(s.stored)) {
		ids = append(ids, fmt.Sprint(s.stored[key].Envelope.ID, " in ", s.stored[key].Queue))
	}
	return ids
}

func (s *fillingStore) Commit(changes []journal.Change) error {
	s.mu.Lock()
	need, adds := len(s.stored), false
	s.mu.Unlock()
	for _, c := range changes {
		if adds = adds || c.Op != journal.RemoveMessage; c.Op == journal.PutMessage {
			need++
		}
	}
	if room := s.room.Load(); room < 0 || adds && int64(need) > room {
		return assert.AnError
	}
	return s.watchedStore.Commit(changes)
}

func take(t *testing.T, b *warren.Broker, queue string) warren.Delivery[[]byte] {
	d, err := warren.Get[[]byte](t.Context(), b, queue)
	require.NoError(t, err)
	return d
}

func TestStoreThatFailedHealsAndKeepsWhatFinishedMeanwhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log logBuffer
		ctx, s := t.Context(), newFillingStore(-1, storedRecord(5, 1, "acked"), storedRecord(6, 1, "dies"), storedRecord(7, 1, "stays"))
		b := openOn(t, s, warren.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		for _, err := range []error{
			warren.Publish(ctx, b, "amq.fanout", "", []byte("refused"), warren.ID("refused")), warren.Publish(ctx, b, "", "a", 1),
			b.Declare(ctx, warren.Queue{Name: "c"}), b.Delete(ctx, warren.Queue{Name: "a"}), b.Err(),
		} {
			assert.ErrorIs(t, err, assert.AnError)
		}
		require.NoError(t, errors.Join(take(t, b, "a").Ack(), take(t, b, "a").Reject()))
		time.Sleep(time.Hour)
		assert.Equal(t, 1, b.Stats().Queues["a"].Ready, "a publish that failed is not delivered")
		assert.Equal(t, 1, strings.Count(log.String(), "the store failed"))

		s.room.Store(10)
		time.Sleep(time.Second)
		require.NoError(t, errors.Join(b.Err(), warren.Publish(ctx, b, "", "a", []byte("new"), warren.ID("new"))))
		assert.Equal(t, []string{"stays in 1", "dies in 2", "new in 1"}, s.ids())
		assert.Contains(t, log.String(), "works again")
		assert.NoError(t, b.Close())
	})
}

func TestFullStoreCanBeDrained(t *testing.T) {
	for name, drain := range map[string]func(*testing.T, *warren.Broker){
		"ack":    func(t *testing.T, b *warren.Broker) { require.NoError(t, take(t, b, "a").Ack()) },
		"Cancel": func(t *testing.T, b *warren.Broker) { require.NoError(t, errOf(b.Cancel(t.Context(), "a", "first"))) },
		"Purge":  func(t *testing.T, b *warren.Broker) { require.NoError(t, errOf(b.Purge(t.Context(), "a"))) },
		"dead letter": func(t *testing.T, b *warren.Broker) {
			require.NoError(t, take(t, b, "a").Reject())
			time.Sleep(time.Minute)
			assert.Error(t, b.Err(), "its original must stay until its copy is stored or handled")
			require.NoError(t, take(t, b, "b").Ack())
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newFillingStore(1, storedRecord(5, 1, "first"))
				b := openOn(t, s, warren.WithLogger(slog.New(slog.DiscardHandler)))
				require.ErrorIs(t, warren.Publish(t.Context(), b, "", "a", 1), assert.AnError)
				time.Sleep(time.Minute)
				require.Error(t, b.Err())
				drain(t, b)
				time.Sleep(time.Second)
				assert.Empty(t, s.ids())
				assert.NoError(t, warren.Publish(t.Context(), b, "", "a", 1))
			})
		})
	}
}

func TestFullStoreDrainsByWayOfADelayQueue(t *testing.T) {
	const count, size = 30, 1_000_000
	synctest.Test(t, func(t *testing.T) {
		ctx, s := t.Context(), newFillingStore(count)
		b := openOn(t, s, warren.WithLogger(slog.New(slog.DiscardHandler)))
		require.NoError(t, sendMany(ctx, b, "a", count, size, func(int) []warren.PublishOption { return []warren.PublishOption{warren.TTL(time.Minute)} }))
		s.room.Store(0)
		time.Sleep(time.Hour)
		assert.Less(t, b.Stats().Queues["b"].Ready, count, "not all is held in memory")
		assert.Len(t, s.ids(), count)
		require.NoError(t, errOf(warren.Consume(ctx, b, "b", func(context.Context, warren.Message[[]byte]) error { return nil })))
		time.Sleep(time.Minute)
		assert.EqualValues(t, count, b.Stats().Queues["b"].Acked)
		assert.Empty(t, s.ids())
	})
}

func TestReplaceThatFailedLosesNeitherMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newFillingStore(1, storedRecord(5, 1, "job"))
		b := openOn(t, s, warren.WithLogger(slog.New(slog.DiscardHandler)))
		require.Error(t, warren.Publish(t.Context(), b, "", "a", []byte("new"), warren.ID("job"), warren.Replace()))
		time.Sleep(time.Minute)
		assert.Equal(t, []string{"job in 1"}, s.ids())
		assert.Equal(t, "new", string(take(t, b, "a").Body))
		assert.ErrorIs(t, b.Close(), assert.AnError, "it could not store all")
		assert.True(t, s.closed)
	})
}

func TestBlockedPublishHearsThatTheStoreFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, s := t.Context(), newFillingStore(1, storedRecord(5, 1, "first"))
		s.definitions[0].Queue.Rules = spec.Rules{MaxLength: spec.Some[int64](1), Overflow: spec.Block}
		b := openOn(t, s, warren.WithLogger(slog.New(slog.DiscardHandler)))
		blocked := publishInBackground(ctx, b, "", "a")
		require.Error(t, warren.Publish(ctx, b, "", "b", 1))
		take(t, b, "a")
		assert.ErrorIs(t, <-blocked, assert.AnError)
		assert.Zero(t, b.Stats().Queues["a"].Ready)
	})
}

func TestCancelOnAFullStoreFailsWhileARestartWouldUndoIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newFillingStore(0, storedRecord(5, 1, "first"), storedRecord(6, 1, "second"), storedRecord(7, 1, "third"))
		b := openOn(t, s, warren.WithLogger(slog.New(slog.DiscardHandler)))
		require.NoError(t, errors.Join(take(t, b, "a").Reject(), take(t, b, "a").Reject()))
		time.Sleep(time.Minute)
		assert.NoError(t, errOf(b.Cancel(t.Context(), "a", "third")))
		assert.ErrorIs(t, errOf(b.Cancel(t.Context(), "b", "first")), assert.AnError)
		assert.Equal(t, []string{"first in 1", "second in 1"}, s.ids())
		assert.NoError(t, errOf(b.Cancel(t.Context(), "b", "second")))
		assert.Empty(t, s.ids())
	})
}
