package conformance

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/amqpserver"
	"github.com/warren/warren/dashboard"
	"github.com/warren/warren/management"
)

// The management cases run against the node that AMQP_URL and MANAGEMENT_URL name, or
// else against a warren of their own. Each has its own virtual host and users.

// A manager calls the HTTP API as one user. In its paths, bodies and expectations,
// VHOST stands for its virtual host and USER for that user.
type manager struct {
	t              *testing.T
	api, amqp      string // URLs
	user, password string
	vhost          string
	real           bool // it is not warren, so its counts may lag
}

// manage returns an administrator with a new virtual host.
func manage(t *testing.T) manager {
	t.Parallel()
	m := manager{t: t, api: os.Getenv("MANAGEMENT_URL"), amqp: os.Getenv("AMQP_URL"), vhost: unique("vhost"), real: true}
	switch {
	case m.amqp == "":
		m.amqp, m.api = serveWithManagement(t)
		m.real = false
	case m.api == "":
		t.Skip("set MANAGEMENT_URL too, such as http://127.0.0.1:15672")
	}
	uri, err := amqp.ParseURI(m.amqp)
	require.NoError(t, err)
	m.user, m.password = uri.Username, uri.Password
	m.is(201, "PUT vhosts/VHOST", "")
	t.Cleanup(func() { m.call("DELETE vhosts/VHOST", "") })
	return m
}

func serveWithManagement(t *testing.T) (amqpURL, apiURL string) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := &amqpserver.Server{Broker: warren.New(warren.WithLogger(slog.New(slog.DiscardHandler)))}
	go func() { _ = server.Serve(l) }()
	web := httptest.NewServer(management.Handler(server, dashboard.Options{}))
	t.Cleanup(func() {
		web.Close()
		assert.NoError(t, cmp.Or(server.Close(), server.Broker.Close()))
	})
	return "amqp://guest:guest@" + l.Addr().String() + "/", web.URL
}

// newUser returns a user with tags, and with permissions if their three patterns are given.
func (m manager) newUser(tags string, patterns ...string) manager {
	m.t.Helper()
	u := m
	u.user, u.password = unique("user"), "secret"
	m.is(201, "PUT users/"+u.user, fmt.Sprintf(`{"password": "secret", "tags": %q}`, tags))
	m.t.Cleanup(func() { m.call("DELETE users/"+u.user, "") })
	if patterns != nil {
		m.is(201, "PUT permissions/VHOST/"+u.user, fmt.Sprintf(`{"configure": %q, "write": %q, "read": %q}`, patterns[0], patterns[1], patterns[2]))
	}
	return u
}

func (m manager) expand(text string) string {
	return strings.NewReplacer("VHOST", m.vhost, "USER", m.user).Replace(text)
}

type answer struct {
	status int
	header http.Header
	body   any
}

// apiClient has a transport of its own, since any httptest.Server that closes cuts the default one's connections.
var apiClient = &http.Client{Timeout: hangLimit, Transport: &http.Transport{DisableKeepAlives: true}}

