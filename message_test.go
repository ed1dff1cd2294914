package warren_test

import (
	"context"
	"encoding/xml"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren"
)

type (
	invoice struct{ Number int }
	refund  struct{ Number int }
	shape   interface{ area() int }
	square  struct{ Side int }
)

func (s square) area() int { return s.Side * s.Side }

// roundTrip publishes body to an emptied queue "q", and gets it as a T.
func roundTrip[T, Body any](r *rig, body Body, opts ...warren.PublishOption) (warren.Delivery[T], error) {
	r.Helper()
	r.declare(warren.Queue{Name: "q"})
	r.purge("q")
	r.ok(warren.Publish(r.ctx, r, "", "q", body, opts...))
	return warren.Get[T](r.ctx, r, "q")
}

func arrivesAs[T, Body any](r *rig, body Body, want T, opts ...warren.PublishOption) warren.Delivery[T] {
	r.Helper()
	d, err := roundTrip[T](r, body, opts...)
	r.ok(err)
	assert.Equal(r, want, d.Body)
	return d
}

func TestValueIsSharedInMemoryAndCopiedOnDisk(t *testing.T) {
	onBoth(t, func(r *rig) {
		sent := &invoice{1}
		assert.Equal(r, !r.stored(), arrivesAs(r, sent, sent).Body == sent)
	})
}

func TestValueNeedsNoEncodingUnlessStored(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"}, warren.Queue{Name: "transient", Transient: true})
		r.ok(warren.Publish(r.ctx, r, "", "transient", make(chan int)))
		r.ok(errOf(warren.Get[chan int](r.ctx, r, "transient")))
		if err := warren.Publish(r.ctx, r, "", "q", make(chan int)); r.stored() {
			r.fails(err, warren.ErrInvalid, "chan int")
			r.holds("q")
		} else {
			r.ok(err)
			r.fails(errOf(warren.Get[[]byte](r.ctx, r, "q")), warren.ErrType)
		}
	})
}

func TestWrongTypeNamesBoth(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.fails(errOf(roundTrip[refund](r, invoice{1})), warren.ErrType, "invoice", "refund")
		r.fails(errOf(roundTrip[shape](r, invoice{1})), warren.ErrType, "invoice", "shape")
		r.fails(errOf(roundTrip[int64](r, 1)), warren.ErrType)
		r.fails(errOf(roundTrip[invoice](r, (*invoice)(nil))), warren.ErrType)
	})
}

func TestPointerAndValueAreOneType(t *testing.T) {
	onBoth(t, func(r *rig) {
		arrivesAs(r, &invoice{1}, invoice{1})
		arrivesAs(r, invoice{1}, &invoice{1})
		r.fails(errOf(roundTrip[refund](r, &invoice{1})), warren.ErrType)
		r.fails(errOf(roundTrip[*refund](r, invoice{1})), warren.ErrType)
	})
}

func TestPointerToAPublishedValueIsTheConsumersOwn(t *testing.T) {
	onBoth(t, func(r *rig) {
		d := arrivesAs(r, invoice{1}, &invoice{1})
		d.Body.Number = 2
		r.ok(d.Requeue())
		takes(r, "q", invoice{1})
	})
}

func TestInterfaceConsumer(t *testing.T) {
	onBoth(t, func(r *rig) {
		arrivesAs[shape](r, square{2}, square{2})
		arrivesAs[any](r, square{2}, square{2})
		arrivesAs(r, shape(square{2}), square{2})
		assert.Equal(r, "shapes.square", arrivesAs(r, square{2}, []byte(`{"Side":2}`)).Header("x-warren-type"))
	}, warren.WithType[square]("shapes.square"))
}

func TestInterfaceConsumerOfAnUnregisteredName(t *testing.T) {
	onBoth(t, func(r *rig) {
		if _, err := roundTrip[shape](r, square{2}); r.stored() {
			r.fails(err, warren.ErrType, "square", "WithType")
		} else {
			r.ok(err)
		}
	})
}

func TestBytesConsumerGetsTheEncodingAndTheName(t *testing.T) {
	onBoth(t, func(r *rig) {
		d := arrivesAs(r, invoice{7}, []byte(`{"Number":7}`))
		assert.Equal(r, "invoice", d.Header("x-warren-type"))
		assert.Equal(r, "application/json", d.Properties().ContentType)
		arrivesAs(r, d.Body, invoice{7}, warren.WithProperties(d.Properties()))
		r.fails(errOf(roundTrip[refund](r, d.Body, warren.WithProperties(d.Properties()))), warren.ErrType, "invoice", "refund")
	})
}

func TestBytesWithNoNameDecodeAsAsked(t *testing.T) {
	onBoth(t, func(r *rig) {
		arrivesAs(r, []byte(`{"Number":7}`), refund{7})
		arrivesAs(r, []byte{0xff, 0}, []byte{0xff, 0})
		for _, bad := range []string{"", "null", "{", `"text"`} {
			r.fails(errOf(roundTrip[invoice](r, []byte(bad))), warren.ErrType, "invoice")
		}
	})
}

func TestStringThatIsNotUTF8IsNeverAltered(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		if err := r.try("q", "a\xffb"); err != nil {
			r.fails(err, warren.ErrInvalid)
			return
		}
		r.yields("q", "a\xffb")
	})
}

