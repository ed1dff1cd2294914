package dashboard_test

import (
	"errors"
	"fmt"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/dashboard"
)

func TestTopology(t *testing.T) {
	s := newSite(t, dashboard.Options{})
	assert.Contains(t, s.page("?").text(), "Nothing is declared yet")

	require.NoError(t, s.Declare(t.Context(), shop...))
	require.NoError(t, s.Declare(t.Context(), warren.Queue{Name: "typo", DeadLetter: warren.Route{Exchange: "nowhere"}}))
	s.kill("a", "b")
	s.publish("shop", "ordre.placed", 1)
	s.publish("amq.topic", "lost", 1)
	r := s.page("?")
	assert.ElementsMatch(t, []string{"shop", "unmatched", "amq.topic", "nowhere"}, r.boxes("exchange"))
	assert.Equal(t, []string{"nowhere"}, r.boxes("missing"))
	assert.Equal(t, []string{"dead"}, r.boxes("graveyard"))
	assert.ElementsMatch(t, []string{"binding", "binding", "alternate", "dead", "dead"}, r.all(`class="wire (\w+)`))
	assert.Subset(t, r.all(`role="img" aria-label="([^"]*)`), []string{"shop routes to payments: order.*", "payments sends dead letters to dead"})
	assert.Contains(t, r.text(), "Where messages stop dead 2 dead letters waiting typo Its dead-letter route leads nowhere "+
		"amq.topic 1 reached no queue strays 1 ready, and no consumer")
	assert.ElementsMatch(t, []string{"strays"}, s.page("?filter=STRA").boxes("queue"))
}

func TestDelayQueueIsNoGraveyard(t *testing.T) {
	s := newSite(t, dashboard.Options{},
		warren.Queue{Name: "work", DeadLetter: warren.Route{Key: "wait"}},
		warren.Queue{Name: "wait", MessageTTL: time.Minute, DeadLetter: warren.Route{Key: "work"}})
	assert.Empty(t, s.page("?").boxes("graveyard"))
}

func TestQueuePageTellsEachMessagesStory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, everything, shop...)
		s.kill("died")
		s.publish("shop", "order.placed", 1, warren.ID("failed"))
		s.failAll("payments", errors.New("gateway down"), warren.Retry(time.Hour))
		s.publish("shop", "order.placed", 1, warren.ID("later"), warren.Delay(50*time.Hour))
		for range 1000 {
			s.publish("shop", "order.placed", 1)
		}
		time.Sleep(90 * time.Second)

		text := s.page("?page=queue&queue=payments").text()
		assert.Contains(t, text, "Ready 1,000 Delayed 2 In flight 0 Died here 1")
		assert.Contains(t, text, "1–25, and there are more")
		assert.Contains(t, text, "failed order.placed retrying due in 58m 30s gateway down attempt 2")
		assert.Contains(t, text, "later order.placed delayed due in 2d 1h attempt 1")
		assert.Contains(t, text, "Dead letters to queue dead Priorities 0 to 5")
		assert.Contains(t, s.page("?page=queue&queue=dead").text(), "rejected in payments 1m 30s ago It came by shop → order.placed card declined")

		require.NoError(t, s.Delete(t.Context(), warren.Queue{Name: "dead"}))
		s.failAll("payments", warren.Reject(nil))
		assert.Regexp(t, "Delayed 2 In flight 0 Died here 1,001 .* Parked until", s.page("?page=queue&queue=payments").text())
	})
}

func TestRedrivenMessageThatFailsAgainShowsItsRetry(t *testing.T) {
	s := newSite(t, everything, shop...)
	s.kill("a")
	s.act("?do=redrive-all&queue=dead", nil)
	s.failAll("payments", errors.New("still down"), warren.Retry(time.Hour))
	assert.Regexp(t, `a order.placed retrying due in [^a]* still down attempt 2 .* rejected in payments`, s.page("?page=queue&queue=payments").text())
}

func TestLookingDoesNotKeepAQueueAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, everything, warren.Queue{Name: "q", Expires: time.Minute})
		time.Sleep(40 * time.Second)
		s.crawl()
		time.Sleep(40 * time.Second)
		assert.Empty(t, s.Stats().Queues)
	})
}

func TestRates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, dashboard.Options{}, shop...)
		after := func(d time.Duration, messages int) string {
			for range messages {
				s.publish("", "strays", 1)
			}
			time.Sleep(d)
			return s.page("?page=queue&queue=strays").text()
		}
		assert.Contains(t, after(0, 100), "Rates are measured while a page is open")
		assert.Contains(t, after(2*time.Second, 60), "queued 30/s acked 0/s died 0/s 50/s 2s ago")
		require.NoError(t, s.Delete(t.Context(), warren.Queue{Name: "strays"}))
		require.NoError(t, s.Declare(t.Context(), warren.Queue{Name: "strays"}))
		assert.Contains(t, after(2*time.Second, 3), "queued 1.5/s", "the counts began again")
		assert.Contains(t, s.page("?").text(), "queued 1.5/s", "the sum")
		after(time.Minute, 0)
		assert.Contains(t, after(time.Minute, 0), "1/s 2m ago", "the peak has left the window")
		assert.Contains(t, after(time.Hour, 5), "Rates are measured while a page is open")
	})
}