// call takes a method and a path after /api/, such as "GET overview", and pairs of headers.
func (m manager) call(request, body string, headers ...string) answer {
	m.t.Helper()
	method, path, _ := strings.Cut(m.expand(request), " ")
	r, err := http.NewRequest(method, m.api+"/api/"+path, strings.NewReader(m.expand(body)))
	require.NoError(m.t, err)
	r.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	if m.user != "" {
		r.SetBasicAuth(m.user, m.password)
	}
	response, err := apiClient.Do(r)
	require.NoError(m.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(m.t, err)
	a := answer{status: response.StatusCode, header: response.Header}
	if len(text) > 0 {
		require.NoError(m.t, json.Unmarshal(text, &a.body), "%s: %d %s", request, a.status, text)
	}
	return a
}

// is checks the status of a call, and that its answer has all that is in want, if given.
func (m manager) is(status int, request, body string, want ...string) answer {
	m.t.Helper()
	a := m.call(request, body)
	if assert.Equal(m.t, status, a.status, "%s %s: %v", request, body, a.body) && want != nil {
		expected := m.parse(want[0])
		assert.Equal(m.t, expected, cutTo(expected, a.body), "%s %s", request, body)
	}
	return a
}

// refuses checks an error's status and both of its texts.
func (m manager) refuses(status int, request, body, kind, reason string) {
	m.t.Helper()
	m.is(status, request, body, fmt.Sprintf(`{"error": %q, "reason": %q}`, kind, reason))
}

func (m manager) lacks(requests ...string) {
	m.t.Helper()
	for _, request := range requests {
		m.refuses(404, request, "", "Object Not Found", "Not Found")
	}
}

// shows is a GET of what RabbitMQ collects every few seconds. Warren must have it at once.
func (m manager) shows(path, want string) any {
	m.t.Helper()
	expected := m.parse(want)
	for giveUp := time.Now().Add(2 * patience); m.real && time.Now().Before(giveUp); time.Sleep(quietPeriod) {
		if got := m.call("GET "+path, "").body; assert.ObjectsAreEqual(expected, cutTo(expected, got)) {
			return got
		}
	}
	got := m.is(200, "GET "+path, "", want).body
	if m.t.Failed() {
		m.t.FailNow()
	}
	return got
}

func (m manager) parse(text string) (value any) {
	m.t.Helper()
	require.NoError(m.t, json.Unmarshal([]byte(m.expand(text)), &value))
	return value
}

// cutTo drops the fields of got that want does not have. Lists keep their length, and
// an empty object in want stands for an empty one.
func cutTo(want, got any) any {
	switch w := want.(type) {
	case map[string]any:
		fields, isObject := got.(map[string]any)
		if !isObject || len(w) == 0 {
			return got
		}
		cut := map[string]any{}
		for name := range w {
			if value, has := fields[name]; has {
				cut[name] = cutTo(w[name], value)
			}
		}
		return cut
	case []any:
		items, _ := got.([]any)
		for i := range min(len(w), len(items)) {
			items = append(append(items[:i:i], cutTo(w[i], items[i])), items[i+1:]...)
			got = items
		}
	}
	return got
}

// dig returns a value inside an answer, by names and indexes.
func dig(value any, path ...any) any {
	for _, step := range path {
		if name, isName := step.(string); isName {
			value = value.(map[string]any)[name]
		} else {
			value = value.([]any)[step.(int)]
		}
	}
	return value
}

// pathTo escapes the name of an item in an answer.
func pathTo(item any) string { return url.PathEscape(dig(item, "name").(string)) }

// dial connects to the virtual host as the user.
func (m manager) dial() (*amqp.Connection, error) {
	conn, err := amqp.DialConfig(m.amqp, amqp.Config{
		Vhost: m.vhost, SASL: []amqp.Authentication{&amqp.PlainAuth{Username: m.user, Password: m.password}},
		Properties: amqp.Table{"connection_name": "tester"},
	})
	if err == nil {
		m.t.Cleanup(func() { _ = conn.Close() })
	}
	return conn, err
}

func (m manager) connect() (*amqp.Connection, *amqp.Channel) {
	m.t.Helper()
	conn, err := m.dial()
	require.NoError(m.t, err)
	ch, err := conn.Channel()
	require.NoError(m.t, err)
	return conn, ch
}

// closedWith returns a check that a connection is, or soon will be, forced to close.
func (m manager) closedWith(conn *amqp.Connection, reason string) func() {
	closed := conn.NotifyClose(make(chan *amqp.Error, 1))
	return func() {
		m.t.Helper()
		assert.Equal(m.t, "CONNECTION_FORCED - "+m.expand(reason), receive(m.t, closed, "connection.close").Reason)
	}
}
