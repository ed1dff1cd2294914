//go:build unix

package main

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"log"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "warren")
	if err != nil {
		log.Fatal(err)
	}
	binary = filepath.Join(dir, "warren")
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", binary, ".").CombinedOutput(); err != nil {
		log.Fatalf("%v\n%s", err, out)
	}
	defer os.RemoveAll(dir)
	m.Run()
}

var asAda = []string{"WARREN_USER=ada", "WARREN_PASSWORD=s3cret"}

// command has only the variables in env, and is killed when the test ends.
func command(t *testing.T, env []string, flags ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, binary, append([]string{"-amqp", "127.0.0.1:0"}, flags...)...)
	cmd.Env = append([]string{}, env...)
	return cmd
}

type process struct {
	*exec.Cmd
	url    string
	stdout *bufio.Reader
	stderr bytes.Buffer
}

func start(t *testing.T, env []string, flags ...string) *process {
	t.Helper()
	p := &process{Cmd: command(t, env, flags...)}
	p.Stderr = &p.stderr
	stdout, err := p.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, p.Start())
	t.Cleanup(func() {
		if _ = p.Wait(); t.Failed() {
			t.Log(p.stderr.String())
		}
	})
	p.stdout = bufio.NewReader(stdout)
	p.url = p.line(t)
	return p
}

func (p *process) line(t *testing.T) string {
	t.Helper()
	line, err := p.stdout.ReadString('\n')
	require.NoError(t, err)
	return strings.TrimSpace(line)
}

// stop expects a clean exit, and returns the log.
func (p *process) stop(t *testing.T) string {
	t.Helper()
	require.NoError(t, p.Process.Signal(syscall.SIGTERM))
	require.NoError(t, p.Wait())
	return p.stderr.String()
}

