package rabbitmq_test

import (
	"crypto/tls"
	"encoding/binary"
	"io"
	"log/slog"
	"net"
	"net/url"
	"strings"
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
	edit  *strings.Replacer // for the node's first frame
}

// newRelay ends TLS if it is given a config.
func newRelay(t *testing.T, node string, config *tls.Config) *relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	u, err := url.Parse(node)
	require.NoError(t, err)
	upstream := u.Host
	u.Host = listener.Addr().String()
	if config != nil {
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
			wg.Go(func() {
				r.greet(client, server)
				r.copy(client, server)
			})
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
	r.conns = append(r.conns, client, server)
	if r.down {
		_ = client.Close()
	}
}

// misreport changes a part of the node's properties to a text of the same length.
func (r *relay) misreport(from, to string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.edit = strings.NewReplacer(from, to)
}

// greet passes on connection.start, if it has to be changed.
func (r *relay) greet(client, server net.Conn) {
	r.mu.Lock()
	edit := r.edit
	r.mu.Unlock()
	header := make([]byte, 7)
	if edit == nil {
		return
	}
	if _, err := io.ReadFull(server, header); err != nil {
		return
	}
	payload := make([]byte, binary.BigEndian.Uint32(header[3:]))
	if _, err := io.ReadFull(server, payload); err == nil {
		_, _ = client.Write(append(header, edit.Replace(string(payload))...))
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
