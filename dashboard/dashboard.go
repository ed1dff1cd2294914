// Package dashboard shows a broker in the browser: its topology, its queues and
// what waits in them, and where a message went or would go.
package dashboard

import (
	"bytes"
	"net/http"
	"net/url"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/definitions"
	"github.com/warren/warren/internal/bridge"
	server "github.com/warren/warren/internal/node"
)

// Options widen what the dashboard shows and does. The zero value is read-only,
// and shows a message's ID, key, group and history but nothing that it carries.
type Options struct {
	Bodies  bool // show message bodies, headers and properties, and handlers' errors
	Actions bool // allow publish, cancel, redrive, discard, purge and pause

	// VirtualHost is the name that exported definitions have. Empty means "/".
	VirtualHost string
}

// Handler returns a dashboard for b. It works under any path prefix, with or
// without [http.StripPrefix], and belongs behind the program's own
// authentication. It starts no goroutine and does nothing between requests.
func Handler(b *warren.Broker, o Options) http.Handler {
	engine := bridge.Root.Inspector(b)
	h := &handler{broker: b, engine: engine, options: o, watcher: watcher{broker: b, engine: engine}, receipts: newReceipts()}
	h.crossOrigin.SetDenyHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.refuse(w, r, problem{http.StatusForbidden, "This request came from another site. Use the dashboard's own buttons."})
	}))
	protected := h.crossOrigin.Handler(http.HandlerFunc(h.serve))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentSecurityPolicy)
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")
		protected.ServeHTTP(w, r)
	})
}

const contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

const maxQueryBytes = 64 << 10

type handler struct {
	broker      *warren.Broker
	engine      bridge.Inspector
	options     Options
	watcher     watcher
	receipts    *receipts
	censuses    censuses
	crossOrigin http.CrossOriginProtection
}

// serve never reads the path, and every link is only a query. That is what
// lets the handler be mounted anywhere, and a name hold any byte.
func (h *handler) serve(w http.ResponseWriter, r *http.Request) {
	if len(r.URL.RawQuery) > maxQueryBytes {
		h.refuse(w, r, problemf(http.StatusRequestURITooLong, "The address is longer than %s.", size(maxQueryBytes)))
		return
	}
	query, err := url.ParseQuery(r.URL.RawQuery)
	switch {
	case err != nil:
		err = problem{http.StatusBadRequest, "The address is malformed."}
	case r.Method == http.MethodPost:
		err = h.act(w, r, query)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.Header().Set("Allow", "GET, HEAD, POST")
		err = problem{http.StatusMethodNotAllowed, "The dashboard answers GET, HEAD and POST."}
	case query.Has("asset"):
		err = serveAsset(w, query.Get("asset"))
	case query.Get("page") == "export":
		err = h.export(w)
	default:
		err = h.show(w, r, query)
	}
	if err != nil {
		h.refuse(w, r, err)
	}
}

// request is what a page is made from.
type request struct {
	query url.Values
	site  *server.Site // nil unless the dashboard is a server's
}

var pages = map[string]func(*handler, request) (page, error){
	"":          (*handler).topologyPage,
	"queues":    (*handler).queuesPage,
	"queue":     (*handler).queuePage,
	"route":     (*handler).routePage,
	"find":      (*handler).findPage,
	"publish":   (*handler).publishPage,
	"confirm":   (*handler).confirmPage,
	"bindings":  (*handler).bindingsPage,
	"stops":     (*handler).stopsPage,
	"schedules": (*handler).schedulesPage,
	"server":    (*handler).serverPage,
}

// minRefresh is how often an open page asks for itself again, if it is cheap.
const minRefresh = 2 * time.Second

// restAfter is how long to wait so that work takes a hundredth of a core, but
// not so long that the plots have nothing to show.
func restAfter(work time.Duration) time.Duration { return min(100*work, window/3) }

func (h *handler) show(w http.ResponseWriter, r *http.Request, query url.Values) error {
	build, ok := pages[query.Get("page")]
	if !ok {
		return problem{http.StatusNotFound, "There is no such page."}
	}
	start := time.Now()
	asked := request{query: query}
	if site, ok := server.SiteOf(r.Context()); ok {
		asked.site = &site
	}
	p, err := build(h, asked)
	if err != nil {
		return err
	}
	if p.live && p.Refresh == 0 {
		p.Refresh = max(minRefresh, restAfter(time.Since(start)))
	}
	if id := query.Get("done"); id != "" {
		query.Del("done")
		p.Notice = h.receipts.find(id, linkOf(query))
	}
	h.render(w, r, http.StatusOK, p)
	return nil
}

func (h *handler) export(w http.ResponseWriter) error {
	var file bytes.Buffer
	if err := definitions.Export(&file, h.broker, definitions.VirtualHost(h.options.VirtualHost)); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Disposition", `attachment; filename="definitions.json"`)
	_, _ = file.WriteTo(w) // the browser has left
	return nil
}
