package amqpserver

import (
	"context"
	"errors"
	"os"
	"time"
)

// input is what the reader knows about its waits: for the socket, or for room to go on.
type input struct {
	handshakeDeadline time.Time // zero once the connection is open
	closingSince      time.Time // zero until it is closing
	batching          bool      // it is handling the frames of one read, with the output corked
	publishCtx        waitContext
}

var (
	errSilent      = errors.New("the client was silent for too long: it missed its heartbeats, or did not finish the handshake")
	errInterrupted = errors.New("interrupted")
)

// Read is the source of c.frames, which calls it once it has no frame left. The
// frames of one read are a batch, so this is where a batch ends.
func (c *conn) Read(p []byte) (int, error) {
	c.finishBatch()
	closing, deadline, timeout := !c.closingSince.IsZero(), c.handshakeDeadline, errSilent
	if deadline.IsZero() && c.heartbeat > 0 {
		deadline = time.Now().Add(2 * c.heartbeat)
	}
	for {
		if closing {
			deadline = c.closeDeadline()
		}
		// wakeReader moves the deadline after its reason is set, so look for reasons after this.
		_ = c.socket.SetReadDeadline(deadline)
		if closing && !deadline.Equal(c.closeDeadline()) {
			continue
		}
		switch why := context.Cause(c.ctx); {
		case why == nil || closing:
		case why != errWriteFailed || c.shuttingDown.Load():
			return 0, why
		case timeout != errWriteFailed:
			// What the client sent before it left still counts, but more is not waited for.
			deadline, timeout = time.Now().Add(closeTimeout), errWriteFailed
			continue
		}
		if c.ackTimerFired.Swap(false) || c.asked.Load() { // a test asks after it has moved the clock
			c.enforceAckTimeouts()
		}
		c.answerCatchUp()
		n, err := c.socket.Read(p)
		switch {
		case n > 0:
			c.readSinceAsked += n
			c.beginBatch()
			return n, nil
		case !errors.Is(err, os.ErrDeadlineExceeded):
			return 0, err
		case !deadline.IsZero() && !time.Now().Before(deadline):
			return 0, timeout
		}
	}
}

// wakeReader interrupts a read from the socket.
func (c *conn) wakeReader() { _ = c.socket.SetReadDeadline(time.Unix(1, 0)) }

// beginBatch holds output back, so that all the answers to one read go out in
// one write.
func (c *conn) beginBatch() {
	c.batching = true
	c.mu.Lock()
	defer c.mu.Unlock()
	c.corked = true
}

// finishBatch settles the batch's acks, sends its confirms and uncorks the output.
// Call it before anything that may block.
func (c *conn) finishBatch() {
	c.settleAcked()
	c.flushConfirms()
	c.answerCommits()
	if c.batching {
		c.batching = false
		c.mu.Lock()
		defer c.mu.Unlock()
		c.corked = false
		c.wakeWriter()
	}
}

// pause stops reading until the until channel is ready. A nil limit never expires.
func (c *conn) pause(until <-chan struct{}, limit <-chan time.Time) error {
	c.finishBatch()
	c.setPaused(true, until)
	defer c.setPaused(false, nil)
	select {
	case <-until:
		return nil
	case <-limit:
		return errSilent
	case <-c.ctx.Done():
		return errInterrupted
	}
}

// awaitRoom holds up a client that asks for more than it reads.
func (c *conn) awaitRoom() error {
	for c.answerBytes.Load() > answerWindow {
		var limit <-chan time.Time
		if c.heartbeat > 0 {
			limit = time.After(2 * c.heartbeat)
		}
		if err := c.pause(c.drained, limit); err != nil {
			return errors.Join(err, context.Cause(c.ctx))
		}
	}
	return nil
}
