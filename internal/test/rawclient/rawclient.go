// Package rawclient is an AMQP client for tests that speaks frames, since a
// library would hide some and refuse to send others.
package rawclient

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/amqp/wire"
)

const (
	frameMax         = 128 << 10
	handshakeTimeout = time.Minute
)

// Frame is a method on a channel, with its message if it has one.
type Frame struct {
	Channel uint16
	wire.Method
	Properties wire.Properties
	Body       string
	// Header is the properties as they were received. If set, it is sent in their place.
	Header []byte
}

func (f Frame) hasContent() bool {
	return slices.Contains([]wire.ID{wire.BasicPublish, wire.BasicReturn, wire.BasicDeliver, wire.BasicGetOk}, f.ID)
}

// Client reads in the background, and answers only channel.close by itself.
type Client struct {
	Conn     net.Conn
	Incoming chan Frame // closed when the connection ends
}

// Start sends the protocol header, and leaves the handshake to the caller.
func Start(conn net.Conn) (*Client, error) {
	c := &Client{conn, make(chan Frame, 4096)}
	go c.read()
	_, err := conn.Write([]byte(wire.Protocol))
	return c, err
}

// Login is the connection.start-ok for uri's user.
func Login(uri amqp.URI, capabilities map[string]any) wire.Method {
	return wire.Method{
		ID: wire.ConnectionStartOk, Mechanism: "PLAIN", Response: "\x00" + uri.Username + "\x00" + uri.Password, Locale: "en_US",
		Args: map[string]any{"capabilities": capabilities},
	}
}

// Connect returns an open connection with no heartbeats.
func Connect(conn net.Conn, uri amqp.URI) (*Client, error) {
	c, err := Start(conn)
	if err != nil {
		return c, err
	}
	for _, answers := range [][]wire.Method{
		{Login(uri, map[string]any{"consumer_cancel_notify": true})},
		{{ID: wire.ConnectionTuneOk, ChannelMax: 2047, FrameMax: frameMax}, {ID: wire.ConnectionOpen, VHost: uri.Vhost}},
		nil,
	} {
		if f, ok := c.Next(handshakeTimeout); !ok || f.ID == wire.ConnectionClose {
			return c, fmt.Errorf("the handshake failed: %v", f)
		}
		for _, m := range answers {
			c.Send(Frame{Method: m})
		}
	}
	return c, nil
}

// Close closes the socket, and waits for the background reader.
func (c *Client) Close() {
	_ = c.Conn.Close()
	for range c.Incoming {
		continue
	}
}

func (c *Client) read() {
	defer close(c.Incoming)
	frames := wire.Reader{Source: c.Conn, MaxPayload: frameMax}
	var f Frame
	var size uint64
	for {
		raw, err := frames.Next()
		if err != nil {
			return
		}
		switch raw.Type {
		case wire.FrameMethod:
			f, size = Frame{Channel: raw.Channel}, 0
			err = f.Parse(raw.Payload)
			if f.hasContent() {
				size = 1 // until its header says
			}
		case wire.FrameHeader:
			size, f.Header, err = wire.ParseHeader(slices.Clone(raw.Payload))
			err = cmp.Or(err, f.Properties.Parse(f.Header))
		case wire.FrameBody:
			f.Body += string(raw.Payload)
		default:
			continue
		}
		if err != nil {
			return
		}
		if f.ID == wire.ChannelClose { // RabbitMQ requeues some messages only on this answer
			c.Send(Frame{Channel: f.Channel, Method: wire.Method{ID: wire.ChannelCloseOk}})
		}
		if uint64(len(f.Body)) == size {
			c.Incoming <- f
		}
	}
}

// Send writes frames all at once. A failure shows as an answer that never comes.
func (c *Client) Send(frames ...Frame) {
	var b []byte
	for _, f := range frames {
		b = f.Append(b, f.Channel)
		if !f.hasContent() {
			continue
		}
		if f.Header == nil {
			f.Header = f.Properties.Append(nil)
		}
		b = wire.AppendHeader(b, f.Channel, uint64(len(f.Body)), f.Header)
		if f.Body != "" {
			b = wire.AppendFrame(b, wire.FrameBody, f.Channel, []byte(f.Body))
		}
	}
	_, _ = c.Conn.Write(b)
}

// Next reports false if the connection ends or no frame comes in time.
func (c *Client) Next(wait time.Duration) (Frame, bool) {
	select {
	case f, ok := <-c.Incoming:
		return f, ok
	case <-time.After(wait):
		return Frame{}, false
	}
}

// Take returns n frames, or as many as come in time.
func (c *Client) Take(n int, wait time.Duration) (frames []Frame) {
	for len(frames) < n {
		f, ok := c.Next(wait)
		if !ok {
			break
		}
		frames = append(frames, f)
	}
	return frames
}
