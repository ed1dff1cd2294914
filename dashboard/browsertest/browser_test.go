package browsertest

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const patience = time.Minute

// driver is what the tests need of any browser.
type driver interface {
	navigate(url string) error
	evaluate(expression string, result any) error
	click(at point) error
	press(keys string) error
}

type point struct{ X, Y float64 }

// browser is a tab that fails its test on any error in the console, which is
// also where Chromium reports breaches of the content security policy.
type browser struct {
	t      *testing.T
	driver driver
	home   string

	mu         sync.Mutex
	complaints []string
}

func newTab(t *testing.T, home string) *browser {
	b := &browser{t: t, home: home}
	t.Cleanup(func() { assert.Empty(t, b.takeComplaints()) })
	return b
}

// serve mounts the dashboard under a prefix, and returns its address.
func serve(t *testing.T, dashboard http.Handler) string {
	mux := http.NewServeMux()
	mux.Handle("/admin/warren/", http.StripPrefix("/admin/warren", dashboard))
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL + "/admin/warren"
}

func (b *browser) complain(text string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.complaints = append(b.complaints, text)
}

func (b *browser) takeComplaints() (complaints []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	complaints, b.complaints = b.complaints, nil
	return complaints
}

func (b *browser) open(query string) {
	b.t.Helper()
	require.NoError(b.t, b.driver.navigate(b.home+query))
}

func value[T any](b *browser, expression string) (result T) {
	b.t.Helper()
	require.NoError(b.t, b.driver.evaluate(expression, &result))
	return result
}

// until waits for a JavaScript expression to be true, through any navigation.
func (b *browser) until(format string, args ...any) {
	b.t.Helper()
	expression := fmt.Sprintf(format, args...)
	if !assert.Eventually(b.t, func() (is bool) {
		return b.driver.evaluate(`document.readyState === "complete" && !!(`+expression+`)`, &is) == nil && is
	}, patience, 50*time.Millisecond, expression) {
		b.t.Fatalf("the page says: %.3000s", b.text())
	}
}

// element is JavaScript for the first visible match of selector that holds text.
func element(selector, text string) string {
	return fmt.Sprintf(`[...document.querySelectorAll(%q)].find(e => e.checkVisibility() && e.textContent.replace(/\s+/g, " ").includes(%q))`, selector, text)
}

func (b *browser) see(selector, text string) {
	b.t.Helper()
	b.until("%s", element(selector, text))
}

func (b *browser) text() string { return value[string](b, `document.body.innerText`) }

// texts has that of each match of selector.
func (b *browser) texts(selector string) []string {
	return value[[]string](b, fmt.Sprintf(`[...document.querySelectorAll(%q)].map(e => e.textContent.trim())`, selector))
}

// locate scrolls to an element, and returns its middle.
func (b *browser) locate(selector, text string) point {
	b.t.Helper()
	b.see(selector, text)
	return value[point](b, `(target => {
		target.scrollIntoView({block: "center", inline: "center"});
		const r = target.getClientRects()[0];
		return {X: r.x + r.width / 2, Y: r.y + r.height / 2};
	})(`+element(selector, text)+`)`)
}

// click uses the mouse, so it misses what is covered.
func (b *browser) click(selector, text string) {
	b.t.Helper()
	require.NoError(b.t, b.driver.click(b.locate(selector, text)))
}

func (b *browser) press(keys string) {
	b.t.Helper()
	require.NoError(b.t, b.driver.press(keys))
}

// fill types into the field with that name.
func (b *browser) fill(name, text string) {
	b.t.Helper()
	b.click("[name="+name+"]:not([type=hidden])", "")
	b.press(text)
}

// confirm presses a button that asks first, and then the one that answers.
func (b *browser) confirm(selector, text string) {
	b.t.Helper()
	b.click(selector, text)
	b.click("dialog button", "")
}
