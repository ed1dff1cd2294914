package warren_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
)

// serve declares queue, and notes each request before it calls answer.
func (r *rig) serve(queue string, answer func(context.Context, warren.Message[string]) (string, error), opts ...warren.ConsumeOption) {
	r.Helper()
	if !r.exists(queue) {
		r.declare(warren.Queue{Name: queue})
	}
	r.ok(errOf(warren.Serve(r.ctx, r, queue, func(ctx context.Context, m warren.Message[string]) (string, error) {
		r.note(m.Body)
		return answer(ctx, m)
	}, opts...)))
}

func shout(_ context.Context, m warren.Message[string]) (string, error) {
	return strings.ToUpper(m.Body), nil
}

func answering(err error) func(context.Context, warren.Message[string]) (string, error) {
	return func(context.Context, warren.Message[string]) (string, error) { return "", err }
}

func (r *rig) call(ctx context.Context, queue, request string, opts ...warren.PublishOption) error {
	return errOf(warren.Call[string](ctx, r, "", queue, request, opts...))
}

func (r *rig) answers(queue, request, want string, opts ...warren.PublishOption) {
	r.Helper()
	reply, err := warren.Call[string](r.ctx, r, "", queue, request, opts...)
	assert.NoError(r, err)
	assert.Equal(r, want, reply)
}

func TestConcurrentCallsGetTheirOwnReplies(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.serve("q", shout, warren.Concurrency(4))
		var callers sync.WaitGroup
		for _, n := range numbered(100) {
			callers.Go(func() { r.answers("q", "n"+n, "N"+n) })
		}
		callers.Wait()
		assert.Equal(r, warren.QueueStats{Enqueued: 100, Acked: 100, Consumers: 1}, r.stats("q"))
	})
}

func TestHandWrittenResponder(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.consume("q", func(ctx context.Context, m warren.Message[string]) error {
			p := m.Properties()
			assert.NotEmpty(r, p.CorrelationID)
			return warren.Publish(ctx, r, "", p.ReplyTo, []byte(`"pong"`), warren.WithProperties(warren.Properties{CorrelationID: p.CorrelationID}))
		})
		r.answers("q", "ping", "pong")
	})
}

func TestHandWrittenCaller(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.serve("q", shout)
		r.declare(warren.Queue{Name: "replies"})
		r.send("q", "ping", warren.WithProperties(warren.Properties{ReplyTo: "replies", CorrelationID: "42"}))
		assert.Equal(r, "42", r.get("replies", "PING").Properties().CorrelationID)
		r.send("q", "ping", warren.WithProperties(warren.Properties{ReplyTo: "gone"}))
		assert.Equal(r, warren.QueueStats{Enqueued: 2, Acked: 2, Consumers: 1}, r.stats("q"))
	})
}

func TestHandlersErrorGoesToTheCallerOnce(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.serve("plain", answering(fmt.Errorf("wrapped: %w", errBoom)))
		r.serve("coded", answering(&warren.RemoteError{Code: "E42", Message: "no stock"}))
		r.serve("panics", func(context.Context, warren.Message[string]) (string, error) { panic("ouch") })

		var remote *warren.RemoteError
		err := r.call(r.ctx, "plain", "a")
		r.fails(err, errBoom)
		require.ErrorAs(r, err, &remote)
		assert.Equal(r, []string{"", "wrapped: boom"}, []string{remote.Code, remote.Message})
		require.ErrorAs(r, r.call(r.ctx, "coded", "b"), &remote)
		assert.Equal(r, []string{"E42", "no stock"}, []string{remote.Code, remote.Message})
		require.ErrorAs(r, r.call(r.ctx, "panics", "c"), &remote)
		assert.Contains(r, remote.Message, "ouch")
		r.pass(time.Hour)
		r.saw("a@0s", "b@0s", "c@0s")
		assert.Equal(r, 1, r.logged("ouch", "rpc_test.go"))
	})
}

func TestRemoteVerdictDoesNotSettleTheCallersMessage(t *testing.T) {
	for name, call := range map[string]func(context.Context, *rig) error{
		"Reject":  func(ctx context.Context, r *rig) error { return r.call(ctx, "server", "request") },
		"ErrType": func(ctx context.Context, r *rig) error { return errOf(warren.Call[string](ctx, r, "", "server", 42)) },
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(r *rig) {
				r.serve("server", answering(warren.Reject(errBoom)))
				r.withDLQ(warren.Queue{Name: "q"})
				r.consume("q", func(ctx context.Context, _ warren.Message[string]) error { return call(ctx, r) })
				r.send("q", "a")
				assert.Equal(r, warren.QueueStats{Enqueued: 1, Delayed: 1, Retried: 1, Consumers: 1}, r.stats("q"))
			})
		})
	}
}

func TestCallIsMandatory(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.fails(errOf(warren.Call[string](r.ctx, r, "amq.direct", "nobody", "a")), warren.ErrUnroutable, "nobody")
		r.fails(r.call(r.ctx, "nobody", "a"), warren.ErrNotFound, "nobody")
	})
}

