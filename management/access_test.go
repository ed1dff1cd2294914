package management_test

import (
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/amqpserver"
	"github.com/warren/warren/dashboard"
	"github.com/warren/warren/internal/node"
	"github.com/warren/warren/internal/steer"
	"github.com/warren/warren/management"
)

// everyRequest has "private" for each wildcard.
func everyRequest() (all []string) {
	for _, e := range management.Endpoints() {
		all = append(all, strings.Replace(regexp.MustCompile(`\{\w+\}`).ReplaceAllString(e, "private"), " ", " /api/", 1))
	}
	return all
}

func steerable(t *testing.T) func(*amqpserver.Server) {
	return func(s *amqpserver.Server) {
		startedWith(t, node.Config{Account: node.Guest, Testing: steer.New(s, t.Logf)})(s)
	}
}

func TestNoEndpointIsOpenWithoutALoginAndATag(t *testing.T) {
	r := newRig(t, steerable(t))
	untagged := r.addUser("ada", "other", "%2F", ".*")
	for _, request := range append(everyRequest(), "GET /", "GET /vhosts/%2F/", "POST /?do=purge") {
		r.is(401, request, "{}", func(q *http.Request) { q.Header.Del("Authorization") })
		r.is(401, request, "{}", as("guest", "wrong"))
		r.is(401, request, "{}", untagged)
		r.is(401, request, "{}", from("192.0.2.1:1"))
	}
}

func TestAnotherSiteCannotUseAnyEndpoint(t *testing.T) {
	r := newRig(t, steerable(t))
	for _, request := range everyRequest() {
		for _, e := range []edit{with("Sec-Fetch-Site", "cross-site"), with("Sec-Fetch-Site", "same-site"), with("Origin", "http://example.com"), to("example.com")} {
			r.is(403, request, "{}", e)
		}
	}
	r.is(200, "GET /api/overview", "", with("Sec-Fetch-Site", "same-origin"))
	preflight := r.call("OPTIONS /api/overview", "", with("Origin", "http://example.com"))
	assert.Empty(t, preflight.Header().Get("Access-Control-Allow-Origin"))
}

func TestAUserLearnsAndChangesNothingOfAnotherVirtualHost(t *testing.T) {
	r := newRig(t, steerable(t))
	r.is(201, "PUT /api/vhosts/private", "")
	r.is(201, "PUT /api/queues/private/private", "")
	r.is(201, "PUT /api/exchanges/private/private", "")
	r.is(201, "POST /api/bindings/private/e/private/q/private", `{"routing_key": "private"}`)
	r.is(201, "PUT /api/policies/private/private", `{"pattern": "", "definition": {"max-length": 1}}`)
	r.is(204, "PUT /api/vhost-limits/private/max-queues", `{"value": 9}`)
	r.addUser("private", "", "private", ".*")
	r.is(204, "PUT /api/user-limits/private/max-channels", `{"value": 9}`)
	ch := r.channel("amqp://private:s3cret@" + r.listen() + "/private")
	_, err := ch.Consume("private", "private", true, false, false, false, nil)
	require.NoError(t, err)
	ada := r.addUser("ada", "policymaker", "%2F", ".*")
	before := r.is(200, "GET /api/definitions", "")

	for _, request := range everyRequest() {
		if w := r.call(request, `{"pattern": "", "definition": {"max-length": 2}}`, ada); !strings.Contains(request, "health") {
			assert.NotContains(t, w.Body.String(), "private", request)
		}
	}

	assert.Equal(t, before, r.is(200, "GET /api/definitions", ""))
	assert.False(t, ch.IsClosed())
	r.is(404, "GET /vhosts/private/", "", ada)
}

