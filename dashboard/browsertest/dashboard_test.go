package browsertest

import (
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

func TestFindADeadLetterAndRedriveIt(t *testing.T) {
	b, broker := openShop(t)
	b.see(".leads a", "2 dead letters waiting")
	b.click(".box.graveyard", "dead/letters")
	b.click("summary", "order-2")
	b.see("details[open] .deaths", "rejected in payments")
	b.see("details[open] .deaths", "card declined "+markup)
	b.see("details[open] pre", "teapot")

	b.click("details[open] .button", "Redrive")
	b.click("dialog .button", "Go back")
	b.until(`!document.querySelector("dialog").open`)
	assert.Equal(t, 2, broker.Stats().Queues["dead/letters"].Ready)

	b.click("details[open] .button", "Redrive")
	b.see("dialog", "order-2")
	b.click("dialog button", "Redrive")
	b.see(".notice", "Sent back 1 message.")
	b.see("summary", "order-1")
	require.NoError(t, broker.Idle(t.Context()))
	require.Len(t, broker.paid, 1)
	assert.Equal(t, "teapot", <-broker.paid)
	assert.Equal(t, 1, broker.Stats().Queues["dead/letters"].Ready)
}

func TestTraceAndPublish(t *testing.T) {
	b, broker := openShop(t)
	b.click("nav a", "Trace")
	b.click("[name=exchange]", "")
	b.press("shop")
	b.click("[name=key]", "")
	b.press("order")
	b.see(".box.lit", "strays")
	b.until(`document.querySelector(".wire.alternate.lit")`)
	b.press(".paid") // the field has kept the focus
	b.see(".box.lit", "payments")
	b.see(".steps", `"order.*" matches`)

	b.open("?page=publish&key=strays")
	b.click("textarea", "")
	b.press(`"hello"`)
	b.click("button", "Publish")
	b.see(".notice", "Published to 1 queue: strays")
	m, err := warren.Get[string](t.Context(), broker.Broker, "strays")
	require.NoError(t, err)
	assert.Equal(t, "hello", m.Body)
}

func TestUpdatesLeaveTheReaderAlone(t *testing.T) {
	b, broker := openShop(t)
	b.open("?page=queue&queue=dead/letters")
	b.click("summary", "order-1")
	_, err := broker.Cancel(t.Context(), "dead/letters", "order-1")
	require.NoError(t, err)
	b.until(`document.querySelector(".tiles dd").textContent === "1"`)
	b.see("details[open].gone", "order-1")
	b.see("#live", "Rows held")

	b.click("summary", "order-1")
	b.click("h1", "")
	b.until("!%s", element("summary", "order-1"))
	b.click("#live", "Live")
	b.see("#live", "Stopped")
}

func TestPurgeByKeyboard(t *testing.T) {
	b, broker := openShop(t)
	b.open("?page=queue&queue=dead/letters")
	b.run(chromedp.Evaluate(element(".button", "Purge")+".focus()", nil))
	b.press(kb.Enter)
	b.see("dialog :focus", "Go back") // so a second Enter destroys nothing
	b.press(kb.Escape)
	b.see("main :focus", "Purge")
	b.press(kb.Enter)
	b.see("dialog", "2 messages")
	b.press(kb.Tab + kb.Enter)
	b.see(".notice", "Purged 2 messages.")
	assert.Zero(t, broker.Stats().Queues["dead/letters"].Ready)
}

// checkNarrowPages looks for anything that sticks out of the screen or of its card.
func checkNarrowPages(b *browser, s *shop) {
	name := markup + strings.Repeat("x", 200)
	s.declare(warren.Queue{Name: name}, warren.Binding{Exchange: "shop", Key: name, Queue: name})
	s.publish(name, name, warren.ID(name))
	_, err := warren.Schedule(b.t.Context(), s.Broker, name, warren.Every(time.Hour), warren.Route{Key: name}, "m")
	require.NoError(b.t, err)
	pages := []string{"", "queues", "queue&queue=dead/letters", "queue&queue=dead/letters&reason=rejected", "&exchange=shop", "stops"}
	for _, page := range []string{"&filter=", "queue&queue=", "bindings&queue=", "route&key=", "find&id=", "publish&key=", "confirm&do=purge&queue="} {
		pages = append(pages, page+url.QueryEscape(name))
	}
	for _, page := range pages {
		b.open("?page=" + page)
		assert.LessOrEqual(b.t, value[int](b, `document.documentElement.scrollWidth - innerWidth`), 0, page)
		assert.Empty(b.t, value[[]string](b, `[...document.querySelectorAll("main :is(.card, .tiles, td, th), .top nav")]
			.filter(e => e.checkVisibility() && e.scrollWidth > e.clientWidth + 1).map(e => e.textContent.slice(0, 60))`), page)
		b.until(`!document.querySelector("main img")`)
	}
	b.open("?page=queues")
	assert.GreaterOrEqual(b.t, value[float64](b, `Math.min(...[...document.querySelectorAll("thead a")].map(a => a.getBoundingClientRect())
		.map((r, i, all) => all[i + 1]?.top < r.bottom - 4 ? all[i + 1].left - r.right : 99))`), 10.0, "between the sort links")
}

func TestEveryPageFitsAPhone(t *testing.T) {
	b, s := openShop(t)
	b.run(chromedp.EmulateViewport(320, 640))
	checkNarrowPages(b, s)
}

func TestABreachOfThePolicyIsBlockedAndNoticed(t *testing.T) {
	b, _ := openShop(t)
	b.run(chromedp.Evaluate(`document.body.setAttribute("style", "display: none")`, nil))
	require.Eventually(t, func() bool {
		return strings.Contains(strings.Join(b.takeComplaints(), " "), "Content Security Policy")
	}, patience, 50*time.Millisecond)
	b.see("h2", "Routes")
}
