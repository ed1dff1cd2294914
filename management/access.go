package management

import (
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/warren/warren/internal/node"
)

// rule is who may use an endpoint, among the users who have a management tag.
type rule struct {
	allows  func(*request) bool
	refusal string
}

const (
	notThisHost   = "User not authorised to access virtual host"
	notThisObject = "User not authorised to access object"
)

var (
	anyone        = rule{func(*request) bool { return true }, ""}
	administrator = rule{(*request).administers, "Not administrator user"}
	monitor       = rule{(*request).monitors, "Not monitor user"}
	inHost        = rule{(*request).mayEnterNamedHost, notThisHost}
	seesHost      = rule{func(r *request) bool { return r.monitors() || r.mayEnterNamedHost() }, notThisHost}

	policymaker       = rule{(*request).makesPolicy, notThisObject}
	policymakerInHost = rule{func(r *request) bool { return r.makesPolicy() && r.mayEnterNamedHost() }, notThisObject}
)

func (r *request) administers() bool { return r.state.Is(r.login, node.Administrator) }
func (r *request) monitors() bool    { return r.state.Is(r.login, node.Administrator, node.Monitoring) }
func (r *request) makesPolicy() bool {
	return r.state.Is(r.login, node.Administrator, node.Policymaker)
}

func (r *request) mayEnter(host string) bool {
	return r.administers() || r.state.Grant(r.login, host).Admits()
}

// mayEnterNamedHost leaves a virtual host that does not exist for the endpoint to refuse.
func (r *request) mayEnterNamedHost() bool {
	name := r.path["vhost"]
	return r.state.Host(name) == nil || r.mayEnter(name)
}

// admit checks where an API request comes from, its login and then the endpoint's rule.
func (r *request) admit() error {
	// No other site may even read, so each request is checked as if it were a POST.
	asPost := *r.Request
	asPost.Method = post
	if r.crossOrigin.Check(&asPost) != nil {
		return problem{http.StatusForbidden, "forbidden", "This request came from another site"}
	}
	if err := r.logIn(); err != nil {
		return err
	}
	return r.authorise()
}

func (r *request) authorise() error {
	if !r.needs.allows(r) {
		return notAuthorised(r.needs.refusal)
	}
	return nil
}

// readmit moves the request on to a later state, in which it must still be allowed.
func (r *request) readmit(later *node.State) error {
	was, is := r.state.User(r.login.Name), later.User(r.login.Name)
	if r.state = later; was != nil && (is == nil || is.PasswordHash != was.PasswordHash && !r.node.LogIn(r.account(), r.peer())) {
		return notAuthorised(notThisObject)
	}
	return r.authorise()
}

func (r *request) account() node.Account {
	user, password, _ := r.BasicAuth()
	return node.Account{User: user, Password: password}
}

func (r *request) logIn() error {
	account := r.account()
	if !r.isSafeHostFor(account) {
		return problem{http.StatusForbidden, "forbidden", "guest may not use this host name: use localhost or an address, or another user"}
	}
	var admitted bool
	if _, _, given := r.BasicAuth(); given {
		if r.login, admitted = r.server.LogIn(account, r.peer()); !admitted {
			// Not the name, which may be a password in the wrong field.
			r.node.Log.Warn("management: refused a login", "client", r.RemoteAddr)
		}
	}
	if !admitted {
		r.writer.Header().Set("WWW-Authenticate", `Basic realm="RabbitMQ Management", charset="UTF-8"`)
		return problem{http.StatusUnauthorized, "not_authorized", "Not_Authorized"}
	}
	if !r.state.Is(r.login, node.Administrator, node.Monitoring, node.Policymaker, node.Management) {
		return notAuthorised("Not management user")
	}
	return nil
}

func (r *request) peer() net.Addr {
	if address, err := netip.ParseAddrPort(r.RemoteAddr); err == nil {
		return net.TCPAddrFromAddrPort(address)
	}
	if local, ok := r.localAddr().(*net.UnixAddr); ok {
		return local
	}
	return new(net.TCPAddr) // unknown, so not loopback
}

func (r *request) localAddr() net.Addr {
	local, _ := r.Context().Value(http.LocalAddrContextKey).(net.Addr)
	return local
}

// privateDomains are those under which nobody can register a name.
var privateDomains = []string{"localhost", "local", "internal", "test", "svc"}

// isSafeHostFor guards against DNS rebinding: any site can point its own name at this
// server, and its script knows guest's password. A secret needs no such rule.
func (r *request) isSafeHostFor(a node.Account) bool {
	if a != node.Guest {
		return true
	}
	host := strings.ToLower((&url.URL{Host: r.Host}).Hostname())
	ip, err := netip.ParseAddr(host)
	if r.node.LocalOnly(a) {
		return ip.IsLoopback() || host == "localhost"
	}
	labels := strings.Split(host, ".")
	return err == nil || len(labels) == 1 || slices.Contains(privateDomains, labels[len(labels)-1])
}
