package warren_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/spec"
)

func TestEachDeathIsRecorded(t *testing.T) {
	for reason, kill := range map[warren.Reason]func(*rig){
		warren.Rejected:      func(r *rig) { r.ok(r.get("q", "a").Reject()) },
		warren.Expired:       func(r *rig) { r.pass(time.Minute) },
		warren.MaxLen:        func(r *rig) { r.send("q", "b") },
		warren.DeliveryLimit: func(r *rig) { r.consume("q", returning(errBoom), warren.Retry()) },
		warren.QueueExpired: func(r *rig) {
			r.ok(r.Update(r.ctx, warren.Queue{Name: "q", Expires: time.Second, DeadLetter: warren.Route{Key: "dlq"}}))
			r.pass(time.Second)
		},
	} {
		t.Run(string(reason), func(t *testing.T) {
			onBoth(t, func(r *rig) {
				r.withDLQ(warren.Queue{Name: "q", MaxLength: 1})
				r.declare(warren.Binding{Exchange: "amq.topic", Key: "k.*", Queue: "q"})
				r.publish("amq.topic", "k.1", "a", warren.TTL(time.Minute), warren.ID("id"), warren.Group("g"), warren.Priority(3), warren.Header("n", 7))
				kill(r)
				d := r.get("dlq", "a")
				require.Len(r, d.Deaths(), 1)
				death := d.Deaths()[0]
				want := warren.Death{Queue: "q", Exchange: "amq.topic", Key: "k.1", Reason: reason, Count: 1, Time: death.Time}
				if reason == warren.DeliveryLimit {
					want.Error = "boom"
				}
				assert.Equal(r, want, death)
				assert.WithinDuration(r, time.Now(), death.Time, 0)
				assert.Equal(r, []any{"", "dlq", "dlq", "id", "g", 7, uint8(3), 1},
					[]any{d.Exchange(), d.Key(), d.Queue(), d.ID(), d.Group(), d.Header("n"), d.Properties().Priority, d.Attempt()})
			})
		})
	}
}

func TestDeadLetterKeepsItsKeyUnlessGivenOne(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Exchange{Name: "dlx", Internal: true}, warren.Queue{Name: "own"}, warren.Queue{Name: "fixed"},
			warren.Queue{Name: "a", DeadLetter: warren.Route{Exchange: "dlx"}}, warren.Queue{Name: "b", DeadLetter: warren.Route{Exchange: "dlx", Key: "other"}},
			warren.Binding{Exchange: "dlx", Key: "a", Queue: "own"}, warren.Binding{Exchange: "dlx", Key: "other", Queue: "fixed"})
		r.send("a", "1")
		r.send("b", "2")
		r.ok(r.get("a", "1").Reject())
		r.ok(r.get("b", "2").Reject())
		assert.Equal(r, "a", r.get("own", "1").Key())
		assert.Equal(r, "dlx", r.get("fixed", "2").Exchange())
		assert.Equal(r, warren.QueueStats{Enqueued: 1, DeadLettered: 1}, r.stats("a"))
	})
}

func TestDeathWithNoRouteIsCounted(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.send("q", "rejected")
		r.send("q", "expired", warren.TTL(time.Second))
		r.ok(r.get("q", "rejected").Reject())
		r.pass(time.Second)
		assert.Equal(r, warren.QueueStats{Enqueued: 2, Dropped: 2}, r.stats("q"))
	})
}

func TestHistoryCountsRoundsNewestFirst(t *testing.T) {
	onBothColumns(t, func(r *rig, like bool) {
		r.declare(warren.Queue{Name: "work", DeadLetter: warren.Route{Key: "wait"}, LikeRabbitMQ: like}, warren.Queue{Name: "wait", MessageTTL: time.Second, DeadLetter: warren.Route{Key: "work"}, LikeRabbitMQ: like})
		r.send("work", "a")
		for range 3 {
			r.ok(r.get("work", "a").Reject())
			r.pass(time.Second)
		}
		d := r.get("work", "a")
		assert.Equal(r, []string{"wait expired 3", "work rejected 3"}, history(d.Deaths()))
		r.ok(d.Reject())
		assert.Equal(r, []string{"work rejected 4", "wait expired 3"}, history(r.get("wait", "a").Deaths()))
	})
}

