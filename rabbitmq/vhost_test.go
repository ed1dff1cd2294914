package rabbitmq_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/test/bustest"
)

// vhost is a virtual host on a real node, with a user of the same name who has
// exactly the permissions in the manual.
type vhost struct {
	t              *testing.T
	api, name, url string
}

type object = map[string]any

func newVhost(t *testing.T, defaultQueueType string) *vhost {
	v := &vhost{t: t, api: os.Getenv("WARREN_TEST_RABBITMQ_API"), name: "test-" + rand.Text()}
	if v.api == "" {
		t.Skip("WARREN_TEST_RABBITMQ_API is not the URL of a real node's management API")
	}
	t.Parallel()
	manual, err := os.ReadFile("../docs/rabbitmq.md")
	require.NoError(t, err)
	rights := regexp.MustCompile(`set_permissions [^']*'(.+?)'[^']*'(.+?)'[^']*'(.+?)'`).FindStringSubmatch(strings.ReplaceAll(string(manual), `shop\.`, "test-"))
	require.NotNil(t, rights)

	password := rand.Text()
	v.call(http.MethodPut, "vhosts/"+v.name, object{"default_queue_type": defaultQueueType})
	t.Cleanup(func() { v.call(http.MethodDelete, "vhosts/"+v.name, nil) })
	v.call(http.MethodPut, "users/"+v.name, object{"password": password, "tags": ""})
	t.Cleanup(func() { v.call(http.MethodDelete, "users/"+v.name, nil) })
	v.call(http.MethodPut, "permissions/"+v.name+"/"+v.name, object{"configure": rights[1], "write": rights[2], "read": rights[3]})

	u, err := url.Parse(nodeURL(t))
	require.NoError(t, err)
	u.User, u.Path = url.UserPassword(v.name, password), "/"+v.name
	v.url = u.String()
	return v
}

func (v *vhost) call(method, path string, body object) {
	encoded, err := json.Marshal(body)
	require.NoError(v.t, err)
	req, err := http.NewRequest(method, v.api+path, bytes.NewReader(encoded))
	require.NoError(v.t, err)
	req.Close = true
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}} // an httptest.Server that closes cuts the default one
	resp, err := client.Do(req)
	require.NoError(v.t, err)
	defer resp.Body.Close()
	answer, _ := io.ReadAll(resp.Body)
	require.Less(v.t, resp.StatusCode, 300, "%s %s: %s", method, path, answer)
}

func TestBusWithTheDocumentedPermissionsWhereQuorumIsTheDefault(t *testing.T) {
	v := newVhost(t, "quorum")
	bustest.Run(t, opener(v.url))
	t.Run("a consumer finds the route of a classic queue", func(t *testing.T) {
		r := bustest.NewRig(t, opener(v.url))
		q, dead := r.Mortal(warren.Queue{MaxPriority: 2})
		r.Bus = r.Another()
		r.Consume(q, func(context.Context, warren.Message[string]) error { return warren.Reject(io.EOF) })
		r.Send("", q, "m")
		assert.Equal(t, "EOF", r.Receive(dead).Deaths()[0].Error)
	})
}

func TestAPolicysDeliveryLimitCountsOnlyWhatRabbitMQTakesBack(t *testing.T) {
	v := newVhost(t, "classic")
	v.call(http.MethodPut, "policies/"+v.name+"/limit", object{"pattern": ".*", "apply-to": "quorum_queues", "definition": object{"delivery-limit": 2}})
	r := bustest.NewRig(t, opener(v.url))
	q, dead := r.Mortal(warren.Queue{})
	r.Send("", q, "m", warren.Delay(time.Millisecond))
	for range 5 {
		require.NoError(t, r.Take(q).Requeue())
	}
	for range 3 {
		conn, err := amqp.Dial(v.url)
		require.NoError(t, err)
		ch, err := conn.Channel()
		require.NoError(t, err)
		require.Eventually(t, func() bool {
			_, found, _ := ch.Get(q, false)
			return found
		}, bustest.Patience, time.Millisecond)
		require.NoError(t, conn.Close())
	}
	assert.Equal(t, warren.DeliveryLimit, r.Receive(dead).Deaths()[0].Reason)
}
