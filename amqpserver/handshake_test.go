package amqpserver

import (
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/amqp/wire"
)

func TestServerSaysThatItIsRabbitMQAndWarren(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		p := r.dial()
		p.write([]byte(wire.Protocol))
		start := p.expect(wire.ConnectionStart)
		require.Equal(t, "RabbitMQ", start.Args["product"])
		require.Regexp(t, `^4\.2\.\d+$`, start.Args["version"])
		require.Contains(t, start.Args["information"], "warren")
	})
}

func TestLogin(t *testing.T) {
	const guest = "\x00guest\x00guest"
	onlyAda := func(user, password string, _ net.Addr) bool { return user == "ada" && password == "secret" }
	for name, tc := range map[string]struct {
		authenticate              func(string, string, net.Addr) bool
		from, mechanism, response string
		refusal                   replyCode
	}{
		"guest":                {nil, "127.0.0.1", "PLAIN", guest, replyCode{}},
		"guest over IPv6":      {nil, "::1", "PLAIN", guest, replyCode{}},
		"AMQPLAIN":             {nil, "127.0.0.1", "AMQPLAIN", "\x05LOGINS\x00\x00\x00\x05guest\x08PASSWORDS\x00\x00\x00\x05guest", replyCode{}},
		"guest from afar":      {nil, "192.0.2.1", "PLAIN", guest, accessRefused},
		"wrong password":       {nil, "127.0.0.1", "PLAIN", "\x00guest\x00gues", accessRefused},
		"own user from afar":   {onlyAda, "192.0.2.1", "PLAIN", "\x00ada\x00secret", replyCode{}},
		"guest beside own":     {onlyAda, "127.0.0.1", "PLAIN", guest, accessRefused},
		"panic":                {func(string, string, net.Addr) bool { panic("no") }, "127.0.0.1", "PLAIN", guest, accessRefused},
		"malformed PLAIN":      {nil, "127.0.0.1", "PLAIN", "guest", syntaxError},
		"malformed AMQPLAIN":   {nil, "127.0.0.1", "AMQPLAIN", guest, syntaxError},
		"unknown mechanism":    {nil, "127.0.0.1", "EXTERNAL", "", commandInvalid},
		"oversize before auth": {nil, "127.0.0.1", "PLAIN", strings.Repeat("x", minFrame), frameError},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(_ *testing.T, r rig) {
				r.Authenticate = tc.authenticate
				p := r.dialFrom(tc.from)
				if p.logIn(tc.mechanism, tc.response); tc.refusal == (replyCode{}) {
					p.expect(wire.ConnectionTune)
				} else {
					p.expectClose(tc.refusal, tc.refusal.name)
				}
			})
		})
	}
}

func TestOtherVirtualHostsAreRefused(t *testing.T) {
	inBubble(t, func(_ *testing.T, r rig) {
		r.VHost = "shop"
		open := func(vhost string) *peer {
			p := r.dial()
			p.tune(wire.Method{FrameMax: maxFrame, ChannelMax: 1})
			p.sendOn(0, wire.Method{ID: wire.ConnectionOpen, VHost: vhost})
			return p
		}
		open("shop").expect(wire.ConnectionOpenOk)
		open("/").expectClose(notAllowed, "vhost / not found")
	})
}

func TestTuningBeyondTheOfferIsRefused(t *testing.T) {
	inBubble(t, func(_ *testing.T, r rig) {
		for text, tuning := range map[string]wire.Method{
			"frame_max = 8191 is lower":    {FrameMax: minFrame - 1, ChannelMax: 1},
			"frame_max = 131073 is higher": {FrameMax: maxFrame + 1, ChannelMax: 1},
			"channel_max = 0 (no limit)":   {FrameMax: maxFrame},
		} {
			p := r.dial()
			p.tune(tuning)
			p.expectClose(notAllowed, text)
		}
	})
}

func TestNothingIsServedBeforeLogin(t *testing.T) {
	inBubble(t, func(_ *testing.T, r rig) {
		for channel, code := range []replyCode{channelError, unexpectedFrame} {
			p := r.dial()
			p.write([]byte(wire.Protocol))
			p.expect(wire.ConnectionStart)
			p.sendOn(uint16(channel), wire.Method{ID: wire.ConnectionOpen, VHost: "/"})
			p.expectClose(code, "during the handshake")
		}
	})
}

func TestAnotherProtocolIsAnsweredWithOurs(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		p := r.dial()
		p.write([]byte("GET / HTTP/1.1\r\n"))
		answer, err := io.ReadAll(p)
		require.NoError(t, err)
		require.Equal(t, wire.Protocol, string(answer))
	})
}

func TestSlowHandshakeIsCutOff(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		start, silent, slow := time.Now(), r.dial(), r.dial()
		slow.write([]byte(wire.Protocol))
		slow.expect(wire.ConnectionStart)
		time.Sleep(handshakeTimeout - time.Second)
		slow.write(wire.AppendFrame(nil, wire.FrameHeartbeat, 0, nil))

		silent.expectEOF()
		slow.expectEOF()
		require.Equal(t, handshakeTimeout, time.Since(start))
	})
}

func TestHeartbeats(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		const heartbeat = 10 * time.Second
		r.fill("q", 1, 1)
		p := r.dial().open(wire.Method{FrameMax: maxFrame, ChannelMax: 1, Heartbeat: 10})
		p.consume("q", false)
		p.receive(wire.BasicDeliver)
		for range 10 {
			start := time.Now()
			f, err := p.frames.Next()
			require.NoError(t, err)
			require.EqualValues(t, wire.FrameHeartbeat, f.Type)
			require.LessOrEqual(t, time.Since(start), heartbeat)
			p.write(wire.AppendFrame(nil, wire.FrameHeartbeat, 0, nil))
		}

		time.Sleep(2*heartbeat - time.Millisecond)
		require.Equal(t, 1, r.stats("q").InFlight)
		time.Sleep(time.Millisecond)
		require.Equal(t, 1, r.stats("q").Ready)
	})
}
