package model

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/warren/warren"
)

// pair is a consumer in the broker and in the model.
type pair struct {
	*warren.Consumer
	model    *consumer
	name     string
	stopping *background
}

// handler is a call of a real handler, which waits for a step to give it a verdict.
type handler struct {
	ctx      context.Context
	consumer *pair
	got      string
	verdict  chan verdict
	call     *call
}

func describeCall(queue string, began time.Duration, m *message) string {
	return fmt.Sprintf("%s at %v: %s", queue, began, m.describe())
}

// handle returns a handler that does not heed its context, so that nothing
// happens but what a step does.
func (p *program) handle(c *pair) warren.Handler[[]byte] {
	start, begun, over := p.start, p.begun, p.ctx.Done()
	return func(ctx context.Context, m warren.Message[[]byte]) error {
		h := &handler{ctx: ctx, consumer: c, verdict: make(chan verdict)}
		h.got = describeCall(m.Queue(), time.Since(start), observe(start, m, m.Body))
		begun <- h
		select {
		case v := <-h.verdict:
			return v.act()
		case <-over:
			return nil
		}
	}
}

func (v verdict) act() error {
	switch {
	case v.verb == "succeed":
		return nil
	case v.verb == "panic":
		panic(strings.TrimPrefix(v.text, "panic: "))
	case v.verb == "snooze":
		return fmt.Errorf("not yet: %w", warren.Snooze(v.snooze))
	case v.verb == "reject" && v.text == "":
		return warren.Reject(nil)
	case v.verb == "reject":
		return fmt.Errorf("%w", warren.Reject(errors.New(v.text)))
	}
	return errors.New(v.text)
}

// compareCalls requires that the handlers which have begun since the last look
// are the model's: the same messages and attempts, at the same times.
func (p *program) compareCalls(t *rapid.T) {
	var handlers []*handler
	var want, got []string
	for len(p.begun) > 0 {
		h := <-p.begun
		handlers, got = append(handlers, h), append(got, h.got)
	}
	var calls []*call
	for _, q := range p.model.queues {
		for _, c := range q.begun {
			calls, want = append(calls, c), append(want, describeCall(q.Name, c.began, c.message))
		}
		q.begun = nil
	}
	require.ElementsMatch(t, want, got, "the handlers that began")
	for i, c := range calls {
		h := first(handlers, func(h *handler) bool { return h.call == nil && h.got == want[i] })
		t.Log(h.consumer.name, "handles", h.got)
		h.call, c.consumer = c, h.consumer.model
		c.consumer.running++
		require.Contains(t, c.queue.consumers, c.consumer, "%s has ended", h.consumer.name)
		require.LessOrEqual(t, c.consumer.running, c.consumer.workers, "the handlers of %s", h.consumer.name)
		p.handlers = append(p.handlers, h)
	}
}

// compareConsumers checks the handlers' contexts, and who is done or still waits.
func (p *program) compareConsumers(t *rapid.T) {
	for _, h := range p.handlers {
		require.Equal(t, h.call.contextErr(p.model.now), h.ctx.Err(), "the context of %s", h.got)
	}
	for _, c := range p.consumers {
		require.Equal(t, c.model.done(), isClosed(c.Done()), "whether %s is done", c.name)
		if c.model.done() || c.model.attached() {
			isCause := func(cause error) bool { return errors.Is(c.Err(), cause) }
			require.True(t, slices.ContainsFunc(c.model.causes, isCause), "%s ended with %v, want %v", c.name, c.Err(), c.model.causes)
		}
		c.stopping = c.stopping.returnsIf(t, c.model.done(), nil)
	}
	p.consumers = filter(p.consumers, func(c *pair) bool { return !c.model.done() })
	p.idling = p.idling.returnsIf(t, p.model.isIdle(), nil)
	p.model.idling = p.idling != nil
}

// newConsumer returns a consumer for the caller to attach.
func (p *program) newConsumer(t *rapid.T) (*pair, []warren.ConsumeOption) {
	c, opts := drawConsumer(t)
	return &pair{model: c, name: fmt.Sprint("c", p.number())}, opts
}

func (p *program) attach(t *rapid.T, c *pair, q *queue) {
	t.Logf("%s consumes %s: %d workers, waits %v, timeout %v", c.name, q.Name, c.model.workers, c.model.waits, c.model.timeout)
	c.model.queue = q
	p.model.attach(c.model)
	p.consumers = append(p.consumers, c)
}

func (p *program) consume(t *rapid.T) {
	p.on(t, func(q *queue) {
		c, opts := p.newConsumer(t)
		// The context bounds only the call, so its end must not reach the handlers.
		ctx, cancel := context.WithCancel(p.ctx)
		defer cancel()
		var err error
		c.Consumer, err = warren.Consume(ctx, p.broker, q.Name, p.handle(c), opts...)
		require.NoError(t, err)
		p.attach(t, c, q)
	})
}