func TestCallsDeadlineIsTheHandlers(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.serve("q", func(ctx context.Context, _ warren.Message[string]) (string, error) {
			<-ctx.Done()
			r.note("gave up")
			time.Sleep(time.Second)
			return "late", nil
		})
		r.fails(r.call(r.within(3*time.Second), "q", "a"), context.DeadlineExceeded)
		assert.Equal(r, 3*time.Second, r.elapsed())
		r.pass(time.Minute)
		r.saw("a@0s", "gave up@3s")
		assert.Zero(r, r.logged(), "a late reply is discarded quietly")
	})
}

func TestRequestIsNeverStartedAfterItsCall(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		for _, opts := range [][]warren.PublishOption{nil, {warren.Delay(time.Minute)}} {
			r.fails(r.call(r.within(time.Second), "q", "timed out", opts...), context.DeadlineExceeded)
			ctx, cancel := context.WithCancel(r.ctx)
			result := r.background(func() error { return r.call(ctx, "q", "cancelled", opts...) })
			cancel()
			r.fails(<-result, context.Canceled)
		}
		r.consume("q", nil)
		r.pass(time.Hour)
		r.saw()
	})
}

func TestRequestIsNotRetriedAfterItsCall(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.consume("q", returning(errBoom), warren.Retry(2*time.Second))
		ctx, cancel := context.WithCancel(r.ctx)
		time.AfterFunc(3*time.Second, cancel)
		r.fails(r.call(ctx, "q", "a"), context.Canceled)
		r.pass(time.Hour)
		r.saw("a@0s", "a@2s")
	})
}

func TestDelayedCall(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.serve("q", shout)
		r.answers("q", "a", "A", warren.Delay(time.Minute))
		r.saw("a@1m0s")
	})
}

func TestCallFailsWhenItsRequestGoes(t *testing.T) {
	for name, remove := range map[string]func(*rig){
		"expiry":  func(r *rig) { r.pass(time.Minute) },
		"Evict":   func(r *rig) { r.send("q", "b") },
		"Reject":  func(r *rig) { r.ok(r.get("q", "a").Reject()) },
		"Cancel":  func(r *rig) { r.cancel("q", "id") },
		"Replace": func(r *rig) { r.send("q", "b", warren.ID("id"), warren.Replace()) },
		"Purge":   func(r *rig) { r.purge("q") },
		"Delete":  func(r *rig) { r.ok(r.Delete(r.ctx, warren.Queue{Name: "q"})) },
		"Close":   func(r *rig) { r.ok(r.Close()) },
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(r *rig) {
				r.withDLQ(warren.Queue{Name: "q", MaxLength: 1, MessageTTL: time.Minute})
				result := r.background(func() error { return r.call(r.ctx, "q", "a", warren.ID("id")) })
				remove(r)
				synctest.Wait()
				require.Len(r, result, 1)
				if name == "Close" {
					r.fails(<-result, warren.ErrClosed)
				} else {
					r.fails(<-result, warren.ErrLost, `"q"`)
				}
			})
		})
	}
}

func TestFirstReplyToAFanOutWins(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "dead", MessageTTL: warren.Immediately}, warren.Queue{Name: "unserved"})
		r.serve("live", shout)
		for _, name := range []string{"dead", "unserved", "live"} {
			r.declare(warren.Binding{Exchange: "amq.fanout", Key: "", Queue: name})
		}
		reply, err := warren.Call[string](r.ctx, r, "amq.fanout", "", "a")
		r.ok(err)
		assert.Equal(r, "A", reply)
		r.holds("unserved")
	})
}

func TestCallChecksBothTypes(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.serve("q", shout)
		r.fails(errOf(warren.Call[string](r.ctx, r, "", "q", invoice{})), warren.ErrType, "invoice")
		r.fails(errOf(warren.Call[invoice](r.ctx, r, "", "q", "a")), warren.ErrType, "invoice")
	})
}

func TestNilReply(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.ok(errOf(warren.Serve(r.ctx, r, "q", func(context.Context, warren.Message[string]) (shape, error) { return nil, nil })))
		reply, err := warren.Call[shape](r.ctx, r, "", "q", "a")
		r.ok(err)
		assert.Nil(r, reply)
		r.fails(errOf(warren.Call[square](r.ctx, r, "", "q", "a")), warren.ErrType)
	})
}

func TestOversizedReplyIsAnErrorForTheCaller(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.serve("q", func(context.Context, warren.Message[string]) (string, error) { return strings.Repeat("x", 17), nil })
		r.fails(r.call(r.ctx, "q", "a"), warren.ErrTooLarge)
	}, warren.WithLimits(warren.Limits{MessageBytes: 16}))
}

func TestServerCallsAnotherServer(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.serve("inner", shout)
		r.serve("outer", func(ctx context.Context, m warren.Message[string]) (string, error) {
			return warren.Call[string](ctx, r, "", "inner", m.Body+"!")
		})
		r.answers("outer", "a", "A!")
	})
}

