package dashboard_test

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/warren/warren"
	"github.com/warren/warren/dashboard"
	"github.com/warren/warren/definitions"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestEveryLinkWorksUnderAStrictPolicy(t *testing.T) {
	s := newSite(t, everything, shop...)
	s.kill("order-1")
	pages := s.crawl("?page=find&id=order-1")
	assert.Greater(t, len(pages), 25)
	for link, r := range pages {
		assert.Equal(t, http.StatusOK, r.status, link)
		assert.Contains(t, r.header.Get("Content-Security-Policy"), "default-src 'none'", link)
		assert.NotContains(t, r.header.Get("Content-Security-Policy"), "unsafe", link)
		assert.Equal(t, "nosniff", r.header.Get("X-Content-Type-Options"), link)
		assert.NotRegexp(t, `style=|<style| on[a-z]+="|ZgotmplZ|NaN|%!`, r.html, link)
	}
}

func TestAnyPrefix(t *testing.T) {
	s := newSite(t, everything, shop...)
	mux := http.NewServeMux()
	mux.Handle("/kept/", s.handler)
	mux.Handle("/exact", s.handler)
	mux.Handle("/a/stripped/", http.StripPrefix("/a/stripped", s.handler))
	mux.Handle("/with-slash/", http.StripPrefix("/with-slash/", s.handler))
	mux.Handle("/bare", http.StripPrefix("/bare", s.handler))
	server := httptest.NewServer(mux)
	defer server.Close()

	for _, path := range []string{"/kept/", "/kept", "/kept/deeper", "/exact", "/a/stripped/", "/a/stripped", "/with-slash/", "/bare"} {
		read := func(r *http.Response, err error) string {
			require.NoError(t, err)
			defer r.Body.Close()
			body, err := io.ReadAll(r.Body)
			require.NoError(t, err)
			assert.Equal(t, http.StatusOK, r.StatusCode, path)
			path = r.Request.URL.Path // as a browser would
			return string(body)
		}
		mounted := path
		front := response{html: read(server.Client().Get(server.URL + path))}                                             //nolint:bodyclose // read does
		assert.Contains(t, read(server.Client().Get(server.URL+path+front.all(`stylesheet" href="([^"]*)`)[0])), ".wire") //nolint:bodyclose // read does
		assert.Contains(t, read(server.Client().PostForm(server.URL+path+"?do=pause&queue=dead", nil)), "Paused.")        //nolint:bodyclose // read does
		assert.True(t, strings.HasPrefix(path, mounted), "%s led to %s", mounted, path)
	}
}

func TestAnyName(t *testing.T) {
	for _, name := range []string{
		"a/b", "..", "?x=1&y#z", "100%25", "a+b c", `"quoted"`, `it's`, "`raw`", " padded ", "two  spaces", "line\nbreak", "nul\x00",
		"<script>alert(1)</script>", `"><img src=x>`, "{{.}}", "javascript:alert(1)", "bad\xff\xfe", "\u202eright-to-left", "队列🐇",
		strings.Repeat("长", 85),
	} {
		s := newSite(t, everything,
			warren.Exchange{Name: name}, warren.Queue{Name: name, DeadLetter: warren.Route{Key: "dead"}}, warren.Queue{Name: "dead"},
			warren.Binding{Exchange: name, Key: name, Queue: name})
		opts := []warren.PublishOption{warren.ID(name), warren.Header(name, name)}
		s.publish(name, name, name, opts...)
		s.failAll(name, warren.Reject(errors.New(name)))
		s.publish(name, name, name, opts...)

		var cancels []string
		for link, r := range s.crawl() {
			if link == "?page=export" {
				continue // JSON has its own rules
			}
			assert.Equal(t, http.StatusOK, r.status, "%q: %s", name, link)
			assert.True(t, utf8.ValidString(r.html), "%q: %s", name, link)
			assert.NotRegexp(t, "<script>alert|<img src=x|\u202e|\x00", r.html, link)
			if strings.Contains(link, "page=route") && strings.Contains(link, "key=") {
				assert.Contains(t, r.text(), "It reaches 1 queue", "%q: %s", name, link)
			}
			if strings.Contains(link, "do=cancel") {
				cancels = append(cancels, r.all(`action="([^"]*)"`)...)
			}
		}
		require.Len(t, cancels, 2, "%q", name)
		for _, link := range cancels {
			s.act(link, nil)
		}
		assert.Zero(t, s.ready(name)+s.ready("dead"), "%q", name)
	}
}

