package warrentest

import (
	"context"
	"errors"
	"math"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/message"
)

// Each fault first takes in what clients have already sent, so that it falls
// where the test puts it.

// DropConnections cuts every AMQP connection, as a network failure would. When
// it returns, their unacknowledged messages are back in their queues, to be
// flagged as redelivered, and their exclusive queues are gone.
func (b *Broker) DropConnections() { b.rig.DropConnections() }

// Restart restarts the broker in place, at the same URL. Connections are cut,
// and only what is durable survives: what package disk would have kept. Go
// consumers of the queues that remain go on.
//
// Go values that wait in those queues are encoded, as they would be on disk. One
// that the disk would have refused fails the test.
func (b *Broker) Restart() {
	b.t.Helper()
	defer b.Down()()
	for _, definition := range b.Topology() {
		if q, ok := definition.(warren.Queue); ok && !q.Transient {
			b.requireStorable(q.Name)
		}
	}
	b.rig.Restart()
}

func (b *Broker) requireStorable(queue string) {
	b.t.Helper()
	waiting, _ := b.Broker.Peek(queue, math.MaxInt) // it may have expired
	for _, m := range waiting {
		data, _, err := b.engine.Encode(m.Body, &message.Envelope{})
		if err == nil && len(data) > b.engine.MaxMessageBytes() {
			err = warren.ErrTooLarge
		}
		if err != nil {
			b.fatalf("Restart: queue %q holds a %T that could not have been stored: %v", queue, m.Body, err)
		}
	}
}

// Down drops connections and refuses new ones until up is called. Queues and
// their messages stay, and the Go API goes on working.
func (b *Broker) Down() (up func()) { return b.rig.Down() }

// Block holds up AMQP publishers until unblock is called, as a memory alarm
// does: a connection that publishes is sent connection.blocked and is read no
// further. The end of the test unblocks too, before its cleanups run.
func (b *Broker) Block() (unblock func()) {
	unblock = b.rig.Block()
	context.AfterFunc(b.t.Context(), unblock) // or a cleanup that closes a blocked client would hang
	return unblock
}

// FailPublishes makes every publish fail until heal is called: with an error in
// Go, and with a nack on the wire. A client that asked for no confirms loses the
// message without notice. Dead letters still move.
func (b *Broker) FailPublishes() (heal func()) { return b.rig.Begin(&b.failing) }

var errFailing = errors.New("warrentest: the publish failed because of FailPublishes")

func (b *Broker) publishFault() error {
	if b.failing.On() {
		return errFailing
	}
	return nil
}
