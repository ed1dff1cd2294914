package browsertest

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/definitions"
)

// slowAnswers acts on each POST, and then calls meanwhile. It holds back its answer to
// the first, as a slow network would, until the browser has given up on it.
func slowAnswers(next http.Handler, posts *atomic.Int32, meanwhile func()) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPost || posts.Load() > 0 {
			next.ServeHTTP(w, r)
			return
		}
		next.ServeHTTP(httptest.NewRecorder(), r)
		meanwhile()
		posts.Add(1)
		<-r.Context().Done()
	})
}

func TestASecondClickDoesNothing(t *testing.T) {
	for _, c := range []struct {
		page, notice string
		left         int // of three dead letters, and one more that dies between the clicks
	}{
		{"confirm&do=purge&queue=dead", "Purged 3 messages.", 1},
		{"confirm&do=cancel&queue=dead&id=a", "Cancelled 3 messages.", 1},
		{"confirm&do=redrive&queue=dead&id=a", "Sent back 3 messages.", 1},
		{"confirm&do=redrive-all&queue=dead", "Sent back 3 messages.", 1},
		{"confirm&do=discard&queue=dead", "Discarded 3 messages.", 1},
		{"publish&key=dead&body=1", "Published to 1 queue: dead", 5},
	} {
		for _, scripts := range []bool{true, false} {
			t.Run(fmt.Sprint(c.page, " scripts ", scripts), func(t *testing.T) {
				s := newShop(t)
				s.withDead("work")
				die := func() {
					assert.NoError(t, warren.Publish(t.Context(), s.Broker, "", "work", "m", warren.ID("a"), warren.TTL(0)))
				}
				die()
				die()
				die()
				var posts atomic.Int32
				b := newBrowser(t, slowAnswers(s.handler(), &posts, die))
				b.run(emulation.SetScriptExecutionDisabled(!scripts))
				b.open("?page=" + c.page)
				button := b.locate("button.primary", "")
				b.run(chromedp.MouseClickXY(button.X, button.Y))
				require.Eventually(t, func() bool { return posts.Load() == 1 }, patience, 10*time.Millisecond)
				b.run(chromedp.MouseClickXY(button.X, button.Y))
				b.see(".notice", c.notice)
				b.see(".notice", "sent again, which did nothing")
				assert.Equal(t, c.left, s.ready("dead"))
				assert.Equal(t, 1, strings.Count(s.log.String(), "dashboard action"))
				assert.Regexp(t, `dashboard action.* count=[13]\n`, s.log.String())
			})
		}
	}
}

func TestADoubleClickPressesOneButton(t *testing.T) {
	b, _ := openShop(t)
	b.open("?page=queue&queue=strays")
	at := b.locate("button", "Pause")
	b.run(chromedp.MouseClickXY(at.X, at.Y))
	at = b.locate("button", "Resume")
	b.run(chromedp.MouseClickXY(at.X, at.Y, chromedp.ClickCount(2)))
	b.click(".button", "Purge")
	at = b.locate("dialog button", "Purge")
	b.run(chromedp.MouseClickXY(at.X, at.Y, chromedp.ClickCount(2)))
	b.click("dialog .button", "Go back")
	b.see(".notice", "Paused.")
}

func TestReloadingAPartialRedrive(t *testing.T) {
	b, s := openShop(t)
	s.withDead("work")
	for range 3 {
		s.publish("work", "m")
	}
	s.rejectAll("work")
	require.NoError(t, s.Update(t.Context(), warren.Queue{Name: "work", MaxLength: 1}))
	b.open("?page=queue&queue=dead")
	b.confirm(".button", "Redrive all")
	b.see(".notice.partial", `Sent back 1 message. Queue "work": queue is full; 2 of the dead letters stay`)
	_, err := s.Purge(t.Context(), "work")
	require.NoError(t, err)
	b.run(chromedp.Reload())
	b.see("h1", "dead")
	assert.Equal(t, 2, s.ready("dead"))
}

func TestALinkCannotClaimAnAction(t *testing.T) {
	b, _ := openShop(t)
	b.open("?page=queue&queue=strays&done=purge&n=999")
	b.see("h1", "strays")
	assert.NotContains(t, b.text(), "Purged")
}

func (b *browser) publish(query string, fields ...string) {
	b.t.Helper()
	b.open("?page=publish&body=1&" + query)
	for i := 0; i < len(fields); i += 2 {
		b.fill(fields[i], fields[i+1])
	}
	b.click("button", "Publish")
}

