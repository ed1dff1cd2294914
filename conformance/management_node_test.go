package conformance

import (
	"fmt"
	"slices"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestManagementDescribesTheNode(t *testing.T) {
	m := manage(t)
	overview := m.is(200, "GET overview", "", `{"product_name": "RabbitMQ", "default_queue_type": "classic"}`).body
	assert.Regexp(t, `^4\.2\.`, dig(overview, "rabbitmq_version"))
	assert.Equal(t, dig(overview, "rabbitmq_version"), m.is(200, "GET version", "").body)
	m.is(200, "GET whoami", "", `{"name": "USER", "tags": ["administrator"], "is_internal_user": true}`)

	name := dig(overview, "node")
	m.is(200, "GET nodes", "", fmt.Sprintf(`[{"name": %q, "running": true, "partitions": [], "mem_alarm": false}]`, name))
	m.is(200, fmt.Sprint("GET nodes/", name), "", `{"running": true, "type": "disc", "disk_free_alarm": false}`)
	m.lacks("GET nodes/nobody@nowhere", "GET no-such-thing", "GET queues/VHOST/q/no-such-thing")
	assert.Contains(t, m.is(405, "POST overview", "").header.Get("Allow"), "GET")

	cluster := fmt.Sprintf(`{"name": %q}`, dig(overview, "cluster_name"))
	m.is(204, "PUT cluster-name", cluster)
	m.is(200, "GET cluster-name", "", cluster)

	has := func(path, want string) {
		expected, all := m.parse(want), m.is(200, "GET "+path, "").body.([]any)
		assert.True(t, slices.ContainsFunc(all, func(item any) bool { return assert.ObjectsAreEqual(expected, cutTo(expected, item)) }), path)
	}
	has("feature-flags", `{"name": "quorum_queue", "state": "enabled", "stability": "required"}`)
	has("deprecated-features", `{"name": "global_qos", "state": "permitted", "deprecation_phase": "permitted_by_default"}`)
	m.is(204, "PUT feature-flags/quorum_queue/enable", "{}")
	m.refuses(400, "PUT feature-flags/other/enable", "{}", "bad_request", "unsupported")

	m.is(201, "PUT global-parameters/VHOST", `{"value": {"a": [1]}}`)
	m.is(204, "PUT global-parameters/VHOST", `{"value": "b"}`)
	m.is(200, "GET global-parameters/VHOST", "", `{"name": "VHOST", "value": "b"}`)
	has("global-parameters", `{"name": "VHOST", "value": "b"}`)
	m.is(204, "DELETE global-parameters/VHOST", "")
	m.lacks("GET global-parameters/VHOST", "DELETE global-parameters/VHOST")
}

func TestManagementOverviewCountsWhatTheUserCanSee(t *testing.T) {
	m := manage(t)
	u := m.newUser("management", ".*", ".*", ".*")
	_, ch := u.connect()
	u.is(201, "PUT queues/VHOST/q", "")
	require.NoError(t, ch.Publish("", "q", false, false, text("a")))
	u.shows("overview", `{"queue_totals": {"messages": 1, "messages_ready": 1, "messages_unacknowledged": 0},
		"object_totals": {"queues": 1, "connections": 1, "channels": 1}, "message_stats": {"publish": 1}}`)
	u.shows("vhosts", `[{"name": "VHOST", "messages": 1}]`)
}

func TestManagementHealthChecks(t *testing.T) {
	m := manage(t)
	uri, err := amqp.ParseURI(m.amqp)
	require.NoError(t, err)
	m.connect()
	for _, check := range []string{
		"alarms", "local-alarms", "node-is-quorum-critical", "is-in-service", "ready-to-serve-clients", "below-node-connection-limit",
		"metadata-store/initialized", "metadata-store/initialized/with-data", "certificate-expiration/1/days",
		"protocol-listener/amqp091", "protocol-listener/amqp,http", fmt.Sprint("port-listener/", uri.Port),
	} {
		m.is(200, "GET health/checks/"+check, "", `{"status": "ok"}`)
	}
	m.shows("health/checks/virtual-hosts", `{"status": "ok"}`) // other cases are making some
	m.shows("healthchecks/node", `{"status": "ok"}`)
	m.is(200, "GET aliveness-test/VHOST", "", `{"status": "ok"}`)
	m.lacks("GET aliveness-test/VHOST-absent")
	m.is(503, "GET health/checks/port-listener/1", "", `{"status": "failed", "reason": "No active listener", "missing": 1}`)
	m.is(503, "GET health/checks/protocol-listener/mqtt", "", `{"status": "failed", "missing": ["mqtt"]}`)
	m.refuses(400, "GET health/checks/port-listener/x", "", "bad_request", "Invalid port")
	m.refuses(400, "GET health/checks/certificate-expiration/1/ages", "", "bad_request", "Time unit not recognised. Supported units: days, weeks, months, years.")
}

func TestManagementVirtualHosts(t *testing.T) {
	m := manage(t)
	m.is(204, "PUT vhosts/VHOST", `{"description": "d", "tags": "a,b", "default_queue_type": "quorum"}`)
	m.is(200, "GET vhosts/VHOST", "", `{"name": "VHOST", "description": "d", "tags": ["a", "b"], "default_queue_type": "quorum", "tracing": false,
		"metadata": {"description": "d", "tags": ["a", "b"], "default_queue_type": "quorum"}}`)
	m.is(200, "GET vhosts/VHOST/permissions", "", `[{"user": "USER", "vhost": "VHOST", "configure": ".*", "write": ".*", "read": ".*"}]`)
	m.is(201, "PUT queues/VHOST/VHOST", `{"durable": true}`)
	m.is(200, "GET queues/VHOST/VHOST", "", `{"type": "quorum"}`)
	m.lacks("GET queues/%2F/VHOST")

	conn, _ := m.connect()
	wasClosed := m.closedWith(conn, "vhost 'VHOST' is deleted")
	m.is(204, "DELETE vhosts/VHOST", "")
	if !m.real { // RabbitMQ says "deleted" or "down", whichever it notices first
		wasClosed()
	}
	eventually(t, "the connection closes", conn.IsClosed)
	m.lacks("GET vhosts/VHOST", "DELETE vhosts/VHOST", "GET queues/VHOST", "GET vhosts/VHOST/permissions", "GET vhosts/VHOST/connections")
	m.refuses(404, "PUT queues/VHOST/q", "", "not_found", "vhost_not_found")
	_, err := m.dial()
	assert.Error(t, err)

	m.is(201, "PUT vhosts/VHOST", "")
	m.is(200, "GET queues/VHOST", "", `[]`)
}

func TestManagementLimits(t *testing.T) {
	m := manage(t)
	m.is(204, "PUT vhost-limits/VHOST/max-queues", `{"value": 1}`)
	m.is(204, "PUT vhost-limits/VHOST/max-connections", `{"value": 0}`)
	m.is(400, "PUT vhost-limits/VHOST/other", `{"value": 1}`)
	limits := `[{"vhost": "VHOST", "value": {"max-queues": 1, "max-connections": 0}}]`
	m.is(200, "GET vhost-limits/VHOST", "", limits)
	m.is(200, "GET parameters/vhost-limits/VHOST", "", limits)
	m.is(201, "PUT queues/VHOST/a", "")
	m.refuses(400, "PUT queues/VHOST/b", "", "bad_request", "cannot declare queue 'b': queue limit in vhost 'VHOST' (1) is reached")
	_, err := m.dial()
	assert.ErrorContains(t, err, "connection limit (0) is reached")
	u := m.newUser("management", ".*", ".*", ".*")
	u.is(200, "GET vhost-limits", "", limits)
	m.is(204, "DELETE vhost-limits/VHOST/max-connections", "")

	m.is(204, "PUT user-limits/"+u.user+"/max-connections", `{"value": 1}`)
	m.is(204, "PUT user-limits/"+u.user+"/max-channels", `{"value": 1}`)
	m.is(200, "GET user-limits/"+u.user, "", `[{"value": {"max-connections": 1, "max-channels": 1}}]`)
	assert.NotEmpty(t, m.is(200, "GET user-limits", "").body)
	conn, _ := u.connect()
	u.shows("channels", `[{"number": 1}]`)
	_, err = u.dial()
	assert.ErrorContains(t, err, "user connection limit (1) is reached")
	_, err = conn.Channel()
	assert.ErrorContains(t, err, "has reached the maximum allowed user limit of (1)")
	m.is(204, "DELETE user-limits/"+u.user+"/max-channels", "")
	m.is(200, "GET users/"+u.user, "", `{"limits": {"max-connections": 1}}`)
}

func TestManagementPolicies(t *testing.T) {
	m := manage(t)
	m.is(201, "PUT queues/VHOST/q", "")
	m.is(201, "PUT policies/VHOST/p", `{"pattern": "^x", "definition": {"max-length": 9}}`)
	m.is(204, "PUT policies/VHOST/p", `{"pattern": "^(?!amq)", "priority": 2, "definition": {"max-length": 1, "queue-version": 2}}`)
	m.is(201, "PUT operator-policies/VHOST/o", `{"pattern": "q", "apply-to": "queues", "definition": {"max-length": 5, "message-ttl": 600000}}`)
	policy := `{"vhost": "VHOST", "name": "p", "pattern": "^(?!amq)", "apply-to": "all", "priority": 2, "definition": {"max-length": 1, "queue-version": 2}}`
	u := m.newUser("policymaker", "", "", "")
	u.is(200, "GET policies/VHOST/p", "", policy)
	u.is(200, "GET policies/VHOST", "", "["+policy+"]")
	u.is(200, "GET policies", "", "["+policy+"]")
	m.is(200, "GET operator-policies/VHOST/o", "", `{"name": "o", "apply-to": "queues"}`)
	u.is(200, "GET operator-policies/VHOST", "", `[{"name": "o"}]`)
	u.is(200, "GET operator-policies", "", `[{"name": "o"}]`)
	for _, path := range []string{"parameters", "parameters/operator_policy", "parameters/operator_policy/VHOST"} {
		u.is(200, "GET "+path, "", `[{"component": "operator_policy", "name": "o", "value": {"pattern": "q"}}]`)
	}

	_, ch := m.connect()
	m.shows("queues/VHOST/q", `{"policy": "p", "operator_policy": "o", "effective_policy_definition": {"max-length": 1, "message-ttl": 600000, "queue-version": 2}}`)
	for range 3 {
		require.NoError(t, ch.Publish("", "q", false, false, text("a")))
	}
	m.shows("queues/VHOST/q", `{"messages": 1, "message_stats": {"publish": 3}}`)

	u.is(204, "DELETE policies/VHOST/p", "")
	m.is(204, "DELETE operator-policies/VHOST/o", "")
	m.lacks("GET policies/VHOST/p", "DELETE policies/VHOST/p", "GET operator-policies/VHOST/o")
	m.shows("queues/VHOST/q", `{"effective_policy_definition": {}}`)

	m.refuses(400, "PUT policies/VHOST/p", `{"definition": {"max-length": 1}}`, "bad_request", "[{key_missing,pattern}]")
	m.refuses(400, "PUT policies/VHOST/p", `{"pattern": "", "definition": {}}`, "bad_request", "Validation failed\n\nno policy provided\n")
	m.refuses(404, "PUT policies/VHOST-absent/p", `{"pattern": "", "definition": {"max-length": 1}}`, "not_found", "vhost_not_found")
	for _, bad := range []string{`"", "definition": {"ha-mode": "all"}`, `"", "definition": {"max-length": -1}`, `"(", "definition": {"max-length": 1}`} {
		assert.Contains(t, dig(m.is(400, "PUT policies/VHOST/p", `{"pattern": `+bad+`}`).body, "reason"), "Validation failed")
	}
	m.is(400, "PUT operator-policies/VHOST/o", `{"pattern": "", "definition": {"dead-letter-exchange": "x"}}`)
}

func TestManagementDefinitions(t *testing.T) {
	m := manage(t)
	topology := `
		"queues": [{"name": "q", "durable": true, "auto_delete": false, "arguments": {"x-max-length": 5, "x-queue-type": "classic"}}],
		"exchanges": [{"name": "x", "type": "topic", "durable": true, "auto_delete": false, "internal": false, "arguments": {}}],
		"bindings": [{"source": "x", "destination": "q", "destination_type": "queue", "routing_key": "a.#", "arguments": {}}],
		"policies": [{"name": "p", "pattern": "q", "apply-to": "queues", "priority": 1, "definition": {"message-ttl": 600000}}]`
	m.is(204, "POST definitions/VHOST", "{"+topology+"}")
	m.is(204, "POST definitions/VHOST", `{"queues": [{"vhost": "other", "name": "q", "durable": false, "auto_delete": false, "arguments": {}}]}`)
	m.is(200, "GET definitions/VHOST", "", `{"rabbitmq_definition_format": "single_virtual_host", "original_vhost_name": "VHOST",`+topology+"}")
	m.is(400, "POST definitions", "not JSON", `{"error": "bad_request"}`)
	m.refuses(404, "POST definitions/VHOST-absent", "{}", "not_found", "vhost_not_found")

	u := m
	u.user, u.password, u.vhost = unique("user"), "test12", m.vhost+"-second"
	t.Cleanup(func() {
		m.call(u.expand("DELETE vhosts/VHOST"), "")
		m.call(u.expand("DELETE users/USER"), "")
	})
	m.is(204, "POST definitions", u.expand(`{
		"users": [{"name": "USER", "password_hash": "kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR", "hashing_algorithm": "rabbit_password_hashing_sha256", "tags": ["management"]}],
		"vhosts": [{"name": "VHOST"}],
		"permissions": [{"user": "USER", "vhost": "VHOST", "configure": "", "write": "", "read": "^q"}],
		"queues": [{"vhost": "VHOST", "name": "q2", "durable": true, "auto_delete": false, "arguments": {}}]}`))
	u.is(200, "GET queues", "", `[{"vhost": "VHOST", "name": "q2"}]`)
	u.connect()

	export := m.shows("definitions", `{"rabbitmq_definition_format": "cluster"}`)
	assert.Contains(t, dig(export, "permissions"), u.parse(`{"user": "USER", "vhost": "VHOST", "configure": "", "write": "", "read": "^q"}`))
	assert.Contains(t, dig(export, "bindings"), m.parse(`{"vhost": "VHOST", "source": "x", "destination": "q", "destination_type": "queue", "routing_key": "a.#", "arguments": {}}`))
}
