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
	"github.com/warren/warren/internal/seam"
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

type listener interface{ receive(seam.Message) }

type listenerFunc func(seam.Message)

func (f listenerFunc) receive(m seam.Message) { f(m) }

func isReply(env *seam.Envelope) bool {
	return env.Exchange == "" && strings.HasPrefix(env.Key, seam.ReplyPrefix)
}

func (r *replyAddresses) listen(deliver listenerFunc) (address string, stop func()) {
	address = seam.ReplyPrefix + rand.Text()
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
		r.callPrefix = seam.ReplyPrefix + rand.Text()[:16] + "."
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
			c.end(seam.Message{}, errorf("%w", ErrClosed))
		}
	}
}

// answer is reply for a Serve handler whose reply nothing else will see.
func (b *Broker) answer(c *call, resp any) {
	b.defaultExchange.published.Add(1)
	c.end(seam.Message{Body: resp, Envelope: &noEnvelope}, nil)
}

// reply gives a message to whoever listens at its key. A late one is discarded.
func (b *Broker) reply(p *seam.Publishing) error {
	to, x := b.replies.find(p.Envelope.Key), b.defaultExchange
	b.notePublished(x, p, to != nil)
	switch {
	case to != nil:
		to.receive(seam.Message{Body: p.Body, Envelope: p.Envelope, Attempt: 1, Priority: p.Priority})
	case p.Mandatory:
		return b.unrouted(x, p.Envelope.Key, true)
	}
	return nil
}

// call is a Call that waits on a broker.
type call struct {
	answered chan struct{}
	by       *handlerCall                // nil unless the caller is a handler
	server   atomic.Pointer[handlerCall] // the handler that has the request, if by is set
	servers  []workforce                 // of each copy's queue, if by is set
	ticket   ticket                      // for the first copy, to save an allocation

	mu     sync.Mutex // a leaf
	copies []requestCopy
	one    [1]requestCopy
	hopes  int // copies that have not died, and one more while it is being sent
	ended  bool
	reply  seam.Message
	err    error
}

type requestCopy struct {
	queue  *queue
	ticket *ticket
}

func (b *Broker) call(ctx context.Context, p *seam.Publishing) (seam.Message, error) {
	c := &call{answered: make(chan struct{}), hopes: 1, by: b.host.handlerOf(ctx)}
	c.copies = c.one[:0]
	address, number := b.replies.addCall(c)
	d := p.Envelope.Details
	d.ReplyTo, d.CorrelationID, d.Transient = address, cmp.Or(d.CorrelationID, number), true
	_, err := b.send(ctx, p, sendOptions{queueMustExist: true, call: c})
	if err == nil {
		c.loseHope(nil)
		err = b.awaitReply(ctx, c)
	}
	b.replies.remove(address)
	c.end(seam.Message{}, err)
	if c.err != nil || len(c.copies) > 1 {
		for _, request := range c.copies {
			request.withdraw(errors.Is(c.err, context.DeadlineExceeded))
		}
	}
	return c.reply, c.err
}

// awaitReply waits for c to end, unless that would be a deadlock.
func (b *Broker) awaitReply(ctx context.Context, c *call) error {
	if c.by != nil && len(c.servers) > 0 {
		w := &wait{by: c.by, on: c.servers, call: c}
		if !b.waits.begin(w) {
			return queueError(c.servers[0].queue, fmt.Errorf("%w: a handler of %q would wait for a reply that only its own return can bring", ErrFull, c.by.queue()))
		}
		defer b.waits.end(w)
	}
	return c.wait(ctx)
}

// withdraw takes a request out of its queue, if it still waits there.
func (r requestCopy) withdraw(expired bool) {
	q := r.queue
	q.lock()
	defer q.unlock()
	if !r.ticket.place.isInQueue() || r.ticket.place == outgoing || q.gone != nil {
		return
	}
	if e := q.extract(r.ticket.spot); expired {
		q.die(&e, Expired, nil)
	} else {
		q.discard(&e.content, "abandoned")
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
	c.hopes++
	if c.by != nil {
		servers := q.workforce()
		servers.grouped = request.env.Group != "" && !q.groupIsFree(request.env.Group)
		c.servers = append(c.servers, servers)
	}
}

func (c *call) hasEnded() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ended
}

func (c *call) wait(ctx context.Context) error {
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

func (c *call) receive(m seam.Message) { c.end(m, nil) }

// end gives the call its result, unless it has one.
func (c *call) end(reply seam.Message, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.ended {
		c.ended, c.reply, c.err = true, reply, err
		close(c.answered)
	}
}

// loseHope ends the call, with the last reason given, once no copy is left.
func (c *call) loseHope(reason error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		return
	}
	c.err = cmp.Or(reason, c.err)
	if c.hopes--; c.hopes == 0 {
		c.ended = true
		close(c.answered)
	}
}

// failCall tells whoever waits for a reply to c that this copy will bring none.
func (q *queue) failCall(c *content, how string) {
	t := c.ticket
	if t == nil || t.call == nil {
		return
	}
	if t.lastError != "" {
		how += ": " + t.lastError
	}
	t.call.loseHope(queueError(q.name, fmt.Errorf("%w: the request went unanswered (%s)", ErrLost, how)))
	t.call = nil
}
