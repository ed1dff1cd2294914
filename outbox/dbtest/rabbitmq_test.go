package dbtest

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/outbox"
	"github.com/warren/warren/rabbitmq"
	"github.com/warren/warren/warrentest"
)

func (r *rig) dial(url string) *rabbitmq.Bus {
	bus, err := rabbitmq.Dial(r.Context(), rabbitmq.Config{URLs: []string{url}, Options: []warren.Option{r.logger()}})
	require.NoError(r, err)
	r.Cleanup(func() { bus.Close() })
	return bus
}

func TestRelayToRabbitMQ(t *testing.T) {
	url := os.Getenv("WARREN_TEST_RABBITMQ")
	if url == "" {
		t.Skip("WARREN_TEST_RABBITMQ is not set")
	}
	on(t, func(r *rig) {
		const n = 600
		ctx, bus := r.Context(), r.dial(url)
		jobs, late := warren.Queue{Name: "outbox-" + rand.Text()}, warren.Queue{Name: "outbox-" + rand.Text()}
		require.NoError(r, bus.Declare(ctx, jobs))
		r.Cleanup(func() { assert.NoError(r, bus.Delete(context.Background(), jobs, late)) })
		r.commit(r.openOn(r.db, bus), func(in warren.Bus) {
			assert.ErrorIs(r, warren.Publish(ctx, in, "", jobs.Name, 1, warren.Group("g")), errors.ErrUnsupported)
			assert.ErrorIs(r, warren.Publish(ctx, in, "", jobs.Name, 1, warren.Header("h", make([]byte, 100<<10))), warren.ErrTooLarge)
			for i := range n {
				r.send(in, jobs.Name, i)
				if i == n/2 {
					require.NoError(r, warren.Publish(ctx, in, "", late.Name, order{7}, warren.Header("by", "ann")))
					require.NoError(r, warren.Publish(ctx, in, late.Name, "no such exchange", 1))
				}
			}
		})
		r.awaitRows(2)
		assert.Equal(r, below(n), r.take(bus, jobs.Name))
		require.NoError(r, bus.Declare(ctx, late))
		got := next[order](r, bus, late.Name)
		assert.Equal(r, order{7}, got.Body)
		assert.Equal(r, "ann", got.Header("by"))
		r.awaitRows(1)
	}, outbox.SQLite)
}

func TestRabbitMQThatIsDownHoldsNoConnectionAndLosesNothing(t *testing.T) {
	on(t, func(r *rig) {
		r.db.SetMaxOpenConns(1)
		server := warrentest.New(r.T)
		bus := r.dial(server.URL())
		require.NoError(r, bus.Declare(r.Context(), warren.Queue{Name: "jobs"}))
		o, up := r.openOn(r.db, bus), server.Down()
		for i := range 5 {
			r.commit(o, func(in warren.Bus) { r.send(in, "jobs", i) })
			time.Sleep(50 * time.Millisecond)
		}
		require.NoError(r, o.Close())
		assert.Equal(r, 5, r.count("hold = 0"))
		r.openOn(r.db, bus)
		up()
		r.awaitRows(0)
		assert.Equal(r, below(5), r.take(bus, "jobs"))
	}, outbox.SQLite)
}