func TestRequestWithNoCallerIsRetried(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.serve("q", answering(errBoom))
		r.send("q", "a")
		r.pass(time.Second)
		r.saw("a@0s", "a@1s")
	})
}

func TestHooksErrorGoesToTheCallerOnce(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.serve("q", shout)
		r.fails(r.call(r.within(time.Minute), "q", "a"), errBoom)
		r.saw()
		assert.Equal(r, warren.QueueStats{Enqueued: 1, Acked: 1, Consumers: 1}, r.stats("q"))
	}, warren.WithHooks(warren.Hooks{Handle: func(context.Context, warren.Message[any], func(context.Context) error) error { return errBoom }}))
}

func TestRequestIsAnsweredOnceThoughAHookRewordsItsError(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.serve("q", answering(errBoom))
		r.declare(warren.Queue{Name: "replies"})
		r.send("q", "a", warren.WithProperties(warren.Properties{ReplyTo: "replies"}))
		r.pass(time.Hour)
		r.saw("a@0s")
		r.yields("replies", "boom")
	}, warren.WithHooks(warren.Hooks{Handle: func(ctx context.Context, _ warren.Message[any], next func(context.Context) error) error {
		return errors.New("handling: " + next(ctx).Error())
	}}))
}

func TestCallerHearsOfAHandlerThatEndsItsGoroutine(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.serve("q", func(context.Context, warren.Message[string]) (string, error) {
			runtime.Goexit()
			return "", nil
		})
		var remote *warren.RemoteError
		require.ErrorAs(r, r.call(r.within(time.Minute), "q", "a"), &remote)
		assert.Contains(r, remote.Message, "Goexit")
	})
}

func TestRequestsOwnTTLBeatsALaterDeadline(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.fails(r.call(r.within(time.Hour), "q", "a", warren.TTL(time.Second)), warren.ErrLost, "expired")
		assert.Equal(r, time.Second, r.elapsed())
	})
}

func TestCallerHearsOfTheServersTimeout(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.serve("q", func(ctx context.Context, m warren.Message[string]) (string, error) {
			return "", untilCancelled(ctx, m)
		}, warren.Timeout(time.Second))
		var remote *warren.RemoteError
		require.ErrorAs(r, r.call(r.within(time.Hour), "q", "a"), &remote)
		assert.Equal(r, time.Second, r.elapsed())
	})
}

func TestRequestIsNotRequeuedAfterItsCall(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		ctx, cancel := context.WithCancel(r.ctx)
		called := r.background(func() error { return r.call(ctx, "q", "a") })
		request := r.get("q", "a")
		cancel()
		r.fails(<-called, context.Canceled)
		r.ok(request.Requeue())
		r.yields("q")
	})
}

func TestRequestOfTheWrongTypeIsDeadLettered(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q"})
		r.serve("q", shout)
		r.declare(warren.Queue{Name: "replies"})
		r.ok(warren.Publish(r.ctx, r, "", "q", invoice{}, warren.WithProperties(warren.Properties{ReplyTo: "replies"})))
		assert.Equal(r, []int{1, 1}, []int{r.stats("replies").Ready, r.stats("dlq").Ready})
	})
}

// A caller in another process can only send its deadline along.
func TestRequestPastItsDeadlineIsNotStarted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		late := storedRecord(5, 1, "late")
		late.Envelope.Details = &message.Details{Deadline: time.Now().Add(-time.Second)}
		s := newGatedStore(late)
		_, err := warren.Serve(t.Context(), s.open(t), "a", func(context.Context, warren.Message[[]byte]) (int, error) {
			t.Error("it was started")
			return 0, nil
		})
		require.NoError(t, err)
		assert.Equal(t, []journal.Op{journal.RemoveMessage}, s.pass())
	})
}

func TestRequestOfAnInterruptedServerGoesToTheNext(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		first, err := warren.Serve(r.ctx, r, "q", func(ctx context.Context, m warren.Message[string]) (string, error) {
			return "", untilCancelled(ctx, m)
		})
		r.ok(err)
		called := r.background(func() error { return r.call(r.ctx, "q", "a") })
		r.fails(first.Stop(r.within(time.Second)), context.DeadlineExceeded)
		r.serve("q", shout)
		r.ok(<-called)
		assert.Zero(r, r.logged())
	})
}

func TestWrappedRemoteErrorKeepsItsCodeAndItsWrapper(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.ok(errOf(warren.Serve(r.ctx, r, "q", func(context.Context, warren.Message[string]) (string, error) {
			return "", errors.Join(errBoom, &warren.RemoteError{Code: "gone"})
		})))
		_, err := warren.Call[string](r.ctx, r, "", "q", "request")
		r.fails(err, errBoom)
		var remote *warren.RemoteError
		require.ErrorAs(r, err, &remote)
		assert.Equal(r, "gone", remote.Code)
	})
}
