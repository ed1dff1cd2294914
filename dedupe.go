package warren

import (
	"time"

	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/packed"
	"github.com/warren/warren/internal/wheel"
)

// dedupe remembers, under DedupeFor, the IDs of acknowledged messages by their hashes.
// Times are the clock's own.
type dedupe struct {
	q       *queue
	byID    packed.Table // hash, zero, until
	byUntil packed.Table // until, hash, key in the store
}

// acknowledged follows an entry's ack, if it has an ID.
func (d *dedupe) acknowledged(id string) {
	now, skew := d.q.clock.Read()
	until := clock.Later(now, int64(d.q.rules.DedupeFor.Value))
	d.remember(hashID(id), until, d.q.store.putDone(id, clock.Later(until, skew)))
}

func (d *dedupe) remember(hash uint64, until int64, key uint64) {
	if earlier, found := d.byID.Get(packed.Key{hash}); found {
		d.forget(packed.Key{earlier[2], hash})
	}
	d.byID.Insert(packed.Row{hash, 0, uint64(until)})
	d.byUntil.Insert(packed.Row{uint64(until), hash, key})
}

func (d *dedupe) forget(at packed.Key) {
	row, _ := d.byUntil.Delete(at)
	d.byID.Delete(packed.Key{at[1]})
	d.q.store.removeKey(row[2])
}

func (d *dedupe) holds(id string) bool {
	if d.byID.Len() == 0 || !d.q.rules.DedupeFor.Set {
		return false
	}
	row, found := d.byID.Get(packed.Key{hashID(id)})
	return found && int64(row[2]) > d.q.clock.Now()
}

// next is when to forget some, which is at most once a second.
func (d *dedupe) next() int64 {
	if d.byUntil.Len() == 0 {
		return wheel.Never
	}
	const second = int64(time.Second)
	return clock.Later(int64(d.byUntil.First()[0])/second*second, second)
}

// expire forgets up to limit IDs whose time is over by now, and counts them.
func (d *dedupe) expire(now int64, limit int) (n int) {
	for ; n < limit && d.byUntil.Len() > 0 && int64(d.byUntil.First()[0]) <= now; n++ {
		d.forget(d.byUntil.First())
	}
	return n
}

// dropAll returns the rows, whose keys are where a packed entry has its own.
func (d *dedupe) dropAll() (blocks []*packed.Block) {
	for block := range d.byUntil.Blocks {
		blocks = append(blocks, block)
	}
	d.byID, d.byUntil = packed.Table{}, packed.Table{}
	return blocks
}

func (d *dedupe) weight() int64 { return int64(d.byID.Len()) * 2 * rowWeight }