func TestPublishSaysWhereItWent(t *testing.T) {
	b, s := openShop(t)
	s.declare(warren.Queue{Name: "full", MaxLength: 1}, warren.Binding{Exchange: "unmatched", Queue: "full"})
	s.publish("full", "m")
	b.publish("exchange=unmatched")
	b.see(".notice.partial", `Published to 1 queue: strays Queue "full": queue is full`)

	_, err := definitions.Load(t.Context(), s.Broker, strings.NewReader(`{
		"exchanges": [{"name": "hash", "vhost": "/", "type": "x-consistent-hash", "arguments": {"hash-property": "message_id"}}]}`))
	require.NoError(t, err)
	for _, name := range []string{"a", "b", "c"} {
		s.declare(warren.Queue{Name: name}, warren.Binding{Exchange: "hash", Key: "10", Queue: name})
	}
	named := make(map[string]int)
	for id := range 6 {
		b.publish("exchange=hash&id=" + strconv.Itoa(id))
		b.see(".notice .chip", "")
		queue := b.texts(".notice .chip")[0]
		named[queue]++
		assert.Equal(t, named[queue], s.ready(queue))
	}
	assert.Greater(t, len(named), 1)

	b.publish("key=a", "exchange", "(default)", "headers", `{"CC": ["b"], "BCC": ["c"]}`)
	b.see(".notice", "Published to 3 queues: a b c")
	for headers, want := range map[string]string{`{"x-delay": 500}`: "Use the Delay field", `{"n": 12345678901234567890}`: "too large", "[1]": "another kind of value"} {
		b.publish("key=strays", "headers", headers)
		b.see("[role=alert]", want)
		assert.NotContains(t, b.text(), "unmarshal")
	}
	assert.Equal(t, 1, s.ready("strays"))
	assert.Len(t, b.takeComplaints(), 3, "one for each status of 400")
}

func TestOnlyDeadLettersAreOfferedForRedrive(t *testing.T) {
	b, s := openShop(t)
	s.withDead("work")
	s.declare(warren.Queue{Name: "wait", DeadLetter: warren.Route{Key: "work"}})
	s.publish("work", "m", warren.ID("redriven"))
	s.rejectAll("work")
	b.open("?page=queue&queue=dead")
	b.confirm(".button", "Redrive all")
	b.see(".notice", "Sent back 1 message.")
	s.publish("wait", "m", warren.ID("delayed"), warren.TTL(0))

	b.open("?page=queue&queue=work")
	assert.Equal(t, []string{"ready", "ready"}, b.texts("summary .tag"))
	assert.NotContains(t, strings.Join(b.texts(".button"), " "), "Redrive")
	b.open("?page=confirm&do=redrive-all&queue=work")
	b.click("button", "Redrive")
	b.see(".notice", "Sent back 0 messages.")
}

func TestAGroupOfDeadLettersIsRedrivenOrDiscarded(t *testing.T) {
	b, s := openShop(t)
	s.withDead("work")
	for i := range 60 {
		s.publish("work", []string{"timed out", "timed out", "timed out", "no stock", "no stock", "bad address"}[i%6])
	}
	s.rejectAll("work")
	b.open("?page=queue&queue=dead")
	b.see(".causes h2", "60 dead letters, by error")
	assert.Equal(t, []string{"30", "20", "10"}, b.texts(".causes b"))
	b.click(".causes li:nth-child(2) .button", "Redrive")
	b.see("dialog", "no stock")
	b.see("dialog", "20 dead letters")
	b.click("dialog button", "")
	b.see(".notice", "Sent back 20 messages.")
	b.confirm(".causes li:nth-child(1) .button", "Discard")
	b.see(".notice", "Discarded 30 messages.")
	b.click(".causes li > a", "bad address")
	b.see(".list footer", "10 found.")
	b.confirm(".for-dead .button", "Discard")
	b.see(".notice", "Discarded 10 messages.")
	assert.Equal(t, 20, s.ready("work"))
}

func TestActionsBehindATLSProxyUnderAPrefix(t *testing.T) {
	s := newShop(t)
	inner := httptest.NewServer(s.handler())
	t.Cleanup(inner.Close)
	target, err := url.Parse(inner.URL)
	require.NoError(t, err)
	mux := http.NewServeMux()
	// Like most proxies, it sends the inner server's Host.
	mux.Handle("/ops/broker/", http.StripPrefix("/ops/broker", &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }}))
	proxy := httptest.NewTLSServer(mux)
	t.Cleanup(proxy.Close)

	b := inChromium(t, proxy.URL+"/ops/broker/")
	b.click(".box.graveyard", "dead/letters")
	b.click("summary", "order-2")
	b.confirm("details[open] .button", "Redrive")
	b.see(".notice", "Sent back 1 message.")
	b.click("button", "Pause")
	b.see(".notice", "Paused.")
	b.click(".heading .button", "Publish")
	b.fill("body", "1")
	b.click("button", "Publish")
	b.click(".notice .chip", "dead/letters")
	b.confirm(".button", "Purge")
	b.see(".notice", "Purged 2 messages.")
	s.publish("dead/letters", "m", warren.ID("live"))
	b.see("summary", "live")
	assert.True(t, strings.HasPrefix(value[string](b, "location.href"), proxy.URL+"/ops/broker/?"))
}
