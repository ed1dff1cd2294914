package rabbitmq_test

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/test/bustest"
	"github.com/warren/warren/rabbitmq"
	"github.com/warren/warren/warrentest"
)

func TestAMQPS(t *testing.T) {
	t.Parallel()
	// httptest has a certificate for the loopback address.
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	ca := filepath.Join(t.TempDir(), "ca.pem")
	require.NoError(t, os.WriteFile(ca, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	network := newRelay(t, nodeURL(t), &tls.Config{Certificates: server.TLS.Certificates})

	_, err := rabbitmq.Dial(t.Context(), rabbitmq.Config{URLs: []string{network.url}})
	assert.ErrorAs(t, err, new(*tls.CertificateVerificationError))

	r := bustest.NewRig(t, opener(network.url+"?cacertfile="+url.QueryEscape(ca)))
	q := r.Queue("q")
	network.cut()
	r.Send("", q, "secret")
	assert.Equal(t, "secret", r.Receive(q).Body)
}

func TestErrorsShowNoPassword(t *testing.T) {
	t.Parallel()
	network := newRelay(t, nodeURL(t), nil)
	network.setDown(true)
	u, err := url.Parse(network.url)
	require.NoError(t, err)
	for _, form := range []string{
		"amqp://user:hunter2@%s/", "http://user:hunter2@%s/", "user:hunter2@%s", "amqp://user:hunter2%%zz@%s/",
		"amqp://user:hunter2 @x@%s/", "amqp://user:hunter2/x@%s/", "amqp://user:hunter2#@%s/", "amqp://user:hunter2@%s/?heartbeat=x",
		"amqp://127.0.0.1:" + u.Port() + "/hunter2@%s/",
	} {
		_, err := rabbitmq.Dial(t.Context(), rabbitmq.Config{URLs: []string{fmt.Sprintf(form, u.Host)}})
		require.Error(t, err, form)
		assert.NotContains(t, err.Error(), "hunter2", form)
		assert.Equal(t, form != "amqp://user:hunter2@%s/", errors.Is(err, warren.ErrInvalid), form)
	}
}

// lines is a log that a test can wait on.
type lines chan string

func (l lines) Write(p []byte) (int, error) {
	select {
	case l <- string(p):
	default:
	}
	return len(p), nil
}

func (l lines) await(r *bustest.Rig, text string) {
	for line := ""; !strings.Contains(line, text); {
		line = bustest.Await(r, l)
		assert.NotContains(r, line, "hunter2")
	}
}

func TestLogsTellOfReconnectsAndShowNoPassword(t *testing.T) {
	t.Parallel()
	node, logged := warrentest.New(t), make(lines, 1000)
	u, err := url.Parse(node.URL())
	require.NoError(t, err)
	u.User = url.UserPassword("user", "hunter2")
	r := bustest.NewRig(t, opener(u.String()))
	r.Another(warren.WithLogger(slog.New(slog.NewTextHandler(logged, nil))))
	up := node.Down()
	logged.await(r, "lost the connection")
	logged.await(r, "cannot reach")
	up()
	logged.await(r, "reconnected")
}

func TestDialHonoursItsContext(t *testing.T) {
	t.Parallel()
	network := newRelay(t, nodeURL(t), nil)
	defer network.stall()()
	ctx, cancel := context.WithTimeout(t.Context(), bustest.Moment)
	defer cancel()
	_, err := rabbitmq.Dial(ctx, rabbitmq.Config{URLs: []string{network.url}})
	assert.ErrorIs(t, err, context.DeadlineExceeded)
}

func TestBadConfigs(t *testing.T) {
	t.Parallel()
	_, err := rabbitmq.Dial(t.Context(), rabbitmq.Config{})
	assert.ErrorIs(t, err, warren.ErrInvalid)
	urls := []string{nodeURL(t)}
	_, err = rabbitmq.Dial(t.Context(), rabbitmq.Config{URLs: urls, Options: []warren.Option{warren.WithCodec(nil)}})
	assert.ErrorIs(t, err, warren.ErrInvalid)
	_, err = rabbitmq.Dial(t.Context(), rabbitmq.Config{URLs: urls, Options: []warren.Option{warren.WithLimits(warren.Limits{QueueLength: 5})}})
	assert.ErrorIs(t, err, errors.ErrUnsupported)
}
