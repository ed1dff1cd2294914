package dbtest

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/outbox"
)

func TestRefusedRowHoldsUpOnlyItsGroup(t *testing.T) {
	on(t, func(r *rig) {
		o := r.open()
		r.commit(o, func(in warren.Bus) {
			r.send(in, "jobs", 0, warren.Group("stuck"))
			r.send(in, "missing", 1, warren.Group("stuck"), warren.ID("first"))
			r.send(in, "jobs", 2, warren.Group("stuck"))
			r.send(in, "jobs", 3, warren.Group("other"))
			r.send(in, "missing", 4)
			r.send(in, "jobs", 5)
		})
		r.awaitRows(3)
		require.NoError(r, o.Close())
		r.commit(r.open(), func(in warren.Bus) { // a restart forgets no hold
			r.send(in, "jobs", 6, warren.Group("stuck"))
			r.send(in, "jobs", 7, warren.Group("other"))
		})
		r.awaitRows(4)
		assert.Equal(r, []int{0, 3, 5, 7}, r.take(r.bus, "jobs"))
		assert.Equal(r, 2, r.count("error LIKE '%missing%not found%'"))
		assert.Contains(r, r.log.String(), `row=2 exchange="" key=missing id=first group=stuck`)

		r.declare(warren.Queue{Name: "missing"})
		r.awaitRows(0)
		assert.Equal(r, []int{2, 6}, r.take(r.bus, "jobs"))
		assert.ElementsMatch(r, []int{1, 4}, r.take(r.bus, "missing"))
	})
}

func TestDeletingAnUnreadableRowFreesItsGroup(t *testing.T) {
	on(t, func(r *rig) {
		o := r.open()
		exec(r.T, r.db, `INSERT INTO warren_outbox (envelope) VALUES ('{"version":2,"group":"g"}'), ('damaged')`)
		r.fill(o, "jobs", 2, warren.Group("g"))
		r.commit(o, func(in warren.Bus) { r.send(in, "jobs", 9) })
		r.awaitRows(4)
		assert.Equal(r, []int{9}, r.take(r.bus, "jobs"))
		exec(r.T, r.db, "DELETE FROM warren_outbox WHERE error LIKE '%version 2%'")
		r.awaitRows(1)
		assert.Equal(r, below(2), r.take(r.bus, "jobs"))
	})
}

func TestRowThatNeverFitsHoldsUpNoOther(t *testing.T) {
	on(t, func(r *rig) {
		r.declare(warren.Queue{Name: "small", MaxBytes: 100, Overflow: warren.Block})
		r.commit(r.open(), func(in warren.Bus) {
			require.NoError(r, warren.Publish(r.Context(), in, "", "small", make([]byte, 101)))
			r.send(in, "small", 1)
		})
		r.awaitRows(1)
		assert.Equal(r, []int{1}, r.take(r.bus, "small"))
	}, outbox.SQLite)
}

func TestMandatoryRowWaitsForItsBinding(t *testing.T) {
	on(t, func(r *rig) {
		r.commit(r.open(), func(in warren.Bus) {
			require.NoError(r, warren.Publish(r.Context(), in, "amq.direct", "k", 1))
			require.NoError(r, warren.Publish(r.Context(), in, "amq.direct", "k", 2, warren.Mandatory()))
		})
		r.awaitRows(1)
		r.declare(warren.Binding{Exchange: "amq.direct", Key: "k", Queue: "jobs"})
		r.awaitRows(0)
		assert.Equal(r, []int{2}, r.take(r.bus, "jobs"))
	}, outbox.SQLite)
}

func TestManyHeldRowsFloodNoLogAndKeepTheirOrder(t *testing.T) {
	on(t, func(r *rig) {
		const n = 1200 // several pages
		o := r.open()
		r.fill(o, "missing", n)
		r.commit(o, func(in warren.Bus) {
			for i := range n {
				r.send(in, "absent", i, warren.Group(fmt.Sprint(i)))
			}
		})
		r.fill(o, "jobs", 3)
		r.awaitRows(2 * n)
		assert.Equal(r, below(3), r.take(r.bus, "jobs"))
		r.declare(warren.Queue{Name: "missing"})
		r.commit(o, func(in warren.Bus) { r.send(in, "missing", n) })
		r.awaitRows(n)
		assert.Equal(r, below(n+1), r.take(r.bus, "missing"))
		r.declare(warren.Queue{Name: "absent"})
		r.awaitRows(0)
		assert.Len(r, r.take(r.bus, "absent"), n)
		assert.LessOrEqual(r, r.log.count("\n"), 12)
	})
}

func TestPartialFanOutRepeatsNoCopy(t *testing.T) {
	on(t, func(r *rig) {
		r.declare(warren.Queue{Name: "full", MaxLength: 1}, warren.Queue{Name: "seen"})
		for _, queue := range []string{"jobs", "full", "seen"} {
			r.declare(warren.Binding{Exchange: "amq.fanout", Queue: queue})
		}
		r.send(r.bus, "full", -1)
		r.send(r.bus, "seen", -1, warren.ID("0"))
		o := r.open()
		r.commit(o, func(in warren.Bus) {
			for i := range 3 {
				require.NoError(r, warren.Publish(r.Context(), in, "amq.fanout", "", i, warren.ID(fmt.Sprint(i)), warren.KeepFirst()))
			}
		})
		r.awaitRows(3)
		assert.Equal(r, below(3), r.take(r.bus, "jobs"))
		assert.Equal(r, []int{-1, 1, 2}, r.take(r.bus, "seen"))
		require.NoError(r, o.Close())
		r.open()
		var got []int
		for range 4 {
			got = append(got, next[int](r, r.bus, "full").Body)
		}
		r.awaitRows(0)
		assert.ElementsMatch(r, []int{-1, 0, 1, 2}, got)
		assert.Empty(r, r.take(r.bus, "jobs"))
		assert.Empty(r, r.take(r.bus, "seen"))
	})
}
