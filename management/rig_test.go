package management_test

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/amqpserver"
	"github.com/warren/warren/dashboard"
	"github.com/warren/warren/internal/node"
	"github.com/warren/warren/management"
)

// What RabbitMQ does too is tested in conformance/. Here is what only warren does.

// rig calls a handler directly, as guest on loopback unless an edit says otherwise.
type rig struct {
	*amqpserver.Server
	t       *testing.T
	handler http.Handler
	log     *logBuffer
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func newRig(t *testing.T, setUp ...func(*amqpserver.Server)) rig {
	r := rig{t: t, log: new(logBuffer)}
	r.Server = &amqpserver.Server{Broker: warren.New(warren.WithLogger(slog.New(slog.NewTextHandler(r.log, nil))), warren.WithLimits(warren.Limits{MessageBytes: 1 << 10}))}
	for _, f := range setUp {
		f(r.Server)
	}
	r.handler = management.Handler(r.Server, dashboard.Options{Bodies: true, Actions: true})
	t.Cleanup(func() {
		require.NoError(t, r.Close())
		require.NoError(t, r.Broker.Close())
	})
	return r
}

func startedWith(t *testing.T, c node.Config) func(*amqpserver.Server) {
	return func(s *amqpserver.Server) { require.NoError(t, node.Of(s).Start(c)) }
}

type edit = func(*http.Request)

func as(user, password string) edit { return func(r *http.Request) { r.SetBasicAuth(user, password) } }
func from(address string) edit      { return func(r *http.Request) { r.RemoteAddr = address } }
func to(host string) edit           { return func(r *http.Request) { r.Host = host } }
func with(name, value string) edit  { return func(r *http.Request) { r.Header.Set(name, value) } }

// call takes a method and a path, such as "GET /api/overview".
func (r rig) call(request, body string, edits ...edit) *httptest.ResponseRecorder {
	method, path, _ := strings.Cut(request, " ")
	q, w := httptest.NewRequest(method, path, io.NopCloser(strings.NewReader(body))), httptest.NewRecorder()
	q.Host, q.RemoteAddr = "localhost", "127.0.0.1:1"
	q.SetBasicAuth("guest", "guest")
	for _, e := range edits {
		e(q)
	}
	r.handler.ServeHTTP(w, q)
	return w
}

// is checks the status, and returns the body.
func (r rig) is(status int, request, body string, edits ...edit) string {
	r.t.Helper()
	w := r.call(request, body, edits...)
	require.Equal(r.t, status, w.Code, "%s: %s", request, w.Body)
	return w.Body.String()
}

// addUser gives a user the password "s3cret", and one pattern for every access in host.
func (r rig) addUser(name, tags, host, pattern string) edit {
	r.is(201, "PUT /api/users/"+name, fmt.Sprintf(`{"password": "s3cret", "tags": %q}`, tags))
	r.is(201, "PUT /api/permissions/"+host+"/"+name, fmt.Sprintf(`{"configure": %[1]q, "write": %[1]q, "read": %[1]q}`, pattern))
	return as(name, "s3cret")
}

// listen returns the server's address.
func (r rig) listen() string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(r.t, err)
	go func() { _ = r.Serve(l) }()
	return l.Addr().String()
}

func (r rig) channel(url string) *amqp.Channel {
	r.t.Helper()
	conn, err := amqp.Dial(url)
	require.NoError(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	require.NoError(r.t, err)
	return ch
}

func publishing(key, payload string) string {
	return fmt.Sprintf(`{"routing_key": %q, "properties": {}, "payload": %q, "payload_encoding": "string"}`, key, payload)
}