func TestRouteLightsUp(t *testing.T) {
	s := newSite(t, dashboard.Options{}, shop...)
	require.NoError(t, s.Declare(t.Context(),
		warren.Exchange{Name: "inner", Kind: warren.Fanout, Internal: true}, warren.Binding{Exchange: "inner", Queue: "dead"},
		warren.Binding{Exchange: "amq.headers", Queue: "strays", Args: map[string]any{"tier": 2}}))
	for query, want := range map[string]struct {
		text string
		lit  []string
	}{
		"exchange=shop&key=order.paid": {`the binding "order.*" matches`, []string{"shop", "payments"}},
		"exchange=shop&key=typo":       {"It reaches 1 queue: strays", []string{"shop", "unmatched", "strays"}},
		"key=dead":                     {"It reaches 1 queue: dead", []string{"(default)", "dead"}},
		"key=nope":                     {"It reaches no queue", []string{"(default)", "nope"}},
		"exchange=amq.headers":         {"It reaches no queue", []string{"amq.headers"}},
		"exchange=inner":               {"internal", []string{"inner", "dead"}},
		"exchange=nope":                {"not found", nil},
		"exchange=shop&headers=%7B":    {"must be a JSON object", nil},
		"exchange=amq.headers&headers=" + url.QueryEscape(`{"tier": 2}`): {"It reaches 1 queue", []string{"amq.headers", "strays"}},
	} {
		r := s.page("?page=route&" + query)
		assert.Contains(t, r.text(), want.text, query)
		assert.ElementsMatch(t, want.lit, r.boxes(" lit"), query)
		assert.Len(t, r.all(`class="wire \w+ (lit)`), max(0, len(want.lit)-1), query)
	}
}

func TestFind(t *testing.T) { synctest.Test(t, testFind) } // where no search runs out of time

func testFind(t *testing.T) {
	s := newSite(t, dashboard.Options{}, shop...)
	s.kill("a")
	for i := range 500 {
		s.publish("", "strays", i, warren.ID(fmt.Sprint(i)))
	}
	s.publish("", "strays", 1, warren.ID("a"), warren.Delay(time.Hour))
	assert.Equal(t, []string{"dead", "strays"}, s.page("?page=find&id=+a+").all(`<h2>In <a [^>]*>([^<]*)`))
	assert.Contains(t, s.page("?page=find&id=499").text(), "Found 1 message.")
	assert.Contains(t, s.page("?page=find&id=nope").text(), "No message has that ID")
}

func TestManyQueues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		defs := []warren.Definition{warren.Exchange{Name: "all", Kind: warren.Fanout}}
		for i := range 1000 {
			name := fmt.Sprintf("q%03d", i)
			defs = append(defs, warren.Queue{Name: name}, warren.Binding{Exchange: "all", Queue: name})
		}
		s := newSite(t, everything, defs...)
		for range 100 {
			s.publish("", "q777", 1)
		}
		s.publish("", "q555", 1)

		for _, link := range []string{"?", "?exchange=all", "?page=route&exchange=all", "?page=queues", "?page=queue&queue=q001"} {
			assert.Less(t, len(s.page(link).html), 100<<10, link)
		}
		front := s.page("?")
		assert.Contains(t, front.boxes("queue"), "q777")
		assert.Equal(t, []string{fmt.Sprint(1000-len(front.boxes("queue")), " more")}, front.boxes("more"))
		assert.Equal(t, []string{"q777", "q555", "q000"}, s.page("?page=queues&sort=ready").rows()[:3])
		assert.Len(t, s.page("?page=queues&filter=q99").rows(), 10)

		seen := make(map[string]bool)
		for next := []string{"?page=queues&sort=ready&exchange=all"}; len(next) > 0; {
			r := s.page(next[0])
			for _, name := range r.rows() {
				seen[name] = true
			}
			next = r.all(`href="([^"]*)" rel="next"`)
		}
		assert.Len(t, seen, 1000)

		s.publish("", "q555", 1)
		assert.Contains(t, s.page("?").text(), "Ready 101", "a large broker is not read for every request")
		assert.Contains(t, s.act("?do=purge&queue=q777", nil).text(), "Ready 0", "but an action shows at once")
		require.NoError(t, s.Declare(t.Context(), warren.Queue{Name: "new"}, warren.Exchange{Name: "newer"}))
		s.page("?exchange=newer")
		s.page("?page=queue&queue=new")
	})
}
