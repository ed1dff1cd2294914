package warren_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strconv"
	"sync"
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

// sendMany publishes count numbered messages, in few commits.
func sendMany(ctx context.Context, b warren.Bus, queue string, count, size int, options func(i int) []warren.PublishOption) error {
	return warren.Batch(ctx, b, func(batch warren.Bus) error {
		for i := range count {
			if err := warren.Publish(ctx, batch, "", queue, fmt.Appendf(nil, "%-*d", size, i), options(i)...); err != nil {
				return err
			}
		}
		return nil
	})
}

func plainly(int) []warren.PublishOption { return nil }

// The model's queues are too short to be packed, so long ones are compared with a broker in memory.
func TestLongQueuesOnDiskBehaveAsInMemory(t *testing.T) {
	shapes := []warren.Queue{{}, {MaxPriority: 2}, {NewestFirst: true}, {MaxLength: 1500}, {LikeRabbitMQ: true, MaxPriority: 1}, {MaxBytes: 9000}}
	for seed, shape := range shapes {
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			t.Parallel()
			var want, got []string
			inMemory(t, func(r *rig) { want = longProgram(r, uint64(seed), shape) })
			onDisk(t, func(r *rig) { got = longProgram(r, uint64(seed), shape) }, noCache())
			require.Len(t, got, len(want))
			for i := range want {
				require.Equal(t, want[i], got[i], "observation %d", i)
			}
		})
	}
}

// longProgram returns all that it observes. On disk it also restarts now and then.
func longProgram(r *rig, seed uint64, q warren.Queue) (seen []string) {
	random, sent := rand.New(rand.NewPCG(seed, 1)), 0
	see := func(what ...any) { seen = append(seen, fmt.Sprintln(what...)) }
	id := func() string { return strconv.Itoa(random.IntN(sent + 1)) }
	q.Name = "q"
	r.withDLQ(q)
	for range 40 {
		switch random.IntN(12) {
		case 0, 1, 2:
			kind := random.IntN(6)
			for range 400 {
				sent++
				opts := []warren.PublishOption{warren.ID(strconv.Itoa(sent)), warren.Priority(uint8(random.IntN(3))), warren.Header("n", sent)}
				wait := time.Duration(1+random.IntN(3000))*time.Second + time.Duration(sent)*time.Millisecond
				switch {
				case kind == 0:
					opts = append(opts, warren.Delay(wait))
				case kind == 1:
					opts = append(opts, warren.TTL(wait))
				case kind == 2 && sent%150 == 0:
					opts = append(opts, warren.Group("g"))
				case kind == 3 && sent%5 == 0:
					opts = append(opts, warren.ID(id()), []warren.PublishOption{warren.Replace(), warren.KeepFirst()}[sent%2])
				}
				see(warren.Publish(r.ctx, r, "", "q", []byte(strconv.Itoa(sent)), opts...))
			}
		case 3, 4:
			for range 100 {
				see(r.cancel("q", id()))
			}
		case 5, 6:
			for range 200 {
				d, err := warren.Get[[]byte](r.ctx, r, "q")
				if see(string(d.Body), d.ID(), d.Header("n"), d.Attempt(), err); err == nil {
					r.ok([]func() error{d.Ack, d.Ack, d.Reject, d.Requeue}[random.IntN(4)]())
				}
			}
		case 7, 8:
			r.pass(time.Duration(random.IntN(1000)) * time.Second)
		case 9:
			if random.IntN(2) == 0 {
				see(r.Redrive(r.ctx, "dlq"))
			} else {
				see(r.Redrive(r.ctx, "dlq", id(), id(), id()))
			}
		case 10:
			if random.IntN(4) == 0 {
				see(r.purge("q"))
			}
		case 11:
			if r.stored() {
				r.restart(0)
			}
		}
		r.pass(time.Second)
		for _, name := range []string{"q", "dlq"} {
			s := r.Stats().Queues[name]
			see(name, s.Ready, s.Delayed)
			for _, m := range r.peek(name) {
				see(m.Body, m.ID(), m.Group(), m.Due(), m.Attempt(), m.Deaths())
			}
		}
	}
	return seen
}