func TestCopiesHaveTheirOwnHistory(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "a"})
		r.declare(warren.Queue{Name: "b"}, warren.Binding{Exchange: "amq.fanout", Key: "", Queue: "a"}, warren.Binding{Exchange: "amq.fanout", Key: "", Queue: "b"})
		r.publish("amq.fanout", "", "m", warren.Header("h", 1))
		r.ok(r.get("a", "m").Reject())
		assert.Len(r, r.get("dlq", "m").Deaths(), 1)
		assert.Empty(r, r.get("b", "m").Deaths())
	})
}

func TestDeadLetterUsesTheAlternateExchange(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Exchange{Name: "dlx", Alternate: "amq.fanout"}, warren.Queue{Name: "q", DeadLetter: warren.Route{Exchange: "dlx"}}, warren.Queue{Name: "rest"}, warren.Binding{Exchange: "amq.fanout", Key: "", Queue: "rest"})
		r.send("q", "a", warren.TTL(0))
		r.yields("rest", "a")
	})
}

// park makes dead letters of bodies in queue, each with itself as its ID.
func (r *rig) park(queue string, bodies ...string) {
	r.Helper()
	for _, body := range bodies {
		r.send(queue, body, warren.ID(body))
		r.ok(r.get(queue, body).Reject())
	}
}

func TestRouteThatMatchesNoQueueIsAMissingTarget(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", DeadLetter: warren.Route{Exchange: "dlx"}})
		r.park("q", "a", "b")
		r.declare(warren.Exchange{Name: "dlx"}, warren.Queue{Name: "dlq"}, warren.Binding{Exchange: "dlx", Key: "wrong", Queue: "dlq"})
		r.park("q", "c")
		assert.Equal(r, warren.QueueStats{Enqueued: 3, Delayed: 3}, r.stats("q"))
		assert.Equal(r, 1, r.logged("dead letter", "queue=q"))
		r.declare(warren.Binding{Exchange: "dlx", Key: "q", Queue: "dlq"})
		r.yields("dlq", "a", "b", "c")
		assert.Equal(r, warren.QueueStats{Enqueued: 3, DeadLettered: 3}, r.stats("q"))
	})
}

func TestParkedLettersAreSeenAndCounted(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", DeadLetter: warren.Route{Key: "dlq"}})
		r.park("q", "a", "b", "c")
		r.fails(r.try("q", "d"), warren.ErrFull, "QueueLength")
		r.holds("q", "a", "b", "c")
		r.yields("q")
		assert.True(r, r.cancel("q", "b"))
		r.holds("q", "a", "c")
		assert.Equal(r, 2, r.purge("q"))
		r.declare(warren.Queue{Name: "dlq"})
		r.yields("dlq")
	}, warren.WithLimits(warren.Limits{QueueLength: 3}))
}

func TestParkedLettersMoveInOrderAsRoomAppears(t *testing.T) {
	for name, overflow := range map[string]warren.Overflow{"Refuse": warren.Refuse, "Block": warren.Block} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(r *rig) {
				r.declare(warren.Queue{Name: "q", DeadLetter: warren.Route{Key: "dlq"}}, warren.Queue{Name: "dlq", MaxLength: 1, Overflow: overflow})
				r.park("q", "a", "b", "c", "d")
				r.holds("q", "b", "c", "d")
				r.consume("dlq", taking(time.Second))
				r.pass(time.Minute)
				r.saw("a@0s", "b@1s", "c@2s", "d@3s")
			})
		})
	}
}

// fanOutDeadLetters sends those of "q" to two queues that have room for one each.
func (r *rig) fanOutDeadLetters() {
	r.declare(warren.Queue{Name: "q", DeadLetter: warren.Route{Exchange: "amq.fanout"}}, warren.Queue{Name: "x", MaxLength: 1}, warren.Queue{Name: "y", MaxLength: 1},
		warren.Binding{Exchange: "amq.fanout", Key: "", Queue: "x"}, warren.Binding{Exchange: "amq.fanout", Key: "", Queue: "y"})
}

func TestOnlyTheFullTargetWaits(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.fanOutDeadLetters()
		r.send("x", "filler")
		r.park("q", "a")
		r.yields("y", "a")
		if r.stored() {
			r.restart(0)
		}
		r.yields("x", "filler", "a")
		r.yields("y")
		r.holds("q")
	})
}

