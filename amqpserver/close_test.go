package amqpserver

import (
	"errors"
	"net"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/amqp/wire"
)

func (p *peer) closeButStay() {
	p.t.Helper()
	p.sendOn(0, wire.Method{ID: wire.ConnectionClose})
	p.expect(wire.ConnectionCloseOk)
}

func TestClientThatNeverHangsUpIsCutOff(t *testing.T) {
	for heartbeat, want := range map[uint16]time.Duration{0: lingerTimeout, 5: 5 * time.Second, 60: lingerTimeout} {
		inBubble(t, func(t *testing.T, r rig) {
			p, start := r.dial().open(wire.Method{FrameMax: maxFrame, ChannelMax: 1, Heartbeat: heartbeat}), time.Now()
			p.closeButStay()
			time.Sleep(time.Second)
			p.publish("q", wire.Properties{}, "too late, and it wins no time")

			p.expectEOF()

			require.Equal(t, want, time.Since(start))
			require.Zero(t, r.stats("q").Enqueued)
		})
	}
}

func TestClientThatNeverAnswersAnErrorIsCutOff(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		p, start := r.connect(), time.Now()
		p.call(wire.Method{ID: wire.ChannelOpen}, wire.ConnectionClose)
		p.expectEOF()
		require.Equal(t, lingerTimeout, time.Since(start))
	})
}

func TestCloseGivesAClosingClientOnlyTheRestOfItsSecond(t *testing.T) {
	for since, want := range map[time.Duration]time.Duration{closeTimeout / 4: 3 * closeTimeout / 4, 2 * closeTimeout: 0} {
		inBubble(t, func(t *testing.T, r rig) {
			r.connect().closeButStay()
			time.Sleep(since)
			start := time.Now()

			require.NoError(t, r.Close())

			require.Equal(t, want, time.Since(start))
		})
	}
}

func TestClosedConnectionThatStaysOpenHoldsNoBuffers(t *testing.T) {
	heap := func() int {
		synctest.Wait()
		runtime.GC()
		runtime.GC() // which empties the pools
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	inBubble(t, func(t *testing.T, r rig) {
		const clients, mostEach = 20, 32 << 10
		before := heap()
		for range clients {
			p := r.connect()
			p.write(publishing(wire.Method{Key: "nowhere", Mandatory: true}, wire.Properties{}, make([]byte, 1<<20)))
			p.receive(wire.BasicReturn)
			p.closeButStay()
		}

		require.Less(t, heap()-before, clients*mostEach)
		require.Len(t, r.connections(), clients)
	})
}

// oneWay is a socket whose writes can fail while its reads go on, as a Unix
// socket's do once the client has shut down its reading side.
type oneWay struct {
	remote
	broken atomic.Bool
}

func (s *oneWay) Write(p []byte) (int, error) {
	if s.broken.Load() {
		return 0, errors.New("broken pipe")
	}
	return s.remote.Write(p)
}

func TestClientThatCannotBeWrittenToIsCutOff(t *testing.T) {
	inBubble(t, func(t *testing.T, r rig) {
		client, server := net.Pipe()
		defer client.Close()
		socket := &oneWay{remote: remote{server, &net.TCPAddr{IP: net.IPv6loopback}}}
		require.NoError(t, r.serveConn(socket))
		p := &peer{Conn: client, t: t, frames: wire.Reader{Source: client, MaxPayload: maxFrame}}
		p.open(wire.Method{FrameMax: maxFrame, ChannelMax: 1}).consume("q", false)
		socket.broken.Store(true)

		r.fill("q", 1, 1)
		time.Sleep(2 * closeTimeout)

		require.Equal(t, 1, r.stats("q").Ready)
		require.Empty(t, r.connections())
	})
}
