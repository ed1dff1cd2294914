package warren_test

import (
	"context"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
)

// A backlog of streamLength is held in runs, and a worker is looking ahead at midStream.
const streamLength, midStream = 1000, 600

// stream is a queue "q" with a backlog of numbers, whose handler stops at midStream.
type stream struct {
	*rig
	consumer *warren.Consumer
	handled  []string
	goOn     chan func() error
}

func inMidStream(t *testing.T, q warren.Queue, test func(*stream)) {
	inMemory(t, func(r *rig) {
		q.Name = "q"
		r.withDLQ(q)
		for _, body := range numbered(streamLength) {
			r.send("q", body, warren.ID(body))
		}
		s := &stream{rig: r, goOn: make(chan func() error)}
		var err error
		s.consumer, err = warren.Consume(r.ctx, r, "q", func(_ context.Context, m warren.Message[string]) error {
			assert.Equal(r, m.Body, m.ID())
			if s.handled = append(s.handled, m.Body); m.Body == strconv.Itoa(midStream) && m.Attempt() == 1 {
				return (<-s.goOn)()
			}
			return nil
		}, warren.Retry(time.Second))
		r.ok(err)
		synctest.Wait()
		test(s)
	})
}

// finish has the handler that waits end by outcome, and returns what is handled next.
func (s *stream) finish(outcome func() error) []string {
	s.goOn <- outcome
	s.pass(time.Second)
	require.Equal(s, numbered(midStream+1), s.handled[:midStream+1])
	return s.handled[midStream+1:]
}

func succeed() error { return nil }

func restOfStream() []string { return numbered(streamLength)[midStream+1:] }

func TestStreamShowsJustWhatHasStarted(t *testing.T) {
	inMidStream(t, warren.Queue{}, func(s *stream) {
		want := warren.QueueStats{Ready: len(restOfStream()), InFlight: 1, Consumers: 1, Enqueued: streamLength, Acked: midStream}
		assert.Equal(s, want, s.stats("q"))
		s.holds("q", restOfStream()...)
		assert.Equal(s, restOfStream(), s.finish(succeed))
	})
}

func TestChangeInMidStreamHoldsFromTheNextMessage(t *testing.T) {
	next := strconv.Itoa(midStream + 1)
	for name, tc := range map[string]struct {
		queue  warren.Queue
		change func(*stream)
		want   []string
	}{
		"Cancel": {change: func(s *stream) { assert.True(s, s.cancel("q", next)) }, want: restOfStream()[1:]},
		"Cancel of one that is handled": {want: restOfStream(), change: func(s *stream) {
			assert.False(s, s.cancel("q", strconv.Itoa(midStream-1)))
			assert.False(s, s.cancel("q", strconv.Itoa(midStream)))
			s.fails(s.try("q", "again", warren.ID(strconv.Itoa(midStream)), warren.KeepFirst()), warren.ErrDuplicate)
		}},
		"Get":   {change: func(s *stream) { s.ok(s.get("q", next).Ack()) }, want: restOfStream()[1:]},
		"Purge": {change: func(s *stream) { assert.Equal(s, len(restOfStream()), s.purge("q")) }},
		"Pause": {change: func(s *stream) { s.ok(s.Pause(s.ctx, "q")) }},
		"Stop":  {change: func(s *stream) { s.background(func() error { return s.consumer.Stop(s.ctx) }) }},
		"Close": {change: func(s *stream) { s.ok(s.Close()) }},
		"a higher priority": {
			queue:  warren.Queue{MaxPriority: 1},
			change: func(s *stream) { s.send("q", "urgent", warren.ID("urgent"), warren.Priority(1)) },
			want:   append([]string{"urgent"}, restOfStream()...),
		},
	} {
		t.Run(name, func(t *testing.T) {
			inMidStream(t, tc.queue, func(s *stream) {
				tc.change(s)
				assert.True(s, slices.Equal(tc.want, s.finish(succeed)), "%v", s.handled[midStream:])
			})
		})
	}
}

