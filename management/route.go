package management

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// route is one endpoint. The first that matches counts.
type route struct {
	method string
	path   string // after /api/, with wildcards such as {vhost}
	needs  rule
	serve  func(*request) (any, error)
}

const (
	get  = http.MethodGet
	put  = http.MethodPut
	post = http.MethodPost
	del  = http.MethodDelete
)

var routes = []route{
	{get, "overview", anyone, overview},
	{get, "version", anyone, version},
	{get, "whoami", anyone, whoami},
	{get, "nodes", monitor, listNodes},
	{get, "nodes/{node}", monitor, getNode},
	{get, "cluster-name", anyone, getClusterName},
	{put, "cluster-name", administrator, putClusterName},
	{get, "feature-flags", anyone, listFeatureFlags},
	{put, "feature-flags/{name}/enable", administrator, enableFeatureFlag},
	{get, "deprecated-features", anyone, listDeprecatedFeatures},

	{get, "aliveness-test/{vhost}", inHost, checkAliveness},
	{get, "healthchecks/node", anyone, checkHosts},
	{get, "health/checks/alarms", anyone, checkAlarms},
	{get, "health/checks/local-alarms", anyone, checkAlarms},
	{get, "health/checks/virtual-hosts", anyone, checkHosts},
	{get, "health/checks/is-in-service", anyone, checkServing},
	{get, "health/checks/ready-to-serve-clients", anyone, checkServing},
	{get, "health/checks/below-node-connection-limit", anyone, cannotFail},
	{get, "health/checks/metadata-store/initialized", anyone, cannotFail},
	{get, "health/checks/metadata-store/initialized/with-data", anyone, cannotFail},
	{get, "health/checks/node-is-quorum-critical", anyone, checkQuorumCritical},
	{get, "health/checks/port-listener/{port}", anyone, checkPort},
	{get, "health/checks/protocol-listener/{protocols}", anyone, checkProtocols},
	{get, "health/checks/certificate-expiration/{within}/{unit}", anyone, checkCertificate},

	{get, "vhosts", anyone, listHosts},
	{get, "vhosts/{vhost}", administrator, getHost},
	{put, "vhosts/{vhost}", administrator, putHost},
	{del, "vhosts/{vhost}", administrator, deleteHost},
	{get, "vhosts/{vhost}/permissions", administrator, listPermissions},
	{get, "vhosts/{vhost}/topic-permissions", administrator, listTopicPermissions},
	{get, "vhosts/{vhost}/connections", inHost, listConnections},
	{get, "vhosts/{vhost}/channels", inHost, listChannels},
	{get, "vhost-limits", anyone, listHostLimits},
	{get, "vhost-limits/{vhost}", seesHost, listHostLimits},
	{put, "vhost-limits/{vhost}/{name}", administrator, setHostLimit},
	{del, "vhost-limits/{vhost}/{name}", administrator, setHostLimit},

	{get, "users", administrator, listUsers},
	{get, "users/without-permissions", administrator, listUsersWithoutPermissions},
	{post, "users/bulk-delete", administrator, deleteUsers},
	{get, "users/{user}", administrator, getUser},
	{put, "users/{user}", administrator, putUser},
	{del, "users/{user}", administrator, deleteUser},
	{get, "users/{user}/permissions", administrator, listPermissions},
	{get, "users/{user}/topic-permissions", administrator, listTopicPermissions},
	{get, "user-limits", anyone, listUserLimits},
	{get, "user-limits/{user}", anyone, listUserLimits},
	{put, "user-limits/{user}/{name}", administrator, setUserLimit},
	{del, "user-limits/{user}/{name}", administrator, setUserLimit},

	{get, "permissions", administrator, listPermissions},
	{get, "permissions/{vhost}/{user}", administrator, getPermission},
	{put, "permissions/{vhost}/{user}", administrator, putPermission},
	{del, "permissions/{vhost}/{user}", administrator, deletePermission},
	{get, "topic-permissions", administrator, listTopicPermissions},
	{get, "topic-permissions/{vhost}/{user}", administrator, getTopicPermissions},
	{put, "topic-permissions/{vhost}/{user}", administrator, putTopicPermission},
	{del, "topic-permissions/{vhost}/{user}", administrator, deleteTopicPermissions},
	{del, "topic-permissions/{vhost}/{user}/{exchange}", administrator, deleteTopicPermissions},

	{get, "policies", anyone, userPolicies.list},
	{get, "policies/{vhost}", inHost, userPolicies.list},
	{get, "policies/{vhost}/{name}", policymakerInHost, userPolicies.get},
	{put, "policies/{vhost}/{name}", policymakerInHost, userPolicies.put},
	{del, "policies/{vhost}/{name}", policymakerInHost, userPolicies.delete},
	{get, "operator-policies", anyone, operatorPolicies.list},
	{get, "operator-policies/{vhost}", inHost, operatorPolicies.list},
	{get, "operator-policies/{vhost}/{name}", administrator, operatorPolicies.get},
	{put, "operator-policies/{vhost}/{name}", administrator, operatorPolicies.put},
	{del, "operator-policies/{vhost}/{name}", administrator, operatorPolicies.delete},
	{get, "parameters", policymakerInHost, listParameters},
	{get, "parameters/{component}", policymakerInHost, listParameters},
	{get, "parameters/{component}/{vhost}", policymakerInHost, listParameters},
	{get, "global-parameters", policymaker, listGlobals},
	{get, "global-parameters/{name}", policymaker, getGlobal},
	{put, "global-parameters/{name}", policymaker, putGlobal},
	{del, "global-parameters/{name}", policymaker, deleteGlobal},

	{get, "definitions", administrator, exportNode},
	{post, "definitions", administrator, importDefinitions},
	{get, "definitions/{vhost}", administrator, exportHost},
	{post, "definitions/{vhost}", administrator, importDefinitions},

	{get, "queues", anyone, listQueues},
	{get, "queues/detailed", anyone, listQueues},
	{get, "queues/{vhost}", inHost, listQueues},
	{get, "queues/{vhost}/{queue}", inHost, getQueue},
	{put, "queues/{vhost}/{queue}", inHost, putQueue},
	{del, "queues/{vhost}/{queue}", inHost, deleteQueue},
	{del, "queues/{vhost}/{queue}/contents", inHost, purgeQueue},
	{post, "queues/{vhost}/{queue}/get", inHost, getMessages},
	{get, "queues/{vhost}/{queue}/bindings", inHost, listBindings},

	{get, "exchanges", anyone, listExchanges},
	{get, "exchanges/{vhost}", inHost, listExchanges},
	{get, "exchanges/{vhost}/{exchange}", inHost, getExchange},
	{put, "exchanges/{vhost}/{exchange}", inHost, putExchange},
	{del, "exchanges/{vhost}/{exchange}", inHost, deleteExchange},
	{post, "exchanges/{vhost}/{exchange}/publish", inHost, publish},
	{get, "exchanges/{vhost}/{source}/bindings/source", inHost, listBindings},
	{get, "exchanges/{vhost}/{exchange}/bindings/destination", inHost, listBindings},

	{get, "bindings", anyone, listBindings},
	{get, "bindings/{vhost}", inHost, listBindings},
	{get, "bindings/{vhost}/e/{source}/q/{queue}", inHost, listBindings},
	{get, "bindings/{vhost}/e/{source}/e/{exchange}", inHost, listBindings},
	{post, "bindings/{vhost}/e/{source}/q/{queue}", inHost, postBinding},
	{post, "bindings/{vhost}/e/{source}/e/{exchange}", inHost, postBinding},
	{get, "bindings/{vhost}/e/{source}/q/{queue}/{key}", inHost, getBinding},
	{get, "bindings/{vhost}/e/{source}/e/{exchange}/{key}", inHost, getBinding},
	{del, "bindings/{vhost}/e/{source}/q/{queue}/{key}", inHost, deleteBinding},
	{del, "bindings/{vhost}/e/{source}/e/{exchange}/{key}", inHost, deleteBinding},

	{get, "connections", anyone, listConnections},
	{get, "connections/username/{user}", anyone, listConnectionsOfUser},
	{del, "connections/username/{user}", anyone, closeConnectionsOfUser},
	{get, "connections/{connection}", anyone, getConnection},
	{del, "connections/{connection}", anyone, closeConnection},
	{get, "connections/{connection}/channels", anyone, listChannelsOfConnection},
	{get, "channels", anyone, listChannels},
	{get, "channels/{channel}", anyone, getChannel},
	{get, "consumers", anyone, listConsumers},
	{get, "consumers/{vhost}", anyone, listConsumers},
}

