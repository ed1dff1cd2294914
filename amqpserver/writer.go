package amqpserver

import (
	"errors"
	"slices"
	"time"

	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/message"
)

// writeSize is how many bytes are gathered before they are written.
const writeSize = 128 << 10

var errWriteFailed = errors.New("cannot write to the client")

// writer is the state of the goroutine that writes a connection's outbox to its socket.
type writer struct {
	*conn
	buffer     []byte
	scratch    []byte // for properties
	deliver    wire.Method
	autoAcked  []message.Lease // whose deliveries are in buffer
	heartbeats *time.Ticker
	brokerDone <-chan struct{} // nil once it has been seen
	batches    int             // written since the last tick; -1 makes a heartbeat not count
}

func (c *conn) write() {
	w := writer{conn: c, deliver: wire.Method{ID: wire.BasicDeliver}, brokerDone: bridge.Root.Server(c.server.Broker).Done()}
	defer func() {
		if w.heartbeats != nil {
			w.heartbeats.Stop()
		}
	}()
	var batch []item
	for {
		batch = w.next(batch)
		if len(batch) == 0 {
			return
		}
		if unsent, err := w.writeAll(batch); err != nil {
			c.mu.Lock()
			c.outputEnded, c.items = true, slices.Concat(unsent, c.items)
			c.mu.Unlock()
			c.cancel(errWriteFailed)
			c.wakeReader()
			return
		}
		w.batches++
		c.sent(batch)
		clear(batch)
	}
}

// next waits for items and takes them all, leaving the outbox spare to fill. It sends
// heartbeats meanwhile, and returns nothing once the output has ended.
func (w *writer) next(spare []item) []item {
	for {
		w.mu.Lock()
		commit := w.confirmStored()
		if w.heartbeats == nil && w.heartbeat > 0 {
			w.heartbeats = time.NewTicker(w.heartbeat / 2)
		}
		if batch := w.items; len(batch) > 0 || w.outputEnded {
			w.items, w.asleep = spare[:0], false
			if len(batch) == 0 {
				w.items = nil // the connection may outlive the writer by a while
			}
			w.mu.Unlock()
			return batch
		}
		w.asleep = true
		w.mu.Unlock()

		var tick <-chan time.Time
		if w.heartbeats != nil {
			tick = w.heartbeats.C
		}
		select {
		case <-w.wake:
		case <-commit:
		case <-w.brokerDone:
			w.brokerDone = nil
			w.shutDown()
		case <-tick:
			if w.batches <= 0 {
				w.buffer, w.scratch, spare = nil, nil, nil // so that an idle connection holds no buffers
				w.enqueue(item{frames: wire.AppendFrame(nil, wire.FrameHeartbeat, 0, nil)})
				w.batches = -1
			} else {
				w.batches = 0
			}
		}
	}
}

// writeAll writes a batch. After an error it returns the items that it had not begun.
func (w *writer) writeAll(batch []item) (unsent []item, err error) {
	for i := range batch {
		it := &batch[i]
		w.buffer = append(w.buffer, it.frames...)
		if it.message != nil {
			err = w.addMessage(it)
		}
		if err == nil && len(w.buffer) >= writeSize {
			err = w.flush()
		}
		if err != nil {
			return batch[i+1:], err
		}
	}
	return nil, w.flush()
}

func (w *writer) addMessage(it *item) error {
	m, channel := it.message, it.channel.id
	body, env, err := w.encode(m)
	if err != nil {
		it.channel.withdraw(it, err)
		return nil
	}
	if k := it.consumer; k != nil {
		d := &w.deliver
		d.ConsumerTag, d.DeliveryTag, d.Redelivered, d.Exchange, d.Key = k.tag, it.tag, it.redelivered(), env.Exchange, env.Key
		w.buffer = d.Append(w.buffer, channel)
		if k.noAck && it.lease != nil {
			w.autoAcked = append(w.autoAcked, it.lease)
		}
	}
	properties := unchangedProperties(m, env, it.quorum)
	if properties == nil {
		w.scratch = propertiesOf(m, env, it.quorum).Append(w.scratch[:0])
		properties = w.scratch
	}
	w.buffer = wire.AppendHeader(w.buffer, channel, uint64(len(body)), properties)
	for len(body) > 0 {
		n := min(len(body), w.frameMax-wire.FrameOverhead)
		w.buffer, body = wire.AppendFrame(w.buffer, wire.FrameBody, channel, body[:n]), body[n:]
		if len(w.buffer) >= writeSize {
			if err := w.flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

// flush writes the buffer. It settles auto-ack deliveries first, so that
// a client never sees a message that the broker still counts as in flight.
func (w *writer) flush() error {
	if len(w.autoAcked) > 0 {
		w.engine.Settle(message.Outcome{Verb: message.Ack}, w.autoAcked...)
		clear(w.autoAcked)
		w.autoAcked = w.autoAcked[:0]
	}
	if len(w.buffer) == 0 {
		return nil
	}
	_, err := w.socket.Write(w.buffer)
	w.buffer = w.buffer[:0]
	if w.answerBytes.Load() > answerWindow {
		signal(w.drained) // restarts the reader's time limit, since the client is still reading
	}
	return err
}
