package rabbitmq

import (
	"fmt"
	"math"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
)

// consumerChannel is a consumer's AMQP channel. Workers leave their settlements
// in it, and everything else is for the consumer's own goroutine.
//
// A quorum queue's prefetch cannot be changed, so a channel that wants more has
// to send another basic.consume.
type consumerChannel struct {
	*amqp.Channel
	consumer *consumer
	session  *session
	queue    string
	opened   int64 // the serial then
	closing  chan struct{}
	info     queueInfoCache

	deliveries   <-chan amqp.Delivery // nil unless RabbitMQ is delivering
	cancelled    <-chan string        // consumer tags that RabbitMQ has ended
	consumerTags []string
	prefetch     int
	unacked      unackedTags
	settlements  int // how many it has sent

	mu      sync.Mutex
	pending []settledTag // not yet sent
	spare   []settledTag
	sealed  bool // it takes no more settlements
}

func openConsumerChannel(s *session, k *consumer, prefetch int) (*consumerChannel, error) {
	raw, err := s.consuming.Channel()
	if err != nil {
		return nil, err
	}
	ch := &consumerChannel{
		Channel: raw, consumer: k, session: s, queue: k.spec.Queue, opened: s.client.serial.Add(1),
		closing: make(chan struct{}), prefetch: prefetch,
		// Each addConsume at least doubles the prefetch, so there are never this many tags.
		cancelled: raw.NotifyCancel(make(chan string, 32)),
	}
	ch.deliveries, err = ch.consume(prefetch)
	return ch, err
}

func (ch *consumerChannel) consume(prefetch int) (<-chan amqp.Delivery, error) {
	tag := fmt.Sprintf("warren-%012d", ch.session.client.serial.Add(1)) // 3.13 requeues in the order of the tags
	ch.consumerTags = append(ch.consumerTags, tag)
	return consume(ch.Channel, ch.queue, tag, prefetch)
}

func consume(ch *amqp.Channel, queue, tag string, prefetch int) (<-chan amqp.Delivery, error) {
	if err := ch.Qos(min(prefetch, math.MaxUint16), 0, false); err != nil {
		return nil, err
	}
	return ch.Consume(queue, tag, false, false, false, false, nil)
}

// cancel ends the given tags, which must be all that feed ch.deliveries, and
// returns the deliveries that were on their way.
func (ch *consumerChannel) cancel(tags []string) (late []*delivery, _ error) {
	for _, tag := range tags {
		if err := ch.Cancel(tag, false); err != nil {
			return nil, err
		}
	}
	for raw := range ch.deliveries {
		late = append(late, ch.accept(&raw, true))
	}
	return late, nil
}

// stopConsuming returns the deliveries that were on their way.
func (ch *consumerChannel) stopConsuming() (late []*delivery) {
	if ch.deliveries != nil {
		late, _ = ch.cancel(ch.consumerTags)
	}
	ch.deliveries, ch.cancelled = nil, nil
	return late
}

// replaceConsume puts one new basic.consume in place of the present ones, and
// returns the deliveries that were on their way to those.
func (ch *consumerChannel) replaceConsume(prefetch int) (late []*delivery, _ error) {
	old := ch.consumerTags
	deliveries, err := ch.consume(prefetch)
	if err == nil {
		late, err = ch.cancel(old)
	}
	if err != nil {
		return nil, err
	}
	ch.deliveries, ch.consumerTags, ch.prefetch = deliveries, ch.consumerTags[len(old):], prefetch
	ch.unacked.resetPrefetch()
	return late, nil
}

// addConsume raises the prefetch with a further basic.consume. That can be done
// at any time, but their deliveries may overtake each other.
func (ch *consumerChannel) addConsume(prefetch int) error {
	more, err := ch.consume(prefetch - ch.prefetch)
	if err != nil {
		return err
	}
	present, both := ch.deliveries, make(chan amqp.Delivery)
	if !ch.session.client.spawn(func() { merge(both, present, more, ch.closing) }) {
		return errClosed
	}
	ch.deliveries, ch.prefetch = both, prefetch
	return nil
}

func merge(into chan<- amqp.Delivery, a, b <-chan amqp.Delivery, stop <-chan struct{}) {
	defer close(into)
	for a != nil || b != nil {
		var d amqp.Delivery
		var open bool
		select {
		case d, open = <-a:
			if !open {
				a = nil
			}
		case d, open = <-b:
			if !open {
				b = nil
			}
		}
		if open {
			select {
			case into <- d:
			case <-stop:
				return
			}
		}
	}
}

// prefetchFull reports whether RabbitMQ sends no more until something is settled.
func (ch *consumerChannel) prefetchFull() bool {
	return ch.deliveries != nil && ch.unacked.prefetched >= ch.prefetch
}

// canReplace reports whether replaceConsume is harmless. The prefetch is full, so
// nothing is on its way that could be overtaken. And all of it is handled: if this
// node died, a quorum queue would keep a cancelled consumer's messages from
// everybody until the node came back.
func (ch *consumerChannel) canReplace() bool {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	return ch.prefetchFull() && ch.unacked.allPrefetchedIn(ch.pending)
}

// get returns a message beyond the prefetch, or nil.
func (ch *consumerChannel) get() (*delivery, error) {
	raw, found, err := ch.Get(ch.queue, false)
	if !found {
		return nil, err
	}
	return ch.accept(&raw, false), nil
}

func (ch *consumerChannel) accept(raw *amqp.Delivery, prefetched bool) *delivery {
	ch.unacked.add(raw.DeliveryTag, prefetched)
	d := &delivery{session: ch.session, source: ch, queue: ch.queue, tag: raw.DeliveryTag, queueSince: ch.opened}
	d.read(raw)
	if d.isCopy && !raw.Redelivered {
		ch.consumer.copies.Add(-1)
	}
	return d
}

func (ch *consumerChannel) republished() { ch.consumer.copies.Add(1) }

func (ch *consumerChannel) settle(tag uint64, s settlement) error {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.sealed || ch.IsClosed() {
		return errInterrupted
	}
	ch.pending = append(ch.pending, settledTag{tag, s})
	signal(ch.consumer.changed)
	return nil
}

func (ch *consumerChannel) hasPending() bool {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	return len(ch.pending) > 0
}

// flush sends the pending settlements. If that fails, the deliveries end too.
func (ch *consumerChannel) flush() {
	ch.mu.Lock()
	settled := ch.pending
	ch.pending, ch.spare = ch.spare[:0], settled
	ch.mu.Unlock()

	ackUpTo, singly := ch.unacked.remove(settled)
	ch.settlements += len(settled)
	for _, s := range singly {
		_ = s.settlement.send(ch.Channel, s.tag)
	}
	if ackUpTo > 0 {
		_ = ch.Ack(ackUpTo, true)
	}
}

// seal sends the last settlements.
func (ch *consumerChannel) seal() {
	ch.mu.Lock()
	ch.sealed = true
	ch.mu.Unlock()
	ch.flush()
}

func (ch *consumerChannel) close() {
	close(ch.closing)
	_ = ch.Close()
}

// queueInfo asks only once, since deleting the queue would end this channel's deliveries.
func (ch *consumerChannel) queueInfo() (queueInfo, error) {
	return ch.info.get(ch.session.ctx, ch.session, ch.queue, forever)
}