func TestFailureInMidStreamIsThatOfItsOwnMessage(t *testing.T) {
	for name, fail := range map[string]func() error{
		"error":  func() error { return errBoom },
		"panic":  func() error { panic(errBoom) },
		"Goexit": func() error { runtime.Goexit(); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			inMidStream(t, warren.Queue{}, func(s *stream) {
				assert.Equal(s, append(restOfStream(), strconv.Itoa(midStream)), s.finish(fail))
				assert.Equal(s, 1, s.logged("id="+strconv.Itoa(midStream)))
			})
		})
	}
}

func TestMessagesExpireInMidStream(t *testing.T) {
	for _, likeRabbitMQ := range []bool{false, true} {
		// The queue's alarm, which rounds up to a millisecond, has yet to ring.
		const ttl = 100 * time.Microsecond
		inMidStream(t, warren.Queue{MessageTTL: ttl, LikeRabbitMQ: likeRabbitMQ}, func(s *stream) {
			s.pass(ttl)
			assert.Empty(s, s.finish(succeed))
			s.yields("dlq", restOfStream()...)
		})
	}
}

func TestHeadAfterAStreamExpiresWhileItsLastMessageIsHandled(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q", LikeRabbitMQ: true})
		r.sendAll("q", numbered(streamLength)...)
		r.send("q", "brief", warren.TTL(time.Second))
		r.consume("dlq", nil)
		_, err := warren.Consume(r.ctx, r, "q", func(_ context.Context, m warren.Message[string]) error {
			if m.Body == strconv.Itoa(streamLength-1) {
				time.Sleep(time.Hour)
			}
			return nil
		})
		r.ok(err)
		r.pass(time.Minute)
		r.saw("brief@1s")
	})
}

func TestOldestMovesOnWithinASlowStream(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.sendAll("q", numbered(streamLength)...)
		r.pass(time.Minute)
		r.send("q", "late")
		for _, body := range numbered(streamLength) {
			r.ok(r.get("q", body).Ack())
		}
		assert.WithinDuration(r, time.Now(), r.Stats().Queues["q"].Oldest, 0)
	})
}

func TestStreamGivesBackAllThatItWeighed(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		var accepted []int
		for range 3 {
			n := 0
			for r.try("q", strings.Repeat("x", 200), warren.Header("n", n)) == nil {
				n++
			}
			accepted = append(accepted, n)
			c, err := warren.Consume(r.ctx, r, "q", returning(nil))
			r.ok(err)
			r.ok(r.Idle(r.ctx))
			r.ok(c.Stop(r.ctx))
		}
		assert.InDelta(r, (8<<20)/(200+2*96), accepted[0], 10)
		assert.InDelta(r, accepted[0], accepted[2], 10)
	}, warren.WithLimits(warren.Limits{MemoryBytes: 8 << 20}))
}

func TestStreamKeepsNoBodyOnceItIsHandled(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		var bodies []weak.Pointer[[64]byte]
		for range streamLength {
			body := new([64]byte)
			bodies = append(bodies, weak.Make(body))
			r.ok(warren.Publish(r.ctx, r, "", "q", body))
		}
		_, err := warren.Consume(r.ctx, r, "q", func(context.Context, warren.Message[*[64]byte]) error { return nil })
		r.ok(err)
		r.ok(r.Idle(r.ctx))
		runtime.GC()
		assert.Equal(r, -1, slices.IndexFunc(bodies, func(body weak.Pointer[[64]byte]) bool { return body.Value() != nil }))
	})
}

func TestBatchesFromAStreamKeepItsOrderAndLeaveOutWhatHasExpired(t *testing.T) {
	inMemory(t, func(r *rig) {
		const ttl = 100 * time.Microsecond
		r.declare(warren.Queue{Name: "q"})
		var want, got []string
		for i, body := range numbered(streamLength) {
			if i == 0 || i == midStream { // the first sets the alarm, so that the other may use the inbox
				r.send("q", body, warren.TTL(ttl))
			} else {
				r.send("q", body, warren.TTL(time.Hour))
				want = append(want, body)
			}
		}
		r.pass(ttl)
		_, err := warren.ConsumeBatch(r.ctx, r, "q", len(want)/2, 0, func(_ context.Context, batch []warren.Message[string]) error {
			assert.Len(r, batch, len(want)/2)
			for _, m := range batch {
				got = append(got, m.Body)
			}
			return nil
		})
		r.ok(err)
		r.ok(r.Idle(r.ctx))
		assert.Equal(r, want, got)
	})
}

