package conformance

import (
	"fmt"
	"net/url"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestManagementQueues(t *testing.T) {
	m := manage(t)
	const q = "queues/VHOST/a%2Fb%20c"
	m.is(201, "PUT "+q, `{"durable": "true", "arguments": {"x-max-length": 5}}`)
	m.is(204, "PUT "+q, `{"durable": true, "arguments": {"x-max-length": 5}}`)
	m.refuses(400, "PUT "+q, "", "bad_request", "inequivalent arg 'durable' for queue 'a/b c' in vhost 'VHOST': received 'false' but current is 'true'")
	m.refuses(400, "PUT queues/VHOST/bad", `{"arguments": {"x-message-ttl": -1}}`, "bad_request", "invalid arg 'x-message-ttl' for queue 'bad' in vhost 'VHOST': {value_negative,-1}")
	m.is(400, "PUT queues/VHOST/bad", `{"durable": "x"}`, `{"reason": ["not_boolean", "x"]}`)
	m.refuses(401, "PUT queues/VHOST/amq.q", "", "not_authorised", "Access refused.")

	_, ch := m.connect()
	for range 3 {
		require.NoError(t, ch.Publish("", "a/b c", false, false, text("a")))
	}
	require.NoError(t, ch.Qos(1, 0, false))
	_, err := ch.Consume("a/b c", "tag", false, false, false, false, nil)
	require.NoError(t, err)
	shown := `"name": "a/b c", "vhost": "VHOST", "type": "classic", "state": "running", "durable": true, "auto_delete": false, "exclusive": false,
		"arguments": {"x-max-length": 5, "x-queue-type": "classic"}, "messages": 3, "messages_ready": 2, "messages_unacknowledged": 1, "consumers": 1`
	m.shows(q, `{`+shown+`, "consumer_details": [{"consumer_tag": "tag", "prefetch_count": 1}]}`)
	m.shows("queues/VHOST", `[{`+shown+`}]`)
	m.newUser("management", "", "", "").shows("queues/detailed", `[{`+shown+`}]`)
	assert.NotEmpty(t, dig(m.is(200, "GET "+q+"?lengths_age=60&lengths_incr=5", "").body, "messages_details", "samples"))

	m.refuses(400, "DELETE "+q+"?if-empty=true", "", "bad_request", "queue 'a/b c' in vhost 'VHOST' not empty")
	m.refuses(400, "DELETE "+q+"?if-unused=true", "", "bad_request", "queue 'a/b c' in vhost 'VHOST' in use")
	m.is(204, "DELETE "+q+"/contents", "")
	m.shows(q, `{"messages_ready": 0, "messages_unacknowledged": 1}`)
	m.is(204, "DELETE "+q, "")
	m.lacks("GET "+q, "DELETE "+q, "DELETE "+q+"/contents")

	_, err = ch.QueueDeclare("own", false, false, true, false, nil)
	require.NoError(t, err)
	m.is(200, "GET queues/VHOST/own", "", `{"exclusive": true}`)
	m.is(400, "DELETE queues/VHOST/own", "")
}

func TestManagementListsArePagedFilteredAndCut(t *testing.T) {
	m := manage(t)
	for _, name := range []string{"b", "ab", "c"} {
		m.is(201, "PUT queues/VHOST/"+name, "")
	}
	for query, want := range map[string]string{
		"columns=name":        `[{"name": "ab"}, {"name": "b"}, {"name": "c"}]`,
		"columns=name&name=c": `[{"name": "ab"}, {"name": "b"}, {"name": "c"}]`,
		"columns=name,durable&sort=name&sort_reverse=true": `[{"name": "c", "durable": false}, {"name": "b", "durable": false}, {"name": "ab", "durable": false}]`,
		"columns=name&page=2&page_size=2":                  `{"items": [{"name": "c"}], "page": 2, "page_size": 2, "page_count": 2, "item_count": 1, "filtered_count": 3, "total_count": 3}`,
		"columns=name&page=1&name=B":                       `{"items": [{"name": "ab"}, {"name": "b"}], "page": 1, "page_size": 100, "page_count": 1, "item_count": 2, "filtered_count": 2, "total_count": 3}`,
		"columns=name&page=1&name=%5EB&use_regex=true":     `{"items": [{"name": "b"}], "page": 1, "page_size": 100, "page_count": 1, "item_count": 1, "filtered_count": 1, "total_count": 3}`,
		"page=1&name=z": `{"items": [], "page": 1, "page_size": 100, "page_count": 0, "item_count": 0, "filtered_count": 0, "total_count": 3}`,
	} {
		assert.Equal(t, m.parse(want), m.is(200, "GET queues/VHOST?"+query, "").body, query)
	}
	assert.Equal(t, m.parse(`{"name": "b"}`), m.is(200, "GET queues/VHOST/b?columns=name", "").body)
	m.is(200, "GET exchanges/VHOST?page=1&name=fanout", "", `{"items": [{"name": "amq.fanout"}]}`)
	m.refuses(400, "GET queues/VHOST?page=9", "", "page_out_of_range", "Page out of range, page: 9 page size: 100, len: 3")
	m.refuses(400, "GET queues/VHOST?page=1&page_size=501", "", "invalid_pagination_parameters", "Invalid pagination parameters: page number 1, page size 501")
	m.refuses(400, "GET queues/VHOST?page=x", "", "bad_request", "Pagination parameters are invalid")
}

func TestManagementExchanges(t *testing.T) {
	m := manage(t)
	m.is(201, "PUT exchanges/VHOST/x", `{"type": "topic", "internal": true, "arguments": {"alternate-exchange": "y"}}`)
	m.is(204, "PUT exchanges/VHOST/x", `{"type": "topic", "internal": true, "arguments": {"alternate-exchange": "y"}}`)
	m.is(200, "GET exchanges/VHOST/x", "", `{"name": "x", "vhost": "VHOST", "type": "topic", "durable": false, "auto_delete": false, "internal": true,
		"arguments": {"alternate-exchange": "y"}, "incoming": [], "outgoing": []}`)
	m.is(200, "GET exchanges/VHOST/amq.default", "", `{"name": "", "type": "direct", "durable": true, "arguments": {}}`)
	assert.Equal(t, "", dig(m.newUser("management", "", "", "").is(200, "GET exchanges", "").body, 0, "name"))
	m.refuses(400, "PUT exchanges/VHOST/x", "", "bad_request", "inequivalent arg 'type' for exchange 'x' in vhost 'VHOST': received 'direct' but current is 'topic'")
	m.refuses(400, "PUT exchanges/VHOST/y", `{"type": "odd"}`, "bad_request", "unknown exchange type 'odd'")
	m.refuses(401, "DELETE exchanges/VHOST/amq.direct", "", "not_authorised", "Access refused.")
	m.is(201, "POST bindings/VHOST/e/x/e/amq.direct", "{}")
	m.refuses(400, "DELETE exchanges/VHOST/x?if-unused=true", "", "bad_request", "exchange 'x' in vhost 'VHOST' in use")
	m.is(204, "DELETE exchanges/VHOST/x", "")
	m.lacks("GET exchanges/VHOST/x", "DELETE exchanges/VHOST/x")
}

func TestManagementBindings(t *testing.T) {
	m := manage(t)
	m.is(201, "PUT queues/VHOST/q", "")
	m.is(201, "PUT exchanges/VHOST/x", "")
	const toQueue, toExchange = "bindings/VHOST/e/x/q/", "bindings/VHOST/e/amq.topic/e/"
	assert.Equal(t, "q/a.%2523%252F%257E%2Bb", m.is(201, "POST "+toQueue+"q", `{"routing_key": "a.#/~ b"}`).header.Get("Location"))
	assert.Equal(t, "x/~", m.is(201, "POST "+toExchange+"x", `{}`).header.Get("Location"))
	m.refuses(404, "POST "+toQueue+"absent", "{}", "not_found", "no queue 'absent' in vhost 'VHOST'")
	m.refuses(401, "POST bindings/VHOST/e/amq.default/q/q", "{}", "not_authorised", "Access refused.")

	const (
		byDefault  = `{"source": "", "destination": "q", "destination_type": "queue", "routing_key": "q", "properties_key": "q"}`
		ofQueue    = `{"vhost": "VHOST", "source": "x", "destination": "q", "routing_key": "a.#/~ b", "arguments": {}, "properties_key": "a.%23%2F%7E+b"}`
		ofExchange = `{"source": "amq.topic", "destination": "x", "destination_type": "exchange", "routing_key": "", "properties_key": "~"}`
	)
	m.newUser("management", "", "", "").is(200, "GET bindings", "", "["+byDefault+","+ofExchange+","+ofQueue+"]")
	for path, want := range map[string]string{
		"bindings/VHOST":                         "[" + byDefault + "," + ofExchange + "," + ofQueue + "]",
		"queues/VHOST/q/bindings":                "[" + byDefault + "," + ofQueue + "]",
		"exchanges/VHOST/x/bindings/source":      "[" + ofQueue + "]",
		"exchanges/VHOST/x/bindings/destination": "[" + ofExchange + "]",
		toQueue + "q":                            "[" + ofQueue + "]",
		toQueue + "absent":                       "[]",
		toExchange + "x":                         "[" + ofExchange + "]",
		toQueue + "q/a.%2523%252F%257E%2Bb":      ofQueue,
		toExchange + "x/~":                       ofExchange,
	} {
		m.is(200, "GET "+path, "", want)
	}

	m.is(201, "POST "+toQueue+"q", `{"routing_key": "a.#"}`)
	m.is(204, "DELETE "+toQueue+"q/a.%23", "")
	first := m.is(201, "POST "+toQueue+"q", `{"routing_key": "k", "arguments": {"a": 1}}`).header.Get("Location")
	second := m.is(201, "POST "+toQueue+"q", `{"routing_key": "k", "arguments": {"a": 2}}`).header.Get("Location")
	m.is(204, "DELETE "+toQueue+first, "")
	m.is(200, "GET "+toQueue+second, "", `{"arguments": {"a": 2}}`)
	m.is(204, "DELETE "+toExchange+"x/~", "")
	m.lacks("GET "+toQueue+first, "DELETE "+toExchange+"x/~")
}

func TestManagementPublishesAndGets(t *testing.T) {
	m := manage(t)
	m.is(201, "PUT queues/VHOST/dead", "")
	m.is(201, "PUT queues/VHOST/q", `{"arguments": {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead", "x-max-length": 3, "x-overflow": "reject-publish"}}`)
	const publish, get = "POST exchanges/VHOST/amq.default/publish", "POST queues/VHOST/q/get"
	message := func(key, properties, payload, encoding string) string {
		return fmt.Sprintf(`{"routing_key": %q, "properties": %s, "payload": %q, "payload_encoding": %q}`, key, properties, payload, encoding)
	}
	properties := `{"delivery_mode": 2, "priority": 0, "timestamp": 5, "content_type": "text/plain", "message_id": "m", "headers": {"a": 1, "b": [1.5, "x"], "c": {"d": true}}}`
	m.is(200, publish, message("q", properties, "héllo", "string"), `{"routed": true}`)
	m.is(200, publish, message("q", "{}", "/w==", "base64"), `{"routed": true}`)
	m.is(200, publish, message("q", "{}", "third", "string"), `{"routed": true}`)
	m.is(200, publish, message("absent", "{}", "", "string"), `{"routed": false}`)
	m.refuses(400, publish, message("q", "{}", "", "string"), "bad_request", "rejected Unable to publish message. Check queue limits.")
	m.refuses(400, publish, message("q", `{"expiration": "x"}`, "", "string"), "bad_request", "406 PRECONDITION_FAILED - invalid expiration 'x': no_integer")
	m.is(400, publish, message("q", "{}", "", "odd"), `{"reason": ["unsupported_encoding", "odd"]}`)
	m.refuses(404, "POST exchanges/VHOST/absent/publish", "{}", "not_found", "exchange_not_found")

	m.is(200, get, `{"count": 2, "ackmode": "ack_requeue_true", "encoding": "auto"}`, `[
		{"payload": "héllo", "payload_encoding": "string", "payload_bytes": 6, "exchange": "", "routing_key": "q", "redelivered": false, "message_count": 2, "properties": `+properties+`},
		{"payload": "/w==", "payload_encoding": "base64", "message_count": 1, "properties": []}]`)
	m.is(200, get, `{"count": "1", "ackmode": "reject_requeue_false", "encoding": "base64", "truncate": 1}`, `[{"payload": "aA==", "payload_bytes": 6, "redelivered": true}]`)
	m.is(200, get, `{"count": 1, "ackmode": "ack_requeue_false", "encoding": "auto"}`, `[{"payload": "/w=="}]`)
	m.is(200, get, `{"count": 5, "ackmode": "reject_requeue_true", "encoding": "auto"}`, `[{"payload": "third"}]`)
	m.shows("queues/VHOST", `[{"name": "dead", "messages": 1}, {"name": "q", "messages_ready": 1}]`)
	m.is(200, "POST queues/VHOST/dead/get", `{"count": 1, "ackmode": "ack_requeue_true", "encoding": "auto"}`,
		`[{"properties": {"headers": {"x-death": [{"count": 1, "queue": "q", "reason": "rejected", "routing-keys": ["q"]}]}}}]`)
	m.refuses(400, get, "{}", "bad_request", "[{key_missing,ackmode},{key_missing,count},{key_missing,encoding}]")
	m.refuses(404, "POST queues/VHOST/absent/get", "{}", "not_found", "queue_not_found")

	_, ch := m.connect()
	d, ok, err := ch.Get("dead", true)
	require.NoError(t, err)
	require.True(t, ok)
	assert.Equal(t, []any{int64(1), amqp.Table{"d": true}, int64(5)}, []any{d.Headers["a"], d.Headers["c"], d.Timestamp.Unix()})
}

func TestManagementConnectionsChannelsAndConsumers(t *testing.T) {
	m := manage(t)
	u := m.newUser("management", ".*", ".*", ".*")
	u.is(201, "PUT queues/VHOST/q", `{"arguments": {"x-single-active-consumer": true}}`)
	conn, ch := u.connect()
	require.NoError(t, ch.Qos(7, 0, false))
	require.NoError(t, ch.Confirm(false))
	for _, tag := range []string{"first", "second"} {
		require.NoError(t, errOf(ch.Consume("q", tag, false, false, false, false, nil)))
	}
	require.NoError(t, ch.Publish("", "q", false, false, text("a")))
	tx, err := conn.Channel()
	require.NoError(t, err)
	require.NoError(t, tx.Tx())
	require.NoError(t, tx.Publish("", "q", false, false, text("b")))

	name := fmt.Sprintf("%v -> %v", conn.LocalAddr(), conn.RemoteAddr())
	path := "connections/" + url.PathEscape(name)
	connection := fmt.Sprintf(`{"name": %q, "user": "USER", "vhost": "VHOST", "protocol": "AMQP 0-9-1", "state": "running", "ssl": false, "channels": 2,
		"auth_mechanism": "PLAIN", "peer_host": "127.0.0.1", "user_provided_name": "tester", "client_properties": {"connection_name": "tester"}}`, name)
	u.shows(path, connection)
	u.shows("connections", "["+connection+"]")
	u.shows("vhosts/VHOST/connections", "["+connection+"]")
	m.shows("connections/username/"+u.user, fmt.Sprintf(`[{"name": %q, "vhost": "VHOST"}]`, name))

	channels := fmt.Sprintf(`[
		{"name": "%[1]s (1)", "number": 1, "confirm": true, "transactional": false, "prefetch_count": 7, "consumer_count": 2,
			"messages_unacknowledged": 1, "messages_unconfirmed": 0, "connection_details": {"name": %[1]q}},
		{"number": 2, "transactional": true, "messages_uncommitted": 1, "acks_uncommitted": 0}]`, name)
	for _, list := range []string{"channels", "vhosts/VHOST/channels", path + "/channels"} {
		u.shows(list+"?sort=number", channels)
	}
	u.shows("channels/"+url.PathEscape(name+" (2)"), `{"number": 2, "user": "USER", "consumer_details": []}`)
	for _, list := range []string{"consumers", "consumers/VHOST"} {
		u.shows(list+"?sort=consumer_tag", `[
			{"consumer_tag": "first", "queue": {"name": "q", "vhost": "VHOST"}, "ack_required": true, "exclusive": false, "prefetch_count": 7,
				"active": true, "activity_status": "single_active", "arguments": {}, "channel_details": {"number": 1, "user": "USER"}},
			{"consumer_tag": "second", "active": false, "activity_status": "waiting"}]`)
	}

	assert.Equal(t, m.parse(`{"queue": {"name": "q"}}`), dig(u.is(200, "GET consumers?columns=queue.name", "").body, 0))

	wasClosed := u.closedWith(conn, "for a test")
	assert.Equal(t, 204, u.call("DELETE "+path, "", "X-Reason", "for a test").status)
	wasClosed()
	u.shows("connections", `[]`)
	u.shows("queues/VHOST/q", `{"messages_ready": 1, "consumers": 0}`)
	m.lacks("GET connections/absent", "DELETE connections/absent", "GET channels/absent")

	conn, _ = u.connect()
	m.shows("connections/username/"+u.user, `[{"vhost": "VHOST"}]`)
	wasClosed = u.closedWith(conn, "Closed via management plugin")
	m.is(204, "DELETE connections/username/"+u.user, "")
	wasClosed()
}
