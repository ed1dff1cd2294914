package amqpserver

import (
	"cmp"
	"slices"

	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/seam"
)

// transaction is what a channel has put off until tx.commit. As in RabbitMQ, it
// is a batch: a commit that fails may have done part of its work.
type transaction struct {
	publishes   []seam.Publishing
	settlements []settlement
	size        int64
}

type settlement struct {
	verb       seam.Verb
	deliveries []unacked
}

func (ch *channel) transact(id wire.ID) error {
	switch {
	case id == wire.TxSelect && ch.confirms:
		return preconditionFailed.because("cannot switch from confirm to tx mode")
	case id == wire.TxSelect:
		ch.tx = cmp.Or(ch.tx, new(transaction))
		ch.reply(wire.TxSelectOk)
	case ch.tx == nil:
		return preconditionFailed.because("channel is not transactional")
	case id == wire.TxRollback:
		ch.rollBack()
		ch.reply(wire.TxRollbackOk)
	default:
		return ch.commit()
	}
	return nil
}

func (ch *channel) postpone(p *seam.Publishing) error {
	c := ch.conn
	if err := c.checkTakesPublishes(p.Envelope.Exchange); err != nil {
		return err
	}
	size := costOf(&seam.Message{Body: p.Body, Envelope: p.Envelope})
	ch.tx.publishes, ch.tx.size = append(ch.tx.publishes, *p), ch.tx.size+int64(size)
	return c.holdUnfinished(size)
}

func (ch *channel) commit() error {
	var last seam.Commit
	var partial bool
	for i := range ch.tx.publishes {
		commit, refusal, err := ch.route(&ch.tx.publishes[i])
		if err != nil {
			return err
		}
		last, partial = cmp.Or(commit, last), partial || refusal != nil
	}
	for _, s := range ch.tx.settlements {
		ch.conn.settle(s.verb, s.deliveries)
	}
	ch.tx.settlements = nil
	ch.rollBack()
	if last != nil {
		ch.conn.finishBatch()
		<-last.Done()
		partial = partial || last.Err() != nil
	}
	if partial {
		return preconditionFailed.because("partial tx completion")
	}
	ch.reply(wire.TxCommitOk)
	return nil
}

// rollBack empties the transaction, if there is one. What it was to settle is
// unacknowledged again.
func (ch *channel) rollBack() {
	if ch.tx == nil {
		return
	}
	c, settlements := ch.conn, ch.tx.settlements
	c.unfinished -= ch.tx.size
	if *ch.tx = (transaction{}); len(settlements) == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	all := ch.takeUpTo(ch.lastTag, nil)
	for _, s := range settlements {
		all = append(all, s.deliveries...)
	}
	slices.SortFunc(all, func(a, b unacked) int { return cmp.Compare(a.tag, b.tag) })
	for _, u := range all {
		ch.unacked.Push(u.tag, u)
	}
}
