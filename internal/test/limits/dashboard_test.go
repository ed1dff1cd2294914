package limits

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/dashboard"
)

// The limits on a picture, a list and a body are tried in package dashboard.

func serve(b *warren.Broker, r *http.Request) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	dashboard.Handler(b, dashboard.Options{Actions: true}).ServeHTTP(w, r)
	return w
}

func TestDashboardQuery(t *testing.T) {
	b := newBroker(t)
	for size, status := range map[int]int{64 * kiB: http.StatusOK, 64*kiB + 1: http.StatusRequestURITooLong, 16 * miB: http.StatusRequestURITooLong} {
		const start = "page=queues&filter="
		r := httptest.NewRequest(http.MethodGet, "/?"+start+strings.Repeat("f", size-len(start)), nil)
		allocatesUnder(t, 8*miB, func() { assert.Equal(t, status, serve(b, r).Code, size) })
	}
}

func TestDashboardForm(t *testing.T) {
	b := newBroker(t)
	for size, taken := range map[int64]bool{miB: true, miB + 1: false, 1 << 40: false} {
		form := io.MultiReader(strings.NewReader("key=q&type=text/plain&body="), spaces{})
		r := httptest.NewRequest(http.MethodPost, "/?page=publish", io.LimitReader(form, size))
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		allocatesUnder(t, 32*miB, func() { assert.Equal(t, taken, serve(b, r).Code != http.StatusRequestEntityTooLarge, size) })
	}
	assert.Equal(t, 1, b.Stats().Queues["q"].Ready)
}

func TestDashboardFind(t *testing.T) {
	b := newBroker(t)
	page := func(more int) int {
		for range more {
			require.NoError(t, warren.Publish(t.Context(), b, "", "q", "m", warren.ID("sought")))
		}
		return serve(b, httptest.NewRequest(http.MethodGet, "/?page=find&id=sought", nil)).Body.Len()
	}
	almost, full := page(49), page(1)
	assert.Less(t, page(20_000)-full, 2*(full-almost), "it lists more than 50")
}