// isPrivate reports whether a queue is a subscriber's.
func isPrivate(queue string) bool { return queue != "" && !slices.Contains(queueNames, queue) }

func (p *program) subscribe(t *rapid.T) {
	c, opts := p.newConsumer(t)
	binding := warren.Binding{Exchange: oneOf(t, "Exchange", exchangeNames...), Key: oneOf(t, "Key", patterns...)}
	var err error
	if c.model.mistyped = sometimes(t, "mistyped", 4, true); c.model.mistyped {
		ofInts := func(context.Context, warren.Message[int]) error { return nil }
		c.Consumer, err = warren.Subscribe(p.ctx, p.broker, binding.Exchange, binding.Key, ofInts, opts...)
	} else {
		c.Consumer, err = warren.Subscribe(p.ctx, p.broker, binding.Exchange, binding.Key, p.handle(c), opts...)
	}
	if _, exists := p.model.exchanges[binding.Exchange]; !exists {
		require.ErrorIs(t, err, warren.ErrNotFound)
		return
	}
	require.NoError(t, err)
	for name := range p.broker.Stats().Queues {
		if p.model.queue(name) == nil {
			binding.Queue = name // which is random
		}
	}
	t.Logf("subscribe %+v, mistyped %v", binding, c.model.mistyped)
	require.NoError(t, p.model.declareQueue(warren.Queue{Name: binding.Queue, AutoDelete: true, Transient: true}))
	require.NoError(t, p.model.bind(binding))
	p.attach(t, c, p.model.queue(binding.Queue))
}

// finish lets a handler return.
func (p *program) finish(t *rapid.T) {
	if len(p.handlers) == 0 {
		p.feed(t)
		return
	}
	p.release(t, p.handlers[rapid.IntRange(0, len(p.handlers)-1).Draw(t, "handler")], drawVerdict(t, p.number()))
}

func (p *program) release(t *rapid.T, h *handler, v verdict) {
	p.handlers = filter(p.handlers, func(other *handler) bool { return other != h })
	t.Logf("finish at %v with %+v: %s", p.model.now, v, h.got)
	p.model.finish(h.call, v)
	p.kept = h.ctx
	h.verdict <- v
}

// consumed returns the name of each consumer's queue, subscribers aside.
func (p *program) consumed() (names []string) {
	for _, c := range p.consumers {
		if name := c.model.queue.Name; c.model.attached() && !isPrivate(name) {
			names = append(names, name)
		}
	}
	return names
}

// feed publishes straight to a queue that has a consumer.
func (p *program) feed(t *rapid.T) {
	if len(p.consumed()) == 0 {
		p.consume(t)
		return
	}
	m, ts := drawPublish(t, p.number())
	m.exchange, m.key = "", oneOf(t, "queue", p.consumed()...)
	p.send(p.ctx, t, m, ts)
}

// rush gives a queue a few plain messages and lets handlers succeed, with no
// look in between. That is the broker's hot path, which any feature leaves.
func (p *program) rush(t *rapid.T) {
	if len(p.consumed()) == 0 {
		p.consume(t)
		return
	}
	name := oneOf(t, "queue", p.consumed()...)
	for range rapid.IntRange(3, 8).Draw(t, "length") {
		h := first(p.handlers, func(h *handler) bool { return h.call.queue.Name == name })
		if h != nil && sometimes(t, "succeed", 3, true) {
			p.release(t, h, verdict{verb: "succeed"})
		} else {
			m := message{body: fmt.Sprint("m", p.number()), key: name, priority: sometimes[uint8](t, "Priority", 2, 1, 2)}
			p.send(p.ctx, t, m, plain)
		}
		if p.pass(t, 0); p.model.open {
			return
		}
	}
}

// follow has a handler publish a message with the ID and group of its own, as a
// job does that schedules its next run.
func (p *program) follow(t *rapid.T) {
	live := filter(p.handlers, func(h *handler) bool { return h.ctx.Err() == nil && !isPrivate(h.call.queue.Name) })
	if len(live) == 0 {
		p.feed(t)
		return
	}
	h := live[rapid.IntRange(0, len(live)-1).Draw(t, "handler")]
	m, ts := drawPublish(t, p.number())
	m.exchange, m.key, m.id, m.group = "", h.call.queue.Name, h.call.message.id, h.call.message.group
	how := oneOf(t, "how", "replace", "keep first", "add")
	ts.replace, ts.keepFirst, ts.byHandler = m.id != "" && how == "replace", m.id != "" && how == "keep first", true
	p.send(h.ctx, t, m, ts)
}