func TestBacklogOnDiskTakesLittleMemory(t *testing.T) {
	const count = 30_000
	for name, c := range map[string]struct {
		most    int64
		options func(int) []warren.PublishOption
	}{
		"ready": {16, func(i int) []warren.PublishOption {
			return []warren.PublishOption{warren.Header("n", i), warren.TTL(time.Hour)}
		}},
		"delayed": {64, func(int) []warren.PublishOption {
			return []warren.PublishOption{warren.ID(rand.N(time.Hour).String()), warren.Delay(time.Hour + rand.N(720*time.Hour))}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			onDisk(t, func(r *rig) {
				r.declare(warren.Queue{Name: "q"})
				var running, reopened [2]int64
				for i := range 2 {
					r.ok(sendMany(r.ctx, r, "q", count, 100, c.options))
					r.pass(time.Minute)
					running[i] = heapInUse()
				}
				assert.Less(r, (running[1]-running[0])/count, c.most, "bytes for each message")
				for i := range 2 {
					r.restart(0)
					reopened[i] = heapInUse()
					r.purge("q")
				}
				assert.Less(r, (reopened[0]-reopened[1])/(2*count), c.most, "bytes for each message that was read back")
			})
		})
	}
}

// watchedStore is a gatedStore that keeps what it is given, and whose reads a test can hold up.
type watchedStore struct {
	*gatedStore
	mu       sync.Mutex
	stored   map[uint64]journal.Record
	largest  int // bytes of bodies in one commit
	mostOps  int
	reads    chan error
	readKeys int
}

func newWatchedStore(records ...journal.Record) *watchedStore {
	s := &watchedStore{gatedStore: newGatedStore(records...), stored: make(map[uint64]journal.Record)}
	for _, r := range records {
		s.stored[r.Key] = r
	}
	return s
}

// counts returns how many messages it holds, and how many have been read.
func (s *watchedStore) counts() [2]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return [2]int{len(s.stored), s.readKeys}
}

// largestCommit returns the most bytes of bodies, and the most changes, that one had.
func (s *watchedStore) largestCommit() (bytes, changes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.largest, s.mostOps
}

func (s *watchedStore) Commit(changes []journal.Change) error {
	time.Sleep(time.Millisecond)
	s.mu.Lock()
	defer s.mu.Unlock()
	bytes := 0
	for _, c := range changes {
		if bytes += len(c.Record.Body); c.Op == journal.PutMessage {
			s.stored[c.Record.Key] = c.Record
		} else if c.Op == journal.RemoveMessage {
			delete(s.stored, c.Record.Key)
		}
	}
	s.largest, s.mostOps = max(s.largest, bytes), max(s.mostOps, len(changes))
	return nil
}

func (s *watchedStore) Read(keys []uint64, visit func(uint64, []byte, *message.Envelope)) error {
	if s.reads != nil {
		if err := <-s.reads; err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readKeys += len(keys)
	for _, key := range keys {
		if r, found := s.stored[key]; found {
			visit(key, r.Body, r.Envelope)
		}
	}
	return nil
}

func TestSlowReadHoldsUpNobodyElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, s := t.Context(), newWatchedStore(storedRecord(5, 1, "first"), storedRecord(6, 1, "second"))
		s.reads = make(chan error)
		b := openOn(t, s)
		var got warren.Delivery[[]byte]
		getting := inBackground(func() (err error) { got, err = warren.Get[[]byte](ctx, b, "a"); return err })
		peeking := inBackground(func() error { return errOf(b.Peek("a", 2)) })

		require.NoError(t, warren.Publish(ctx, b, "", "a", []byte("third")))
		cancelled, err := b.Cancel(ctx, "a", "first")
		require.NoError(t, err)
		assert.True(t, cancelled)
		assert.Equal(t, 2, b.Stats().Queues["a"].Ready)
		close(s.reads)
		require.NoError(t, errors.Join(<-getting, <-peeking))
		assert.Equal(t, "second", string(got.Body))
	})
}

func TestFailedReadLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log logBuffer
		ctx, s := t.Context(), newWatchedStore(storedRecord(5, 1, "first"))
		s.reads = make(chan error, 1)
		b := openOn(t, s, warren.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		s.reads <- assert.AnError
		assert.ErrorIs(t, errOf(warren.Get[[]byte](ctx, b, "a")), assert.AnError)
		assert.ErrorIs(t, b.Err(), assert.AnError)

		close(s.reads)
		require.NoError(t, errOf(warren.Consume(ctx, b, "a", func(context.Context, warren.Message[[]byte]) error { return nil })))
		time.Sleep(2 * time.Second)
		assert.NoError(t, b.Err())
		assert.EqualValues(t, 1, b.Stats().Queues["a"].Acked)
		assert.Contains(t, log.String(), "cannot read messages")
	})
}