func TestWhatMessagesCarryIsHiddenUnlessAskedFor(t *testing.T) {
	secrets := []string{"secret-body", "secret-name", "secret-value", "secret-death", "secret-retry", "secret-user", "secret-correlation"}
	served := func(o dashboard.Options) string {
		s := newSite(t, o, shop...)
		opts := []warren.PublishOption{
			warren.ID("order-1"), warren.Header("secret-name", "secret-value"),
			warren.WithProperties(warren.Properties{UserID: "secret-user", CorrelationID: "secret-correlation"}),
		}
		s.publish("shop", "order.placed", "secret-body", opts...)
		s.failAll("payments", warren.Reject(errors.New("secret-death")))
		s.publish("shop", "order.placed", "secret-body", opts...)
		s.failAll("payments", errors.New("secret-retry"), warren.Retry(time.Hour))
		var all strings.Builder
		for _, r := range s.crawl("?page=find&id=order-1") {
			all.WriteString(r.html)
		}
		return all.String()
	}
	hidden, shown := served(dashboard.Options{Actions: true}), served(dashboard.Options{Bodies: true})
	assert.Contains(t, hidden, "order-1")
	for _, secret := range secrets {
		assert.False(t, strings.Contains(hidden, secret), secret)
		assert.True(t, strings.Contains(shown, secret), secret)
	}
}

func TestLookingChangesNothing(t *testing.T) {
	s := newSite(t, everything, shop...)
	s.kill("order-1")
	before := s.Stats()
	s.crawl("?page=queue&do=purge&queue=dead", "?page=publish&key=dead&body=1")
	assert.Equal(t, before, s.Stats())
}

func TestBadRequests(t *testing.T) {
	s := newSite(t, everything, shop...)
	for link, status := range map[string]int{
		"?page=nope":                           http.StatusNotFound,
		"?page=queue":                          http.StatusNotFound,
		"?page=queue&queue=nope":               http.StatusNotFound,
		"?exchange=nope":                       http.StatusNotFound,
		"?asset=../templates/frame.html":       http.StatusNotFound,
		"?page=confirm&do=purge&queue=nope":    http.StatusNotFound,
		"?page=confirm&do=nope&queue=dead":     http.StatusBadRequest,
		"?page=%zz":                            http.StatusBadRequest,
		"?filter=" + strings.Repeat("x", 70e3): http.StatusRequestURITooLong,
		"?page=queues&from=-7&sort=nope":       http.StatusOK,
		"?page=queues&from=999999999999999999": http.StatusOK,
		"?page=queues&filter=nope&sort=ready":  http.StatusOK,
		`?page=find&id="`:                      http.StatusOK,
	} {
		assert.Equal(t, status, s.get(link).status, "%.50s", link)
	}
	assert.Equal(t, http.StatusMethodNotAllowed, s.do(httptest.NewRequest(http.MethodDelete, "/", nil)).status)
}

func TestExport(t *testing.T) {
	s, copied := newSite(t, dashboard.Options{VirtualHost: "shop"}, shop...), newSite(t, dashboard.Options{})
	r := s.page("?page=export")
	assert.Contains(t, r.header.Get("Content-Disposition"), "attachment")
	_, err := definitions.Load(t.Context(), copied.Broker, strings.NewReader(r.html), definitions.VirtualHost("shop"))
	require.NoError(t, err)
	assert.Equal(t, []string{"dead", "payments", "strays"}, copied.page("?page=queues").rows())
}

func TestClosedBrokerCanStillBeRead(t *testing.T) {
	s := newSite(t, everything, shop...)
	s.kill("order-1")
	require.NoError(t, s.Close())
	assert.Contains(t, s.page("?page=queue&queue=dead").text(), "order-1")
	assert.Equal(t, http.StatusServiceUnavailable, s.post("?do=purge&queue=dead", nil).status)
}

func TestPagesWhileTheTopologyChanges(t *testing.T) {
	s := newSite(t, everything, shop...)
	extra := []warren.Definition{warren.Exchange{Name: "x"}, warren.Queue{Name: "q"}, warren.Binding{Exchange: "x", Key: "k", Queue: "q"}}
	var readers sync.WaitGroup
	for _, link := range []string{"?", "?page=queues", "?page=queue&queue=q", "?page=route&exchange=x&key=k", "?exchange=x"} {
		readers.Go(func() {
			for range 20 {
				assert.Contains(t, []int{http.StatusOK, http.StatusNotFound}, s.get(link).status, link)
			}
		})
	}
	for range 300 {
		require.NoError(t, s.Declare(t.Context(), extra...))
		require.NoError(t, s.Delete(t.Context(), extra...))
	}
	readers.Wait()
}
