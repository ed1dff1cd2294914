package match

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/warren/warren/internal/jumphash"
	"github.com/warren/warren/internal/message"
)

// bucketMatcher is the consistent-hash exchange that an AMQP client or a
// definitions file declares. It sends each key where RabbitMQ does: destinations
// own as many buckets as their weight, in the order in which they were bound.
type bucketMatcher[B Binding] struct {
	header, property string

	shares map[destination]share[B]
	added  int
	row    func() []share[B] // is laid out at the first message after a change
}

type destination struct{ queue, exchange string }

type share[B Binding] struct {
	binding B
	order   int
	end     int64 // in a row: one past its last bucket
}

// Add ignores a destination's second weight, as RabbitMQ does.
func (m *bucketMatcher[B]) Add(b B) {
	to := destination{b.Spec().Queue, b.Spec().ToExchange}
	if _, bound := m.shares[to]; !bound {
		m.added++
		m.shares[to], m.row = share[B]{binding: b, order: m.added}, sync.OnceValue(m.layOut)
	}
}

// Remove takes away the destination's buckets whichever of its bindings b is,
// as RabbitMQ does.
func (m *bucketMatcher[B]) Remove(b B) {
	delete(m.shares, destination{b.Spec().Queue, b.Spec().ToExchange})
	m.row = sync.OnceValue(m.layOut)
}

func (m *bucketMatcher[B]) layOut() []share[B] {
	row := slices.SortedFunc(maps.Values(m.shares), func(a, b share[B]) int { return cmp.Compare(a.order, b.order) })
	var end int64
	for i := range row {
		weight, _ := strconv.Atoi(row[i].binding.Spec().Key)
		end += int64(min(weight, math.MaxInt32)) // or the sum could overflow
		row[i].end = end
	}
	return row
}

func (m *bucketMatcher[B]) Match(key string, env *message.Envelope, into []B) []B {
	if key != env.Key || len(m.shares) == 0 {
		return into // CC keys do not count
	}
	row := m.row()
	bucket := jumphash.Bucket(m.subject(env), row[len(row)-1].end)
	i, _ := slices.BinarySearchFunc(row, bucket, func(s share[B], bucket int64) int { return cmp.Compare(s.end-1, bucket) })
	return append(into, row[i].binding)
}

// subject is nil if the message lacks what is to be hashed.
func (m *bucketMatcher[B]) subject(env *message.Envelope) any {
	d := env.Read()
	switch {
	case m.header != "":
		if t, isTime := env.Header(m.header).(time.Time); isTime {
			return t.UnixMilli()
		}
		return message.Comparable(env.Header(m.header))
	case m.property == "":
		return env.Key
	case m.property == "message_id" && env.ID != "":
		return env.ID
	case m.property == "correlation_id" && d.CorrelationID != "":
		return d.CorrelationID
	case m.property == "timestamp" && !d.Timestamp.IsZero():
		return strconv.FormatInt(d.Timestamp.Unix(), 10)
	}
	return nil
}