func TestFloodsMakeBoundedCommits(t *testing.T) {
	const count, size = 40_000, 300
	synctest.Test(t, func(t *testing.T) {
		ctx, s := t.Context(), newWatchedStore()
		b := openOn(t, s, warren.WithLogger(slog.New(slog.DiscardHandler)))
		for range count {
			p := message.Publishing{Body: make([]byte, size), Envelope: &message.Envelope{Key: "a"}}
			p.Delay, p.TTL = time.Hour, spec.Some(time.Hour)
			require.NoError(t, errOf(bridge.Root.Server(b).Send(ctx, &p)))
		}
		time.Sleep(90 * time.Minute)
		assert.Equal(t, count, b.Stats().Queues["a"].Ready)
		assert.Equal(t, [2]int{count, 0}, s.counts(), "falling due reads no body")
		time.Sleep(time.Hour)
		assert.Equal(t, count, b.Stats().Queues["b"].Ready)
		moved, err := b.Redrive(ctx, "b")
		require.NoError(t, err)
		assert.Equal(t, count, moved)
		purged, err := b.Purge(ctx, "a")
		require.NoError(t, err)
		assert.Equal(t, count, purged)

		assert.Zero(t, s.counts()[0])
		bytes, changes := s.largestCommit()
		assert.Less(t, bytes, 5<<20)
		assert.Less(t, changes, count/2)
	})
}

func TestLongQueueIsDeletedOrExpiresWhole(t *testing.T) {
	const count = 10_000
	onDisk(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q", Expires: time.Hour})
		r.ok(sendMany(r.ctx, r, "q", count, 1, plainly))
		r.pass(2 * time.Hour)
		r.restart(0)
		letters := r.peek("dlq")
		require.Len(r, letters, count)
		assert.Equal(r, []byte("9999"), letters[count-1].Body)
		r.ok(r.Delete(r.ctx, warren.Queue{Name: "dlq"}))
		r.declare(warren.Queue{Name: "dlq"})
		r.restart(0)
		r.holds("dlq")
	})
}

func TestParkedLettersStayOnDisk(t *testing.T) {
	const count, size = 600, 20_000
	onDisk(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", MessageTTL: time.Minute, DeadLetter: warren.Route{Key: "later"}})
		before := heapInUse()
		r.ok(sendMany(r.ctx, r, "q", count, size, plainly))
		r.pass(time.Hour)
		assert.Less(r, heapInUse()-before, int64(count*size/4))
		r.declare(warren.Queue{Name: "later"})
		r.pass(time.Second)
		letters := r.peek("later")
		require.Len(r, letters, count)
		assert.Len(r, letters[count-1].Body, size)
		assert.Equal(r, 1, letters[count-1].Deaths()[0].Count)
	}, noCache())
}

// storedBacklog is that many messages in queue "a".
func storedBacklog(count, size int) (records []journal.Record) {
	body := make([]byte, size)
	for i := range count {
		r := storedRecord(uint64(5+i), 1, strconv.Itoa(i))
		r.Body = body
		records = append(records, r)
	}
	return records
}

func rejectAll(t *testing.T, b *warren.Broker, queue string) {
	for {
		d, err := warren.Get[[]byte](t.Context(), b, queue)
		if errors.Is(err, warren.ErrEmpty) {
			return
		}
		require.NoError(t, errors.Join(err, d.Reject()))
	}
}

