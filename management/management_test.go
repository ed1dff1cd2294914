package management_test

import (
	"bytes"
	"fmt"
	"math"
	"mime/multipart"
	"net/http"
	"strings"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/amqpserver"
	"github.com/warren/warren/definitions"
)

const getAll = `{"count": 9, "ackmode": "ack_requeue_true", "encoding": "auto"}`

func TestBadInputIsRefusedAndNeverAFailure(t *testing.T) {
	r := newRig(t)
	long := strings.Repeat("x", 256)
	for _, request := range everyRequest() {
		for _, body := range []string{
			"", "null", "[", `{"arguments": 1, "tags": 1, "value": "x", "users": 1, "definition": [1], "pattern": "", "name": 1, "queues": 1}`,
			`{"arguments": {"a": 1e999}, "routing_key": "` + long + `", "properties": {"priority": 256}, "payload": "", "payload_encoding": "string"}`,
		} {
			r.call("PUT /api/vhosts/private", "")
			r.call("PUT /api/queues/private/private", "")
			r.call("PUT /api/exchanges/private/private", "")
			for _, name := range []string{"private", long, "", "%FF"} {
				w := r.call(strings.ReplaceAll(request, "/private/private", "/private/"+name), body)
				assert.NotEqual(t, 500, w.Code, "%s %s: %s", request, body, w.Body)
			}
		}
	}
	r.is(400, "PUT /api/queues/%2F/"+long, "")
	r.is(400, "PUT /api/vhosts/"+long, "")
	r.is(400, "PUT /api/vhosts/v", `{"default_queue_type": "stream"}`)
	r.is(404, "GET /api/vhosts/v", "")
	r.is(400, "PUT /api/cluster-name", `{"name": "`+long+`"}`)
}

func TestBodiesHaveLimits(t *testing.T) {
	r := newRig(t)
	padding := strings.Repeat(" ", 1<<20)
	assert.Contains(t, r.is(400, "PUT /api/queues/%2F/q", "{}"+padding), "size limit of 1048576 bytes")
	r.is(201, "PUT /api/queues/%2F/q", "{}"+padding[2:])
	const publish = "POST /api/exchanges/%2F/amq.default/publish"
	r.is(200, publish, publishing("q", padding[:1024]))
	assert.Contains(t, r.is(400, publish, publishing("q", padding[:1025])), "larger than configured max size 1024")
	assert.Contains(t, r.is(400, publish, publishing("q", padding+padding)), "size limit")
	assert.Contains(t, r.is(400, "POST /api/definitions", "", func(q *http.Request) { q.ContentLength = definitions.MaxBytes + 1 }), "size limit")

	r.is(201, "PUT /api/vhosts/v", "")
	r.is(400, "POST /api/exchanges/v/amq.default/publish", publishing("q", padding[:1025]))
}

func TestGoCodeAndTheAPIShareTheBroker(t *testing.T) {
	r := newRig(t)
	_, err := definitions.Load(t.Context(), r.Broker, strings.NewReader(`{"policies": [{"name": "p", "pattern": "", "definition": {"max-length": 5}}]}`))
	require.NoError(t, err)
	require.NoError(t, r.Broker.Declare(t.Context(), warren.Queue{Name: "q"}))
	require.NoError(t, warren.Publish(t.Context(), r.Broker, "", "q", struct{ ID int }{7}, warren.Header("odd", []any{math.NaN(), []byte{255}})))

	assert.JSONEq(t, `{"policy": "p", "messages": 1}`, r.is(200, "GET /api/queues/%2F/q?columns=policy,messages", ""))
	got := r.is(200, "POST /api/queues/%2F/q/get", getAll)
	assert.Contains(t, got, `"payload":"{\"ID\":7}"`)
	assert.Contains(t, got, `"odd":["NaN","Not UTF-8, base64 is: /w=="]`)

	r.is(204, "DELETE /api/vhosts/%2F", "")
	assert.Empty(t, r.Broker.Topology())
	r.is(201, "PUT /api/vhosts/%2F", "")
	r.is(201, "PUT /api/queues/%2F/again", "")
	assert.Contains(t, r.Broker.Stats().Queues, "again")
	assert.JSONEq(t, `[]`, r.is(200, "GET /api/policies", ""))
}

func TestAnImportIsWholeOrNothing(t *testing.T) {
	r := newRig(t)
	before := r.is(200, "GET /api/definitions", "")
	const good = `"users": [{"name": "ada"}], "queues": [{"vhost": "/", "name": "a"}, {"vhost": "z", "name": "b"}]`
	for _, bad := range []string{
		`"bindings": [{"vhost": "z", "source": "absent", "destination": "b", "destination_type": "queue", "routing_key": ""}]`,
		`"permissions": [{"user": "absent", "vhost": "z"}]`,
		`"exchanges": [{"name": "whose", "type": "direct"}]`,
		`"parameters": [{"vhost": "z", "component": "vhost-limits", "name": "limits", "value": {"max-queues": 0}}]`,
	} {
		r.is(400, "POST /api/definitions", "{"+good+","+bad+"}")
		assert.Equal(t, before, r.is(200, "GET /api/definitions", ""))
	}
}

