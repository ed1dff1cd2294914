package rabbitmq

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// closeGrace is how long Close gives a node to take the last acks.
const closeGrace = 3 * time.Second

// session is a pair of connections to one node. Every channel, and so every
// delivery tag, belongs to one session, so an old ack cannot reach a new connection.
type session struct {
	client    *client
	node      node
	nodeIndex int
	version   version

	// A node that is short of memory or disk stops reading from connections that
	// publish. Everything else has its own, so that consumers can relieve the node.
	consuming, publishing connection
	blocked               atomic.Pointer[chan struct{}] // closed and unset when the node reads again

	ctx context.Context // ends when either connection does
	end context.CancelCauseFunc

	idleChannels    chan *amqp.Channel // for withChannel
	confirmChannels channelCache[confirmKey, *confirmChannel]
	getChannels     channelCache[string, *getChannel]
	delays          *delayQueues
	transient       transientSupport

	// These bound the channels that a burst of calls opens.
	requestSlots semaphore // declarations and the like
	resendSlots  semaphore // publishes that are tried again on a channel of their own
	callSlots    semaphore // calls that need a channel of their own
}

func (c *client) dial(ctx context.Context, nodeIndex int) (*session, error) {
	s := &session{client: c, node: c.nodes[nodeIndex], nodeIndex: nodeIndex, idleChannels: make(chan *amqp.Channel, 4)}
	if err := s.connect(ctx); err != nil {
		return nil, err
	}
	s.delays, s.transient.lock = newDelayQueues(s), make(semaphore, 1)
	s.requestSlots = make(semaphore, s.channelShare(8, 32))
	s.resendSlots = make(semaphore, s.channelShare(8, 32))
	s.callSlots = make(semaphore, s.channelShare(2, 1024))
	s.ctx, s.end = context.WithCancelCause(c.ctx)

	consumingClosed := s.consuming.NotifyClose(make(chan *amqp.Error, 1))
	publishingClosed := s.publishing.NotifyClose(make(chan *amqp.Error, 1))
	blocks := s.publishing.NotifyBlocked(make(chan amqp.Blocking, 4))
	if !c.spawn(func() { s.watch(consumingClosed, publishingClosed, blocks) }) {
		s.closeSockets()
		return nil, errClosed
	}
	return s, nil
}

func (s *session) connect(ctx context.Context) (err error) {
	s.consuming, err = s.node.dial(ctx, "consuming")
	if err != nil {
		return err
	}
	s.version, err = supportedVersion(s.consuming.Properties)
	if err == nil {
		s.publishing, err = s.node.dial(ctx, "publishing")
	}
	if err != nil {
		_ = s.consuming.socket.Close()
	}
	return err
}

// channelShare is the node's channel_max divided by parts, from 1 to limit.
func (s *session) channelShare(parts, limit int) int {
	return min(max(int(s.publishing.Config.ChannelMax)/parts, 1), limit)
}

func (s *session) alive() bool {
	return s.ctx.Err() == nil && !s.consuming.IsClosed() && !s.publishing.IsClosed()
}

// watch ends the session when either connection closes.
func (s *session) watch(consumingClosed, publishingClosed <-chan *amqp.Error, blocks <-chan amqp.Blocking) {
	defer s.closeSockets()
	lost := func(e *amqp.Error) {
		if e == nil {
			e = amqp.ErrClosed
		}
		s.end(e)
	}
	for s.ctx.Err() == nil {
		select {
		case e := <-consumingClosed:
			lost(e)
		case e := <-publishingClosed:
			lost(e)
		case b, open := <-blocks:
			if open {
				s.setBlocked(b)
			} else {
				blocks = nil
			}
		case <-s.ctx.Done():
		}
	}
	if s.client.ctx.Err() != nil {
		s.closeGracefully()
	}
}

func (s *session) setBlocked(b amqp.Blocking) {
	if b.Active {
		unblocked := make(chan struct{})
		if s.blocked.CompareAndSwap(nil, &unblocked) {
			s.client.log.node(slog.LevelWarn, "warren: RabbitMQ is blocking publishes", "node", s.node.address, "reason", b.Reason)
		}
	} else if unblocked := s.blocked.Swap(nil); unblocked != nil {
		close(*unblocked)
		s.client.log.node(slog.LevelInfo, "warren: RabbitMQ takes publishes again", "node", s.node.address)
	}
}

// closeGracefully closes the connections after the consumers' last acks.
func (s *session) closeGracefully() {
	defer time.AfterFunc(closeGrace, s.closeSockets).Stop()
	for _, consumer := range s.client.allConsumers() {
		<-consumer.done
	}
	for _, ch := range s.getChannels.all() {
		_ = ch.Close()
	}
	_ = s.consuming.Close()
	if s.blocked.Load() == nil {
		_ = s.publishing.Close()
	}
}

func (s *session) closeSockets() {
	_ = s.consuming.socket.Close()
	_ = s.publishing.socket.Close()
}

// awaitWritable holds a publish back while the node does not read, so that one
// whose context ends meanwhile is never sent.
func (s *session) awaitWritable(ctx context.Context) error {
	if unblocked := s.blocked.Load(); unblocked != nil {
		if err := s.await(ctx, *unblocked); err != nil {
			return fmt.Errorf("%w while RabbitMQ blocks publishes", err)
		}
	}
	return s.publishing.socket.awaitRoom(ctx)
}

// await waits for done, as long as ctx and the session last.
func (s *session) await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-s.ctx.Done():
		return s.interruption()
	case <-ctx.Done():
		if s.ctx.Err() != nil {
			return s.interruption()
		}
		return ctx.Err()
	}
}

// interruption is the error of a call that the session's end cut short.
func (s *session) interruption() error {
	if cause := context.Cause(s.ctx); exception(cause).Code != 0 {
		return cause
	}
	return errInterrupted
}
