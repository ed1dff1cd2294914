package warren_test

import (
	"context"
	"log/slog"
	"math"
	"runtime"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestPropertiesArriveAsSent(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.bind("amq.topic", "#", "q")
		sent := warren.Properties{
			ID: "id", CorrelationID: "c", ReplyTo: "r", Type: "t", AppID: "a", UserID: "u", ContentType: "text/plain", ContentEncoding: "gzip",
			Timestamp: time.Unix(1e9, 5).UTC(), Priority: 200,
			Headers: map[string]any{
				"nil": nil, "bool": true, "int": 1, "int8": int8(-2), "uint64": uint64(math.MaxUint64), "float32": float32(1.5), "bytes": []byte{1},
				"duration": time.Second, "strings": []string{"s"}, "nested": map[string]any{"list": []any{int32(1), "two"}},
			},
		}
		r.ok(warren.Publish(r.ctx, r, "amq.topic", "k", []byte("a"), warren.WithProperties(sent), warren.Group("g")))
		if r.stored() {
			r.restart(0)
		}
		d := r.get("q", "a")
		got := d.Properties()
		got.Timestamp = got.Timestamp.UTC()
		assert.Equal(r, sent, got)
		assert.Equal(r, []any{"amq.topic", "k", "q", "id", "g", 1, nil}, []any{d.Exchange(), d.Key(), d.Queue(), d.ID(), d.Group(), d.Attempt(), d.Header("absent")})
	})
}

func TestBytesAndHeadersAreCopied(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.bind("amq.fanout", "", "a")
		r.bind("amq.fanout", "", "b")
		for _, opts := range [][]warren.PublishOption{nil, {warren.ID("id"), warren.Replace()}} {
			body, tags := []byte("body"), []string{"tag"}
			r.ok(warren.Publish(r.ctx, r, "amq.fanout", "", body, append(opts, warren.Header("tags", tags))...))
			clear(body)
			clear(tags)
			for _, queue := range []string{"a", "b"} {
				clear(r.peek(queue)[0].Body.([]byte))
				d, err := warren.Get[[]byte](r.ctx, r, queue)
				r.ok(err)
				assert.Equal(r, "body", string(d.Body))
				clear(d.Body)
				clear(d.Header("tags").([]string))
				clear(d.Properties().Headers)
				assert.Equal(r, []string{"tag"}, d.Header("tags"))
			}
		}
	})
}

func TestBadPublishChangesNothing(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		long, endless := strings.Repeat("n", 256), map[string]any{}
		endless["again"] = endless
		for field, opts := range map[string][]warren.PublishOption{
			"ID":         {warren.ID(long)},
			"Group":      {warren.Group(long)},
			"ReplyTo":    {warren.WithProperties(warren.Properties{ReplyTo: long})},
			"Replace":    {warren.Replace()},
			"KeepFirst":  {warren.KeepFirst()},
			"contradict": {warren.ID("id"), warren.Replace(), warren.KeepFirst()},
			"odd":        {warren.Header("odd", invoice{})},
			"endless":    {warren.Header("endless", endless)},
			"header":     {warren.Header("big", make([]byte, 1<<20))},
		} {
			r.fails(r.try("q", "a", opts...), warren.ErrInvalid, field, `"q"`)
			r.fails(warren.NewPublisher[string](r, "", "q", opts...).Publish(r.ctx, "a"), warren.ErrInvalid, field)
			r.fails(r.call(r.ctx, "q", "a", opts...), warren.ErrInvalid, field)
		}
		r.fails(warren.Publish(r.ctx, r, "amq.fanout", long, "a"), warren.ErrInvalid, "key")
		r.fails(warren.Publish[shape](r.ctx, r, "", "q", nil), warren.ErrInvalid, "body")
		r.fails(warren.Publish(r.ctx, nil, "", "q", "a"), warren.ErrInvalid, "bus")
		r.fails(warren.NewPublisher[string]((*warren.Broker)(nil), "", "q").Publish(r.ctx, "a"), warren.ErrInvalid, "bus")
		assert.Zero(r, r.stats("q"))
	})
}

func TestPublisherFollowsTheTopology(t *testing.T) {
	onBoth(t, func(r *rig) {
		p := warren.NewPublisher[string](r, "x", "k", warren.Mandatory())
		r.fails(p.Publish(r.ctx, "no exchange"), warren.ErrNotFound)
		r.declare(warren.Exchange{Name: "x"})
		r.fails(p.Publish(r.ctx, "no binding"), warren.ErrUnroutable)
		r.bind("x", "k", "a")
		r.ok(p.Publish(r.ctx, "1"))
		r.bind("x", "k", "b")
		r.ok(p.Publish(r.ctx, "2"))
		r.ok(r.Delete(r.ctx, warren.Queue{Name: "b"}))
		r.bind("x", "k", "b")
		r.ok(p.Publish(r.ctx, "3"))
		r.yields("a", "1", "2", "3")
		r.yields("b", "3")
	})
}

func TestPublishersDefaultsHoldForEachMessage(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		p := warren.NewPublisher[string](r, "", "q", warren.Delay(time.Second), warren.Header("from", "default"), warren.Priority(1))
		r.pass(time.Minute)
		r.ok(p.Publish(r.ctx, "own", warren.Delay(0), warren.Header("from", "own"), warren.ID("id")))
		r.ok(p.Publish(r.ctx, "default"))
		own := r.get("q", "own")
		assert.Equal(r, []any{"own", "id", uint8(1)}, []any{own.Header("from"), own.ID(), own.Properties().Priority})
		r.yields("q")
		r.pass(time.Second)
		d := r.get("q", "default")
		assert.Equal(r, []any{"default", ""}, []any{d.Header("from"), d.ID()})
	})
}

func TestMessageIsValidOnItsOwn(t *testing.T) {
	m := warren.Message[int]{Body: 1}
	assert.Equal(t, 1, m.Attempt())
	for _, field := range []any{m.Exchange(), m.Key(), m.Queue(), m.ID(), m.Group(), m.Header("h"), m.Properties(), m.Due(), m.Deaths()} {
		assert.Zero(t, field)
	}
	assert.ErrorIs(t, warren.Delivery[int]{}.Ack(), warren.ErrInvalid)
}

// On a busy machine a yield waits behind every runnable goroutine.
func TestPublishDoesNotYieldToAConsumer(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	const count = 5000
	ctx, b := t.Context(), warren.New(warren.WithLogger(slog.New(slog.DiscardHandler)))
	defer b.Close()
	require.NoError(t, b.Declare(ctx, warren.Queue{Name: "q"}))
	var published, switches atomic.Int64
	var last int64
	_, err := warren.Consume(ctx, b, "q", func(context.Context, warren.Message[int]) error {
		if now := published.Load(); now != last {
			last = now
			switches.Add(1)
		}
		return nil
	})
	require.NoError(t, err)
	for i := range count {
		if err := warren.Publish(ctx, b, "", "q", i); err != nil {
			t.Fatal(err)
		}
		published.Add(1)
	}
	require.NoError(t, b.Idle(ctx))
	assert.Less(t, switches.Load(), int64(15), "times that the consumer had the processor; a yield for each batch makes 35")
}
