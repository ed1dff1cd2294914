package dashboard_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/dashboard"
)

var (
	everyAction = []string{
		"?do=purge&queue=dead", "?do=pause&queue=dead", "?do=resume&queue=dead", "?do=redrive-all&queue=dead",
		"?do=redrive&queue=dead&id=a", "?do=cancel&queue=dead&id=a", "?do=discard&queue=dead", "?page=publish",
	}
	goodForm = url.Values{"key": {"dead"}, "body": {"1"}}
)

func TestReadOnlyByDefault(t *testing.T) {
	s := newSite(t, dashboard.Options{Bodies: true}, shop...)
	s.kill("a")
	before := s.Stats()
	for _, link := range everyAction {
		assert.Equal(t, http.StatusForbidden, s.post(link, goodForm).status, link)
	}
	assert.Equal(t, before, s.Stats())
	assert.Equal(t, http.StatusForbidden, s.get("?page=publish").status)
	for link, r := range s.crawl() {
		assert.NotRegexp(t, `method="post"|page=confirm|page=publish`, r.html, link)
	}
}

func TestOtherSitesCannotAct(t *testing.T) {
	s := newSite(t, everything, shop...)
	s.kill("a")
	before := s.Stats()
	for _, link := range everyAction {
		for name, value := range map[string]string{"Sec-Fetch-Site": "cross-site", "Origin": "https://elsewhere.example"} {
			r := postRequest(link, goodForm)
			r.Header.Set(name, value)
			assert.Equal(t, http.StatusForbidden, s.do(r).status, link)
		}
	}
	assert.Equal(t, before, s.Stats())
}

func TestRedrive(t *testing.T) {
	s := newSite(t, everything, shop...)
	s.kill("a", "b", "c")
	assert.Equal(t, http.StatusBadRequest, s.post("?do=redrive&queue=dead&id=", nil).status, "no ID must not mean all")
	assert.Equal(t, http.StatusBadRequest, s.post("?do=purge&queue=dead&id=a", nil).status, "nor must an ID be ignored")
	assert.Contains(t, s.act("?do=redrive&queue=dead&id=b", nil).text(), "Sent back 1 message.")
	assert.Equal(t, 1, s.ready("payments"))
	assert.Contains(t, s.post("?do=redrive&queue=dead&id=b", nil).text(), "No such message waits")
	assert.Contains(t, s.act("?do=redrive-all&queue=dead", nil).text(), "Sent back 2 messages.")
	assert.Equal(t, 3, s.ready("payments"))
}

func TestPartialRedriveSaysHowManyWent(t *testing.T) {
	s := newSite(t, everything, shop...)
	s.kill("a", "b", "c")
	require.NoError(t, s.Update(t.Context(), warren.Queue{Name: "payments", MaxPriority: 5, MaxLength: 1}))
	r := s.act("?do=redrive-all&queue=dead", nil)
	assert.Contains(t, r.html, `class="notice partial"`)
	assert.Contains(t, r.text(), "Sent back 1 message.")
	assert.Contains(t, r.text(), "2 of the dead letters stay")
}

func TestCancelPurgeAndPause(t *testing.T) {
	s := newSite(t, everything, shop...)
	s.kill("a", "b", "c")
	assert.Equal(t, []string{"a", "c"}, s.act("?do=cancel&queue=dead&id=b", nil).all(`<span class="id"[^>]*>([^<]*)`))
	assert.Equal(t, http.StatusNotFound, s.post("?do=cancel&queue=dead&id=b", nil).status)

	assert.Contains(t, s.act("?do=pause&queue=dead", nil).text(), "Resume")
	_, err := warren.Get[any](t.Context(), s.Broker, "dead")
	require.ErrorIs(t, err, warren.ErrEmpty)
	assert.Equal(t, []string{"dead"}, s.page("?").boxes("paused"))
	s.act("?do=resume&queue=dead", nil)
	assert.Empty(t, s.page("?").boxes("paused"))

	assert.Contains(t, s.page("?page=confirm&do=purge&queue=dead").text(), "Waiting now 2 messages")
	assert.Contains(t, s.act("?do=purge&queue=dead", nil).text(), "Purged 2 messages.")
	assert.Zero(t, s.ready("dead"))
}

func TestPublish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, everything, shop...)
		r := s.act("?page=publish", url.Values{
			"exchange": {"shop "}, "key": {"order.placed"}, "id": {"a"}, "delay": {"1h"}, "priority": {"3"},
			"headers": {`{"big": 9007199254740993, "in": [1.5, {"n": 2}]}`}, "body": {"{\r\n\"Item\": \"mug\"}"},
		})
		assert.Contains(t, r.text(), "Published to 1 queue: payments")
		assert.Zero(t, s.ready("payments"))
		time.Sleep(time.Hour + time.Second)
		m, err := warren.Get[struct{ Item string }](t.Context(), s.Broker, "payments")
		require.NoError(t, err)
		assert.Equal(t, "mug", m.Body.Item)
		assert.Equal(t, warren.Properties{
			ID: "a", ContentType: "application/json", Priority: 3,
			Headers: map[string]any{"big": int64(9007199254740993), "in": []any{1.5, map[string]any{"n": int64(2)}}},
		}, m.Properties())
	})
}

func TestPublishSaysWhatIsWrongAndKeepsTheForm(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, everything, warren.Queue{Name: "q"}, warren.Queue{Name: "full", MaxLength: 1, Overflow: warren.Block})
		s.publish("", "full", 1)
		for _, c := range []struct{ field, value, want string }{
			{"exchange", "nope", "not found"},
			{"exchange", "amq.topic", "no route"},
			{"key", "full", "full"},
			{"delay", "soon", "must be a duration"},
			{"priority", "256", "0 to 255"},
			{"headers", "[1]", "JSON object"},
			{"headers", "{} {}", "mistake at character 4"},
			{"headers", `{"n": 1e999}`, "too large"},
			{"headers", `{"n": 12345678901234567890}`, "too large"},
			{"headers", `{"x-delay": 5000}`, "Use the Delay field"},
			{"headers", `{"CC": "q"}`, "must be a list"},
			{"headers", `{"BCC": [1]}`, "must be a list"},
			{"headers", `{"a":`, "ends too soon"},
			{"body", `"kept" oops`, "not JSON"},
		} {
			form := url.Values{"key": {"q"}, "body": {`"kept"`}}
			form.Set(c.field, c.value)
			r := s.post("?page=publish", form)
			assert.GreaterOrEqual(t, r.status, http.StatusBadRequest, c)
			assert.Contains(t, r.all(`role="alert">([^<]*)`)[0], c.want)
			assert.Contains(t, r.text(), `"kept"`, c)
		}
		huge := url.Values{"key": {"q"}, "type": {"text/plain"}, "body": {strings.Repeat("x", 1<<20)}}
		assert.Equal(t, http.StatusRequestEntityTooLarge, s.post("?page=publish", huge).status)
		assert.Zero(t, s.ready("q"))
	})
}
