package dashboard_test

import (
	"net/http"
	"net/url"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren"
	"github.com/warren/warren/dashboard"
)

// form returns where the first form that acts on a page is sent.
func (s site) form(link string) string {
	s.t.Helper()
	return s.page(link).all(`method="post" action="([^"]*)"`)[0]
}

func TestEveryFormHasAToken(t *testing.T) {
	s := newSite(t, everything, shop...)
	s.kill("a")
	var forms []string
	for _, r := range s.crawl() {
		forms = append(forms, r.all(`method="post" action="([^"]*)"`)...)
	}
	assert.Greater(t, len(forms), 10)
	for _, form := range forms {
		assert.Contains(t, form, "once=")
	}
}

func TestAFormSentManyTimesAtOnceActsOnce(t *testing.T) {
	s := newSite(t, everything, shop...)
	form := s.form("?page=publish")
	var clicks sync.WaitGroup
	for range 8 {
		clicks.Go(func() { assert.Equal(t, http.StatusSeeOther, s.post(form, goodForm).status) })
	}
	clicks.Wait()
	assert.Equal(t, 1, s.ready("dead"))

	s.act(form, url.Values{"key": {"dead"}, "body": {"2"}})
	assert.Equal(t, 2, s.ready("dead"), "a form that was changed is another request")
}

func TestAFormThatMayHaveBeenSentIsRefused(t *testing.T) {
	s := newSite(t, everything, warren.Queue{Name: "q"})
	purge := s.form("?page=confirm&do=purge&queue=q")
	s.act(purge, nil)
	s.publish("", "q", 1)
	for range 1000 {
		s.post("?do=resume&queue=q", nil)
	}
	assert.Contains(t, s.post(purge, nil).text(), "too old", "its receipt is forgotten")

	purge = s.form("?page=confirm&do=purge&queue=q")
	s.handler = dashboard.Handler(s.Broker, everything)
	assert.Contains(t, s.post(purge, nil).text(), "too old", "after a restart")
	assert.Equal(t, 1, s.ready("q"))
}

func TestAReceiptShowsOnlyOnItsOwnPage(t *testing.T) {
	s := newSite(t, everything, shop...)
	next, _ := url.Parse(s.post("?do=purge&queue=dead", nil).header.Get("Location"))
	assert.Contains(t, s.page(next.String()).text(), "Purged 0 messages.")
	assert.NotContains(t, s.page("?page=queue&queue=strays&done="+next.Query().Get("done")).text(), "Purged")
}
