package browsertest

import (
	"context"
	"net/http"
	"os"
	"slices"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/input"
	console "github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"
)

var quitChromium = func() {}

func TestMain(m *testing.M) {
	defer func() { quitChromium() }()
	m.Run()
}

// startChromium returns the one process that has every test's tab.
var startChromium = sync.OnceValues(func() (context.Context, error) {
	options := append(slices.Clone(chromedp.DefaultExecAllocatorOptions[:]),
		chromedp.WindowSize(1280, 900), chromedp.WSURLReadTimeout(patience), chromedp.DisableGPU, chromedp.IgnoreCertErrors,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0)) // as root, it does not start otherwise
	if path := os.Getenv("CHROMIUM"); path != "" {
		options = append(options, chromedp.ExecPath(path))
	}
	process, quit := chromedp.NewExecAllocator(context.Background(), options...)
	first, closeFirst := chromedp.NewContext(process, chromedp.WithErrorf(func(string, ...any) {})) // of events that are newer than the driver
	quitChromium = func() {
		closeFirst()
		quit()
	}
	return first, chromedp.Run(first)
})

// chromium is a driver for one tab.
type chromium struct{ tab context.Context }

// newBrowser serves the dashboard under a prefix and opens it.
func newBrowser(t *testing.T, dashboard http.Handler) *browser {
	return inChromium(t, serve(t, dashboard))
}

func inChromium(t *testing.T, home string) *browser {
	process, err := startChromium()
	require.NoError(t, err, "install Chromium, or name it in $CHROMIUM")
	tab, closeTab := chromedp.NewContext(process)
	t.Cleanup(closeTab)
	b := newTab(t, home)
	b.driver = chromium{tab}
	chromedp.ListenTarget(tab, func(event any) {
		switch e := event.(type) {
		case *runtime.EventExceptionThrown:
			b.complain(e.ExceptionDetails.Error())
		case *runtime.EventConsoleAPICalled:
			b.complain("console." + e.Type.String())
		case *console.EventEntryAdded:
			if e.Entry.Level == console.LevelError || e.Entry.Level == console.LevelWarning {
				b.complain(e.Entry.Text + " " + e.Entry.URL)
			}
		}
	})
	require.NoError(t, chromedp.Run(tab))
	b.open("")
	return b
}

func (c chromium) try(actions ...chromedp.Action) error {
	ctx, cancel := context.WithTimeout(c.tab, patience)
	defer cancel()
	return chromedp.Run(ctx, actions...)
}

func (c chromium) navigate(url string) error { return c.try(chromedp.Navigate(url)) }
func (c chromium) click(at point) error      { return c.try(chromedp.MouseClickXY(at.X, at.Y)) }
func (c chromium) press(keys string) error   { return c.try(chromedp.KeyEvent(keys)) }

func (c chromium) evaluate(expression string, result any) error {
	return c.try(chromedp.Evaluate(expression, result))
}

// run is for what only Chromium's driver can do.
func (b *browser) run(actions ...chromedp.Action) {
	b.t.Helper()
	require.NoError(b.t, b.driver.(chromium).try(actions...))
}

func (b *browser) hover(at point) { b.run(input.DispatchMouseEvent(input.MouseMoved, at.X, at.Y)) }
