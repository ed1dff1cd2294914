package conformance

import (
	"fmt"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestManagementUsers(t *testing.T) {
	m := manage(t)
	u := m.newUser("management, custom")
	user := "users/" + u.user
	m.is(200, "GET "+user, "", `{"tags": ["management", "custom"], "hashing_algorithm": "rabbit_password_hashing_sha256", "limits": {}}`)
	named := map[string]any{"name": u.user}
	for _, path := range []string{"users", "users/without-permissions"} {
		var names []any
		for _, item := range m.is(200, "GET "+path, "").body.([]any) {
			names = append(names, cutTo(named, item))
		}
		assert.Contains(t, names, named)
	}
	m.refuses(400, "PUT "+user, `{"password": "p"}`, "bad_request", "tags_not_present")
	m.refuses(400, "PUT "+user, `[]`, "bad_request", "not_json")
	m.refuses(400, "PUT "+user, `{"password": "p", "password_hash": "YWFh", "tags": ""}`, "bad_request", "both_password_and_password_hash_are_provided")
	m.is(400, "PUT "+user, `{"password_hash": "$$", "tags": ""}`, `{"reason": ["not_base64", "$$"]}`)

	u.password = "test12"
	u.refuses(401, "GET whoami", "", "not_authorized", "Not_Authorized")
	for algorithm, hash := range map[string]string{
		"sha256": "kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR",
		"sha512": "kI3GChuNuIYf8lRbCCxZjgjKwsY19ns6+uFO0zcXRBGA/XGJPYD8OWMy7EB8TaOmAzjP2azv84GbINYwX2cDWb4DHnc=",
		"md5":    "kI3GChNpte2FApYFXScl+0dIluk=",
	} {
		m.is(204, "PUT "+user, fmt.Sprintf(`{"password_hash": %q, "hashing_algorithm": "rabbit_password_hashing_%s", "tags": ["management"]}`, hash, algorithm))
		u.is(200, "GET whoami", "", `{"name": "USER"}`)
	}
	m.is(204, "PUT "+user, `{"tags": "management"}`)
	m.is(200, "GET "+user, "", `{"password_hash": ""}`)
	u.is(401, "GET whoami", "")
	u.password = ""
	u.is(401, "GET whoami", "")

	m.is(204, "POST users/bulk-delete", fmt.Sprintf(`{"users": [%q]}`, u.user))
	m.lacks("GET "+user, "DELETE "+user, "GET "+user+"/permissions")
}

func TestManagementDeletingAUserClosesItsConnections(t *testing.T) {
	m := manage(t)
	u := m.newUser("management", "", "", "")
	conn, _ := u.connect()
	u.shows("connections", `[{"user": "USER"}]`)
	wasClosed := u.closedWith(conn, "user 'USER' is deleted")
	m.is(204, "DELETE users/"+u.user, "")
	wasClosed()
	_, err := u.dial()
	assert.ErrorIs(t, err, amqp.ErrCredentials)
	m.is(200, "GET vhosts/VHOST/permissions", "", `[{"user": "USER"}]`)
}

func TestManagementPermissions(t *testing.T) {
	m := manage(t)
	u := m.newUser("")
	_, err := u.dial()
	assert.ErrorContains(t, err, u.expand("access to vhost 'VHOST' refused for user 'USER'"))

	path, given := u.expand("permissions/VHOST/USER"), `{"configure": "a", "write": "b", "read": ""}`
	shown := u.expand(`{"user": "USER", "vhost": "VHOST", "configure": "a", "write": "b", "read": ""}`)
	m.is(201, "PUT "+path, given)
	m.is(204, "PUT "+path, given)
	m.is(200, "GET "+path, "", shown)
	m.is(200, "GET users/"+u.user+"/permissions", "", "["+shown+"]")
	assert.Contains(t, m.is(200, "GET permissions", "").body, m.parse(shown))
	m.refuses(400, "PUT "+path, `{"configure": "", "write": ""}`, "bad_request", "[{key_missing,read}]")
	m.refuses(400, "PUT "+path+"-absent", given, "bad_request", "vhost_or_user_not_found")
	m.is(400, "PUT "+path, `{"configure": "(", "write": "", "read": ""}`)
	u.connect()
	m.is(204, "DELETE "+path, "")
	m.lacks("GET "+path, "DELETE "+path)

	path, shown = "topic-"+path, u.expand(`{"user": "USER", "vhost": "VHOST", "exchange": "a", "write": "w", "read": "r"}`)
	m.is(201, "PUT "+path, `{"exchange": "a", "write": "w", "read": "r"}`)
	m.is(204, "PUT "+path, `{"exchange": "b", "write": "", "read": ""}`)
	m.is(204, "DELETE "+path+"/b", "")
	for _, list := range []string{path, "users/" + u.user + "/topic-permissions", "vhosts/VHOST/topic-permissions"} {
		m.is(200, "GET "+list, "", "["+shown+"]")
	}
	assert.Contains(t, m.is(200, "GET topic-permissions", "").body, m.parse(shown))
	m.is(204, "DELETE "+path, "")
	m.lacks("GET " + path)
}

func TestPermissionsAreEnforcedOverAMQP(t *testing.T) {
	m := manage(t)
	for _, name := range []string{"cwr", "cw", "cr", "wr"} { // what the user may do to each
		m.is(201, "PUT queues/VHOST/"+name, "")
		m.is(201, "PUT exchanges/VHOST/"+name, `{"type": "topic"}`)
	}
	u := m.newUser("", "^c", "^c?w", "^c?w?r")
	m.is(201, "PUT topic-permissions/VHOST/"+u.user, `{"exchange": "cwr", "write": "^{username}$", "read": "^{vhost}$"}`)
	conn, _ := u.connect()

	type step = func(*amqp.Channel) error
	queue := func(name string, args amqp.Table) step {
		return func(ch *amqp.Channel) error { return errOf(ch.QueueDeclare(name, false, false, false, false, args)) }
	}
	exchange := func(name string, args amqp.Table) step {
		return func(ch *amqp.Channel) error {
			return ch.ExchangeDeclare(name, "topic", false, false, false, false, args)
		}
	}
	publish := func(exchange, key string, msg amqp.Publishing) step {
		return func(ch *amqp.Channel) error {
			closed := ch.NotifyClose(make(chan *amqp.Error, 1))
			require.NoError(t, ch.Confirm(false))
			confirm, err := ch.PublishWithDeferredConfirm(exchange, key, false, false, msg)
			require.NoError(t, err)
			if confirm.Wait() {
				return nil
			}
			return receive(t, closed, "channel.close")
		}
	}
	get := func(name string) step {
		return func(ch *amqp.Channel) error {
			_, _, err := ch.Get(name, true)
			return err
		}
	}
	for i, c := range []struct {
		do      step
		refused string
	}{
		{queue("cwr", nil), ""},
		{queue("wr", nil), "configure access to queue 'wr'"},
		{queue("cw2", amqp.Table{"x-dead-letter-exchange": "cw"}), "read access to queue 'cw2'"},
		{queue("cr2", amqp.Table{"x-dead-letter-exchange": "cr"}), "write access to exchange 'cr'"},
		{queue("cr2", amqp.Table{"x-dead-letter-exchange": ""}), "write access to exchange 'amq.default'"},
		{queue("cr2", amqp.Table{"x-dead-letter-exchange": "cw"}), ""},
		{func(ch *amqp.Channel) error {
			return errOf(ch.QueueDeclarePassive("wr", false, false, false, false, nil))
		}, ""},
		{func(ch *amqp.Channel) error { return errOf(ch.QueueDelete("wr", false, false, false)) }, "configure access to queue 'wr'"},
		{func(ch *amqp.Channel) error { return errOf(ch.QueuePurge("cw", false)) }, "read access to queue 'cw'"},
		{func(ch *amqp.Channel) error { return errOf(ch.Consume("cw", "", true, false, false, false, nil)) }, "read access to queue 'cw'"},
		{get("cw"), "read access to queue 'cw'"},
		{get("absent"), "read access to queue 'absent'"},
		{get("cr"), ""},
		{exchange("wr", nil), "configure access to exchange 'wr'"},
		{exchange("cr2", amqp.Table{"alternate-exchange": "cr"}), "write access to exchange 'cr'"},
		{func(ch *amqp.Channel) error { return ch.ExchangeDelete("wr", false, false) }, "configure access to exchange 'wr'"},
		{func(ch *amqp.Channel) error { return ch.QueueBind("cr", "k", "cr", false, nil) }, "write access to queue 'cr'"},
		{func(ch *amqp.Channel) error { return ch.QueueUnbind("cw", "k", "cw", nil) }, "read access to exchange 'cw'"},
		{func(ch *amqp.Channel) error { return ch.ExchangeBind("cr", "k", "wr", false, nil) }, "write access to exchange 'cr'"},
		{func(ch *amqp.Channel) error { return ch.QueueBind("cw", "k", "cwr", false, nil) }, "read access to topic 'k' in exchange 'cwr'"},
		{func(ch *amqp.Channel) error { return ch.QueueBind("cw", m.vhost, "cwr", false, nil) }, ""},
		{publish("cw", "k", text("")), ""},
		{publish("cr", "k", text("")), "write access to exchange 'cr'"},
		{publish("", "cwr", text("")), "write access to exchange 'amq.default'"},
		{publish("cwr", u.user, text("")), ""},
		{publish("cwr", "k", text("")), "write access to topic 'k' in exchange 'cwr'"},
		{publish("cwr", u.user, withHeaders("", amqp.Table{"BCC": []any{"k"}})), "write access to topic 'k' in exchange 'cwr'"},
	} {
		ch, err := conn.Channel()
		require.NoError(t, err)
		if err := c.do(ch); c.refused == "" {
			assert.NoError(t, err, i)
		} else {
			assert.ErrorContains(t, err, u.expand("ACCESS_REFUSED - "+c.refused+" in vhost 'VHOST' refused for user 'USER'"), i)
		}
	}

	_, ch := m.newUser("impersonator", ".*", ".*", ".*").connect()
	assert.NoError(t, publish("", "cw", amqp.Publishing{UserId: "somebody"})(ch))
}

func TestManagementNeedsALoginAndTheRightTag(t *testing.T) {
	m := manage(t)
	m.is(201, "PUT queues/VHOST/q", "")
	nobody := m
	nobody.user = ""
	assert.Contains(t, nobody.is(401, "GET overview", "").header.Get("WWW-Authenticate"), `Basic realm="RabbitMQ Management"`)
	m.newUser("", ".*", ".*", ".*").refuses(401, "GET overview", "", "not_authorised", "Not management user")

	u := m.newUser("management", "^a", "^a", "^a")
	for _, request := range []string{"GET users", "GET permissions", "GET vhosts/VHOST", "PUT vhosts/VHOST", "GET definitions/VHOST", "PUT operator-policies/VHOST/p"} {
		u.refuses(401, request, "", "not_authorised", "Not administrator user")
	}
	u.refuses(401, "GET nodes", "", "not_authorised", "Not monitor user")
	u.refuses(401, "PUT policies/VHOST/p", "", "not_authorised", "User not authorised to access object")
	u.refuses(401, "GET queues/%2F", "", "not_authorised", "User not authorised to access virtual host")
	u.is(200, "GET queues", "", `[{"name": "q"}]`)
	u.is(201, "PUT queues/VHOST/a", "")
	for _, request := range []string{"PUT queues/VHOST/b", "DELETE queues/VHOST/q", "DELETE queues/VHOST/q/contents", "POST bindings/VHOST/e/amq.topic/q/q"} {
		u.refuses(401, request, "{}", "not_authorised", "Access refused.")
	}
	u.refuses(401, "POST queues/VHOST/q/get", `{"count": 1, "ackmode": "ack_requeue_true", "encoding": "auto"}`,
		"not_authorised", "ACCESS_REFUSED - read access to queue 'q' in vhost 'VHOST' refused for user 'USER'")
	m.is(201, "PUT exchanges/VHOST/x", "")
	u.refuses(400, "POST exchanges/VHOST/x/publish", `{"routing_key": "", "properties": {}, "payload": "", "payload_encoding": "string"}`,
		"bad_request", "403 ACCESS_REFUSED - write access to exchange 'x' in vhost 'VHOST' refused for user 'USER'")

	watcher := m.newUser("monitoring")
	watcher.is(200, "GET nodes", "")
	watcher.is(200, "GET exchanges", "", `[]`)
	watcher.is(401, "GET queues/VHOST/q", "")
	outsider := m.newUser("administrator")
	outsider.is(200, "GET queues/VHOST/q", "")
	outsider.is(401, "DELETE queues/VHOST/q", "")

	m.connect()
	connection := "connections/" + pathTo(dig(m.shows("vhosts/VHOST/connections", `[{"user": "USER"}]`), 0))
	u.is(200, "GET connections", "", `[]`)
	u.refuses(401, "GET "+connection, "", "not_authorised", "User not authorised to access object")
	watcher.is(200, "GET "+connection, "")
	watcher.refuses(401, "DELETE "+connection, "", "not_authorised", "User not authorised to access object")
}
