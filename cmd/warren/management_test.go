//go:build unix

package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"math/big"
	"net"
	"net/http"
	"net/url"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/node"
)

// call makes a request that must succeed.
func call(t *testing.T, method, url, body string) string {
	t.Helper()
	r, err := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	require.NoError(t, err)
	response, err := http.DefaultClient.Do(r)
	require.NoError(t, err)
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Less(t, response.StatusCode, 300, "%s %s: %s", method, url, answer)
	return string(answer)
}

func startManaged(t *testing.T, flags ...string) (p *process, api string) {
	p = start(t, nil, append(flags, "-management", "127.0.0.1:0")...)
	return p, withUser(t, p.line(t), "guest", "guest") + "api/"
}

func inHost(p *process, name string) string { return p.url[:strings.LastIndex(p.url, "/")+1] + name }

func TestOnlyManagementHasTheAPIAndIsPrintedLast(t *testing.T) {
	t.Parallel()
	p := start(t, nil, "-management", "127.0.0.1:0", "-http", "127.0.0.1:0")
	for _, want := range []int{http.StatusNotFound, http.StatusOK} {
		root := withUser(t, p.line(t), "guest", "guest")
		status, _ := request(t, http.MethodGet, root+"api/overview")
		assert.Equal(t, want, status)
		assert.Contains(t, call(t, http.MethodGet, root, ""), "<html")
		status, _ = request(t, http.MethodPost, root+"api/testing/reset")
		assert.Equal(t, http.StatusNotFound, status)
	}
}

func TestVirtualHostsUsersAndPoliciesOutliveACrash(t *testing.T) {
	t.Parallel()
	data := filepath.Join(t.TempDir(), "warren.db")
	p, api := startManaged(t, "-data", data)
	call(t, http.MethodPut, api+"vhosts/shop", "")
	call(t, http.MethodPut, api+"users/ada", `{"password": "s3cret", "tags": ""}`)
	call(t, http.MethodPut, api+"permissions/shop/ada", `{"configure": ".*", "write": ".*", "read": ".*"}`)
	call(t, http.MethodPut, api+"policies/shop/p", `{"pattern": "^short", "definition": {"max-length": 1}}`)
	call(t, http.MethodPut, api+"exchanges/shop/later", `{"type": "x-delayed-message", "durable": true, "arguments": {"x-delayed-type": "fanout"}}`)
	call(t, http.MethodPut, api+"queues/shop/jobs", `{"durable": true}`)
	call(t, http.MethodPost, api+"bindings/shop/e/later/q/jobs", "")
	call(t, http.MethodPost, api+"exchanges/shop/later/publish",
		`{"routing_key": "", "properties": {"delivery_mode": 2, "headers": {"x-delay": 500}}, "payload": "kept", "payload_encoding": "string"}`)
	require.NoError(t, p.Process.Kill())
	require.Error(t, p.Wait())

	ch := channel(t, withUser(t, inHost(start(t, nil, "-data", data), "shop"), "ada", "s3cret"))

	declare(t, ch, "short")
	publish(t, ch, "", "short", "1", amqp.Transient)
	publish(t, ch, "", "short", "2", amqp.Transient)
	assert.Equal(t, []string{"2"}, drain(t, ch, "short"))
	deliveries, err := ch.Consume("jobs", "", true, false, false, false, nil)
	require.NoError(t, err)
	assert.Equal(t, "kept", string((<-deliveries).Body))
}

func TestAFilesOnlyVirtualHostAlsoAnswersAsTheDefault(t *testing.T) {
	t.Parallel()
	p := start(t, nil, "-definitions", tempFile(t, `{"queues": [{"vhost": "shop", "name": "jobs"}]}`))
	assert.True(t, strings.HasSuffix(p.url, "/%2F"))
	publish(t, channel(t, p.url), "", "jobs", "hello", amqp.Transient)
	assert.Equal(t, []string{"hello"}, drain(t, channel(t, inHost(p, "shop")), "jobs"))
}

func TestTestingSkipsADayAndResetsToTheDefinitions(t *testing.T) {
	t.Parallel()
	p, api := startManaged(t, "-testing", "-definitions", tempFile(t, twoVirtualHosts))
	for range 2 {
		ch := channel(t, inHost(p, "shop"))
		call(t, http.MethodPut, api+"queues/shop/brief", `{"arguments": {"x-expires": 86400000}}`)
		publish(t, ch, "orders", "order.placed", "42", amqp.Persistent)
		call(t, http.MethodPost, api+"testing/advance", `{"seconds": 86400}`)
		assert.JSONEq(t, `[{"name": "billing", "messages": 1}]`, call(t, http.MethodGet, api+"queues/shop?columns=name,messages", ""))
		call(t, http.MethodPost, api+"testing/reset", "")
	}
}