func TestEachFullTargetIsServedWhenItHasRoom(t *testing.T) {
	for _, order := range [][]string{{"x", "y"}, {"y", "x"}} {
		t.Run(order[0], func(t *testing.T) {
			onBoth(t, func(r *rig) {
				r.fanOutDeadLetters()
				r.park("q", "a", "b", "c")
				r.yields(order[0], "a", "b", "c")
				r.yields(order[1], "a", "b", "c")
				r.holds("q")
			})
		})
	}
}

func TestParkedLetterFollowsARebinding(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", DeadLetter: warren.Route{Exchange: "amq.fanout"}}, warren.Queue{Name: "full", MaxLength: 1}, warren.Queue{Name: "roomy"}, warren.Binding{Exchange: "amq.fanout", Key: "", Queue: "full"})
		r.park("q", "a", "b")
		r.ok(r.Delete(r.ctx, warren.Binding{Exchange: "amq.fanout", Key: "", Queue: "full"}))
		r.declare(warren.Binding{Exchange: "amq.fanout", Key: "", Queue: "roomy"})
		r.yields("roomy", "b")
	})
}

func TestParkedLetterMovesWhenBytesAreFreed(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", DeadLetter: warren.Route{Key: "dlq"}}, warren.Queue{Name: "dlq", MaxBytes: 10})
		r.ok(warren.Publish(r.ctx, r, "", "dlq", make([]byte, 10), warren.ID("big")))
		r.ok(warren.Publish(r.ctx, r, "", "q", make([]byte, 5), warren.TTL(0)))
		require.Equal(r, 1, r.stats("q").Delayed)
		r.ok(warren.Publish(r.ctx, r, "", "dlq", make([]byte, 1), warren.ID("big"), warren.Replace()))
		assert.Equal(r, 2, r.stats("dlq").Ready)
	})
}

func TestParkedLetterOutlivesItsTarget(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", DeadLetter: warren.Route{Key: "dlq"}}, warren.Queue{Name: "dlq", MaxLength: 1})
		r.park("q", "a", "b")
		r.ok(r.Delete(r.ctx, warren.Queue{Name: "dlq"}))
		r.holds("q", "b")
		r.declare(warren.Queue{Name: "dlq"})
		r.yields("dlq", "b")
	})
}

func TestParkedLettersOutliveTheirQueuesExpiry(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", Expires: time.Minute, DeadLetter: warren.Route{Key: "dlq"}})
		r.park("q", "a")
		r.send("q", "b")
		r.pass(time.Hour)
		require.False(r, r.exists("q"))
		r.declare(warren.Queue{Name: "q"})
		if r.stored() {
			r.restart(time.Hour)
		}
		r.holds("q")
		r.declare(warren.Queue{Name: "dlq"})
		assert.Equal(r, []string{"q rejected 1"}, history(r.get("dlq", "a").Deaths()))
		assert.Equal(r, []string{"q queue_expired 1"}, history(r.get("dlq", "b").Deaths()))
	})
}

func TestParkedLettersGoWithADeletedQueue(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", DeadLetter: warren.Route{Key: "dlq"}})
		r.park("q", "a")
		r.ok(r.Delete(r.ctx, warren.Queue{Name: "q"}))
		r.declare(warren.Queue{Name: "dlq"})
		r.yields("dlq")
	})
}

func TestOverflowCycleParks(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "a", MaxLength: 1, DeadLetter: warren.Route{Key: "b"}}, warren.Queue{Name: "b", MaxLength: 1, DeadLetter: warren.Route{Key: "a"}})
		r.sendAll("a", numbered(6)...)
		assert.ElementsMatch(r, numbered(6), bodiesOf(append(r.peek("a"), r.peek("b")...)))
		assert.ElementsMatch(r, numbered(6), slices.Concat(r.drain("a"), r.drain("b"), r.drain("a")))
	})
}

func TestZeroTTLCycleParksUntilAConsumerComes(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", MessageTTL: warren.Immediately, DeadLetter: warren.Route{Key: "q"}})
		r.sendAll("q", "a", "b")
		r.pass(time.Minute)
		assert.Equal(r, 2, r.stats("q").Delayed)
		r.consume("q", taking(time.Second))
		r.pass(time.Minute)
		r.sawInAnyOrder("a@1m0s", "b@1m1s")
	})
}

func TestFloodOfDeadLettersKeepsItsOrder(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q", MessageTTL: time.Second})
		r.sendAll("q", numbered(3000)...)
		r.pass(time.Second)
		r.holds("dlq", numbered(3000)...)
	})
}

