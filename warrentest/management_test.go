package warrentest_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/warrentest"
)

// apiOf returns a call that takes a method and a path after /api/, and must succeed.
func apiOf(t *testing.T, b *warrentest.Broker) func(request, body string) string {
	return func(request, body string) string {
		t.Helper()
		method, path, _ := strings.Cut(request, " ")
		r, err := http.NewRequestWithContext(t.Context(), method, b.ManagementURL()+"/api/"+path, strings.NewReader(body))
		require.NoError(t, err)
		r.Close = true
		response, err := http.DefaultClient.Do(r)
		require.NoError(t, err)
		defer response.Body.Close()
		answer, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.Less(t, response.StatusCode, 300, "%s: %s", request, answer)
		return string(answer)
	}
}

func channelAt(t *testing.T, url string) *amqp.Channel {
	conn, err := amqp.Dial(url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	require.NoError(t, err)
	return ch
}

func TestTheClockAndFaultsReachEveryVirtualHost(t *testing.T) {
	b := warrentest.New(t)
	api := apiOf(t, b)
	b.Advance(time.Hour)
	api("PUT vhosts/shop", "")
	api("PUT queues/shop/dead", `{"durable": true}`)
	api("PUT queues/shop/waiting", `{"arguments": {"x-message-ttl": 86400000, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}}`)
	ch := channelAt(t, b.URL()+"shop")
	require.NoError(t, ch.Publish("", "waiting", false, false, amqp.Publishing{DeliveryMode: amqp.Persistent}))
	const depths = "GET queues?columns=name,messages"

	b.Advance(23 * time.Hour)
	assert.JSONEq(t, `[{"name": "dead", "messages": 0}, {"name": "waiting", "messages": 1}]`, api(depths, ""))
	api("POST testing/advance", `{"seconds": 3600}`)
	d, ok, err := ch.Get("dead", false)
	require.NoError(t, err)
	require.True(t, ok)
	assert.WithinDuration(t, b.Now(), d.Headers["x-death"].([]any)[0].(amqp.Table)["time"].(time.Time), time.Minute)
	assert.Empty(t, b.Stats().Queues, "the main virtual host is another")

	api("POST testing/restart", "")
	assert.JSONEq(t, `[{"name": "dead", "messages": 1}]`, api(depths, ""))
	assert.JSONEq(t, `[]`, api("GET connections", ""))
}

func TestBlockAndResetOverHTTP(t *testing.T) {
	b := warrentest.New(t)
	api := apiOf(t, b)
	api("PUT queues/%2F/q", "")
	api("PUT vhosts/shop", "")
	api("PUT users/ada", `{"password": "s3cret", "tags": ""}`)
	const state = "GET connections?columns=state"
	publish := func() { require.NoError(t, channelAt(t, b.URL()).Publish("", "q", false, false, amqp.Publishing{})) }

	api("POST testing/block", "")
	api("POST testing/block", "")
	publish()
	assert.JSONEq(t, `[{"state": "blocked"}]`, api(state, ""))
	assert.JSONEq(t, `[{"mem_alarm": true}]`, api("GET nodes?columns=mem_alarm", ""))
	api("POST testing/unblock", "")
	assert.JSONEq(t, `{"messages": 1}`, api("GET queues/%2F/q?columns=messages", ""))
	api("POST testing/drop-connections", "")
	assert.JSONEq(t, `[]`, api(state, ""))

	api("POST testing/block", "")
	api("POST testing/reset", "")
	assert.JSONEq(t, `[{"name": "/"}]`, api("GET vhosts?columns=name", ""))
	assert.JSONEq(t, `[{"name": "guest"}]`, api("GET users?columns=name", ""))
	assert.Empty(t, b.Topology())
	publish()
	assert.JSONEq(t, `[{"state": "running"}]`, api(state, ""))
}

func TestOnlyWhatTheAPIMadeIsEnforced(t *testing.T) {
	b := warrentest.New(t)
	api := apiOf(t, b)
	api("PUT users/ada", `{"password": "s3cret", "tags": ""}`)
	api("PUT vhosts/gone", "")
	api("DELETE vhosts/gone", "")
	for login, refusal := range map[string]string{"ada:wrong@/": "username or password", "ada:s3cret@/": "refused", "guest:guest@/gone": "not found"} {
		account, host, _ := strings.Cut(login, "@/")
		_, err := amqp.Dial(strings.Replace(b.URL(), "guest:guest", account, 1) + host)
		assert.ErrorContains(t, err, refusal)
	}
	for _, account := range []string{"guest:other", "other:other"} {
		channelAt(t, strings.Replace(b.URL(), "guest:guest", account, 1)+"any")
	}
}