func TestWrongTypeGoesStraightToTheDeadLetterRoute(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q"})
		r.ok(warren.Publish(r.ctx, r, "", "q", invoice{1}))
		r.fails(errOf(warren.Get[string](r.ctx, r, "q")), warren.ErrType)
		r.consume("q", nil)
		r.ok(warren.Publish(r.ctx, r, "", "q", invoice{2}))
		r.send("q", "fine")
		r.saw("fine@0s")
		for _, want := range []invoice{{1}, {2}} {
			d, err := warren.Get[invoice](r.ctx, r, "dlq")
			r.ok(err)
			assert.Equal(r, want, d.Body)
			assert.Equal(r, []string{"q rejected 1"}, history(d.Deaths()))
			assert.Contains(r, d.Deaths()[0].Error, warren.ErrType.Error())
		}
	})
}

func TestWrongTypeWithNoRouteIsKept(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.fails(errOf(roundTrip[string](r, invoice{1})), warren.ErrType)
		r.yields("q")
		r.pass(time.Second)
		d, err := warren.Get[invoice](r.ctx, r, "q")
		r.ok(err)
		assert.Equal(r, 2, d.Attempt())
	})
}

func TestErrTypeFromAHandlersOwnCallIsRetried(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "work"})
		r.consume("work", func(context.Context, warren.Message[string]) error { return errOf(roundTrip[string](r, 1)) })
		r.send("work", "a")
		assert.Equal(r, 1, r.stats("work").Delayed)
	})
}

func TestOneQueueTakesManyTypes(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		var got []any
		r.ok(errOf(warren.Consume(r.ctx, r, "q", func(_ context.Context, m warren.Message[any]) error {
			got = append(got, m.Body)
			return nil
		})))
		for range 3 {
			r.ok(warren.Publish(r.ctx, r, "", "q", invoice{1}))
			r.ok(warren.Publish(r.ctx, r, "", "q", &refund{2}))
			r.ok(warren.Publish(r.ctx, r, "", "q", []byte("raw")))
		}
		r.ok(r.Idle(r.ctx))
		assert.Equal(r, slices.Repeat([]any{invoice{1}, &refund{2}, []byte("raw")}, 3), got)
	}, warren.WithType[invoice]("invoice"), warren.WithType[*refund]("refund"))
}

type markupCodec struct{}

func (markupCodec) ContentType() string                { return "application/xml" }
func (markupCodec) Marshal(v any) ([]byte, error)      { return xml.Marshal(v) }
func (markupCodec) Unmarshal(data []byte, v any) error { return xml.Unmarshal(data, v) }

func TestWithCodec(t *testing.T) {
	onBoth(t, func(r *rig) {
		d := arrivesAs(r, invoice{7}, []byte("<invoice><Number>7</Number></invoice>"))
		assert.Equal(r, "application/xml", d.Properties().ContentType)
		arrivesAs(r, d.Body, invoice{7})
	}, warren.WithCodec(markupCodec{}))
}

func TestUnnamedTextReachesAStringConsumer(t *testing.T) {
	onBoth(t, func(r *rig) {
		text := warren.WithProperties(warren.Properties{ContentType: "text/plain; charset=utf-8"})
		arrivesAs(r, []byte("hello"), "hello", text)
		arrivesAs(r, []byte(`"quoted"`), `"quoted"`, text)
		arrivesAs(r, []byte(`"quoted"`), "quoted")
		r.fails(errOf(roundTrip[string](r, []byte("hello"))), warren.ErrType)
	})
}

func TestNullIsNeverAZeroValue(t *testing.T) {
	onBoth(t, func(r *rig) {
		null := []byte("null")
		r.fails(errOf(roundTrip[shape](r, null)), warren.ErrType, "null")
		r.fails(errOf(roundTrip[invoice](r, null)), warren.ErrType, "null")
		r.fails(errOf(roundTrip[int](r, null)), warren.ErrType, "null")
		arrivesAs(r, null, []int(nil))
	})
}

func TestObjectOfAnotherShapeIsNeverAZeroValue(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.fails(errOf(roundTrip[strip](r, []byte(`{"Width":1,"Depth":2}`))), warren.ErrType, "none of that type's fields")
		r.fails(errOf(roundTrip[*strip](r, []byte(`{"Width":1}`))), warren.ErrType, "none of that type's fields")
		arrivesAs(r, []byte(`{"Width":1,"length":0}`), strip{})
		arrivesAs(r, []byte(`{}`), strip{})
		arrivesAs(r, []byte(`{"Width":1}`), struct{}{})
	})
}

type strip struct{ Length int }

func (s *strip) area() int { return s.Length }

func TestInterfaceConsumerOfATypeWithPointerMethods(t *testing.T) {
	onBoth(t, func(r *rig) { arrivesAs[shape](r, &strip{3}, &strip{3}) }, warren.WithType[strip]("strip"))
}

// A handler that passes on the headers that it got passes on a type's name too.
func TestValueTravelsUnderItsOwnNameWhateverItsHeadersSay(t *testing.T) {
	onBoth(t, func(r *rig) {
		stale := warren.Header("x-warren-type", "refund")
		arrivesAs(r, invoice{1}, invoice{1}, stale)
		r.fails(errOf(roundTrip[refund](r, invoice{1}, stale)), warren.ErrType)
	})
}