func TestLongErrorIsCutShort(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q"})
		r.consume("q", returning(warren.Reject(errors.New(strings.Repeat("é", 1<<20)))))
		r.send("q", "a")
		text := r.get("dlq", "a").Deaths()[0].Error
		assert.Less(r, len(text), 8<<10)
		assert.Equal(r, text, strings.ToValidUTF8(text, "?"))
	})
}

func TestEveryParkedLetterFollowsANewBinding(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", DeadLetter: warren.Route{Exchange: "amq.fanout"}}, warren.Queue{Name: "full", MaxLength: 1}, warren.Binding{Exchange: "amq.fanout", Key: "", Queue: "full"})
		r.park("q", "fits", "a", "b", "c")
		r.bind("amq.fanout", "", "new")
		r.yields("new", "a", "b", "c")
		r.yields("full", "fits", "a", "b", "c")
	})
}

func TestParkedLettersKeepTheirOrderWhateverHeldThemUp(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", DeadLetter: warren.Route{Exchange: "amq.direct"}}, warren.Queue{Name: "full", MaxLength: 1}, warren.Binding{Exchange: "amq.direct", Key: "bound", Queue: "full"})
		r.declare(warren.Binding{Exchange: "amq.fanout", Key: "", Queue: "q"}, warren.Queue{Name: "dlq"})
		r.send("full", "filler")
		for i, body := range numbered(6) {
			r.publish("amq.fanout", []string{"bound", "unbound"}[i%2], body, warren.TTL(0), warren.Group("g"))
		}
		r.ok(r.Update(r.ctx, warren.Queue{Name: "q", DeadLetter: warren.Route{Key: "dlq"}}))
		r.yields("dlq", numbered(6)...)
	})
}

func TestFreshLetterDoesNotOvertakeAParkedOne(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", MaxLength: 1, Overflow: warren.Refuse, MessageTTL: time.Second, DeadLetter: warren.Route{Key: "q"}})
		r.send("q", "parked")
		d := r.get("q", "parked")
		r.send("q", "fresh")
		r.ok(d.Reject())
		r.pass(time.Second) // the expiry makes room, and another letter
		r.yields("q", "parked", "fresh")
	})
}

func TestFreshLetterDoesNotOvertakeOneThatWaitsForSeveral(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", MaxLength: 1, Overflow: warren.Refuse, MessageTTL: time.Second, DeadLetter: warren.Route{Exchange: "amq.fanout"}},
			warren.Queue{Name: "other", MaxLength: 1}, warren.Binding{Exchange: "amq.fanout", Key: "", Queue: "q"}, warren.Binding{Exchange: "amq.fanout", Key: "", Queue: "other"})
		r.send("other", "filler")
		r.send("q", "parked")
		d := r.get("q", "parked")
		r.send("q", "fresh")
		r.ok(d.Reject())
		r.pass(time.Second)
		r.yields("q", "parked", "fresh")
	})
}

func (r *rig) sendBytes(queue string, size int, opts ...warren.PublishOption) {
	r.Helper()
	r.ok(warren.Publish(r.ctx, r, "", queue, make([]byte, size), opts...))
}

func TestLetterThatCanNeverFitHoldsUpNoOthers(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", MessageTTL: time.Second, DeadLetter: warren.Route{Key: "dlq"}}, warren.Queue{Name: "dlq", MaxBytes: 100})
		for _, size := range []int{200, 10, 10} {
			r.sendBytes("q", size)
		}
		r.pass(time.Second)
		assert.Equal(r, []int{1, 2}, []int{r.stats("q").Delayed, r.stats("dlq").Ready})
		r.ok(r.Update(r.ctx, warren.Queue{Name: "dlq", MaxBytes: 1000}))
		assert.Equal(r, []int{0, 3}, []int{r.stats("q").Delayed, r.stats("dlq").Ready})
	})
}

func TestCancellingAParkedLetterFreesThoseBehindIt(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", MessageTTL: time.Second, DeadLetter: warren.Route{Key: "dlq"}}, warren.Queue{Name: "dlq", MaxBytes: 100})
		r.sendBytes("dlq", 50)
		r.sendBytes("q", 60, warren.ID("large"))
		r.sendBytes("q", 10)
		r.pass(time.Second)
		require.Equal(r, 2, r.stats("q").Delayed)
		require.True(r, r.cancel("q", "large"))
		assert.Equal(r, 2, r.stats("dlq").Ready)
	})
}

