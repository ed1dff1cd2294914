package conformance

import (
	"net"
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/test/rawclient"
)

type frame = rawclient.Frame

// A rawConnection speaks frames, for what a client library hides or will not send.
type rawConnection struct {
	*rawclient.Client
	t   *testing.T
	uri amqp.URI
}

func dialSocket(t *testing.T) (net.Conn, amqp.URI) {
	t.Helper()
	uri, err := amqp.ParseURI(brokerURL)
	require.NoError(t, err)
	socket, err := net.Dial("tcp", net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port)))
	require.NoError(t, err)
	return socket, uri
}

// startRaw stops after connection.start.
func startRaw(t *testing.T) rawConnection {
	t.Helper()
	socket, uri := dialSocket(t)
	c, err := rawclient.Start(socket)
	t.Cleanup(c.Close)
	require.NoError(t, err)
	r := rawConnection{c, t, uri}
	r.expect(wire.ConnectionStart)
	return r
}

// connectRaw opens a connection and its channel 1.
func connectRaw(t *testing.T) rawConnection {
	t.Helper()
	socket, uri := dialSocket(t)
	c, err := rawclient.Connect(socket, uri)
	t.Cleanup(c.Close)
	require.NoError(t, err)
	r := rawConnection{c, t, uri}
	r.call(wire.Method{ID: wire.ChannelOpen}, wire.ChannelOpenOk)
	return r
}

// onConnection and onChannel put a method on channel 0 and channel 1.
func onConnection(m wire.Method) frame { return frame{Method: m} }
func onChannel(m wire.Method) frame    { return frame{Channel: 1, Method: m} }

func publishTo(queue string) frame { return onChannel(wire.Method{ID: wire.BasicPublish, Key: queue}) }

func (r rawConnection) call(m wire.Method, answer wire.ID) frame {
	r.t.Helper()
	r.Send(onChannel(m))
	return r.expect(answer)
}

func (r rawConnection) next() frame {
	r.t.Helper()
	return receive(r.t, r.Incoming, "a frame")
}

func (r rawConnection) expect(id wire.ID) frame {
	r.t.Helper()
	f := r.next()
	require.Equal(r.t, id, f.ID, "%v", f)
	return f
}

// expectHangUp requires the broker to close the socket with no further frame.
func (r rawConnection) expectHangUp() {
	r.t.Helper()
	select {
	case f, ok := <-r.Incoming:
		require.False(r.t, ok, "%v", f)
	case <-time.After(hangLimit):
		r.t.Fatal("the socket is still open")
	}
}

// requireStaysOpen writes heartbeats for a while, which the broker must take in silence.
func (r rawConnection) requireStaysOpen(d time.Duration) {
	r.t.Helper()
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(pollInterval) {
		_, err := r.Conn.Write(wire.AppendFrame(nil, wire.FrameHeartbeat, 0, nil))
		require.NoError(r.t, err)
	}
	select {
	case f, ok := <-r.Incoming:
		require.True(r.t, ok, "the broker closed the socket")
		r.t.Fatalf("unexpected frame %v", f)
	default:
	}
}