func TestAnExportImportsAsItWas(t *testing.T) {
	r := newRig(t)
	r.is(201, "PUT /api/vhosts/v", `{"description": "d", "tags": ["t"], "default_queue_type": "quorum"}`)
	r.addUser("ada", "monitoring", "v", "^a")
	r.is(201, "PUT /api/topic-permissions/v/ada", `{"exchange": "amq.topic", "write": "w", "read": "r"}`)
	r.is(204, "PUT /api/user-limits/ada/max-channels", `{"value": 3}`)
	r.is(204, "PUT /api/vhost-limits/v/max-queues", `{"value": 3}`)
	r.is(201, "PUT /api/operator-policies/v/o", `{"pattern": "", "definition": {"max-length": 1}}`)
	r.is(201, "PUT /api/queues/v/q", `{"durable": true}`)
	r.is(201, "POST /api/bindings/v/e/amq.match/q/q", `{"arguments": {"n": 1.0}}`)
	export := r.is(200, "GET /api/definitions", "")

	var upload bytes.Buffer
	form := multipart.NewWriter(&upload)
	require.NoError(t, form.WriteField("file", export))
	require.NoError(t, form.Close())
	other := newRig(t)
	other.is(204, "POST /api/definitions", upload.String(), with("Content-Type", form.FormDataContentType()))

	assert.Equal(t, export, other.is(200, "GET /api/definitions", ""))
}

func TestVirtualHostsComeAndGoUnderTraffic(t *testing.T) {
	r := newRig(t)
	address := r.listen()
	var clients sync.WaitGroup
	for round := range 20 {
		r.is(201, "PUT /api/vhosts/v", "")
		r.is(201, "PUT /api/exchanges/v/later", `{"type": "x-delayed-message", "arguments": {"x-delayed-type": "fanout"}}`)
		r.is(201, "PUT /api/queues/v/q", "")
		r.is(201, "POST /api/bindings/v/e/later/q/q", "")
		for range 3 {
			clients.Go(func() {
				conn, err := amqp.Dial("amqp://" + address + "/v")
				if err != nil {
					return // it came too late
				}
				defer conn.Close()
				ch, err := conn.Channel()
				if err == nil {
					_, err = ch.Consume("q", "", false, false, false, false, nil)
				}
				for i := 0; err == nil && i < 50; i++ {
					err = ch.Publish("later", "", false, false, amqp.Publishing{Headers: amqp.Table{"x-delay": 1}})
				}
			})
		}
		for range round % 4 {
			for _, list := range []string{"channels", "consumers", "overview"} {
				r.is(200, "GET /api/"+list, "")
			}
		}
		r.is(204, "DELETE /api/vhosts/v", "")
		assert.JSONEq(t, `[]`, r.is(200, "GET /api/connections", ""), fmt.Sprint("round ", round))
		clients.Wait()
	}
}

func TestHealthChecksFailWithTheBroker(t *testing.T) {
	r := newRig(t, func(s *amqpserver.Server) { s.Broker = warren.New(warren.WithLimits(warren.Limits{MemoryBytes: 1})) })
	r.is(503, "GET /api/health/checks/ready-to-serve-clients", "")
	r.is(201, "PUT /api/queues/%2F/q", "")
	r.is(200, "POST /api/exchanges/%2F/amq.default/publish", publishing("q", "fills it"))
	r.is(503, "GET /api/health/checks/alarms", "")
	r.is(200, "GET /api/health/checks/virtual-hosts", "")
	r.is(204, "DELETE /api/queues/%2F/q/contents", "")
	r.is(200, "GET /api/health/checks/alarms", "")

	require.NoError(t, r.Broker.Close())

	r.is(503, "GET /api/health/checks/virtual-hosts", "")
	r.is(503, "GET /api/aliveness-test/%2F", "")
}

func TestCountsStartAgainAfterAReset(t *testing.T) {
	r := newRig(t, steerable(t))
	for range 2 {
		r.is(200, "POST /api/exchanges/%2F/amq.fanout/publish", publishing("", ""))
		for _, path := range []string{"overview", "vhosts/%2F"} {
			assert.JSONEq(t, `{"message_stats": {"publish": 1, "ack": 0}}`, r.is(200, "GET /api/"+path+"?columns=message_stats", ""))
		}
		assert.JSONEq(t, `{"message_stats": {"publish_in": 1}}`, r.is(200, "GET /api/exchanges/%2F/amq.fanout?columns=message_stats", ""))
		r.is(204, "POST /api/testing/reset", "")
	}
}
