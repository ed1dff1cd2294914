package dbtest

import (
	"context"
	"database/sql"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/outbox"
)

// On MySQL this also shows that the relay neither waits for an open transaction's
// rows nor locks the gaps in which it inserts.
func TestTransactionThatCommitsAfterALaterOne(t *testing.T) {
	on(t, func(r *rig) {
		o, slow := r.open(), r.begin()
		for _, n := range []int{1, 30, 3} {
			r.send(o.In(slow), "jobs", -n)
			r.fill(o, "jobs", n)
			r.awaitRows(0)
			assert.Equal(r, below(n), r.take(r.bus, "jobs"))
		}
		r.fill(o, "missing", 30)
		r.awaitRows(30)
		require.NoError(r, slow.Commit())
		r.awaitRows(30)
		assert.Equal(r, []int{-1, -30, -3}, r.take(r.bus, "jobs"))
	}, outbox.Postgres, outbox.MySQL)
}

func TestTwoRelaysKeepOrderAndRepeatNothing(t *testing.T) {
	on(t, func(r *rig) {
		const writers, transactions, each = 4, 40, 5
		relays := []*outbox.Outbox{r.open(), r.openOn(r.connect(r.T), r.bus)}
		var all sync.WaitGroup
		for w := range writers {
			all.Go(func() {
				for i := range transactions {
					r.commit(relays[(w+i)%2], func(in warren.Bus) {
						for j := range each {
							r.send(in, "jobs", (i*each+j)*writers+w)
						}
					})
					if i%10 == 0 {
						time.Sleep(100 * time.Millisecond) // the lease changes hands
					}
				}
			})
		}
		all.Wait()
		r.awaitRows(0)
		var byWriter [writers][]int
		for _, n := range r.take(r.bus, "jobs") {
			byWriter[n%writers] = append(byWriter[n%writers], n/writers)
		}
		for _, got := range byWriter {
			assert.Equal(r, below(transactions*each), got)
		}
	})
}

func TestSlowRelayKeepsItsLease(t *testing.T) {
	on(t, func(r *rig) {
		r.fill(r.writer(), "jobs", 3)
		stalled := make(chan struct{})
		r.openOn(r.intercept(r.T, func(query string, run func() error) error {
			if strings.HasPrefix(query, "DELETE") {
				close(stalled)
				time.Sleep(5 * time.Second)
			}
			return run()
		}), r.bus)
		<-stalled
		r.open()
		r.awaitRows(0)
		assert.Equal(r, below(3), r.take(r.bus, "jobs"))
	})
}

func TestBacklogGoesInPages(t *testing.T) {
	on(t, func(r *rig) {
		const n = 3000
		r.fill(r.writer(), "jobs", n)
		var deletes atomic.Int32
		r.openOn(r.intercept(r.T, func(query string, run func() error) error {
			if strings.HasPrefix(query, "DELETE") {
				deletes.Add(1)
			}
			return run()
		}), r.bus)
		r.awaitRows(0)
		assert.Equal(r, below(n), r.take(r.bus, "jobs"))
		assert.EqualValues(r, n/500, deletes.Load())
	})
}

func TestPoolOfOneWithAHandlerThatNeedsItAndAFullQueue(t *testing.T) {
	on(t, func(r *rig) {
		const n = 60
		r.db.SetMaxOpenConns(1)
		r.declare(warren.Queue{Name: "narrow", MaxLength: 3, Overflow: warren.Block})
		o := r.open()
		_, err := warren.Consume(r.Context(), r.bus, "narrow", func(_ context.Context, m warren.Message[int]) error {
			r.commit(o, func(in warren.Bus) { r.send(in, "jobs", m.Body) })
			return nil
		})
		require.NoError(r, err)
		r.fill(o, "narrow", n)
		r.await(func() bool { return r.bus.Stats().Queues["jobs"].Ready == n })
		assert.Equal(r, below(n), r.take(r.bus, "jobs"))
	})
}

// opaque hides that it is a transaction.
type opaque struct{ outbox.Execer }

// embedding is a transaction that cannot be a map's key.
type embedding struct {
	*sql.Tx
	_ []int
}

func TestAnyExecerWillDo(t *testing.T) {
	on(t, func(r *rig) {
		o, tx := r.open(), r.begin()
		r.send(o.In(opaque{tx}), "jobs", 0)
		r.send(o.In(embedding{Tx: tx}), "jobs", 1)
		require.NoError(r, tx.Commit())
		r.send(o.In(r.db), "jobs", 2)
		r.awaitRows(0)
		assert.Equal(r, below(3), r.take(r.bus, "jobs"))
	})
}

func TestIdleRelayAsksOnceASecond(t *testing.T) {
	on(t, func(r *rig) {
		var asked atomic.Int32
		o := r.openOn(r.intercept(r.T, func(_ string, run func() error) error {
			asked.Add(1)
			return run()
		}), r.bus)
		r.fill(o, "jobs", 1)
		r.awaitRows(0)
		tx := r.begin() // an open transaction is no reason to ask
		defer func() { assert.NoError(r, tx.Rollback()) }()
		r.send(o.In(tx), "jobs", 1)
		time.Sleep(1500 * time.Millisecond)
		began, before := time.Now(), asked.Load()
		time.Sleep(2 * time.Second)
		assert.LessOrEqual(r, asked.Load()-before, int32(time.Since(began)/time.Second)+1)
	}, outbox.Postgres)
}