func TestGuestUsesOnlyHostNamesThatNoSiteCanHave(t *testing.T) {
	local := newRig(t)
	remote := newRig(t, startedWith(t, node.Config{Account: node.Guest, RemoteGuest: true}))
	ada := local.addUser("ada", "management", "%2F", ".*")
	for host, want := range map[string][2]int{
		"localhost": {200, 200}, "LOCALHOST:15672": {200, 200}, "127.0.0.1:15672": {200, 200}, "[::1]:15672": {200, 200}, "[::1]": {200, 200},
		"rabbitmq:15672": {403, 200}, "mq.shop.svc.cluster.local": {403, 200}, "host.docker.internal": {403, 200}, "0.0.0.0:15672": {403, 200},
		"example.com:15672": {403, 403}, "localhost.example.com": {403, 403}, "127.0.0.1.example.com": {403, 403}, "example.com.": {403, 403},
	} {
		for _, request := range []string{"GET /api/whoami", "GET /"} {
			local.is(want[0], request, "", to(host))
			remote.is(want[1], request, "", to(host), from("192.0.2.1:1"))
			local.is(200, request, "", to(host), from("192.0.2.1:1"), ada) // a secret needs no such rule, so proxies work
		}
	}
	local.is(200, "GET /api/whoami", "", from("[::ffff:127.0.0.1]:1"))
	local.is(401, "GET /api/whoami", "", from("unknown"))
}

func TestNoSecretReachesTheLog(t *testing.T) {
	r := newRig(t)
	r.addUser("ada", "management", "%2F", ".*")
	r.is(401, "GET /api/whoami", "", as("ada", "s3cret-typo"))
	r.is(401, "GET /api/whoami", "", as("s3cret", ""))
	for _, user := range []string{`"password_hash": "s3cret!"`, `"password": ["s3cret"]`, `"password": 53335333`} {
		assert.NotRegexp(t, "s3cret|5333", r.is(400, "POST /api/definitions", `{"users": [{"name": "b", `+user+`}]}`))
	}
	for _, account := range []string{"ada:s3cret-typo", "s3cret:ada"} {
		_, err := amqp.Dial("amqp://" + account + "@" + r.listen())
		require.Error(t, err)
	}
	require.NoError(t, r.Close())
	assert.Contains(t, r.log.text.String(), "refused a login")
	assert.NotContains(t, r.log.text.String(), "s3cret")
}

func TestAuthenticateAdmitsAdministratorsButNotAsTheNodesUsers(t *testing.T) {
	r := newRig(t, func(s *amqpserver.Server) {
		s.Authenticate = func(_, password string, _ net.Addr) bool { return password == "master" }
	})
	r.is(401, "GET /api/whoami", "")
	r.is(201, "PUT /api/users/ada", `{"password": "s3cret", "tags": "management"}`, as("boss", "master"))
	r.is(201, "PUT /api/queues/%2F/q", "", as("boss", "master"))
	r.is(401, "GET /api/whoami", "", as("ada", "master"))
	r.is(401, "GET /api/users", "", as("ada", "s3cret"))
}

func TestALostPermissionStopsAPublisherAtOnce(t *testing.T) {
	r := newRig(t)
	r.addUser("ada", "", "%2F", ".*")
	r.is(201, "PUT /api/queues/%2F/q", "")
	ch := r.channel("amqp://ada:s3cret@" + r.listen())
	closed := ch.NotifyClose(make(chan *amqp.Error, 1))
	require.NoError(t, ch.Publish("", "q", false, false, amqp.Publishing{}))
	assert.JSONEq(t, `{"messages": 1}`, r.is(200, "GET /api/queues/%2F/q?columns=messages", ""))

	r.is(204, "DELETE /api/permissions/%2F/ada", "")
	require.NoError(t, ch.Publish("", "q", false, false, amqp.Publishing{}))

	assert.Equal(t, amqp.AccessRefused, (<-closed).Code)
	assert.JSONEq(t, `{"messages": 1}`, r.is(200, "GET /api/queues/%2F/q?columns=messages", ""))
}

func TestTheDashboardFollowsPermissions(t *testing.T) {
	r := newRig(t)
	r.is(201, "PUT /api/vhosts/a%2Fb", "")
	r.is(201, "PUT /api/queues/a%2Fb/jobs", "")
	r.is(200, "POST /api/exchanges/a%2Fb//publish", publishing("jobs", "a private body"))
	full, narrow := r.addUser("full", "management", "a%2Fb", ".*"), r.addUser("narrow", "management", "a%2Fb", "^other")
	const page, purge = "GET /vhosts/a%2Fb/?page=queue&queue=jobs", "POST /vhosts/a%2Fb/?do=purge&queue=jobs"

	assert.Equal(t, "vhosts/a%2Fb/", r.call("GET /", "", full).Header().Get("Location"))
	r.is(404, "GET /vhosts/%2F/", "", full)
	assert.NotContains(t, r.is(200, page, "", narrow), "a private body")
	r.call(purge, "", narrow)
	assert.Contains(t, r.is(200, page, "", full), "a private body")
	r.call(purge, "", full)
	assert.NotContains(t, r.is(200, page, "", full), "a private body")
}

