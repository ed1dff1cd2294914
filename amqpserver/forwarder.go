package amqpserver

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

// forwarder is the consumer of spec.DelayQueue: a [bridge.Receiver] that routes each
// message as it falls due. It has a goroutine only while it has messages.
type forwarder struct {
	starting sync.Mutex // held across calls to the broker, which mu never is

	mu         sync.Mutex
	changed    sync.Cond // on mu
	engine     bridge.Server
	ctx        context.Context
	cancel     context.CancelFunc
	attachment bridge.Attachment // nil before start, and if the queue is deleted
	due        []message.Lease
	reserved   int // credit that is taken, for which Deliver is yet to come
	working    bool
	blocked    bool // waiting for room in a queue that blocks its publishers
}

// forwardBatch is how many messages share one write to the store.
const forwardBatch = 256

// forwarderOf returns the forwarder of a virtual host's broker.
func (s *Server) forwarderOf(b *warren.Broker) *forwarder {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.prepare()
	if s.forwarders[b] == nil {
		s.forwarders[b] = new(forwarder)
	}
	return s.forwarders[b]
}

func (s *Server) allForwarders() []*forwarder {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.forwarders))
}

// resumeForwarding is for stored brokers, which may hold delayed messages from their last run.
func (s *Server) resumeForwarding() error {
	for _, h := range s.node().State().Hosts() {
		engine := bridge.Root.Server(h.Broker)
		if _, found := engine.Queue(spec.DelayQueue, false); found {
			if err := s.forwarderOf(h.Broker).start(engine); err != nil {
				return err
			}
		}
	}
	return nil
}

// start declares the queue and attaches to it, unless that is done.
func (f *forwarder) start(engine bridge.Server) error {
	f.starting.Lock()
	defer f.starting.Unlock()
	f.mu.Lock()
	if f.engine == nil {
		f.engine, f.changed.L = engine, &f.mu
		f.ctx, f.cancel = context.WithCancel(context.Background())
	}
	attached := f.attachment != nil
	f.mu.Unlock()
	if _, exists := engine.Queue(spec.DelayQueue, false); attached && exists {
		return nil
	}
	if _, err := engine.EnsureQueue(f.ctx, spec.Queue{Name: spec.DelayQueue}); err != nil {
		return err
	}
	a, err := engine.Attach(spec.DelayQueue, f, bridge.AttachOptions{})
	if err != nil {
		return err
	}
	f.mu.Lock()
	f.attachment = a
	f.mu.Unlock()
	a.Resume() // in case the first batch ended before there was an attachment to resume
	return nil
}

// stop leaves what has not been forwarded in the queue. No start may follow it.
func (f *forwarder) stop() {
	f.mu.Lock()
	if f.engine == nil {
		f.mu.Unlock()
		return
	}
	f.cancel()
	for f.working {
		f.changed.Wait()
	}
	a := f.attachment
	f.mu.Unlock()
	if a != nil {
		a.Detach()
	}
}

// awaitIdle returns once all that is due has been forwarded, or cannot be yet.
func (f *forwarder) awaitIdle() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for f.working && !f.blocked {
		f.changed.Wait()
	}
}

// Reserve starts the goroutine, so that stop cannot slip in before Deliver.
func (f *forwarder) Reserve() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.ctx.Err() != nil || len(f.due)+f.reserved >= forwardBatch {
		return false
	}
	f.reserved++
	if !f.working {
		f.working = true
		go f.work()
	}
	return true
}

func (f *forwarder) Deliver(l message.Lease) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.reserved--
	f.due = append(f.due, l)
	f.changed.Broadcast()
}

func (f *forwarder) Cancelled(error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.attachment = nil
}

func (f *forwarder) work() {
	for {
		batch := f.nextBatch()
		if batch == nil {
			return
		}
		f.forward(batch)
		f.mu.Lock()
		a := f.attachment
		f.mu.Unlock()
		if a != nil {
			a.Resume()
		}
	}
}

// nextBatch returns nil, and ends the work, if nothing is due.
func (f *forwarder) nextBatch() []message.Lease {
	f.mu.Lock()
	defer f.mu.Unlock()
	for f.reserved > 0 && len(f.due) == 0 {
		f.changed.Wait()
	}
	batch := f.due
	f.due, f.working = nil, batch != nil
	f.changed.Broadcast()
	return batch
}

func (f *forwarder) setBlocked(blocked bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.blocked = blocked
	f.changed.Broadcast()
}

// forward acknowledges messages only once their queues have stored them, so a crash
// may repeat one but cannot lose it.
func (f *forwarder) forward(batch []message.Lease) {
	var sent receipt
	done := 0
	for ; done < len(batch); done++ {
		sent.add(f.send(batch[done].Message()))
		if sent.refusal != nil {
			break
		}
	}
	if sent.commit != nil {
		<-sent.commit.Done()
		if err := sent.commit.Err(); err != nil {
			done, sent.refusal = 0, cmp.Or(sent.refusal, err)
		}
	}
	f.engine.Settle(message.Outcome{Verb: message.Ack}, batch[:done]...)

	switch err := sent.refusal; {
	case err == nil:
	case f.ctx.Err() != nil || errors.Is(err, warren.ErrClosed):
		f.cancel()
		f.engine.Settle(message.Outcome{Verb: message.Release}, batch[done:]...)
	default:
		f.engine.Logger().Warn("amqpserver: cannot forward delayed messages, and will try again in a minute", "error", err)
		f.engine.Settle(message.Outcome{Verb: message.Snooze, Wait: time.Minute}, batch[done:]...)
	}
}

// send does not count a full queue or a duplicate as a refusal: the queue has applied its own rule
// and logged it, and as with the plugin there is no publisher left to tell.
func (f *forwarder) send(m *message.Message) (r receipt) {
	p := fallenDue(f.engine, m)
	if p == nil {
		f.engine.Logger().Warn("amqpserver: dropped a message that was published straight to " + spec.DelayQueue)
		return r
	}
	ctx := &waitContext{Context: f.ctx, beforeWait: func() { f.setBlocked(true) }}
	r.commit, r.refusal = f.engine.Send(ctx, p)
	if ctx.waited {
		f.setBlocked(false)
	}
	if errors.Is(r.refusal, warren.ErrDuplicate) || errors.Is(r.refusal, warren.ErrFull) && f.ctx.Err() == nil {
		r.refusal = nil
	}
	return r
}
