package amqpserver

import (
	"io"
	"log/slog"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/amqp/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var quiet = warren.WithLogger(slog.New(slog.DiscardHandler))

// rig is a server whose broker has a queue named "q".
type rig struct {
	*Server
	t *testing.T
}

func newRig(t *testing.T, broker *warren.Broker) rig {
	r := rig{&Server{Broker: broker}, t}
	t.Cleanup(func() {
		_ = r.Close()
		_ = broker.Close()
	})
	r.declare(warren.Queue{Name: "q"})
	return r
}

// inBubble runs a test on a fake clock.
func inBubble(t *testing.T, test func(*testing.T, rig), opts ...warren.Option) {
	synctest.Test(t, func(t *testing.T) { test(t, newRig(t, warren.New(append(opts, quiet)...))) })
}

func (r rig) declare(defs ...warren.Definition) {
	r.t.Helper()
	require.NoError(r.t, r.Broker.Declare(r.t.Context(), defs...))
}

// fill publishes n bodies of this size to a queue.
func (r rig) fill(queue string, n, size int) {
	r.t.Helper()
	body := make([]byte, size)
	for range n {
		require.NoError(r.t, warren.Publish(r.t.Context(), r.Broker, "", queue, body))
	}
}

func (r rig) stats(queue string) warren.QueueStats {
	synctest.Wait()
	s := r.Broker.Stats().Queues[queue]
	s.Oldest = time.Time{}
	return s
}

// peer is a client that speaks frames. Its pipe has no buffer, so what it has
// not read is still the server's.
type peer struct {
	net.Conn
	t      *testing.T
	frames wire.Reader
}

// remote gives a pipe an address.
type remote struct {
	net.Conn
	from net.Addr
}

func (r remote) RemoteAddr() net.Addr { return r.from }

func (r rig) dialFrom(ip string) *peer {
	client, server := net.Pipe()
	r.t.Cleanup(func() { _ = client.Close() })
	require.NoError(r.t, r.serveConn(remote{server, &net.TCPAddr{IP: net.ParseIP(ip), Port: 1}}))
	return &peer{Conn: client, t: r.t, frames: wire.Reader{Source: client, MaxPayload: maxFrame}}
}

func (r rig) dial() *peer { return r.dialFrom("127.0.0.1") }

// connect returns a peer with channel 1 open, and no heartbeats.
func (r rig) connect() *peer {
	return r.dial().open(wire.Method{FrameMax: maxFrame, ChannelMax: maxChannels})
}

func (p *peer) logIn(mechanism, response string) {
	p.t.Helper()
	p.write([]byte(wire.Protocol))
	p.expect(wire.ConnectionStart)
	capabilities := map[string]any{"consumer_cancel_notify": true, "connection.blocked": true, "authentication_failure_close": true}
	p.sendOn(0, wire.Method{ID: wire.ConnectionStartOk, Mechanism: mechanism, Response: response, Args: map[string]any{"capabilities": capabilities}})
}

func (p *peer) tune(tuning wire.Method) {
	p.t.Helper()
	p.logIn("PLAIN", "\x00guest\x00guest")
	p.expect(wire.ConnectionTune)
	tuning.ID = wire.ConnectionTuneOk
	p.sendOn(0, tuning)
}

func (p *peer) open(tuning wire.Method) *peer {
	p.t.Helper()
	p.tune(tuning)
	p.frames.MaxPayload = int(tuning.FrameMax) - wire.FrameOverhead
	p.sendOn(0, wire.Method{ID: wire.ConnectionOpen, VHost: "/"})
	p.expect(wire.ConnectionOpenOk)
	p.call(wire.Method{ID: wire.ChannelOpen}, wire.ChannelOpenOk)
	return p
}

func (p *peer) write(b []byte) {
	p.t.Helper()
	_, err := p.Write(b)
	require.NoError(p.t, err)
}

func (p *peer) sendOn(channel uint16, m wire.Method) { p.write(m.Append(nil, channel)) }
func (p *peer) send(m wire.Method)                   { p.sendOn(1, m) }

func (p *peer) call(m wire.Method, reply wire.ID) wire.Method {
	p.t.Helper()
	p.send(m)
	return p.expect(reply)
}

func (p *peer) consume(queue string, noAck bool) {
	p.t.Helper()
	p.call(wire.Method{ID: wire.BasicConsume, Queue: queue, NoAck: noAck}, wire.BasicConsumeOk)
}

// publishing returns the frames of a message, on channel 1.
func publishing(m wire.Method, properties wire.Properties, body []byte) []byte {
	m.ID = wire.BasicPublish
	b := wire.AppendHeader(m.Append(nil, 1), 1, uint64(len(body)), properties.Append(nil))
	for len(body) > 0 {
		n := min(len(body), minFrame-wire.FrameOverhead)
		b, body = wire.AppendFrame(b, wire.FrameBody, 1, body[:n]), body[n:]
	}
	return b
}

func (p *peer) publish(queue string, properties wire.Properties, body string) {
	p.write(publishing(wire.Method{Key: queue}, properties, []byte(body)))
}

func (p *peer) frame() wire.Frame {
	p.t.Helper()
	for {
		f, err := p.frames.Next()
		require.NoError(p.t, err)
		if f.Type != wire.FrameHeartbeat {
			return f
		}
	}
}

func (p *peer) expect(id wire.ID) (m wire.Method) {
	p.t.Helper()
	require.NoError(p.t, m.Parse(p.frame().Payload))
	require.Equal(p.t, id, m.ID, m.Text)
	return m
}

type received struct {
	wire.Method
	properties wire.Properties
	body       string
}

func (p *peer) receive(id wire.ID) received {
	p.t.Helper()
	m := received{Method: p.expect(id)}
	size, properties, err := wire.ParseHeader(p.frame().Payload)
	require.NoError(p.t, err)
	require.NoError(p.t, m.properties.Parse(properties))
	var body []byte
	for uint64(len(body)) < size {
		body = append(body, p.frame().Payload...)
	}
	m.body = string(body)
	return m
}

// expectClose answers connection.close, and sees the socket close.
func (p *peer) expectClose(code replyCode, text string) {
	p.t.Helper()
	m := p.expect(wire.ConnectionClose)
	require.Equal(p.t, code.number, m.Code, m.Text)
	require.Contains(p.t, m.Text, text)
	p.sendOn(0, wire.Method{ID: wire.ConnectionCloseOk})
	p.expectEOF()
}

func (p *peer) expectEOF() {
	p.t.Helper()
	_, err := p.frames.Next()
	require.ErrorIs(p.t, err, io.EOF)
}

// flood writes b again and again in the background, and returns how many times
// the server has taken it once it takes no more.
func (p *peer) flood(b []byte, most int) int {
	written := make(chan struct{}, most)
	go func() {
		for range most {
			if _, err := p.Write(b); err != nil {
				return
			}
			written <- struct{}{}
		}
	}()
	synctest.Wait()
	return len(written)
}
