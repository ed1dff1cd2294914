package management

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/warren/warren"
	"github.com/warren/warren/dashboard"
	"github.com/warren/warren/internal/node"
)

// dashboards keeps the handlers that have been used, since each remembers its rates.
type dashboards struct {
	options dashboard.Options

	mu       sync.Mutex
	handlers map[view]http.Handler
}

type view struct {
	broker          *warren.Broker
	host            string
	bodies, actions bool
}

func (d *dashboards) handlerFor(s *node.State, h *node.Host, g node.Grant) http.Handler {
	o := d.options
	o.VirtualHost = h.Name
	// The dashboard knows no users, so what it allows, it allows for every name.
	o.Bodies = o.Bodies && g.AllowsAll(node.Read)
	o.Actions = o.Actions && g.AllowsAll(node.Read) && g.AllowsAll(node.Write) && g.AllowsAll(node.Configure)
	v := view{h.Broker, h.Name, o.Bodies, o.Actions}

	d.mu.Lock()
	defer d.mu.Unlock()
	if d.handlers[v] == nil {
		if d.handlers == nil {
			d.handlers = make(map[view]http.Handler)
		}
		maps.DeleteFunc(d.handlers, func(old view, _ http.Handler) bool {
			return s.Host(old.host) == nil || s.Host(old.host).Broker != old.broker
		})
		d.handlers[v] = dashboard.Handler(h.Broker, o)
	}
	return d.handlers[v]
}

// isDashboard keeps a client with a wrong path from taking a page for success. Without
// the API any path serves, for a proxy that keeps its prefix, but for one such as //api/.
func (h *handler) isDashboard(path []string) bool {
	if len(path) == 1 && path[0] == "" || namesHost(path) {
		return true
	}
	return h.routes == nil && !slices.Contains(path, "api")
}

func namesHost(path []string) bool { return len(path) == 2 && path[0] == "vhosts" }

func (r *request) serveDashboard(path []string) {
	var refusal problem
	if errors.As(r.logIn(), &refusal) {
		http.Error(r.writer, fmt.Sprintf("%v. Log in as a user of the server who has a management tag.", refusal.Reason), refusal.status)
		return
	}
	h := r.state.Main()
	if namesHost(path) {
		name, _ := url.PathUnescape(path[1])
		h = r.state.Host(name)
	}
	site := node.Site{User: r.login.Name, Hosts: r.hostLinks(), Connections: func() []node.Connection {
		return filter(r.connections(), func(c node.Connection) bool { return c.VirtualHost == h.Name })
	}}
	switch {
	case h != nil && r.mayEnter(h.Name):
		next := r.dashboards.handlerFor(r.state, h, r.state.Grant(r.login, h.Name))
		next.ServeHTTP(r.writer, r.WithContext(node.WithSite(r.Context(), site)))
	case len(site.Hosts) > 0 && slices.Equal(path, []string{""}):
		r.writer.Header().Set("Location", site.Hosts[0].Link)
		r.writer.WriteHeader(http.StatusFound)
	default:
		http.Error(r.writer, "There is no such virtual host, or you have no permission in it.", http.StatusNotFound)
	}
}

// hostLinks are relative, for a handler under a prefix.
func (r *request) hostLinks() (links []node.HostLink) {
	toRoot := strings.Repeat("../", max(strings.Count(r.URL.EscapedPath(), "/")-1, 0))
	hosts, _ := r.hosts() // the path names none that could be missing
	for _, h := range hosts {
		links = append(links, node.HostLink{Name: h.Name, Link: toRoot + "vhosts/" + url.PathEscape(h.Name) + "/"})
	}
	return links
}