// Each look at the queue ends a lookahead at some other point of a worker's step.
func TestStreamIsHandledOnceAndInOrderWhileOthersLook(t *testing.T) {
	for _, workers := range []int{1, 3} {
		const n = 100_000
		ctx, b := t.Context(), warren.New()
		defer b.Close()
		require.NoError(t, b.Declare(ctx, warren.Queue{Name: "q"}))
		times := make([]atomic.Int32, n)
		var started atomic.Uint64
		_, err := warren.Consume(ctx, b, "q", func(_ context.Context, m warren.Message[uint64]) error {
			if next := started.Add(1) - 1; workers == 1 && m.Body != next {
				t.Errorf("got %d, want %d", m.Body, next)
			}
			times[m.Body].Add(1)
			return nil
		}, warren.Concurrency(workers))
		require.NoError(t, err)

		var publishing sync.WaitGroup
		publishing.Go(func() {
			for i := range uint64(n) {
				assert.NoError(t, warren.Publish(ctx, b, "", "q", i))
			}
		})
		for acked := uint64(0); acked < n && !t.Failed(); runtime.Gosched() {
			before, stats := started.Load(), b.Stats()
			s := stats.Queues["q"]
			assertBalanced(t, stats)
			require.GreaterOrEqual(t, s.Acked+uint64(s.InFlight), before)
			require.LessOrEqual(t, s.Acked, started.Load())
			acked = s.Acked
		}
		publishing.Wait()
		for i := range times {
			require.EqualValues(t, 1, times[i].Load(), "message %d", i)
		}
	}
}

func TestMessageInMidStreamIsListedSinceItsOwnStart(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.sendAll("q", numbered(streamLength)...)
		r.consume("q", taking(73*time.Millisecond)) // which starts none just as a second does
		r.pass(midStream*73*time.Millisecond + time.Millisecond)
		inFlight := r.listAll("q", bridge.InFlight)
		require.Len(r, inFlight, 1)
		assert.WithinDuration(r, time.Now(), time.Unix(0, inFlight[0].Position.Time), time.Second)
	})
}

func TestStreamKeepsEachMessagesOwnTTL(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q"})
		r.send("q", "first", warren.TTL(time.Second)) // sets the alarm, so that the rest may use the inbox
		all := numbered(streamLength)
		r.sendAll("q", all[:midStream]...)
		for _, body := range all[midStream:] {
			r.send("q", body, warren.TTL(time.Minute))
		}
		r.pass(time.Hour)
		r.yields("q", all[:midStream]...)
		r.yields("dlq", append([]string{"first"}, all[midStream:]...)...)
	})
}

func TestStreamFollowsItsQueuesOrderAndIndex(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "stack", NewestFirst: true}, warren.Queue{Name: "q"})
		assert.False(r, r.cancel("q", "0")) // which builds the index
		all := numbered(streamLength)
		for _, body := range all {
			r.send("stack", body)
			r.send("q", body, warren.ID(body))
		}
		assert.True(r, r.cancel("q", all[midStream]))
		slices.Reverse(all)
		r.yields("stack", all...)
	})
}

func TestBatchesFromAStreamKeepToTheRate(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.sendAll("q", numbered(streamLength)...)
		_, err := warren.ConsumeBatch(r.ctx, r, "q", 50, 0, func(context.Context, []warren.Message[string]) error { return nil }, warren.Rate(10, time.Second))
		r.ok(err)
		r.pass(time.Minute)
		assert.InDelta(r, 600, r.stats("q").Acked, 10)
	})
}

func TestStreamThatExpiresKeepsItsBodiesAndOrder(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q", MessageTTL: time.Second})
		var got []int
		_, err := warren.Consume(r.ctx, r, "dlq", func(_ context.Context, m warren.Message[int]) error {
			assert.Equal(r, []string{"q expired 1"}, history(m.Deaths()))
			got = append(got, m.Body)
			return nil
		})
		r.ok(err)
		want := make([]int, streamLength)
		for i := range want {
			want[i] = i
			r.ok(warren.Publish(r.ctx, r, "", "q", i))
		}
		r.pass(time.Second)
		assert.Equal(r, want, got)
	})
}

