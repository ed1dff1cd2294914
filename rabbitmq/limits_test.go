package rabbitmq_test

import (
	"context"
	"errors"
	"math"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/test/bustest"
	"github.com/warren/warren/warrentest"
)

const elevenYears = 11 * 365 * 24 * time.Hour

func TestUnsupportedQueuesCreateNothing(t *testing.T) {
	r, _ := newRig(t)
	for word, q := range map[string]warren.Queue{
		"NewestFirst":     {NewestFirst: true},
		"Block":           {MaxLength: 1, Overflow: warren.Block},
		"Expires":         {Expires: time.Hour, DeadLetter: warren.Route{Key: "dead"}},
		"lowest priority": {MaxPriority: 2, MaxLength: 1, Overflow: warren.Evict},
		"ten years":       {MessageTTL: elevenYears},
		"line break":      {Name: "\n"},
	} {
		q.Name = r.Name(q.Name)
		err := r.Bus.Declare(r.Ctx, warren.Queue{Name: r.Name("other")}, q)
		assert.ErrorIs(t, err, errors.ErrUnsupported, word)
		assert.ErrorContains(t, err, word)
	}
	assert.ErrorIs(t, warren.Publish(r.Ctx, r.Bus, "", r.Name("other"), ""), warren.ErrNotFound)
	assert.ErrorIs(t, r.Bus.Declare(r.Ctx, warren.Queue{Name: "warren.delay.mine"}), warren.ErrInvalid)
}

func TestUnsupportedPublishesSendNothing(t *testing.T) {
	r, _ := newRig(t)
	q := r.Queue("q")
	for word, opts := range map[string][]warren.PublishOption{
		"Group":     {warren.Group("g")},
		"Replace":   {warren.ID("id"), warren.Replace()},
		"KeepFirst": {warren.ID("id"), warren.KeepFirst()},
		"Delay":     {warren.Delay(elevenYears)},
		"TTL":       {warren.TTL(elevenYears)},
		"TTL of 0":  {warren.TTL(0), warren.Delay(time.Second)},
	} {
		_, call := warren.Call[string](context.WithoutCancel(r.Ctx), r.Bus, "", q, "", opts...)
		for _, err := range []error{warren.Publish(r.Ctx, r.Bus, "", q, "", opts...), call} {
			assert.ErrorIs(t, err, errors.ErrUnsupported, word)
			assert.ErrorContains(t, err, word)
		}
	}
	r.Empty(q)
}

func TestADelayCannotBeMandatoryThroughANamedExchange(t *testing.T) {
	r, _ := newRig(t)
	q := r.Queue("q")
	x, later := r.Exchange(warren.Fanout, "", q), warren.Delay(time.Millisecond)
	assert.ErrorIs(t, warren.Publish(r.Ctx, r.Bus, x, "", "", warren.Delay(time.Hour), warren.Mandatory()), errors.ErrUnsupported)
	_, err := warren.Call[string](r.Ctx, r.Bus, x, "", "", warren.Delay(time.Second))
	assert.ErrorIs(t, err, errors.ErrUnsupported)
	r.Send("", q, "by name", later, warren.Mandatory())
	assert.Equal(t, "by name", r.Receive(q).Body)
	r.Empty(q)
}

func TestAFullQueueOfAnotherProgramHoldsUpNoOtherWait(t *testing.T) {
	r, _ := newRig(t)
	full, q := r.Name("full"), r.Queue("q")
	r.Declare(warren.Queue{Name: full, MaxLength: 1, MaxPriority: 1})
	r.Bus = r.Another()
	for range 100 {
		r.Send("", full, "", warren.Delay(510*time.Millisecond))
	}
	time.Sleep(time.Second)
	for wait := range 20 {
		r.Send("", q, "through", warren.Delay(time.Duration(20+wait)*time.Millisecond))
	}
	for range 20 {
		r.Receive(q)
	}
}

func TestTheLargestHeadersSurviveARetryAndADeath(t *testing.T) {
	r, _ := newRig(t)
	q, dead := r.Mortal(warren.Queue{})
	assert.ErrorIs(t, warren.Publish(r.Ctx, r.Bus, "", q, "", warren.Header("h", make([]byte, 97<<10))), warren.ErrTooLarge)
	r.Consume(q, func(context.Context, warren.Message[string]) error {
		return errors.New(strings.Repeat("e", 10_000))
	}, warren.Retry(126*time.Millisecond))
	r.Send("", q, "", warren.Header("h", make([]byte, 95<<10)))
	assert.Len(t, r.Receive(dead).Header("h"), 95<<10)
}

func TestAPublishThatClosesItsChannelFailsAlone(t *testing.T) {
	r, _ := newRig(t)
	q := r.Queue("q")
	bad := []warren.PublishOption{warren.Header("CC", "not a list"), warren.WithProperties(warren.Properties{UserID: "somebody else"})}
	var wg sync.WaitGroup
	for i := range 40 {
		wg.Go(func() {
			if i%10 < len(bad) {
				assert.ErrorIs(t, warren.Publish(r.Ctx, r.Bus, "", q, "", bad[i%10]), warren.ErrInvalid)
			} else {
				assert.NoError(t, warren.Publish(r.Ctx, r.Bus, "", q, ""))
			}
		})
	}
	wg.Wait()
}