func TestBacklogThatIsRejectedFasterThanItIsWrittenStaysOnDisk(t *testing.T) {
	const count, size = 600, 100_000
	for name, room := range map[string]int64{"slow disk": 4 * count, "full disk": 0} {
		for _, quorum := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", quorum ", quorum), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					s := newFillingStore(room, storedBacklog(count, size)...)
					s.definitions[0].Queue.Quorum = quorum
					s.definitions = append(s.definitions, journal.Definition{Key: 5 + count, Queue: &spec.Queue{Name: "probe", Transient: true}})
					b := openOn(t, s, limitedTo(count*size/2), warren.WithLogger(slog.New(slog.DiscardHandler)))
					rejectAll(t, b, "a")
					assert.NoError(t, warren.Publish(t.Context(), b, "", "probe", 1), "memory has room")

					s.room.Store(4 * count)
					time.Sleep(time.Minute)
					bytes, _ := s.largestCommit()
					assert.Less(t, bytes, count*size/3, "bytes in one commit")
					for i := range count {
						l, _, err := bridge.Root.Server(b).Take(t.Context(), "b")
						require.NoError(t, err)
						m := l.Message()
						require.Equal(t, strconv.Itoa(i), m.Envelope.ID)
						require.Len(t, m.Envelope.Details.Deaths, 1)
						require.Equal(t, quorum, m.Envelope.Details.FailedDeliveries == 1)
					}
				})
			})
		}
	}
}

func TestFailedReadPassesThoughItsQueueHasGone(t *testing.T) {
	failingOnce := func(t *testing.T, s *watchedStore) *warren.Broker {
		s.reads = make(chan error, 1)
		s.reads <- assert.AnError
		close(s.reads)
		return openOn(t, s, warren.WithLogger(slog.New(slog.DiscardHandler)))
	}
	t.Run("deleted", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			b := failingOnce(t, newWatchedStore(storedRecord(5, 1, "first")))
			require.ErrorIs(t, errOf(warren.Get[[]byte](t.Context(), b, "a")), assert.AnError)
			require.NoError(t, b.Delete(t.Context(), warren.Queue{Name: "a"}))
			time.Sleep(time.Minute)
			assert.NoError(t, b.Err())
		})
	})
	t.Run("expired", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			s := newWatchedStore(storedRecord(5, 1, "first"))
			s.definitions[0].Queue.Rules.Expires = spec.Some(time.Second)
			b := failingOnce(t, s)
			time.Sleep(time.Minute)
			assert.NoError(t, b.Err())
			assert.Equal(t, "first", string(take(t, b, "b").Body))
		})
	})
}

func TestParkedLettersOfAQuorumQueueStayOnDisk(t *testing.T) {
	onDisk(t, func(r *rig) {
		def := quorumQueue(spec.Rules{DeliveryLimit: spec.Some[int64](1)})
		def.LikeRabbitMQ = false
		r.ensureQueue(def)
		for range 40 {
			r.ok(warren.Publish(r.ctx, r, "", "q", make([]byte, 50_000)))
			r.ok(take(r.T, r.Broker, "q").Requeue())
			r.ok(take(r.T, r.Broker, "q").Requeue())
		}
		r.declare(warren.Queue{Name: "dlq"})
		r.pass(time.Hour)
		l, _, err := bridge.Root.Server(r.Broker).Take(r.ctx, "dlq")
		r.ok(err)
		assert.Equal(r, []string{"q delivery_limit 1"}, history(r.peek("dlq")[0].Deaths()))
		r.ok(l.Settle(message.Outcome{Verb: message.Ack}))
	}, limitedTo(1<<20))
}

func TestBacklogThatIsRequeuedGoesBackToDisk(t *testing.T) {
	onDisk(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		var held []warren.Delivery[[]byte]
		for range 40 {
			r.ok(warren.Publish(r.ctx, r, "", "q", make([]byte, 50_000)))
		}
		for range 40 {
			held = append(held, take(r.T, r.Broker, "q"))
		}
		for _, d := range held {
			r.ok(d.Requeue())
		}
		r.ok(r.Err())
	}, limitedTo(1<<20))
}

func TestGetIsNotHeldUpByAFloodThatFallsDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		records := storedBacklog(50_000, 1)
		for i := range records {
			records[i].Phase, records[i].Due = journal.Delayed, time.Now().Add(time.Hour).UnixNano()
		}
		s := newGatedStore(records...)
		b := s.open(t, warren.WithLogger(slog.New(slog.DiscardHandler)))
		time.Sleep(time.Hour + time.Second)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		got := inBackground(func() error { return errOf(warren.Get[[]byte](ctx, b, "a")) })
		counted := inBackground(func() error { b.Stats(); return nil })
		time.Sleep(time.Minute)
		assert.Len(t, got, 1, "Get")
		assert.Len(t, counted, 1, "Stats")
		closed := inBackground(b.Close)
		for synctest.Wait(); len(closed) == 0; synctest.Wait() {
			s.pass()
		}
		require.NoError(t, <-closed)
	})
}
