package warrentest

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/topic"
)

// Stats is the broker's, after taking in what clients have already sent.
func (b *Broker) Stats() warren.Stats {
	b.takeIn()
	return b.Broker.Stats()
}

// Peek is the broker's, after taking in what clients have already sent.
func (b *Broker) Peek(queue string, n int) ([]warren.Message[any], error) {
	b.takeIn()
	return b.Broker.Peek(queue, n)
}

// WaitFor returns once done does, or fails the test after 5 s.
func (b *Broker) WaitFor(done func(warren.Stats) bool) {
	b.t.Helper()
	if !eventually(func() bool { return done(b.Stats()) }) {
		b.fatalf("WaitFor: the condition is still false after %v", patience)
	}
}

// Receive waits for the next message in queue and acknowledges it, or fails the
// test after 5 s. The queue need not exist yet. A message that is not a T fails
// the test too; every message is a []byte.
func Receive[T any](b *Broker, queue string) warren.Message[T] {
	b.t.Helper()
	var d warren.Delivery[T]
	var err error
	if !eventually(func() bool {
		d, err = warren.Get[T](context.Background(), b, queue)
		return !errors.Is(err, warren.ErrEmpty) && !errors.Is(err, warren.ErrNotFound)
	}) {
		b.fatalf("Receive: no message after %v: %v", patience, err)
	}
	if err == nil {
		err = d.Ack()
	}
	if err != nil {
		b.fatalf("Receive: %v", err)
	}
	return d.Message
}

func eventually(done func() bool) bool {
	for giveUp := time.Now().Add(patience); ; time.Sleep(poll) {
		// The last look comes after the time is up, in case the test was not running.
		late := !time.Now().Before(giveUp)
		if ok := done(); ok || late {
			return ok
		}
	}
}

// Published lists what was published to exchange with a key matching the topic
// pattern, oldest first, whether or not it reached a queue. It first takes in
// what clients have already sent. Dead letters are not publishes. A message that
// is not a T fails the test; every message is a []byte.
func Published[T any](b *Broker, exchange, pattern string) []warren.Message[T] {
	b.t.Helper()
	b.takeIn()
	var keys topic.Trie[bool]
	keys.Add(pattern, true)
	var found []warren.Message[T]
	for _, p := range b.history.all() {
		if p.Envelope.Exchange != exchange || len(keys.Match(p.Envelope.Key, nil)) == 0 {
			continue
		}
		var m warren.Message[T]
		if err := bridge.Root.Decode(b.Broker, p.Message, &m); err != nil {
			b.fatalf("Published: exchange %q, key %q: %v", exchange, p.Envelope.Key, err)
		}
		found = append(found, m)
	}
	return found
}

// history is every publish so far.
type history struct {
	mu        sync.Mutex
	publishes []publish
}

type publish struct {
	message.Message
	routed bool
}

func (h *history) add(m message.Message, routed bool) {
	if data, ok := m.Body.([]byte); ok {
		m.Body = bytes.Clone(data) // its consumer may change it
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.publishes = append(h.publishes, publish{m, routed})
}

// all may be read without the lock, since the list only grows.
func (h *history) all() []publish {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.publishes
}
