package definitions_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/definitions"
	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/defs"
	"github.com/warren/warren/internal/pcre"
	"github.com/warren/warren/internal/test/patterns"
)

// vhost is a throw-away virtual host on a real RabbitMQ.
type vhost struct {
	t         *testing.T
	api, name string
}

func newVHost(t *testing.T) vhost {
	v := vhost{t, os.Getenv("RABBITMQ_MANAGEMENT_URL"), "warren-definitions-" + rand.Text()[:8]}
	if v.api == "" {
		t.Skip("set RABBITMQ_MANAGEMENT_URL to compare with a real RabbitMQ")
	}
	v.call(http.MethodPut, "vhosts/"+v.name, "{}")
	t.Cleanup(func() { v.call(http.MethodDelete, "vhosts/"+v.name, "") })
	return v
}

func (v vhost) call(method, path, body string) string {
	request, err := http.NewRequestWithContext(context.WithoutCancel(v.t.Context()), method, v.api+"/api/"+path, strings.NewReader(body))
	require.NoError(v.t, err)
	request.Header.Set("Content-Type", "application/json")
	response, err := (&http.Client{Timeout: time.Minute}).Do(request)
	require.NoError(v.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(v.t, err)
	require.Less(v.t, response.StatusCode, 300, "%s %s: %s", method, path, text)
	return string(text)
}

// agrees waits until RabbitMQ reports the policies that b applies. It reports late.
func (v vhost) agrees(b *warren.Broker) {
	want := make(map[string]object)
	for _, def := range b.Topology() {
		if q, ok := def.(warren.Queue); ok {
			want[q.Name] = amqpmap.PolicyDefinition(queueOf(v.t, b, q.Name).Policy)
		}
	}
	got := make(map[string]object)
	for deadline := time.Now().Add(time.Minute); !assert.ObjectsAreEqual(want, got) && time.Now().Before(deadline); time.Sleep(250 * time.Millisecond) {
		var queues []struct {
			Name       string
			Definition any `json:"effective_policy_definition"`
		}
		dec := json.NewDecoder(strings.NewReader(v.call(http.MethodGet, "queues/"+v.name, "")))
		dec.UseNumber()
		require.NoError(v.t, dec.Decode(&queues))
		for _, q := range queues {
			if definition, reported := defs.FromJSON(q.Definition).(object); reported {
				rules, err := amqpmap.PolicyRules(definition)
				require.NoError(v.t, err)
				got[q.Name] = amqpmap.PolicyDefinition(rules)
			}
		}
	}
	assert.Equal(v.t, want, got)
}

func TestRabbitMQImportsAndExports(t *testing.T) {
	shop, legacy := sample(t, "shop.json"), loaded(t, sample(t, "node3.json"), definitions.VirtualHost("legacy"))
	require.NoError(t, legacy.Delete(t.Context(), warren.Exchange{Name: "later"})) // it needs a plugin
	fromGo := newBroker(t)
	require.NoError(t, fromGo.Declare(t.Context(), goTopology...))
	for name, text := range map[string]string{
		"the sample": shop, "its export": exported(t, loaded(t, shop)), "from RabbitMQ 3": exported(t, legacy), "from Go": exported(t, fromGo),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v, want := newVHost(t), loaded(t, text)
			v.call(http.MethodPost, "definitions/"+v.name, text)
			assert.Equal(t, want.Topology(), loaded(t, v.call(http.MethodGet, "definitions/"+v.name, "")).Topology())
			assert.Equal(t, want.Topology(), loaded(t, v.call(http.MethodGet, "definitions", ""), definitions.VirtualHost(v.name)).Topology())
			v.agrees(want)
		})
	}
}

func TestRabbitMQIgnoresTheSame(t *testing.T) {
	for name, c := range handWritten {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v := newVHost(t)
			v.call(http.MethodPost, "definitions", strings.ReplaceAll(c.file, "VHOST", v.name))
			v.call(http.MethodPost, "exchanges/"+v.name+"/amq.fanout/publish", `{"properties": {}, "routing_key": "", "payload": "", "payload_encoding": "string"}`)
			var queues []struct{ Name, Type string }
			require.NoError(t, json.Unmarshal([]byte(v.call(http.MethodGet, "queues/"+v.name+"?sort=name", "")), &queues))
			var quorum, routed []string
			for _, q := range queues {
				if q.Type == "quorum" {
					quorum = append(quorum, q.Name)
				}
				if v.call(http.MethodPost, "queues/"+v.name+"/"+q.Name+"/get", `{"count": 1, "ackmode": "ack_requeue_false", "encoding": "auto"}`) != "[]" {
					routed = append(routed, q.Name)
				}
			}
			assert.Equal(t, c.quorum, quorum)
			assert.Equal(t, c.routed, routed)
		})
	}
}

func TestRabbitMQMatchesPatternsAlike(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	for _, c := range patterns.Cases {
		for name := range strings.FieldsSeq(c.Matches + " " + c.Others) {
			v.call(http.MethodPost, "definitions", fmt.Sprintf(`{"exchanges": [{"vhost": %q, "name": %q, "type": "direct"}]}`, v.name, name))
		}
	}
	for _, c := range patterns.Cases {
		v.call(http.MethodPut, "policies/"+v.name+"/p", fmt.Sprintf(`{"pattern": %q, "definition": {"alternate-exchange": "x"}}`, c.Pattern))
		var found []struct{ Name, Policy string }
		require.NoError(t, json.Unmarshal([]byte(v.call(http.MethodGet, "exchanges/"+v.name, "")), &found))
		require.Greater(t, len(found), len(patterns.Cases))
		matches, err := pcre.Compile(c.Pattern)
		require.NoError(t, err)
		for _, x := range found {
			assert.Equal(t, x.Policy != "", matches(x.Name), "%s %q", c.Pattern, x.Name)
		}
	}
}
