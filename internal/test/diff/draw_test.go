package diff

import (
	"fmt"

	"github.com/warren/warren/internal/amqp/wire"
)

// RabbitMQ's queues run side by side, so two of them race if they feed one queue or
// one channel. Hence each work queue has a dead-letter exchange and a dead-letter
// queue to itself, and each queue has two channels to itself.
const (
	workQueues    = 3
	allQueues     = 2 * workQueues
	workExchanges = 3
	allExchanges  = workExchanges + workQueues
)

// The channels. Those of the queues follow.
const (
	plain uint16 = 1 + iota
	confirming
	transacting
	firstOfQueues
)

func channelsOf(queue int) [2]uint16 {
	id := firstOfQueues + uint16(2*queue)
	return [2]uint16{id, id + 1}
}

func queueOf(channel uint16) int { return int(channel-firstOfQueues) / 2 }

// names is the prefix that keeps a program apart from others on one RabbitMQ.
type names string

func (n names) queue(i int) string    { return fmt.Sprint(n, "q", i) }
func (n names) exchange(i int) string { return fmt.Sprint(n, "x", i) }

func (p *program) chance(percent int) bool { return p.IntN(100) < percent }

func oneOf[T any](p *program, choices ...T) T { return choices[p.IntN(len(choices))] }

// anyQueue favours the first, so that much happens in one place.
func (p *program) anyQueue() int { return oneOf(p, 0, 0, 0, 0, 0, 0, 1, 1, 2, 3, 3, 4, 5) }

func (p *program) draw(steps int) {
	// A name keeps its type, or RabbitMQ fails with 541.
	if p.chance(50) {
		for i := range allQueues {
			p.quorum[i] = p.chance(60)
		}
	}
	p.prioritizing, p.prefetching = p.chance(50), p.chance(75)
	p.sharingPrefetch = p.prefetching && p.chance(40)
	for i := range allExchanges {
		p.declareExchange(i)
	}
	for i := range allQueues {
		p.declareQueue(i)
	}
	for i := range workQueues {
		p.bindQueue(i)
		p.bindQueue(i)
		p.bindQueue(workQueues + i)
	}
	var actions []func()
	for _, a := range []struct {
		weight int
		act    func()
	}{
		{34, p.publish}, {3, p.publishInTransaction},
		{10, p.get}, {6, p.consume}, {22, p.settle}, {3, p.cancel}, {1, p.recover}, {2, p.transact}, {1, p.closeChannel},
		{2, func() { p.declareQueue(p.anyQueue()) }}, {2, func() { p.declareExchange(p.IntN(allExchanges)) }},
		{3, func() { p.bindQueue(p.anyQueue()) }}, {2, p.bindExchange}, {2, p.unbind},
		{1, p.purge}, {1, p.deleteQueue}, {1, p.deleteExchange}, {2, p.blunder},
	} {
		for range a.weight {
			actions = append(actions, a.act)
		}
	}
	for range steps {
		oneOf(p, actions...)()
	}
	p.drain()
	p.endConnection()
}

func (p *program) closeChannelsOf(queue int) {
	for _, id := range channelsOf(queue) {
		if ch := p.channels[id]; ch != nil && ch.open {
			p.do(id, wire.Method{ID: wire.ChannelClose})
		}
	}
}

// drain shows what the steps have left behind.
func (p *program) drain() {
	for i := range allQueues {
		p.closeChannelsOf(i)
	}
	for i := range allQueues {
		if p.exists(p.queue(i)) {
			p.do(channelsOf(i)[0], wire.Method{ID: wire.BasicConsume, Queue: p.queue(i), ConsumerTag: "drain", NoAck: true})
		}
	}
}