// match returns the values of the wildcards, if path is the route's.
func (e route) match(path []string) (values map[string]string, ok bool) {
	if strings.Count(e.path, "/") != len(path)-1 || !strings.HasPrefix(e.path, path[0]) {
		return nil, false
	}
	values = make(map[string]string)
	for i, segment := range strings.Split(e.path, "/") {
		given, _ := url.PathUnescape(path[i]) // EscapedPath is well formed
		name, wild := strings.CutPrefix(strings.TrimSuffix(segment, "}"), "{")
		switch {
		case !wild && given != segment:
			return nil, false
		case wild && given == "amq.default" && (name == "exchange" || name == "source"):
			values[name] = ""
		case wild:
			values[name] = given
		}
	}
	return values, true
}

func (r *request) serveAPI(path []string) (any, error) {
	method := r.Method
	if method == http.MethodHead {
		method = get
	}
	var allowed []string
	for _, e := range r.routes {
		values, ok := e.match(path)
		if ok && e.method == method {
			r.path, r.needs = values, e.needs
			if r.URL.Query().Has("lengths_age") {
				r.sampledAt = time.Now().UnixMilli()
			}
			if err := r.admit(); err != nil {
				return nil, err
			}
			return e.serve(r)
		}
		if ok && !slices.Contains(allowed, e.method) {
			allowed = append(allowed, e.method)
		}
	}
	if allowed == nil {
		return nil, errNotFound
	}
	r.writer.Header().Set("Allow", strings.Join(allowed, ", "))
	return status(http.StatusMethodNotAllowed), nil
}