func TestTheImagesVariablesNameTheAccountAndVirtualHost(t *testing.T) {
	t.Parallel()
	p := start(t, []string{"RABBITMQ_DEFAULT_USER=ada", "RABBITMQ_DEFAULT_PASS=s3cret", "RABBITMQ_DEFAULT_VHOST=shop"})
	assert.Regexp(t, `^amqp://ada@.*/shop$`, p.url)
	declare(t, channel(t, withUser(t, p.url, "ada", "s3cret")), "jobs")
	_, err := amqp.Dial(withUser(t, p.url, "guest", "guest"))
	assert.ErrorIs(t, err, amqp.ErrCredentials)
}

func TestWhenGuestWorksBeyondLoopback(t *testing.T) {
	for _, c := range []struct {
		env  [4]string
		want bool
	}{
		{[4]string{}, false},
		{[4]string{"guest", "guest"}, false},
		{[4]string{"guest", "s3cret"}, true},
		{[4]string{"", "", "guest", "guest"}, true},
		{[4]string{"", "", "ada", "s3cret"}, false},
		{[4]string{"ada", "s3cret", "guest", "guest"}, false},
	} {
		for i, name := range []string{userVariable, passwordVariable, imageUserVariable, imagePasswordVariable} {
			t.Setenv(name, c.env[i])
		}
		_, remote, err := accountFromEnvironment()
		require.NoError(t, err)
		assert.Equal(t, c.want, remote, c.env)
	}
	assert.False(t, node.IsLocal(&net.TCPAddr{IP: net.IPv6unspecified}))
}

func TestTheLargestMessageIsAFlag(t *testing.T) {
	t.Parallel()
	p, api := startManaged(t, "-max-message-bytes", "3")
	call(t, http.MethodPut, api+"vhosts/shop", "")
	for _, host := range []string{"%2F", "shop"} {
		ch := channel(t, inHost(p, host))
		closed := ch.NotifyClose(make(chan *amqp.Error, 1))
		publish(t, ch, "", "", "123", amqp.Transient)
		require.NoError(t, ch.Publish("", "", false, false, amqp.Publishing{Body: []byte("1234")}))
		assert.Contains(t, (<-closed).Reason, "max size 3")
	}
}

func pings(t *testing.T, p *process) bool {
	u, err := url.Parse(p.url)
	require.NoError(t, err)
	return exec.CommandContext(t.Context(), binary, "ping", "-amqp", u.Host).Run() == nil
}

func TestPingSucceedsAndLogsNothing(t *testing.T) {
	t.Parallel()
	p := start(t, nil)
	assert.True(t, pings(t, p))
	assert.Equal(t, 1, strings.Count(p.stop(t), "\n"))
}

func TestPingFailsWhereNoAMQPServerAnswers(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer silent.Close()
	out, err := exec.CommandContext(t.Context(), binary, "ping", "-amqp", silent.Addr().String(), "-timeout", "100ms").CombinedOutput()
	assert.EqualError(t, err, "exit status 1")
	assert.Contains(t, string(out), "no AMQP server answers")
}

// selfSigned returns the flags for a certificate that lasts two days, and a client's settings.
func selfSigned(t *testing.T) ([]string, *tls.Config) {
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1), NotAfter: time.Now().AddDate(0, 0, 2), IPAddresses: []net.IP{{127, 0, 0, 1}}}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	require.NoError(t, err)
	certPEM, keyPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})
	roots := x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(certPEM))
	return []string{"-tls-cert", tempFile(t, string(certPEM)), "-tls-key", tempFile(t, string(keyPEM))}, &tls.Config{RootCAs: roots}
}

func TestTLSCoversBothListeners(t *testing.T) {
	t.Parallel()
	flags, trusting := selfSigned(t)
	p, api := startManaged(t, flags...)
	require.Regexp(t, "^amqps://.* https://", p.url+" "+api)
	conn, err := amqp.DialTLS(p.url, trusting.Clone())
	require.NoError(t, err)
	defer conn.Close()
	_, err = amqp.Dial(strings.Replace(p.url, "amqps", "amqp", 1))
	assert.Error(t, err)
	assert.True(t, pings(t, p))

	client := &http.Client{Transport: &http.Transport{TLSClientConfig: trusting}}
	for path, want := range map[string]string{
		"connections?columns=ssl,ssl_protocol":         `[{"ssl":true,"ssl_protocol":"tlsv1.3"}]`,
		"health/checks/protocol-listener/amqps,https":  `"ok"`,
		"health/checks/certificate-expiration/1/days":  `"ok"`,
		"health/checks/certificate-expiration/1/weeks": `"failed"`,
	} {
		response, err := client.Get(api + path)
		require.NoError(t, err)
		answer, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		assert.Contains(t, string(answer), want, path)
	}
	_, err = conn.Channel()
	assert.NoError(t, err, "a listing wakes the connection's reader, which TLS must survive")
}
