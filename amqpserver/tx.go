package amqpserver

import (
	"cmp"
	"slices"

	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

// transaction is what a channel has put off until tx.commit. As in RabbitMQ, it
// is a batch: a commit that fails may have done part of its work.
type transaction struct {
	publishes   []message.Publishing
	settlements []settlement
	receipt     receipt // of what has reached the broker
	size        int64   // its part of conn.pendingBytes
	committing  bool    // tx.commit-ok waits for the end of the batch
}

type settlement struct {
	verb       message.Verb
	deliveries []unacked
}

func (ch *channel) transact(id wire.ID) error {
	switch {
	case id == wire.TxSelect && ch.confirms:
		return preconditionFailed.because("cannot switch from confirm to tx mode")
	case id == wire.TxSelect:
		ch.conn.mu.Lock()
		ch.tx = cmp.Or(ch.tx, new(transaction))
		ch.conn.mu.Unlock()
		ch.reply(wire.TxSelectOk)
	case ch.tx == nil:
		return preconditionFailed.because("channel is not transactional")
	case id == wire.TxRollback:
		ch.resetTx()
		ch.reply(wire.TxRollbackOk)
	default:
		return ch.commit()
	}
	return nil
}

// publishLater routes p at once, as RabbitMQ does, and keeps it for the commit.
func (ch *channel) publishLater(p *message.Publishing) error {
	c, routed := ch.conn, *p
	if err := c.checkTakesPublishes(p.Envelope.Exchange); err != nil {
		return err
	}
	if !routed.Queues.Set {
		queues, _ := route(c.engine, p.Envelope.Exchange, p.Envelope, false)
		routed.Queues = spec.Some(queues)
	}
	const nameCost = 16 // a string header
	size := costOf(&message.Message{Body: p.Body, Envelope: p.Envelope}) + nameCost*len(routed.Queues.Value)
	ch.tx.publishes, ch.tx.size = append(ch.tx.publishes, routed), ch.tx.size+int64(size)
	ch.uncommitted.Add(1)
	return c.addPendingBytes(size)
}

// settleLater joins consecutive requests of one kind, as RabbitMQ does.
func (tx *transaction) settleLater(verb message.Verb, deliveries []unacked) {
	if n := len(tx.settlements); n > 0 && tx.settlements[n-1].verb == verb {
		tx.settlements[n-1].deliveries = append(tx.settlements[n-1].deliveries, deliveries...)
	} else {
		tx.settlements = append(tx.settlements, settlement{verb, deliveries})
	}
}

func sortByTag(deliveries []unacked) {
	slices.SortFunc(deliveries, func(a, b unacked) int { return cmp.Compare(a.tag, b.tag) })
}

// checkNotCommitting refuses a method that was sent before tx.commit could have been
// answered, as RabbitMQ does while it waits for the queues.
func (ch *channel) checkNotCommitting(id wire.ID) error {
	if ch.tx == nil || !ch.tx.committing {
		return nil
	}
	if id == wire.ChannelClose {
		ch.conn.answerCommits()
		return nil
	}
	ch.tx.committing = false
	return channelError.because("unexpected command while processing 'tx.commit'")
}

func (c *conn) answerCommits() {
	for _, ch := range c.committed {
		if ch.tx.committing {
			ch.tx.committing = false
			ch.reply(wire.TxCommitOk)
		}
	}
	c.committed = emptied(c.committed)
}

func (ch *channel) commit() error {
	r, reachedQueues := ch.tx.receipt, false
	for i := range ch.tx.publishes {
		p := &ch.tx.publishes[i]
		if i := slices.IndexFunc(p.Queues.Value, ch.conn.isGone); i >= 0 {
			return resourceError.because("failed to deliver message: %v was deleted before the commit", ch.conn.queueNamed(p.Queues.Value[i]))
		}
		sent, err := ch.sendOrReturn(p)
		if err != nil {
			return err
		}
		r.add(sent)
		reachedQueues = reachedQueues || len(p.Queues.Value) > 0
	}
	for _, s := range ch.tx.settlements {
		sortByTag(s.deliveries)
		ch.conn.settleByConsumer(s.verb, s.deliveries)
	}
	ch.tx.settlements = nil
	ch.resetTx()
	if r.commit != nil {
		ch.conn.finishBatch()
		<-r.commit.Done()
		r.add(receipt{refusal: r.commit.Err()})
	}
	if r.refusal != nil {
		return preconditionFailed.because("partial tx completion")
	}
	if reachedQueues {
		ch.tx.committing, ch.conn.committed = true, append(ch.conn.committed, ch)
	} else {
		ch.reply(wire.TxCommitOk)
	}
	return nil
}

func (c *conn) isGone(queue string) bool {
	_, exists := c.engine.Queue(queue, false)
	return !exists
}

// resetTx empties the transaction, if there is one. What it was to settle is
// unacknowledged again.
func (ch *channel) resetTx() {
	if ch.tx == nil {
		return
	}
	c, settlements := ch.conn, ch.tx.settlements
	c.pendingBytes -= ch.tx.size
	*ch.tx = transaction{}
	ch.uncommitted.Store(0)
	ch.uncommittedAcks.Store(0)
	if len(settlements) == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	all := ch.takeUnackedUpTo(ch.lastTag, nil)
	for _, s := range settlements {
		all = append(all, s.deliveries...)
	}
	sortByTag(all)
	for _, u := range all {
		ch.unacked.Push(u.tag, u)
	}
	ch.unwatch()
	ch.watchOldest()
}