// watchedBody is a body that does something whenever it is encoded.
type watchedBody func()

func (onEncode watchedBody) MarshalJSON() ([]byte, error) {
	onEncode()
	return []byte("0"), nil
}

// A letter that goes from memory to the disk is encoded at each try.
func TestUnrelatedDeclarationLeavesParkedLettersAlone(t *testing.T) {
	onDisk(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", Transient: true, MessageTTL: time.Second, DeadLetter: warren.Route{Key: "dlq"}}, warren.Queue{Name: "dlq", MaxLength: 1})
		r.send("dlq", "in the way")
		r.ok(warren.Publish(r.ctx, r, "", "q", watchedBody(func() { r.note("tried") })))
		r.pass(time.Second)
		require.NotEmpty(r, r.seen())
		r.bind("amq.topic", "#", "other")
		r.saw()
	})
}

func TestCodecThatPanicsOnALetterHoldsUpNoOthers(t *testing.T) {
	onDisk(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q", Transient: true})
		r.ok(warren.Publish(r.ctx, r, "", "q", watchedBody(func() { panic("ouch") })))
		r.send("q", "sound")
		for range 2 {
			d, err := warren.Get[any](r.ctx, r, "q")
			r.ok(err)
			r.ok(d.Reject())
		}
		r.yields("dlq", "sound")
		assert.Equal(r, 1, r.stats("q").Delayed)
		assert.Equal(r, 1, r.logged("keeping a dead letter", "ouch"))
	})
}

// They die while an earlier letter is on its way, and so wait together.
func TestLikeMessagesThatDieTogetherKeepTheirOwnReasons(t *testing.T) {
	onDisk(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q", Transient: true, MaxLength: 1})
		r.ok(warren.Publish(r.ctx, r, "", "q", watchedBody(func() {
			r.send("q", "expired", warren.TTL(0))
			r.sendAll("q", "maxlen", "stays")
		}), warren.TTL(0)))
		letters := r.peek("dlq")
		require.Len(r, letters, 3)
		for _, m := range letters[1:] {
			assert.EqualValues(r, m.Body, m.Deaths()[0].Reason)
		}
	})
}

func TestParkedLetterFollowsANewRouteThatReadsItsHeaders(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", DeadLetter: warren.Route{Exchange: "amq.fanout"}}, warren.Queue{Name: "dlq"},
			warren.Binding{Exchange: "amq.headers", Queue: "dlq", Args: map[string]any{"colour": "blue"}})
		r.send("q", "a", warren.Header("colour", "blue"), warren.TTL(0))
		r.yields("dlq")
		r.declare(warren.Binding{Exchange: "amq.fanout", ToExchange: "amq.headers"})
		r.yields("dlq", "a")
	})
}

func TestLettersThatExpireTogetherFollowTheirOwnKeys(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q", MessageTTL: time.Second, DeadLetter: warren.Route{Exchange: "amq.direct"}})
		r.declare(warren.Binding{Exchange: "amq.fanout", Queue: "q"})
		r.bind("amq.direct", "a", "for a")
		r.bind("amq.direct", "b", "for b")
		for _, body := range []string{"a1", "a2", "b1", "a3"} {
			r.publish("amq.fanout", body[:1], body)
		}
		r.pass(time.Second)
		r.yields("for a", "a1", "a2", "a3")
		r.yields("for b", "b1")
	})
}

func TestLetterThatARefusingTargetNeverTookIsKept(t *testing.T) {
	inMemory(t, func(r *rig) {
		rules := spec.Rules{Overflow: spec.RefuseAndDeadLetter, DeadLetterExchange: spec.Some(""), DeadLetterKey: spec.Some("last")}
		_, err := bridge.Root.Server(r.Broker).EnsureQueue(r.ctx, spec.Queue{Name: "dlq", Rules: rules, LikeRabbitMQ: true})
		r.ok(err)
		r.declare(warren.Queue{Name: "q", DeadLetter: warren.Route{Key: "dlq"}}, warren.Queue{Name: "last"})
		r.sendAll("dlq", "1", "2")
		r.send("q", "a")
		r.ok(r.get("q", "a").Reject())
		assert.Contains(r, append(append(r.drain("dlq"), r.drain("last")...), r.drain("q")...), "a")
	}, warren.WithLimits(warren.Limits{QueueLength: 2}))
}