func TestTheDashboardAloneHasNoAPI(t *testing.T) {
	r := newRig(t, steerable(t))
	r.handler = management.Dashboard(r.Server, dashboard.Options{})
	r.is(200, "GET /", "")
	for _, request := range append(everyRequest(), "GET /api", "GET /api/") {
		assert.JSONEq(t, `{"error": "Object Not Found", "reason": "Not Found"}`, r.is(404, request, ""))
	}
	newRig(t).is(404, "POST /api/testing/reset", "")
}

// meanwhile is an empty part of a body, which does something when it is read.
type meanwhile func()

func (m meanwhile) Read([]byte) (int, error) {
	m()
	return 0, io.EOF
}

func TestRightsThatGoWhileABodyArrivesChangeNothing(t *testing.T) {
	for _, loss := range [][2]string{
		{"DELETE /api/users/ada", ""},
		{"PUT /api/users/ada", `{"password": "s3cret", "tags": "management"}`},
		{"PUT /api/users/ada", `{"password": "another", "tags": "administrator"}`},
	} {
		r := newRig(t)
		ada := r.addUser("ada", "administrator", "%2F", ".*")
		slowly := func(q *http.Request) {
			q.Body = io.NopCloser(io.MultiReader(meanwhile(func() { r.is(204, loss[0], loss[1]) }), q.Body))
		}
		r.is(401, "PUT /api/users/spare", `{"password": "s3cret", "tags": "administrator"}`, ada, slowly)
		r.is(404, "GET /api/users/spare", "")
	}
}

func TestAHeaderDoesNotLeadADelayedMessageToAForbiddenExchange(t *testing.T) {
	r := newRig(t)
	ada := r.addUser("ada", "management", "%2F", "^ada")
	r.is(201, "PUT /api/exchanges/%2F/ada-later", `{"type": "x-delayed-message", "arguments": {"x-delayed-type": "fanout"}}`, ada)
	r.is(201, "PUT /api/exchanges/%2F/ada-in", `{"type": "fanout"}`, ada)
	r.is(201, "PUT /api/queues/%2F/ada-q", `{"arguments": {"x-dead-letter-exchange": "ada-later"}}`, ada)
	r.is(201, "POST /api/bindings/%2F/e/ada-in/q/ada-q", "", ada)
	r.is(201, "PUT /api/queues/%2F/private", "")
	r.is(201, "POST /api/bindings/%2F/e/amq.fanout/q/private", "")

	w := r.call("POST /api/exchanges/%2F/ada-in/publish", `{"routing_key": "", "payload": "", "payload_encoding": "string",
		"properties": {"expiration": "0", "headers": {"x-delay": 1, "x-warren-delayed-by": "amq.fanout"}}}`, ada)

	assert.Contains(t, w.Body.String(), "write access to exchange 'amq.fanout'")
}

// A client that adds "/api/..." to the printed URL, or asks for /metrics, must not pass on HTML.
func TestBesideTheAPIOnlyTheDashboardsPathsAreFound(t *testing.T) {
	r := newRig(t)
	for _, path := range []string{"//api/overview", "/metrics", "/cli/rabbitmqadmin", "/vhosts/%2F/api/overview"} {
		assert.JSONEq(t, `{"error": "Object Not Found", "reason": "Not Found"}`, r.is(404, "GET "+path, ""))
	}
	r.handler = management.Dashboard(r.Server, dashboard.Options{})
	r.is(404, "GET //api/overview", "")
	r.is(200, "GET /behind/a/proxy/", "")
}

func TestATopicPermissionsExchangeIsAName(t *testing.T) {
	body := `{"exchange": "` + strings.Repeat("x", 256) + `", "write": "", "read": ""}`
	assert.Contains(t, newRig(t).is(400, "PUT /api/topic-permissions/%2F/guest", body), "255 bytes")
}
