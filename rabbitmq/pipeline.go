package rabbitmq

import (
	"context"
	"sync"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/message"
)

// A pipeline has at most two rounds of this size: one on its way, and one filling.
const roundMessages, roundBytes = 1024, 4 << 20

// pipelineChannel is the one that all pipelines share, whatever their exchanges,
// since order holds only within a channel. No exchange can have this name.
var pipelineChannel = confirmKey{exchange: "\n"}

// pipeline is a [bridge.Pipeline]. It works as a journal does: each round sends what
// came during the last one, and then waits for its confirms.
type pipeline struct {
	client *client
	ctx    context.Context

	mu      sync.Mutex
	proven  map[confirmKey]bool // RabbitMQ has taken a message like this
	filling *round
	sending *round // nil while no goroutine runs
}

type round struct {
	messages []*pipelined
	bytes    int
	done     chan struct{}
}

// pipelined is one message, and its [bridge.Commit].
type pipelined struct {
	message.Publishing // to send it again
	session            *session
	wire               *outgoing // as addressed for that session
	done               chan struct{}
	err                error
}

func (m *pipelined) Done() <-chan struct{} { return m.done }
func (m *pipelined) Err() error            { return m.err }

// Pipeline implements [bridge.Pipeliner].
func (c *client) Pipeline(ctx context.Context) bridge.Pipeline {
	return &pipeline{client: c, ctx: ctx, proven: make(map[confirmKey]bool)}
}

// Send implements [bridge.Pipeline].
func (l *pipeline) Send(ctx context.Context, p *message.Publishing) (_ bridge.Commit, err error) {
	key := confirmKey{exchange: p.Envelope.Exchange, userID: p.Envelope.Read().UserID}
	l.mu.Lock()
	proven := l.proven[key]
	l.mu.Unlock()
	if !proven {
		return nil, l.sendAlone(ctx, key, p)
	}
	m := &pipelined{Publishing: *p}
	if m.Body, m.Envelope, err = l.client.host.Encode(p.Body, p.Envelope); err != nil {
		return nil, err
	}
	err = l.client.publish(ctx, &m.Publishing, func(s *session, wire *outgoing) error {
		m.session, m.wire = s, wire
		return l.add(ctx, m)
	})
	if err != nil {
		return nil, err
	}
	return m, nil
}

// sendAlone is for the first message of its kind. A missing exchange or a false user
// would close the channel, and leave the messages around it in doubt.
func (l *pipeline) sendAlone(ctx context.Context, key confirmKey, p *message.Publishing) error {
	const maxRemembered = 1024
	err := l.lockOnce(ctx, func() bool { return l.sending == nil })
	if err != nil {
		return err
	}
	l.mu.Unlock()
	if err := l.client.Publish(ctx, p); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.proven) == maxRemembered {
		clear(l.proven)
	}
	l.proven[key] = true
	return nil
}

// lockOnce takes the lock when ready is true, as it must be if no round is on its way.
func (l *pipeline) lockOnce(ctx context.Context, ready func() bool) error {
	for l.mu.Lock(); !ready(); l.mu.Lock() {
		done := l.sending.done
		l.mu.Unlock()
		select {
		case <-done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (l *pipeline) add(ctx context.Context, m *pipelined) error {
	hasRoom := func() bool {
		return l.filling == nil || len(l.filling.messages) < roundMessages && l.filling.bytes < roundBytes
	}
	if err := l.lockOnce(ctx, hasRoom); err != nil {
		return err
	}
	defer l.mu.Unlock()
	r := l.filling
	if r == nil {
		r = &round{done: make(chan struct{})}
	}
	switch {
	case l.sending != nil:
		l.filling = r
	case l.client.spawn(l.run):
		l.sending = r
	default:
		return errClosed
	}
	l.client.unconfirmed.Add(1)
	r.messages, r.bytes, m.done = append(r.messages, m), r.bytes+len(m.wire.Body)+wireBytes(m.wire.Headers), r.done
	return nil
}

func (l *pipeline) run() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for ; l.sending != nil; l.sending, l.filling = l.filling, nil {
		r := l.sending
		l.mu.Unlock()
		l.sendRound(r.messages)
		l.client.unconfirmed.Add(-int64(len(r.messages)))
		l.mu.Lock()
		close(r.done)
	}
}

// sendRound gives each message its result. One that RabbitMQ neither took nor refused
// goes again as a plain publish, which waits out a lost connection, mends the delay
// queues, and words the error.
func (l *pipeline) sendRound(all []*pipelined) {
	answers := l.sendTogether(all)
	for i, m := range all {
		switch {
		case i < len(answers) && (answers[i] == nil || answers[i] == errNacked):
			m.err = publishError(m.Envelope, answers[i])
		case l.ctx.Err() != nil:
			m.err = l.ctx.Err()
		default:
			m.err = l.client.Publish(l.ctx, &m.Publishing)
		}
	}
}

// sendTogether sends messages until one cannot go, and returns RabbitMQ's answers to those.
func (l *pipeline) sendTogether(all []*pipelined) (answers []error) {
	s := all[0].session
	if !s.alive() || l.ctx.Err() != nil {
		return nil
	}
	shared, err := s.confirmChannels.acquire(l.ctx, s, pipelineChannel, openConfirmChannel)
	if err != nil {
		return nil
	}
	defer s.confirmChannels.release(shared)
	var sent []sentMessage
	for _, m := range all {
		if m.session != s || s.awaitWritable(l.ctx) != nil {
			break
		}
		one, err := shared.channel.start(l.ctx, m.wire)
		if err != nil {
			break
		}
		sent = append(sent, one)
	}
	for _, one := range sent {
		answers = append(answers, shared.channel.answer(l.ctx, one))
	}
	return answers
}
