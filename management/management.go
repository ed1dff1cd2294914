// Package management serves RabbitMQ's management HTTP API for an AMQP server, with
// the paths, fields and errors of RabbitMQ 4.2.
//
//	server := &amqpserver.Server{Broker: broker}
//	go http.ListenAndServe("127.0.0.1:15672", management.Handler(server, dashboard.Options{}))
//
// Through it a server gains further virtual hosts, users, permissions and policies,
// which last until the server closes. docs/management.md lists the endpoints.
package management

import (
	"net/http"
	"slices"
	"strings"

	"github.com/warren/warren/amqpserver"
	"github.com/warren/warren/dashboard"
	"github.com/warren/warren/internal/node"
)

// Handler serves the API under /api/, and the pages of [Dashboard] beside it. Every request
// needs a login, as over AMQP, and a tag. Whoever s.Authenticate admits is an
// administrator. The fields of s must be set, and not change afterwards.
func Handler(s *amqpserver.Server, o dashboard.Options) http.Handler {
	h := newHandler(s, o)
	h.routes = routes
	if h.node.Testing != nil {
		h.routes = slices.Concat(testingRoutes, routes)
	}
	return h
}

// Dashboard serves the dashboard of s.Broker at its root, and that of each virtual
// host at /vhosts/NAME/, to users who have a management tag and a permission there.
// What o allows needs permissions that match every name. Paths under /api/ are not found.
func Dashboard(s *amqpserver.Server, o dashboard.Options) http.Handler { return newHandler(s, o) }

type handler struct {
	server      node.Server
	node        *node.Node
	routes      []route
	dashboards  dashboards
	crossOrigin http.CrossOriginProtection
}

func newHandler(s *amqpserver.Server, o dashboard.Options) *handler {
	if s == nil || s.Broker == nil {
		panic("management: the Server, or its Broker, is nil")
	}
	server := node.Of(s)
	return &handler{server: server, node: server.Node(), dashboards: dashboards{options: o}}
}

func (h *handler) ServeHTTP(w http.ResponseWriter, httpRequest *http.Request) {
	r := &request{Request: httpRequest, handler: h, writer: w, state: h.node.State()}
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	// Not ServeMux, which matches no wildcard to %2F, the name of the default virtual host.
	path := strings.Split(strings.TrimSuffix(strings.TrimPrefix(r.URL.EscapedPath(), "/"), "/"), "/")
	switch {
	case path[0] == "api":
		r.respond(r.serveAPI(path[1:]))
	case h.isDashboard(path):
		r.serveDashboard(path)
	default:
		r.respond(nil, errNotFound)
	}
}
