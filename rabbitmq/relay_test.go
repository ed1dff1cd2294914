package rabbitmq_test

import (
	"crypto/tls"
	"io"
	"log/slog"
	"net"
	"net/url"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/test/bustest"
)

// relay stands between a bus and its node, so that a test can cut or stall the
// network without touching a node that other tests share.
type relay struct {
	url     string // the node's, with the relay's address
	stalled sync.RWMutex

	mu    sync.Mutex
	conns []net.Conn
	down  bool
}

// newRelay ends TLS if it is given a config.
func newRelay(t *testing.T, node string, config *tls.Config) *relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	u, err := url.Parse(node)
	require.NoError(t, err)
	upstream := u.Host
	if u.Host = listener.Addr().String(); config != nil {
		listener, u.Scheme = tls.NewListener(listener, config), "amqps"
	}
	r := &relay{url: u.String()}
	var wg sync.WaitGroup
	wg.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", upstream)
			if !assert.NoError(t, err) {
				return
			}
			r.add(client, server)
			wg.Go(func() { r.copy(server, client) })
			wg.Go(func() { r.copy(client, server) })
		}
	})
	t.Cleanup(func() {
		_ = listener.Close()
		r.setDown(true)
		wg.Wait()
	})
	return r
}

func (r *relay) add(client, server net.Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.conns = append(r.conns, client, server); r.down {
		_ = client.Close()
	}
}

func (r *relay) copy(to, from net.Conn) {
	defer to.Close()
	_, _ = io.Copy(gate{to, &r.stalled}, from)
}

type gate struct {
	to   io.Writer
	shut *sync.RWMutex
}

func (g gate) Write(p []byte) (int, error) {
	g.shut.RLock()
	defer g.shut.RUnlock()
	return g.to.Write(p)
}

// setDown cuts every connection, and says whether new ones are cut too.
func (r *relay) setDown(down bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, conn := range r.conns {
		_ = conn.Close()
	}
	r.conns, r.down = nil, down
}

func (r *relay) cut() { r.setDown(false) }

func (r *relay) stall() (resume func()) {
	r.stalled.Lock()
	return sync.OnceFunc(r.stalled.Unlock)
}

// newRelayedRig returns a rig whose bus goes through a relay, and another bus that does not.
func newRelayedRig(t *testing.T) (_ *bustest.Rig, _ *relay, direct warren.Bus) {
	t.Parallel()
	node := nodeURL(t)
	network := newRelay(t, node, nil)
	r := bustest.NewRig(t, opener(node))
	direct, r.Bus = r.Bus, opener(network.url)(t, warren.WithLogger(slog.New(slog.DiscardHandler)))
	relayed := r.Bus
	t.Cleanup(func() { assert.NoError(t, relayed.Close()) })
	return r, network, direct
}
