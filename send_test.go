package warren_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

// sendWithDetails publishes an empty body as the AMQP server does.
func (r *rig) sendWithDetails(queue string, details message.Details) {
	r.Helper()
	p := &message.Publishing{Body: []byte{}, Envelope: &message.Envelope{Key: queue, Details: &details}}
	r.ok(errOf(bridge.Root.Server(r.Broker).Send(r.ctx, p)))
	synctest.Wait()
}

func TestFurtherKeysRouteOnlyTheirOwnMessageAndNotItsDeadLetter(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q"})
		r.declare(warren.Queue{Name: "cc"}, warren.Queue{Name: "bcc"})
		for _, details := range []message.Details{{}, {CC: []string{"cc"}, BCC: []string{"bcc"}}, {}} {
			r.sendWithDetails("q", details)
			d, err := warren.Get[[]byte](r.ctx, r, "q")
			r.ok(err)
			r.ok(d.Reject())
		}
		assert.Equal(r, []int{1, 1, 3}, []int{r.stats("cc").Ready, r.stats("bcc").Ready, r.stats("dlq").Ready})
	})
}

func TestQueuesThatShareBytesGiveEachConsumerItsOwn(t *testing.T) {
	for name, to := range map[string]warren.Route{"published": {Exchange: "amq.fanout"}, "dead-lettered": {Key: "dying"}} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(r *rig) {
				r.bind("amq.fanout", "", "a")
				r.bind("amq.fanout", "", "b")
				r.declare(warren.Queue{Name: "dying", MessageTTL: warren.Immediately, DeadLetter: warren.Route{Exchange: "amq.fanout"}})
				r.ok(warren.Publish(r.ctx, r, to.Exchange, to.Key, []byte("body")))
				for _, queue := range []string{"a", "b"} {
					synctest.Wait()
					d, err := warren.Get[[]byte](r.ctx, r, queue)
					r.ok(err)
					assert.Equal(r, "body", string(d.Body))
					clear(d.Body)
				}
			})
		})
	}
}

func TestEachExchangeCountsItsOwnPublishesToOneQueue(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.bind("amq.fanout", "", "q")
		for _, exchange := range []string{"", "", "amq.fanout", "", "amq.fanout"} {
			r.publish(exchange, "q", "a")
		}
		counts := r.Stats().Exchanges
		assert.Equal(r, []uint64{3, 2}, []uint64{counts[""].Published, counts["amq.fanout"].Published})
	})
}

func TestDuplicateIsNotReportedBeforeTheFirstIsStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newGatedStore()
		b := s.open(t)
		first := publishInBackground(t.Context(), b, "", "a", warren.ID("id"), warren.KeepFirst())
		second := publishInBackground(t.Context(), b, "", "a", warren.ID("id"), warren.KeepFirst())
		assert.Empty(t, second)
		s.pass()
		assert.NoError(t, <-first)
		assert.ErrorIs(t, <-second, warren.ErrDuplicate)
	})
}

func TestRefusedMessageThatDiesHidesNoLossAtClose(t *testing.T) {
	onDisk(t, func(r *rig) {
		r.ensureQueue(spec.Queue{Name: "q", LikeRabbitMQ: true, Rules: spec.Rules{MaxLength: spec.Some[int64](1), Overflow: spec.RefuseAndDeadLetter}})
		r.sendWithDetails("q", message.Details{Transient: true})
		r.fails(r.try("q", "refused"), warren.ErrFull)
		r.fails(r.Shutdown(r.ctx), warren.ErrLost, `1 in queue "q"`)
	})
}
