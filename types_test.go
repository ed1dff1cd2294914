package warren_test

import (
	"errors"
	"log/slog"
	"net"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/amqpserver"
	"github.com/warren/warren/disk"
	"github.com/warren/warren/internal/codec/sample/orders"
	"github.com/warren/warren/internal/codec/sample/users"
	"github.com/warren/warren/rabbitmq"
)

// store publishes body to a new queue.
func store(r *rig, queue string, body any) {
	r.Helper()
	r.declare(warren.Queue{Name: queue})
	r.ok(warren.Publish(r.ctx, r, "", queue, body))
}

func TestTypeOfTheSameNameIsNotDecodedAsAnother(t *testing.T) {
	test := func(r *rig, between func()) {
		store(r, "one", aUser)
		store(r, "slice", []users.Created{})
		store(r, "map", map[string]*users.Created{"a": &aUser})
		store(r, "generic", orders.Envelope[users.Created]{Body: aUser})
		between()
		r.fails(errOf(warren.Get[orders.Created](r.ctx, r, "one")), warren.ErrType, "users.Created", "orders.Created")
		r.fails(errOf(warren.Get[[]orders.Created](r.ctx, r, "slice")), warren.ErrType)
		r.fails(errOf(warren.Get[map[string]*orders.Created](r.ctx, r, "map")), warren.ErrType)
		r.fails(errOf(warren.Get[orders.Envelope[orders.Created]](r.ctx, r, "generic")), warren.ErrType)
	}
	onBoth(t, func(r *rig) { test(r, func() {}) })
	onDisk(t, func(r *rig) { test(r, func() { r.restart(0) }) })
}

func TestDeadLetterIsNotDecodedAsAnotherTypeEither(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.withDLQ(warren.Queue{Name: "q"})
		r.ok(warren.Publish(r.ctx, r, "", "q", aUser))
		d, err := warren.Get[users.Created](r.ctx, r, "q")
		r.ok(err)
		r.ok(d.Reject())
		r.pass(0)
		r.fails(errOf(warren.Get[orders.Created](r.ctx, r, "dlq")), warren.ErrType)
	})
}

func TestTypeThatOnlyMovedIsStillRead(t *testing.T) {
	type Created orders.Created
	type Envelope[T any] struct{ Body T }
	onDisk(t, func(r *rig) {
		store(r, "q", anOrder)
		store(r, "q", []orders.Created{anOrder})
		store(r, "q", orders.Envelope[orders.Created]{Body: anOrder})
		r.restart(0)
		takes(r, "q", Created(anOrder))
		takes(r, "q", []Created{Created(anOrder)})
		takes(r, "q", Envelope[Created]{Created(anOrder)})
	})
}

func TestTypeThatTheBusPublishesHasNotMoved(t *testing.T) {
	type Created orders.Created
	onBoth(t, func(r *rig) { r.fails(errOf(roundTrip[Created](r, anOrder)), warren.ErrType, "orders.Created") })
}

func TestFieldThatCouldNotBeDecodedIsRefusedOnlyWhenStored(t *testing.T) {
	type drawing struct{ Shape shape }
	onBoth(t, func(r *rig) {
		if r.stored() {
			r.declare(warren.Queue{Name: "q"})
			r.fails(warren.Publish(r.ctx, r, "", "q", drawing{square{2}}), warren.ErrInvalid, "Shape", "interface")
			return
		}
		arrivesAs(r, drawing{square{2}}, drawing{square{2}})
		arrivesAs(r, drawing{square{2}}, []byte(`{"Shape":{"Side":2}}`))
	})
}

func TestNamingATypeLaterKeepsItsBacklog(t *testing.T) {
	onDisk(t, func(r *rig) {
		store(r, "q", anOrder)
		store(r, "q", anOrder)
		store(r, "q", aUser)
		r.open(warren.WithType[orders.Created]("shop.order"))
		assert.Equal(r, anOrder, r.peek("q")[0].Body)
		takes(r, "q", anOrder)
		takes[any](r, "q", anOrder)
		r.fails(errOf(warren.Get[any](r.ctx, r, "q")), warren.ErrType)
	})
}

func TestFormerNamesAreRead(t *testing.T) {
	onDisk(t, func(r *rig) {
		r.open(warren.WithType[refund]("refund.v1"))
		store(r, "q", refund{1})
		store(r, "q", invoice{2})
		r.open(warren.WithType[refund]("refund.v2", "refund.v1", "invoice"))
		takes(r, "q", refund{1})
		takes[any](r, "q", refund{2})
	})
}

func TestBodyThatJSONWouldAlterIsRefused(t *testing.T) {
	type money struct{ cents int }
	type bill struct {
		Total money
		Note  string
		More  any
	}
	onDisk(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.fails(warren.Publish(r.ctx, r, "", "q", bill{Total: money{999}}), warren.ErrInvalid, "Total", "no exported field")
		r.fails(warren.Publish(r.ctx, r, "", "q", bill{Note: "a\xffb"}), warren.ErrInvalid, "Note", "UTF-8")
		r.fails(warren.Publish(r.ctx, r, "", "q", bill{More: []any{errBoom}}), warren.ErrInvalid, "More")
		r.holds("q")
	})
}

type job struct{ Args map[string]any }

var closeAccount = job{map[string]any{"account": int64(1_846_203_957_110_482_113), "tries": 3.0}}

func TestLargeIntegerKeepsItsDigits(t *testing.T) {
	onBoth(t, func(r *rig) { arrivesAs(r, closeAccount, closeAccount) })
}

func TestDecodedMessageShowsNoOrigin(t *testing.T) {
	onDisk(t, func(r *rig) {
		assert.Equal(r, map[string]any{"x-warren-type": "Created"}, arrivesAs(r, anOrder, anOrder).Properties().Headers)
	})
}

// One service holds a stored queue and serves it to another.
func TestServicesWithTheirOwnTypesUnderstandEachOtherOverAMQP(t *testing.T) {
	ctx, quiet := t.Context(), warren.WithLogger(slog.New(slog.DiscardHandler))
	local, err := disk.Open(filepath.Join(t.TempDir(), "warren.db"), quiet)
	require.NoError(t, err)
	defer local.Close()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := &amqpserver.Server{Broker: local}
	go func() { _ = server.Serve(l) }()
	defer server.Close()
	remote, err := rabbitmq.Dial(ctx, rabbitmq.Config{URLs: []string{"amqp://guest:guest@" + l.Addr().String()}})
	require.NoError(t, err)
	defer remote.Close()
	require.NoError(t, local.Declare(ctx, warren.Queue{Name: "q"}))

	for _, way := range [][2]warren.Bus{{local, remote}, {remote, local}, {remote, remote}} {
		from, to := way[0], way[1]
		require.NoError(t, errors.Join(warren.Publish(ctx, from, "", "q", aUser), warren.Publish(ctx, from, "", "q", closeAccount)))
		created, err := warren.Get[orders.Created](ctx, to, "q")
		require.NoError(t, err)
		assert.Equal(t, orders.Created{ID: aUser.ID}, created.Body)
		closing, err := warren.Get[job](ctx, to, "q")
		require.NoError(t, err)
		assert.Equal(t, closeAccount, closing.Body)
		require.NoError(t, errors.Join(created.Ack(), closing.Ack()))
	}
	require.ErrorIs(t, warren.Publish(ctx, remote, "", "q", []string{"\xff"}), warren.ErrInvalid)
}