func TestMoreExchangesThanChannels(t *testing.T) {
	t.Parallel()
	node := warrentest.New(t)
	r := bustest.NewRig(t, opener(node.URL()+"?channel_max=300"))
	for i := range 700 {
		require.NoError(t, node.Declare(r.Ctx, warren.Exchange{Name: strconv.Itoa(i)}))
		r.Send(strconv.Itoa(i), "", "")
	}
}

func TestAFullQueueHoldsUpNoOtherWait(t *testing.T) {
	r, _ := newRig(t)
	full, q := r.Name("full"), r.Queue("q")
	r.Declare(warren.Queue{Name: full, MaxLength: 1, MaxPriority: 1})
	x := r.Exchange(warren.Fanout, "", full)
	for range 100 {
		r.Send(x, "", "", warren.Delay(1022*time.Millisecond))
	}
	r.Send("", q, "through", warren.Delay(1022*time.Millisecond))
	for range 2 {
		assert.Equal(t, "through", r.Receive(q).Body)
		r.Send("", q, "through", warren.Delay(15*time.Millisecond))
	}
}

func TestABurstWaitsForChannels(t *testing.T) {
	t.Parallel()
	node := warrentest.New(t)
	r := bustest.NewRig(t, opener(node.URL()+"?channel_max=32"))
	requests := r.Queue("requests")
	_, err := warren.Serve(r.Ctx, r.Bus, requests, func(_ context.Context, m warren.Message[string]) (string, error) { return m.Body, nil })
	require.NoError(t, err)
	var wg sync.WaitGroup
	for i := range 100 {
		name := strconv.Itoa(i)
		wg.Go(func() {
			assert.NoError(t, r.Bus.Declare(r.Ctx, warren.Queue{Name: name}, warren.Exchange{Name: name}))
			assert.NoError(t, warren.Publish(r.Ctx, r.Bus, name, "", ""))
		})
		wg.Go(func() {
			reply, err := warren.Call[string](r.Ctx, r.Bus, "", requests, name, warren.WithProperties(warren.Properties{CorrelationID: "same"}))
			assert.NoError(t, err)
			assert.Equal(t, name, reply)
		})
	}
	wg.Wait()
}

func TestTooManyConsumersSaysWhatToDo(t *testing.T) {
	t.Parallel()
	r := bustest.NewRig(t, opener(warrentest.New(t).URL()+"?channel_max=8"))
	q := r.Queue("q")
	var err error
	for i := 0; i < 8 && err == nil; i++ {
		_, err = warren.Consume(r.Ctx, r.Bus, q, func(context.Context, warren.Message[string]) error { return nil })
	}
	assert.ErrorContains(t, err, "Concurrency")
}

func TestFloatsThatWouldEndTheConnectionAreNotSent(t *testing.T) {
	r, _ := newRig(t)
	q := r.Queue("q")
	for _, value := range []any{math.NaN(), float32(math.Inf(1)), []any{map[string]any{"deep": math.Inf(-1)}}} {
		assert.ErrorIs(t, warren.Publish(r.Ctx, r.Bus, "", q, "", warren.Header("h", value)), errors.ErrUnsupported)
		binding := warren.Binding{Exchange: "amq.headers", Queue: q, Args: map[string]any{"h": value}}
		assert.ErrorIs(t, r.Bus.Declare(r.Ctx, binding), errors.ErrUnsupported)
		assert.NoError(t, r.Bus.Delete(r.Ctx, binding))
	}
	r.Send("", q, "", warren.Header("h", math.MaxFloat64))
	assert.Equal(t, math.MaxFloat64, r.Receive(q).Header("h"))
}

func TestAListThatNoConsumerCouldReadIsNotSent(t *testing.T) {
	r, _ := newRig(t)
	q := r.Queue("q")
	for _, list := range []any{make([]any, 8193), make([]string, 8193), map[string]any{"deep": make([]any, 8193)}} {
		assert.ErrorIs(t, warren.Publish(r.Ctx, r.Bus, "", q, "", warren.Header("h", list)), warren.ErrTooLarge)
	}
	r.Send("", q, "", warren.Header("h", make([]string, 8000)))
	assert.Len(t, r.Receive(q).Header("h"), 8000)
}

func TestAForeignMessageWithNoRoomForItsDeathStillDies(t *testing.T) {
	r, ch := newRig(t)
	q, dead := r.Mortal(warren.Queue{})
	r.Consume(q, func(context.Context, warren.Message[string]) error { return warren.Reject(nil) })
	require.NoError(t, ch.Publish("", q, false, false, amqp.Publishing{Body: []byte(`"m"`), Headers: amqp.Table{"h": make([]byte, 118<<10)}}))
	assert.Equal(t, warren.Rejected, r.Receive(dead).Deaths()[0].Reason)
}

func TestAHeaderDoesNotSteerAWait(t *testing.T) {
	r, _ := newRig(t)
	other, q := r.Queue("other"), r.Queue("q")
	x, soon := r.Exchange(warren.Fanout, "", q), warren.Delay(50*time.Millisecond)
	r.Send("", other, "its own", soon)
	r.Receive(other)
	r.Send(x, "", "forwarded", soon, warren.Header("x-warren-bus-to-queue", other))
	r.Receive(q)
	r.Empty(other)
}
