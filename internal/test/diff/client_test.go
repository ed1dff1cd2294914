package diff

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/amqp/wire"
)

// frame is a method on a channel, with its message if it has one.
type frame struct {
	channel uint16
	wire.Method
	properties wire.Properties
	body       string
}

func (f frame) hasContent() bool {
	return slices.Contains([]wire.ID{wire.BasicPublish, wire.BasicReturn, wire.BasicDeliver, wire.BasicGetOk}, f.ID)
}

// client speaks frames, since a library would hide some and refuse to send others.
type client struct {
	conn     net.Conn
	incoming chan frame // closed when the connection ends
}

func connect(conn net.Conn, uri amqp.URI) (*client, error) {
	c := &client{conn, make(chan frame, 4096)}
	go c.read()
	if _, err := conn.Write([]byte(wire.Protocol)); err != nil {
		return c, err
	}
	capabilities := map[string]any{"capabilities": map[string]any{"consumer_cancel_notify": true}}
	for _, answers := range [][]wire.Method{
		{{ID: wire.ConnectionStartOk, Mechanism: "PLAIN", Response: "\x00" + uri.Username + "\x00" + uri.Password, Locale: "en_US", Args: capabilities}},
		{{ID: wire.ConnectionTuneOk, ChannelMax: 2047, FrameMax: 128 << 10}, {ID: wire.ConnectionOpen, VHost: uri.Vhost}},
		nil,
	} {
		if f, ok := c.next(patience); !ok || f.ID == wire.ConnectionClose {
			return c, fmt.Errorf("the handshake failed: %v", f)
		}
		for _, m := range answers {
			c.send(frame{Method: m})
		}
	}
	return c, nil
}

func (c *client) close() {
	_ = c.conn.Close()
	for range c.incoming {
		continue
	}
}

func (c *client) read() {
	defer close(c.incoming)
	frames := wire.Reader{Source: c.conn, MaxPayload: 128 << 10}
	var f frame
	var size uint64
	for {
		raw, err := frames.Next()
		if err != nil {
			return
		}
		switch raw.Type {
		case wire.FrameMethod:
			f, size = frame{channel: raw.Channel}, 0
			if err = f.Parse(raw.Payload); f.hasContent() {
				size = 1 // until its header says
			}
		case wire.FrameHeader:
			var properties []byte
			size, properties, err = wire.ParseHeader(raw.Payload)
			err = cmp.Or(err, f.properties.Parse(properties))
		case wire.FrameBody:
			f.body += string(raw.Payload)
		default:
			continue
		}
		if err != nil {
			return
		}
		if f.ID == wire.ChannelClose { // RabbitMQ requeues some messages only on this answer
			c.send(frame{channel: f.channel, Method: wire.Method{ID: wire.ChannelCloseOk}})
		}
		if uint64(len(f.body)) == size {
			c.incoming <- f
		}
	}
}

// send leaves a failure to show as an answer that never comes.
func (c *client) send(frames ...frame) {
	var b []byte
	for _, f := range frames {
		if b = f.Append(b, f.channel); f.hasContent() {
			b = wire.AppendHeader(b, f.channel, uint64(len(f.body)), f.properties.Append(nil))
		}
		if f.body != "" {
			b = wire.AppendFrame(b, wire.FrameBody, f.channel, []byte(f.body))
		}
	}
	_, _ = c.conn.Write(b)
}

func (c *client) next(wait time.Duration) (frame, bool) {
	select {
	case f, ok := <-c.incoming:
		return f, ok
	case <-time.After(wait):
		return frame{}, false
	}
}

// take returns n frames, or as many as come in time.
func (c *client) take(n int, wait time.Duration) (frames []frame) {
	for len(frames) < n {
		f, ok := c.next(wait)
		if !ok {
			break
		}
		frames = append(frames, f)
	}
	return frames
}

// transcribe keeps the order of frames only where AMQP does: within a channel's
// deliveries, and within its other frames. A sync's answer has no place in either.
func transcribe(frames []frame) string {
	stream := func(f frame) int {
		switch f.ID {
		case wire.BasicDeliver:
			return 1
		case wire.BasicCancel:
			return 2
		case wire.ChannelFlowOk:
			return 3
		}
		return 0
	}
	frames = slices.Clone(frames)
	slices.SortStableFunc(frames, func(a, b frame) int {
		order := cmp.Or(cmp.Compare(a.channel, b.channel), cmp.Compare(stream(a), stream(b)))
		if order == 0 && a.ID == wire.BasicCancel {
			return cmp.Compare(a.ConsumerTag, b.ConsumerTag)
		}
		return order
	})
	var b strings.Builder
	for _, f := range frames {
		if deaths, _ := f.properties.Headers["x-death"].([]any); len(deaths) > 0 && deaths[0].(map[string]any)["count"] != int64(1) {
			f.properties.Headers = maps.Clone(f.properties.Headers)
			delete(f.properties.Headers, "x-last-death-exchange") // a listed difference
		}
		switch f.ID {
		case wire.BasicNack: // of one publish, so its flags say nothing
			f.Multiple, f.Requeue = false, false
		case wire.QueueDeclareOk: // the probe compares it where it can
			f.Consumers = 0
		}
		fmt.Fprintf(&b, "    < %v\n", f)
	}
	return b.String()
}
