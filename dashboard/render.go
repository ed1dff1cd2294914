package dashboard

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/warren/warren"
	server "github.com/warren/warren/internal/node"
)

//go:embed assets templates
var files embed.FS

// page is what the frame around every page needs.
type page struct {
	template string
	live     bool

	Title, Tab string
	Content    any // what the template reads
	Notice     *receipt
	Refresh    time.Duration
	Now        int64  // by the broker's clock, in Unix milliseconds
	Health     string // why the broker takes no publishes
	Host       string // the virtual host, on a server
	Options
}

// templates are parsed on first use, so a program that never serves a page does not pay for them.
var templates = sync.OnceValue(func() map[string]*template.Template {
	frame := template.Must(template.New("frame.html").Funcs(template.FuncMap{
		"asset": assetLink, "link": link, "spell": spell, "count": count, "rate": perSecond, "plural": plural,
	}).ParseFS(files, "templates/frame.html", "templates/parts/*.html"))
	all := make(map[string]*template.Template)
	for _, name := range []string{"topology", "queues", "queue", "route", "find", "publish", "confirm", "problem", "bindings", "stops", "schedules", "server"} {
		all[name] = template.Must(template.Must(frame.Clone()).ParseFS(files, "templates/"+name+".html"))
	}
	return all
})

func (h *handler) render(w http.ResponseWriter, r *http.Request, status int, p page) {
	p.Options, p.Now, p.Health = h.options, h.engine.Now().UnixMilli(), healthInWords(h.broker.Err())
	if _, ok := server.SiteOf(r.Context()); ok {
		p.Host = cmp.Or(h.options.VirtualHost, "/")
	}
	var html bytes.Buffer
	if err := templates()[p.template].Execute(&html, p); err != nil {
		h.engine.Logger().Error("warren: the dashboard could not draw a page", "page", p.template, "error", err)
		http.Error(w, "The page could not be drawn. The broker's log says why.", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = html.WriteTo(w) // the browser has left
}

// problem is an error in words for the person at the browser.
type problem struct {
	status int
	text   string
}

func (p problem) Error() string { return p.text }

func problemf(status int, format string, args ...any) problem {
	return problem{status, fmt.Sprintf(format, args...)}
}

func statusOf(err error) int {
	var p problem
	switch {
	case errors.As(err, &p):
		return p.status
	case errors.Is(err, warren.ErrNotFound):
		return http.StatusNotFound
	case errors.Is(err, warren.ErrInvalid):
		return http.StatusBadRequest
	case errors.Is(err, warren.ErrTooLarge):
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, warren.ErrClosed):
		return http.StatusServiceUnavailable
	}
	return http.StatusConflict
}

// programmersWords are parts of the broker's errors that mean nothing at a browser.
var programmersWords = strings.NewReplacer("warren: ", "", "; Declare it first", "", ": context deadline exceeded", "", `exchange ""`, "the default exchange")

// inWords is an error as a sentence, or empty for none.
func inWords(err error) string {
	if err == nil {
		return ""
	}
	text := readable(clip(programmersWords.Replace(err.Error()), maxBodyBytes))
	if text == "" {
		return "It failed."
	}
	if first := text[0]; 'a' <= first && first <= 'z' {
		text = strings.ToUpper(text[:1]) + text[1:]
	}
	return strings.TrimSuffix(text, ".") + "."
}

func healthInWords(err error) string {
	switch {
	case err == nil:
		return ""
	case errors.Is(err, warren.ErrClosed):
		return "The broker is closed, or shutting down."
	case errors.Is(err, warren.ErrFull):
		return "Publishes are refused. " + inWords(err)
	}
	return "The store is failing. " + inWords(err)
}

func (h *handler) refuse(w http.ResponseWriter, r *http.Request, err error) {
	status := statusOf(err)
	h.render(w, r, status, page{template: "problem", Title: http.StatusText(status), Content: inWords(err)})
}

// assetTypes are spelled out because the system's table may be wrong, and with
// nosniff a wrong type is a blank page.
var assetTypes = map[string]string{
	"app.css":  "text/css; charset=utf-8",
	"app.js":   "text/javascript; charset=utf-8",
	"icon.svg": "image/svg+xml",
}

// assetLink changes with the asset's content, so browsers may keep it for good.
func assetLink(name string) (string, error) {
	data, err := files.ReadFile(path.Join("assets", name))
	sum := sha256.Sum256(data)
	return link("", "asset", name, "v", fmt.Sprintf("%x", sum[:6])), err
}

func serveAsset(w http.ResponseWriter, name string) error {
	contentType, ok := assetTypes[name]
	if !ok {
		return problem{http.StatusNotFound, "There is no such file."}
	}
	data, err := files.ReadFile(path.Join("assets", name))
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Cache-Control", "private, max-age=31536000, immutable")
	_, _ = w.Write(data) // the browser has left
	return nil
}