func channel(t *testing.T, url string) *amqp.Channel {
	t.Helper()
	conn, err := amqp.Dial(url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	require.NoError(t, err)
	require.NoError(t, ch.Confirm(false))
	return ch
}

func declare(t *testing.T, ch *amqp.Channel, queue string) {
	t.Helper()
	_, err := ch.QueueDeclare(queue, true, false, false, false, nil)
	require.NoError(t, err)
}

func publish(t *testing.T, ch *amqp.Channel, exchange, key, body string, mode uint8) {
	t.Helper()
	confirm, err := ch.PublishWithDeferredConfirm(exchange, key, false, false, amqp.Publishing{Body: []byte(body), DeliveryMode: mode})
	require.NoError(t, err)
	require.True(t, confirm.Wait())
}

func drain(t *testing.T, ch *amqp.Channel, queue string) (bodies []string) {
	t.Helper()
	for {
		d, ok, err := ch.Get(queue, true)
		require.NoError(t, err)
		if !ok {
			return bodies
		}
		bodies = append(bodies, string(d.Body))
	}
}

func withUser(t *testing.T, raw, user, password string) string {
	u, err := url.Parse(raw)
	require.NoError(t, err)
	u.User = url.UserPassword(user, password)
	return u.String()
}

func tempFile(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestServesAtThePrintedURLUntilSIGTERM(t *testing.T) {
	t.Parallel()
	p := start(t, nil)
	assert.Regexp(t, `^amqp://127\.0\.0\.1:[1-9]\d*/%2F$`, p.url)
	ch := channel(t, p.url)
	declare(t, ch, "jobs")
	publish(t, ch, "", "jobs", "hello", amqp.Transient)
	assert.Equal(t, []string{"hello"}, drain(t, ch, "jobs"))

	closed := ch.NotifyClose(make(chan *amqp.Error, 1))
	assert.Regexp(t, "^[^\n]*Server startup complete\n$", p.stop(t))
	assert.Equal(t, amqp.ConnectionForced, (<-closed).Code)
}

func TestCredentialsComeFromTheEnvironment(t *testing.T) {
	t.Parallel()
	p := start(t, asAda)
	assert.Regexp(t, `^amqp://ada@127`, p.url)
	declare(t, channel(t, withUser(t, p.url, "ada", "s3cret")), "jobs")
	for _, other := range []struct{ user, password string }{{"guest", "guest"}, {"ada", "s3cre"}} {
		_, err := amqp.Dial(withUser(t, p.url, other.user, other.password))
		assert.ErrorIs(t, err, amqp.ErrCredentials)
	}
	assert.NotContains(t, p.stop(t), "s3cre")
}

func TestOnlyItsVirtualHostIsServed(t *testing.T) {
	t.Parallel()
	p := start(t, nil, "-vhost", "shop/eu west")
	declare(t, channel(t, p.url), "jobs")
	_, err := amqp.Dial(p.url[:strings.LastIndex(p.url, "/")])
	assert.ErrorContains(t, err, "NOT_ALLOWED")
}

func TestConfirmedPersistentMessagesOutliveTheProcess(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		path := filepath.Join(t.TempDir(), "warren.db")
		p := start(t, nil, "-data", path)
		ch := channel(t, p.url)
		declare(t, ch, "jobs")
		publish(t, ch, "", "jobs", "unacknowledged", amqp.Persistent)
		publish(t, ch, "", "jobs", "transient", amqp.Transient)
		publish(t, ch, "", "jobs", "waiting", amqp.Persistent)
		require.NoError(t, ch.Qos(1, 0, false))
		deliveries, err := ch.Consume("jobs", "", false, false, false, false, nil)
		require.NoError(t, err)
		<-deliveries

		out, err := command(t, nil, "-data", path).CombinedOutput()
		assert.Error(t, err)
		assert.Contains(t, string(out), "in use")

		require.NoError(t, p.Process.Signal(signal))
		assert.Equal(t, signal == syscall.SIGTERM, p.Wait() == nil)
		p = start(t, nil, "-data", path)
		assert.Equal(t, []string{"unacknowledged", "waiting"}, drain(t, channel(t, p.url), "jobs"), signal)
	}
}

const twoVirtualHosts = `{
	"users": [{"name": "admin"}],
	"vhosts": [{"name": "/"}, {"name": "shop"}],
	"exchanges": [{"vhost": "shop", "name": "orders", "type": "topic", "durable": true}],
	"queues": [{"vhost": "shop", "name": "billing", "durable": true}, {"vhost": "/", "name": "other", "durable": true}],
	"bindings": [{"vhost": "shop", "source": "orders", "destination": "billing", "destination_type": "queue", "routing_key": "order.*"}]
}`

func TestDefinitionsAreDeclaredAtEachStart(t *testing.T) {
	t.Parallel()
	flags := []string{"-definitions", tempFile(t, twoVirtualHosts), "-vhost", "shop", "-data", filepath.Join(t.TempDir(), "warren.db")}
	for range 2 {
		p := start(t, nil, flags...)
		ch := channel(t, p.url)
		publish(t, ch, "orders", "order.placed", "42", amqp.Persistent)
		assert.Equal(t, []string{"42"}, drain(t, ch, "billing"))
		assert.Empty(t, drain(t, channel(t, strings.TrimSuffix(p.url, "shop")), "other"))
		p.stop(t)
	}
}

func TestAnExportLoadsUnderTheSameVirtualHost(t *testing.T) {
	t.Parallel()
	p := start(t, nil, "-vhost", "shop", "-http", "127.0.0.1:0")
	declare(t, channel(t, p.url), "jobs")
	status, export := request(t, http.MethodGet, withUser(t, p.line(t), "guest", "guest")+"?page=export")
	require.Equal(t, http.StatusOK, status)

	p = start(t, nil, "-vhost", "shop", "-definitions", tempFile(t, export))

	assert.Empty(t, drain(t, channel(t, p.url), "jobs"))
}

func TestTheDashboardTakesTheSameCredentials(t *testing.T) {
	t.Parallel()
	p := start(t, asAda, "-http", "127.0.0.1:0")
	page := p.line(t)
	assert.Regexp(t, `^http://127\.0\.0\.1:[1-9]\d*/$`, page)
	for address, want := range map[string]int{
		page:                                http.StatusUnauthorized,
		withUser(t, page, "guest", "guest"): http.StatusUnauthorized,
		withUser(t, page, "ada", "s3cret"):  http.StatusOK,
	} {
		status, _ := request(t, http.MethodGet, address)
		assert.Equal(t, want, status, address)
	}
	p.stop(t)
}

func TestTheDashboardShowsAndDoesOnlyWhatFlagsAllow(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"-http-bodies=false", "-http-bodies", "-http-actions"} {
		p := start(t, nil, "-http", "127.0.0.1:0", flag)
		page, ch := withUser(t, p.line(t), "guest", "guest"), channel(t, p.url)
		declare(t, ch, "jobs")
		publish(t, ch, "", "jobs", "a private body", amqp.Transient)

		status, html := request(t, http.MethodGet, page+"?page=queue&queue=jobs")
		assert.Equal(t, http.StatusOK, status)
		assert.Equal(t, flag == "-http-bodies", strings.Contains(html, "a private body"), flag)
		request(t, http.MethodPost, page+"?do=purge&queue=jobs")
		assert.Equal(t, flag == "-http-actions", len(drain(t, ch, "jobs")) == 0, flag)
	}
}

