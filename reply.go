package warren

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/handler"
	"github.com/warren/warren/internal/message"
)

// replyAddresses lead, through the default exchange, to callers that have no
// reply queue: a Call, or an AMQP client that uses direct reply-to.
type replyAddresses struct {
	mu        sync.Mutex
	listeners compact.Map[string, listener]
	// callPrefix is random, so that a reply meant for an earlier run of the
	// program finds nobody.
	callPrefix string
	calls      uint64
}

type listener interface{ receive(message.Message) }

type listenerFunc func(message.Message)

func (f listenerFunc) receive(m message.Message) { f(m) }

func (r *replyAddresses) listen(deliver listenerFunc) (address string, stop func()) {
	address = message.ReplyPrefix + rand.Text()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.listeners.Put(address, deliver)
	return address, func() { r.remove(address) }
}

// addCall also returns the end of the address, which is unique to the call.
func (r *replyAddresses) addCall(c *call) (address, number string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.callPrefix == "" {
		r.callPrefix = message.ReplyPrefix + rand.Text()[:16] + "."
	}
	r.calls++
	var digits [20]byte
	address = r.callPrefix + string(strconv.AppendUint(digits[:0], r.calls, 10))
	r.listeners.Put(address, c)
	return address, address[len(r.callPrefix):]
}

func (r *replyAddresses) remove(address string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.listeners.Delete(address)
}

func (r *replyAddresses) find(address string) listener {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.listeners.Get(address)
}

// callAt reports whether address is that of one of this broker's Calls, and
// returns the call unless it has ended.
func (r *replyAddresses) callAt(address string) (waiting *call, ours bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	waiting, _ = r.listeners.Get(address).(*call)
	return waiting, waiting != nil || r.callPrefix != "" && strings.HasPrefix(address, r.callPrefix)
}

// close ends the calls. Later ones fail to send.
func (r *replyAddresses) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range r.listeners.All() {
		if c, ok := l.(*call); ok {
			c.end(message.Message{}, errs.Closed())
		}
	}
}

// reply gives a message to whoever listens at its key. A late one is discarded.
func (b *Broker) reply(p *message.Publishing) error {
	to, x := b.replies.find(p.Envelope.Key), b.defaultExchange
	b.notePublished(x, p, to != nil)
	switch {
	case to != nil:
		to.receive(message.Message{Body: p.Body, Envelope: p.Envelope, Attempt: 1, Priority: p.Priority})
	case p.Mandatory:
		return x.unrouted(p.Envelope.Key, true, &b.bus.log)
	}
	return nil
}

// call is a Call that waits on a broker. It implements [handler.Request].
type call struct {
	answered chan struct{}
	ticket   ticket // for the first copy, to save an allocation

	// If the caller is a handler, these tell whether its wait can end.
	by      *handler.Call
	server  atomic.Pointer[handler.Call] // the handler that has the request
	servers []handler.Workforce          // of each copy's queue

	mu     sync.Mutex // a leaf
	copies []requestCopy
	one    [1]requestCopy
	alive  int // copies that have not died, and one more while it is being sent
	ended  bool
	reply  message.Message
	err    error
}

type requestCopy struct {
	queue  *queue
	ticket *ticket
}

func (b *Broker) call(ctx context.Context, p *message.Publishing) (message.Message, error) {
	c := &call{answered: make(chan struct{}), alive: 1, by: b.bus.handlers.CallOf(ctx)}
	c.copies = c.one[:0]
	address, number := b.replies.addCall(c)
	d := p.Envelope.Details
	d.ReplyTo, d.CorrelationID, d.Transient = address, cmp.Or(d.CorrelationID, number), true
	_, err := b.send(ctx, p, true, c)
	if err == nil {
		c.copyDied(nil)
		err = c.wait(ctx, &b.waits)
	}
	b.replies.remove(address)
	c.end(message.Message{}, err)
	if c.err != nil || len(c.copies) > 1 {
		for _, request := range c.copies {
			request.withdraw(errors.Is(c.err, context.DeadlineExceeded))
		}
	}
	return c.reply, c.err
}

// wait waits for c to end, unless that would be a deadlock.
func (c *call) wait(ctx context.Context, waits *handler.WaitGraph) error {
	if len(c.servers) > 0 {
		w := &handler.Wait{By: c.by, On: c.servers, Request: c}
		if !waits.Begin(w) {
			return errs.Queue(c.servers[0].Queue, fmt.Errorf("%w: a handler of %q would wait for a reply that only its own return can bring", ErrFull, c.by.Queue()))
		}
		defer waits.End(w)
	}
	if ctx.Done() == nil {
		<-c.answered
		return nil
	}
	select {
	case <-c.answered:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// withdraw takes a request out of its queue, if it still waits there.
func (r requestCopy) withdraw(expired bool) {
	q := r.queue
	q.lock()
	defer q.unlock(nil)
	if !r.ticket.place.isWaiting() || q.gone != nil {
		return
	}
	e := q.remove(r.ticket.location)
	if expired {
		q.deadLetters.add(&e, Expired, nil)
	} else {
		q.discard(&e, "abandoned")
	}
}

// follow notes a copy of the request as it enters q.
func (c *call) follow(q *queue, request *content) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.copies) == 0 {
		c.ticket.size, request.ticket = request.size(), &c.ticket
	}
	request.ticketed().call, c.copies = c, append(c.copies, requestCopy{q, request.ticketed()})
	c.alive++
	if c.by != nil {
		servers, group := q.consumers.workforce(), request.env.Group
		if !q.groups.isFree(group) {
			servers.Only = q.consumers.workersWith(func(g string) bool { return g == group })
		}
		c.servers = append(c.servers, servers)
	}
}

func (c *call) Server() *handler.Call { return c.server.Load() }

func (c *call) HasEnded() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ended
}

func (c *call) receive(m message.Message) { c.end(m, nil) }

// end gives the call its result, unless it has one.
func (c *call) end(reply message.Message, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.ended {
		c.ended, c.reply, c.err = true, reply, err
		close(c.answered)
	}
}

// copyDied ends the call, with the last reason given, once no copy is left.
func (c *call) copyDied(reason error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		return
	}
	c.err = cmp.Or(reason, c.err)
	c.alive--
	if c.alive == 0 {
		c.ended = true
		close(c.answered)
	}
}

// failCall tells whoever waits for a reply to c that the copy in queue will bring none.
func (c *content) failCall(queue, how string) {
	t := c.ticket
	if t == nil || t.call == nil {
		return
	}
	if t.lastError != "" {
		how += ": " + t.lastError
	}
	t.call.copyDied(errs.Queue(queue, fmt.Errorf("%w: the request went unanswered (%s)", ErrLost, how)))
	t.call = nil
}
