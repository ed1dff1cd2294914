package diff

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/warren/warren/internal/amqp/wire"
)

func (p *program) message(id uint16) frame {
	p.serial++
	f := frame{Channel: id, Body: fmt.Sprint("m", p.serial, strings.Repeat(".", oneOf(p, 0, 0, 3, 9)))}
	f.Method = wire.Method{ID: wire.BasicPublish, Exchange: p.anyExchange(), Key: oneOf(p, keys...), Mandatory: p.chance(40)}
	otherKey := func() any { return oneOf(p, keys...) }
	if p.chance(55) {
		f.Exchange, f.Key = "", p.queue(oneOf(p, 0, 0, 0, 0, 1, 2))
		otherKey = func() any { return oneOf(p, p.queue(p.IntN(workQueues)), "a") }
	}
	props := &f.Properties
	if p.chance(50) {
		props.Headers = p.headers()
		cc, bcc := []any{otherKey(), otherKey()}[:p.IntN(3)], otherKey()
		if p.chance(25) {
			props.Headers["CC"] = cc
		}
		if p.chance(25) && bcc != f.Key && bcc != deadKey && !slices.Contains(cc, bcc) { // a repeat is a listed difference
			props.Headers["BCC"] = []any{bcc}
		}
	}
	props.DeliveryMode = oneOf[uint8](p, 0, wire.Transient, wire.Persistent)
	props.Priority = oneOf[uint8](p, 0, 0, 0, 1, 2, 4, 5, 200)
	hasQuorum := slices.Contains(p.quorum[:], true)
	if p.chance(12) {
		props.Expiration = oneOf(p, "0", "0", "3600000")
		// A quorum queue's timer would race with the count in get-ok.
		if hasQuorum {
			props.Expiration = "3600000"
		}
		p.expired[f.Body] = props.Expiration == "0"
	}
	if p.chance(10) {
		props.MessageID, props.CorrelationID, props.ReplyTo, props.ContentType = "id", "correlation", "reply", "text/plain"
	}
	return f
}

func (p *program) publish() {
	id := oneOf(p, plain, confirming, confirming)
	p.on(id)
	p.run(p.message(id))
}

func (p *program) publishInTransaction() {
	p.on(transacting)
	var frames []frame
	for range 1 + p.IntN(3) {
		frames = append(frames, p.message(transacting))
	}
	if p.chance(40) { // a later step ends it
		p.run(frames...)
		return
	}
	end := wire.Method{ID: oneOf(p, wire.TxCommit, wire.TxCommit, wire.TxRollback)}
	p.run(append(frames, frame{Channel: transacting, Method: end})...)
}

func (p *program) channelOf(queue int) uint16 { return channelsOf(queue)[oneOf(p, 0, 0, 1)] }

// channelWhere returns 0 if no open channel of a queue fits.
func (p *program) channelWhere(fits func(*channel) bool) (uint16, *channel) {
	ids := slices.DeleteFunc(slices.Sorted(maps.Keys(p.channels)), func(id uint16) bool {
		return id < firstOfQueues || !p.channels[id].open || !fits(p.channels[id])
	})
	if len(ids) == 0 {
		return 0, nil
	}
	id := oneOf(p, ids...)
	return id, p.channels[id]
}

func hasUnacked(ch *channel) bool { return len(ch.unacked) > 0 }

func (p *program) get() {
	i := p.anyQueue()
	p.do(p.channelOf(i), wire.Method{ID: wire.BasicGet, Queue: p.queue(i), NoAck: p.chance(20)})
}

func (p *program) consume() {
	i := p.anyQueue()
	id := p.channelOf(i)
	if p.prefetching && p.chance(80) {
		prefetch := oneOf[uint16](p, 1, 1, 2, 3, 0)
		global := p.sharingPrefetch && p.chance(60) && !p.quorum[i] && !p.inCycle(i) // a returning dead letter would race with the limit
		p.do(id, wire.Method{ID: wire.BasicQos, PrefetchCount: prefetch, Global: global})
	}
	p.serial++
	m := wire.Method{ID: wire.BasicConsume, Queue: p.queue(i), ConsumerTag: fmt.Sprint("c", p.serial), Exclusive: p.chance(7)}
	m.NoAck = p.chance(12)
	if p.sharingPrefetch && !p.quorum[i] { // turns among equals under a channel's limit are a listed difference
		m.Args = map[string]any{"x-priority": int32((p.IntN(5)-2)*1000 + p.serial)}
	} else if p.chance(30) {
		m.Args = map[string]any{"x-priority": oneOf[int32](p, -1, 1, 5)}
	}
	p.do(id, m)
}

func (p *program) settle() {
	id, ch := p.channelWhere(hasUnacked)
	if ch == nil {
		p.get()
		return
	}
	at := p.IntN(len(ch.unacked))
	m := wire.Method{ID: oneOf(p, wire.BasicAck, wire.BasicNack, wire.BasicNack, wire.BasicReject), DeliveryTag: ch.unacked[at]}
	m.Requeue = m.ID != wire.BasicAck && p.chance(50) && !ch.global // RabbitMQ's queue would race with the channel's limit
	from := at
	singly := m.ID == wire.BasicNack && !m.Requeue && p.inCycle(queueOf(id))
	if m.Multiple = m.ID != wire.BasicReject && p.chance(30) && !singly; m.Multiple {
		if from = 0; p.chance(20) {
			m.DeliveryTag, at = 0, len(ch.unacked)-1
		}
	}
	ch.unacked = slices.Delete(ch.unacked, from, at+1)
	if p.do(id, m) && ch.tx && (p.chance(60) || m.ID != wire.BasicAck) {
		p.do(id, wire.Method{ID: oneOf(p, wire.TxCommit, wire.TxCommit, wire.TxRollback)})
	}
}

func (p *program) cancel() {
	if id, ch := p.channelWhere(func(ch *channel) bool { return len(ch.consumers) > 0 }); ch != nil {
		singleActive := p.declared[p.queue(queueOf(id))].Args["x-single-active-consumer"] == true
		if singleActive && p.quorum[queueOf(id)] && (hasUnacked(ch) || ch.tx) {
			return // whether it still counts as a consumer is a listed difference
		}
		p.do(id, wire.Method{ID: wire.BasicCancel, ConsumerTag: oneOf(p, slices.Sorted(maps.Keys(ch.consumers))...)})
	}
}

func (p *program) recover() {
	if id, ch := p.channelWhere(hasUnacked); ch != nil && !ch.global {
		ch.unacked = nil
		p.do(id, wire.Method{ID: wire.BasicRecover, Requeue: true})
	}
}

func (p *program) transact() {
	if id, ch := p.channelWhere(func(ch *channel) bool { return ch.tx }); ch != nil {
		p.do(id, wire.Method{ID: oneOf(p, wire.TxCommit, wire.TxRollback)})
	} else if id, ch := p.channelWhere(hasUnacked); ch != nil && !p.inCycle(queueOf(id)) {
		p.do(id, wire.Method{ID: wire.TxSelect})
	}
}

// inCycle reports whether a queue's dead letters may come back, and race with
// others that are settled at the same time.
func (p *program) inCycle(queue int) bool {
	return p.declared[p.queue(workQueues+queue%workQueues)].Args["x-dead-letter-exchange"] != nil
}

func (p *program) closeChannel() {
	if id, ch := p.channelWhere(hasUnacked); ch != nil {
		p.do(id, wire.Method{ID: wire.ChannelClose})
	}
}
