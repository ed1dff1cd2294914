package warren_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/codec/sample/orders"
	"github.com/warren/warren/internal/codec/sample/users"
)

// releaseFile was written by the first release, with releasedName as its option.
// Each of releasedBodies is there once, in the queue of its name.
const releaseFile = "testdata/types-release1.bolt"

var (
	releasedName = warren.WithType[orders.Refund]("shop.refund")
	anOrder      = orders.Created{ID: "o-1", Cents: 5}
	aUser        = users.Created{ID: "u-7", Email: "a@example.com"}
)

var releasedBodies = map[string]releasedBody{
	"struct":           released(anOrder),
	"pointer":          released(&anOrder),
	"slice":            released([]orders.Created{anOrder}),
	"slice of users":   released([]users.Created{aUser}),
	"pointers":         released([]*orders.Created{&anOrder, nil}),
	"array":            released([1]orders.Created{anOrder}),
	"map":              released(map[orders.Status][]orders.Created{"paid": {anOrder}}),
	"generic":          released(orders.Envelope[orders.Created]{Body: anOrder}),
	"generic of users": released(orders.Envelope[users.Created]{Body: aUser}),
	"generics":         released([]orders.Envelope[map[string]*orders.Created]{{Body: map[string]*orders.Created{"a": &anOrder}}}),
	"anonymous": released(struct {
		Order orders.Created `json:"the.order"`
	}{anOrder}),
	"named string":    released(orders.Status("paid")),
	"string":          released("a \uFFFD <b>"),
	"integer":         released(int64(1_846_203_957_110_482_113)),
	"time":            released(time.Date(2026, 1, 2, 3, 4, 5, 6, time.UTC)),
	"empty":           released(struct{}{}),
	"loose":           released(map[string]any{"n": 1.5, "id": int64(1_846_203_957_110_482_113), "list": []any{"a", nil}}),
	"registered":      released(orders.Refund{Cents: 3}),
	"registered list": released([]orders.Refund{{Cents: 3}}),
}

type releasedBody struct {
	value   any
	decodes func(r *rig, queue string)
}

func released[T any](value T) releasedBody {
	return releasedBody{value, func(r *rig, queue string) { takes(r, queue, value) }}
}

// takes gets the next message as a T, which has to be want.
func takes[T any](r *rig, queue string, want T) {
	r.Helper()
	d, err := warren.Get[T](r.ctx, r, queue)
	require.NoError(r, err, queue)
	assert.Equal(r, want, d.Body, queue)
	r.ok(d.Ack())
}

func onReleaseFile(t *testing.T, test func(*rig), opts ...warren.Option) {
	data, err := os.ReadFile(releaseFile)
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "warren.db")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	runRig(t, path, test, opts)
}

func TestEveryNameThatTheFirstReleaseStoredDecodes(t *testing.T) {
	all := func(r *rig) {
		for queue, body := range releasedBodies {
			body.decodes(r, queue)
		}
	}
	onReleaseFile(t, all, releasedName)
	onReleaseFile(t, all, warren.WithType[orders.Refund]("refund.v2", "shop.refund"),
		warren.WithType[orders.Created]("shop.order"), warren.WithType[[]orders.Created]("shop.orders"))
}

// A service on the first release goes by the name and the bytes alone.
func TestNamesAndBytesAreThoseOfTheFirstRelease(t *testing.T) {
	onReleaseFile(t, func(r *rig) {
		for queue, body := range releasedBodies {
			then, err := warren.Get[[]byte](r.ctx, r, queue)
			r.ok(err)
			now := arrivesAs(r, body.value, then.Body)
			assert.Equal(r, then.Header("x-warren-type"), now.Header("x-warren-type"))
			assert.Equal(r, then.Properties().ContentType, now.Properties().ContentType)
		}
	}, releasedName)
}

func TestWhatTheFirstReleaseStoredIsReadAfterAMove(t *testing.T) {
	type Created struct {
		Cents int
		ID    string
	}
	type Envelope[T any] struct{ Body T }
	moved := Created{5, "o-1"}
	onReleaseFile(t, func(r *rig) {
		takes(r, "struct", moved)
		takes(r, "slice", []Created{moved})
		takes(r, "generic", Envelope[Created]{moved})
		r.fails(errOf(warren.Get[[]Created](r.ctx, r, "slice of users")), warren.ErrType)
		r.fails(errOf(warren.Get[Envelope[Created]](r.ctx, r, "generic of users")), warren.ErrType)
	})
}
