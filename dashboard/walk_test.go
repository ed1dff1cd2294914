package dashboard_test

import (
	"errors"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/dashboard"
)

// Under synctest no time passes, so only the number of messages ends a request's share of a search.

// follow returns the IDs on a page and on each next one, and the last page.
func (s site) follow(link string) (ids []string, pages int, last response) {
	s.t.Helper()
	for next := []string{link}; len(next) > 0; pages++ {
		last = s.page(next[0])
		ids, next = append(ids, last.all(`<span class="id"[^>]*>([^<]*)`)...), last.all(`href="([^"]*)" rel="next"`)
	}
	return ids, pages, last
}

func TestALongSearchGoesOnWhereItStopped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, everything, shop...)
		for i := range 110_000 {
			if i%52_000 == 7 {
				s.publish("shop", "rare", 1, warren.ID("needle"))
			}
			s.publish("shop", "common", 1)
		}
		first := s.page("?page=queue&queue=strays&key=rare")
		assert.Contains(t, first.text(), "2 found so far. Looked at 100,096 of 110,003.")
		for link, verdict := range map[string]string{"?page=queue&queue=strays&key=rare": "3 found. Looked at all 110,003.", "?page=find&id=needle": "Found 3 messages."} {
			ids, pages, last := s.follow(link)
			assert.Len(t, ids, 3, link)
			assert.Equal(t, 2, pages, link)
			assert.Contains(t, last.text(), verdict)
		}
	})
}

func TestALongCensusTakesSeveralRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, everything, shop...)
		for range 101_000 {
			s.publish("", "payments", 1, warren.TTL(time.Second))
		}
		time.Sleep(time.Minute)
		assert.Contains(t, s.page("?page=queue&queue=dead").text(), "100,096 dead letters so far")
		r := s.page("?page=queue&queue=dead")
		assert.Contains(t, r.text(), "101,000 dead letters, by error")
		discard := r.all(`href="([^"]*do=discard[^"]*)"`)[0]
		assert.Contains(t, s.page(discard).text(), "Died expired in payments Waiting now 101,000 or more")
		assert.Contains(t, s.act(s.form(discard), nil).text(), "Discarded 101,000 messages.")
	})
}

func TestFindReachesEveryMessageWithAnID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, everything, shop...)
		for range 60 {
			s.publish("", "strays", 1, warren.ID("a"), warren.Delay(time.Hour)) // which builds an index
			s.publish("", "payments", 1, warren.ID("a"))
		}
		s.publish("", "strays", 1, warren.ID("b"))
		_, err := warren.Get[int](t.Context(), s.Broker, "strays")
		require.NoError(t, err)
		ids, _, last := s.follow("?page=find&id=a")
		assert.Len(t, ids, 120)
		assert.Contains(t, last.text(), "Found 120 messages.")
		assert.Contains(t, s.page("?page=find&id=b").text(), "b strays in flight for 0s")
	})
}

func TestFilters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, everything, shop...)
		s.kill("rejected")
		s.publish("shop", "order.late", 1, warren.ID("expired"), warren.TTL(time.Second))
		time.Sleep(time.Minute)
		s.publish("", "strays", 1, warren.ID("retrying"))
		s.failAll("strays", errors.New("Gateway down"), warren.Retry(time.Hour))
		s.publish("", "strays", 1, warren.ID("delayed"), warren.Delay(2*time.Hour))
		s.publish("", "strays", 1, warren.ID("leader"), warren.Group("g"))
		s.publish("", "strays", 1, warren.ID("follower"), warren.Group("g"))
		for query, want := range map[string]string{
			"dead&reason=expired": "[expired]", "dead&error=DECLINED": "[rejected]", "dead&key=placed": "[rejected]",
			"dead&state=dead": "[rejected expired]", "dead&reason=expired&key=placed": "[]",
			"strays&state=held": "[retrying delayed]", "strays&state=retrying": "[retrying]", "strays&state=delayed": "[delayed]",
			"strays&state=ready": "[leader]", "strays&state=grouped": "[follower]", "strays&error=gateway": "[retrying]",
		} {
			ids, _, _ := s.follow("?page=queue&queue=" + query)
			assert.Equal(t, want, fmt.Sprint(ids), query)
		}
		for _, query := range []string{"state=nope", "reason=nope", "state=ready&after=nope", "state=ready&after=9.0.0", "state=held&after=3.0.-1"} {
			assert.Equal(t, http.StatusBadRequest, s.get("?page=queue&queue=dead&"+query).status, query)
		}
	})
}

func TestHiddenErrorsCannotBeGuessed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSite(t, dashboard.Options{Actions: true}, shop...)
		s.kill("a")
		s.publish("shop", "order.placed", 1)
		s.failAll("payments", warren.Reject(errors.New("another")))
		assert.Contains(t, s.page("?page=queue&queue=dead").text(), "2 dead letters, by reason 2 rejected in payments")
		for _, link := range []string{"?page=queue&queue=dead&error=card", "?page=confirm&do=discard&queue=dead&error=card"} {
			assert.Equal(t, http.StatusForbidden, s.get(link).status, link)
		}
		assert.Equal(t, http.StatusForbidden, s.post("?do=discard&queue=dead&error=card", nil).status)
	})
}
