package management

import (
	"net/http"
	"time"

	"github.com/warren/warren/internal/node"
)

// testingRoutes are warren's own, and exist only on a server that is meant for tests.
var testingRoutes = []route{
	{get, "testing/clock", administrator, getClock},
	{post, "testing/advance", administrator, advance},
	{post, "testing/restart", administrator, steer(node.Testing.Restart)},
	{post, "testing/drop-connections", administrator, steer(node.Testing.DropConnections)},
	{post, "testing/block", administrator, steer(func(t node.Testing) { t.SetBlocked(true) })},
	{post, "testing/unblock", administrator, steer(func(t node.Testing) { t.SetBlocked(false) })},
	{post, "testing/reset", administrator, func(r *request) (any, error) { return noContent, r.node.Testing.Reset() }},
}

func steer(act func(node.Testing)) func(*request) (any, error) {
	return func(r *request) (any, error) {
		act(r.node.Testing)
		return noContent, nil
	}
}

func getClock(r *request) (any, error) { return object{"now": r.node.Testing.Now().UTC()}, nil }

// endOfTime leaves room before 2262, where nanoseconds overflow.
var endOfTime = time.Date(2200, time.January, 1, 0, 0, 0, 0, time.UTC)

func advance(r *request) (any, error) {
	var body struct{ Seconds float64 }
	if err := r.decode(&body, "seconds"); err != nil {
		return nil, err
	}
	if body.Seconds < 0 || body.Seconds > endOfTime.Sub(r.node.Testing.Now()).Seconds() {
		return nil, badRequest("seconds must not be negative, or take the clock past the year 2200")
	}
	_ = http.NewResponseController(r.writer).SetWriteDeadline(time.Time{}) // there may be many deadlines to stop at
	r.node.Testing.Advance(time.Duration(body.Seconds * float64(time.Second)))
	return getClock(r)
}