func request(t *testing.T, method, url string) (status int, answer string) {
	t.Helper()
	r, err := http.NewRequestWithContext(t.Context(), method, url, nil)
	require.NoError(t, err)
	response, err := http.DefaultClient.Do(r)
	require.NoError(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(data)
}

func TestABadStartSaysWhyAndPrintsNoURL(t *testing.T) {
	t.Parallel()
	taken, err := url.Parse(start(t, nil).url)
	require.NoError(t, err)
	for name, c := range map[string]struct {
		env, flags []string
		want       string
	}{
		"every interface":       {nil, []string{"-amqp", ":0"}, "set WARREN_USER and WARREN_PASSWORD"},
		"an open dashboard":     {nil, []string{"-http", "0.0.0.0:0"}, "-http 0.0.0.0:0 is beyond loopback"},
		"guest, spelled out":    {[]string{"WARREN_USER=guest", "WARREN_PASSWORD=guest"}, []string{"-amqp", "[::]:0"}, "beyond loopback"},
		"no password":           {[]string{"WARREN_USER=ada"}, nil, "set both"},
		"a colon in the user":   {[]string{"WARREN_USER=a:b", "WARREN_PASSWORD=c"}, nil, "colon"},
		"a bare port":           {nil, []string{"-amqp", "0"}, "give a host and a port"},
		"no address":            {asAda, []string{"-amqp", ""}, "give a host and a port"},
		"a port in use":         {nil, []string{"-amqp", taken.Host}, "address already in use"},
		"an argument":           {nil, []string{"serve"}, `unexpected argument "serve"`},
		"actions without -http": {nil, []string{"-http-actions"}, "need -http"},
		"an open API":           {nil, []string{"-management", "0.0.0.0:0", "-definitions", tempFile(t, twoVirtualHosts)}, "-management 0.0.0.0:0 is beyond loopback"},
		"half of the image's":   {[]string{"RABBITMQ_DEFAULT_PASS=p"}, nil, "set both RABBITMQ_DEFAULT_USER"},
		"testing alone":         {nil, []string{"-testing"}, "needs -management"},
		"testing with data":     {nil, []string{"-testing", "-management", "127.0.0.1:0", "-data", tempFile(t, "")}, "cannot be used with -data"},
		"no key":                {nil, []string{"-tls-cert", tempFile(t, "")}, "give both"},
		"a bad certificate":     {nil, []string{"-tls-cert", tempFile(t, ""), "-tls-key", tempFile(t, "")}, "PEM"},
		"a foreign data file":   {nil, []string{"-data", tempFile(t, "notes")}, "not a warren file"},
		"no definitions file":   {nil, []string{"-definitions", filepath.Join(t.TempDir(), "absent")}, "no such file"},
		"bad definitions":       {nil, []string{"-definitions", tempFile(t, "{\n\"queues\": [}")}, "line 2"},
		"no virtual host":       {nil, []string{"-definitions", tempFile(t, twoVirtualHosts), "-vhost", "typo"}, "-vhost"},
	} {
		t.Run(name, func(t *testing.T) {
			stdout, err := command(t, c.env, c.flags...).Output()
			var exit *exec.ExitError
			require.ErrorAs(t, err, &exit)
			assert.Contains(t, string(exit.Stderr), c.want)
			assert.Empty(t, stdout)
		})
	}
}
