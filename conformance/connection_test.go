package conformance

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/test/rawclient"
)

var (
	closeConnection   = onConnection(wire.Method{ID: wire.ConnectionClose, Code: 200})
	closeConnectionOk = onConnection(wire.Method{ID: wire.ConnectionCloseOk})
	connectionError   = onChannel(wire.Method{ID: wire.BasicQos, PrefetchSize: 1})
)

func TestClientThatClosesIsLeftToHangUp(t *testing.T) {
	t.Parallel()
	c := connect(t)
	q, r := c.queue(nil), connectRaw(t)
	c.send(q, "held")
	r.call(wire.Method{ID: wire.BasicGet, Queue: q}, wire.BasicGetOk)

	r.Send(closeConnection)
	r.expect(wire.ConnectionCloseOk)
	r.Send(publishTo(q))

	r.requireStaysOpen(quietPeriod)
	require.Equal(t, []string{"held"}, c.drain(q))
}

func TestBusyClientHasTimeToLearnOfAConnectionError(t *testing.T) {
	t.Parallel()
	r := connectRaw(t)

	r.Send(connectionError)
	r.expect(wire.ConnectionClose)

	r.requireStaysOpen(1500 * time.Millisecond)
	r.Send(closeConnectionOk)
	r.expectHangUp()
}

func TestBothSidesMayCloseAConnectionAtOnce(t *testing.T) {
	t.Parallel()
	r := connectRaw(t)
	r.Send(connectionError)
	r.expect(wire.ConnectionClose)

	r.Send(closeConnection)

	r.expect(wire.ConnectionCloseOk)
	r.requireStaysOpen(quietPeriod)
	r.Send(closeConnectionOk)
	r.expectHangUp()
}

func TestPasswordUserMayUpdateItsSecretToAnything(t *testing.T) {
	t.Parallel()
	c := connect(t)
	require.NoError(t, c.conn.UpdateSecret("not the password", "rotation"))
	c.roundTrip()
}

func TestRefusedLoginIsExplainedOnlyToAClientThatAsks(t *testing.T) {
	t.Parallel()
	logIn := func(capabilities map[string]any) rawConnection {
		r := startRaw(t)
		r.uri.Password += "-wrong"
		r.Send(onConnection(rawclient.Login(r.uri, capabilities)))
		return r
	}
	asking := logIn(map[string]any{"authentication_failure_close": true})
	require.EqualValues(t, accessRefused.code, asking.expect(wire.ConnectionClose).Code)
	logIn(map[string]any{}).expectHangUp()
}

func TestSmallestFrameSizeIs8192(t *testing.T) {
	t.Parallel()
	open := func(frameMax uint32) rawConnection {
		r := startRaw(t)
		r.Send(onConnection(rawclient.Login(r.uri, nil)))
		r.expect(wire.ConnectionTune)
		r.Send(
			onConnection(wire.Method{ID: wire.ConnectionTuneOk, ChannelMax: 1, FrameMax: frameMax}),
			onConnection(wire.Method{ID: wire.ConnectionOpen, VHost: r.uri.Vhost}),
		)
		return r
	}
	open(8192).expect(wire.ConnectionOpenOk)
	refusal, _ := open(8191).Next(hangLimit) // RabbitMQ hangs up, and warren says why first
	require.NotEqual(t, wire.ConnectionOpenOk, refusal.ID)
}

func TestContentHeaderOfAnotherClassIsAnUnexpectedFrame(t *testing.T) {
	t.Parallel()
	r := connectRaw(t)
	const queueClassHeader = "\x00\x32\x00\x00" + "\x00\x00\x00\x00\x00\x00\x00\x00" + "\x00\x00"
	publish := (&wire.Method{ID: wire.BasicPublish}).Append(nil, 1)

	_, err := r.Conn.Write(wire.AppendFrame(publish, wire.FrameHeader, 1, []byte(queueClassHeader)))

	require.NoError(t, err)
	f := r.expect(wire.ConnectionClose)
	require.EqualValues(t, 505, f.Code)
	require.Equal(t, "UNEXPECTED_FRAME - expected content header for class 60, got one for class 50 instead", f.Text)
}