func TestExpiredMessageDoesNotOvertakeAnEarlierDeath(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q"})
		r.send("q", "with a history", warren.TTL(time.Second))
		r.ok(r.get("q", "with a history").Requeue())
		r.sendAll("q", numbered(streamLength)...)
		r.send("q", "last", warren.TTL(time.Second))
		r.pass(time.Second)
		r.yields("dlq", "with a history", "last")
	})
}

func TestExpiryCycleIsDroppedByRabbitMQsRules(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "a", LikeRabbitMQ: true, DeadLetter: warren.Route{Key: "b"}},
			warren.Queue{Name: "b", LikeRabbitMQ: true, MessageTTL: time.Second, DeadLetter: warren.Route{Key: "a"}})
		r.send("a", "round", warren.TTL(time.Second))
		r.pass(time.Minute)
		r.holds("a")
		assert.EqualValues(r, 1, r.stats("b").Dropped)
	})
}

// stall gives queue a worker that takes one message, and no more.
func (r *rig) stall(queue string) {
	_, err := warren.Consume(r.ctx, r, queue, untilCancelled)
	r.ok(err)
	r.send(queue, "taken")
	synctest.Wait()
}

func TestLongInboxKeepsToMaxLength(t *testing.T) {
	inMemory(t, func(r *rig) {
		const most = 100_000
		r.declare(warren.Queue{Name: "q", MaxLength: most})
		r.stall("q")
		n := 0
		for r.try("q", "") == nil {
			n++
		}
		assert.Equal(r, most, n)
	})
}

func TestLongInboxesKeepToMemoryBytes(t *testing.T) {
	const limit = 8 << 20
	for name, tc := range map[string]struct{ queues, size, headers int }{
		"large bodies": {1, 16 << 10, 0},
		"many headers": {1, 0, 50},
		"many queues":  {100, 100, 1},
	} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, func(r *rig) {
				queues := numbered(tc.queues)
				for _, name := range queues {
					r.declare(warren.Queue{Name: name})
					r.stall(name)
				}
				var headers []warren.PublishOption
				for _, name := range numbered(tc.headers) {
					headers = append(headers, warren.Header(name, true))
				}
				n := 0
				for r.try(queues[n%tc.queues], strings.Repeat("x", tc.size), headers...) == nil {
					n++
				}
				assert.InEpsilon(r, limit, n*(96+tc.size+96*tc.headers), 0.02)
			}, warren.WithLimits(warren.Limits{MemoryBytes: limit}))
		})
	}
}

func TestLargeBodiesThatAreHandledWeighNothingWhileALaterOneIs(t *testing.T) {
	const limit, size = 16 << 20, 10 << 10
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"}, warren.Queue{Name: "other"})
		for range streamLength {
			r.send("q", strings.Repeat("x", size))
		}
		handled := 0
		_, err := warren.Consume(r.ctx, r, "q", func(ctx context.Context, m warren.Message[string]) error {
			if handled++; handled < streamLength-1 {
				return nil
			}
			return untilCancelled(ctx, m)
		})
		r.ok(err)
		synctest.Wait()
		n := 0
		for r.try("other", strings.Repeat("x", size)) == nil {
			n++
		}
		assert.InEpsilon(r, limit, n*(96+size), 0.01)
	}, warren.WithLimits(warren.Limits{MemoryBytes: limit}))
}

func TestGroupJustBeforeAStreamIsPassedOn(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		for i := range streamLength {
			if i%97 == 0 {
				r.send("q", "", warren.Group(strconv.Itoa(i)))
				r.stats("q") // which ends the inbox's entries, so that a run can follow
			} else {
				r.send("q", "")
			}
		}
		r.consume("q", nil)
		r.ok(r.Idle(r.ctx))
		for i := 0; i < streamLength; i += 97 {
			r.send("q", "", warren.Group(strconv.Itoa(i)))
		}
		assert.Zero(r, r.stats("q").Ready)
	})
}
