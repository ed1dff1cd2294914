package amqpserver

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/message"
)

// receipt is what the broker made of one or more publishes.
type receipt struct {
	commit  bridge.Commit // the last write to the store; nil if there is none to wait for
	refusal error         // the first reason for a nack
}

func (r *receipt) add(next receipt) {
	r.commit, r.refusal = cmp.Or(next.commit, r.commit), cmp.Or(r.refusal, next.refusal)
}

// publish handles a complete message.
func (ch *channel) publish(p *message.Publishing) error {
	if ch.confirms {
		ch.expectConfirm()
	}
	p, r, err := ch.holdIfDelayed(p)
	switch {
	case err != nil:
		return err
	case ch.tx != nil:
		ch.tx.receipt.add(r)
		return ch.publishLater(p)
	}
	sent, err := ch.sendOrReturn(p)
	r.add(sent)
	switch {
	case err != nil:
		return err
	case ch.confirms:
		ch.confirm(r.commit, r.refusal != nil)
	case errors.Is(r.refusal, warren.ErrClosed):
		return r.refusal
	case r.refusal != nil && !ch.warnedOfRefusal:
		ch.warnedOfRefusal = true
		ch.conn.warn("amqpserver: a publish failed, and without confirms its client cannot know; more on this channel are not logged", "error", r.refusal)
	}
	return nil
}

// sendOrReturn gives p to the broker, or back to the client if it is mandatory and has no queue.
func (ch *channel) sendOrReturn(p *message.Publishing) (receipt, error) {
	c, env := ch.conn, p.Envelope
	if p.Forwarded && len(p.Queues.Value) == 0 && !p.Mandatory {
		return receipt{}, nil // only a delayed exchange took it, which is no drop to count or log
	}
	r, err := c.sendToBroker(p)
	if r.refusal == nil || !errors.Is(r.refusal, warren.ErrUnroutable) {
		return r, err
	}
	// RabbitMQ does not return a reply whose caller has gone.
	if isReply := env.Exchange == "" && strings.HasPrefix(env.Key, message.ReplyPrefix); !isReply {
		c.flushConfirms() // clients take a return to be about the first publish that is not yet confirmed
		returned := wire.Method{ID: wire.BasicReturn, Code: noRoute.number, Text: noRoute.name, Exchange: env.Exchange, Key: env.Key}
		c.enqueue(item{frames: frameOf(ch.id, &returned), channel: ch, message: &message.Message{Body: p.Body, Envelope: env}})
	}
	return receipt{commit: r.commit}, nil
}

// sendToBroker may wait for an alarm or a full queue. Its error closes the channel.
func (c *conn) sendToBroker(p *message.Publishing) (r receipt, err error) {
	if alarm := c.server.alarmOn(c.engine); alarm != nil {
		if err := c.waitOutAlarm(alarm); err != nil {
			return r, err
		}
	}
	r.commit, r.refusal = c.engine.Send(&c.publishCtx, p)
	if c.publishCtx.waited {
		c.publishCtx.waited = false
		c.setPaused(false, nil)
		if c.ctx.Err() != nil {
			return receipt{}, errInterrupted
		}
	}
	switch {
	case r.refusal == nil:
	case errors.Is(r.refusal, warren.ErrNotFound):
		err = c.exchangeNamed(p.Envelope.Exchange).missing()
	case errors.Is(r.refusal, errs.ErrInternal):
		err = c.internalExchange(p.Envelope.Exchange)
	}
	return r, err
}

// waitContext tells its owner when a publish is about to wait for room in a queue,
// at no cost to other publishes: only then does the broker ask for Done. Until
// then it does not count as ended, so what a client sent before it left is published.
type waitContext struct {
	context.Context
	beforeWait func()
	waited     bool
}

func (w *waitContext) Done() <-chan struct{} {
	w.beforeWait()
	w.waited = true
	return w.Context.Done()
}

func (w *waitContext) Err() error {
	if w.waited {
		return w.Context.Err()
	}
	return nil
}

func (c *conn) checkTakesPublishes(exchange string) error {
	if x, ok := c.engine.Exchange(exchange); !ok {
		return c.exchangeNamed(exchange).missing()
	} else if x.Internal {
		return c.internalExchange(exchange)
	}
	return nil
}

func (c *conn) internalExchange(name string) error {
	return accessRefused.because("cannot publish to internal %v", c.exchangeNamed(name))
}
