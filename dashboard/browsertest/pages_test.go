package browsertest

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/amqpserver"
	"github.com/warren/warren/dashboard"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/management"
)

func TestEveryBindingCanBeRead(t *testing.T) {
	b, s := openShop(t)
	s.declare(warren.Queue{Name: "hub"})
	for i := range 12 {
		name := fmt.Sprint("source-", i)
		s.declare(warren.Exchange{Name: name}, warren.Binding{Exchange: name, Queue: "hub"})
	}
	long := strings.Repeat("long.", 40)
	for i := range 45 {
		s.declare(warren.Binding{Exchange: "source-0", Key: fmt.Sprint(long, i), Queue: "hub"})
	}
	b.open("?page=queue&queue=hub")
	b.see(".box.more", "4 more")
	b.see(".bindings td", long+"14")
	b.click(".bindings + footer a", "Next")
	b.see("footer", "51–57 of 57")
	b.open("?filter=hub")
	b.click(".box.more", "11 more")
	b.see("footer", "1–50 of 57")

	for i := range 20 {
		name := fmt.Sprint("branch-", i)
		s.declare(warren.Exchange{Name: name}, warren.Binding{Exchange: "source-1", ToExchange: name})
	}
	b.open("?exchange=source-1")
	b.click(".box.more", "more")
	b.see("h1", "Bindings of exchange source-1")
	assert.Len(t, b.texts("tbody tr"), 21)
}

func TestParkedLettersCountAsDead(t *testing.T) {
	b, s := openShop(t)
	s.declare(warren.Exchange{Name: "dlx"}, warren.Binding{Exchange: "dlx", Key: "right", Queue: "strays"},
		warren.Queue{Name: "work", DeadLetter: warren.Route{Exchange: "dlx", Key: "wrong"}})
	for range 40 {
		s.publish("work", "m")
	}
	s.rejectAll("work")
	b.see(".tiles div", "Dead letters42")
	b.see(".tiles div", "Delayed0")
	b.click(".leads a", "40 dead letters that no route has taken")
	b.click("footer a", "Next")
	b.see("footer", "26–40")
}

func TestRowsStayUnderTheReaderWhileTheirValuesChange(t *testing.T) {
	for name, use := range map[string]func(*browser){
		"hover": func(b *browser) { b.hover(b.locate("tbody tr", "strays")) },
		"focus": func(b *browser) {
			b.run(chromedp.Evaluate(element("tbody a", "strays")+".focus({focusVisible: true})", nil))
		},
		"selection": func(b *browser) {
			b.run(chromedp.Evaluate("getSelection().selectAllChildren("+element("tbody a", "strays")+")", nil))
		},
	} {
		t.Run(name, func(t *testing.T) {
			b, s := openShop(t)
			b.open("?page=queues&sort=ready")
			before := b.texts("tbody th a")
			use(b)
			for range 9 {
				s.publish("strays", "m")
			}
			b.see("tr[data-key=strays] [data-title=Ready]", "9")
			b.see("#live", "Rows held")
			assert.Equal(t, before, b.texts("tbody th a"))

			b.click("h1", "")
			b.see("tbody tr:first-child", "strays")
			b.see("#live", "Live")
		})
	}
}

func TestATapHoldsNothing(t *testing.T) {
	b, s := openShop(t)
	b.run(chromedp.EmulateViewport(320, 640, chromedp.EmulateTouch))
	b.open("?page=queues&sort=ready")
	at := b.locate("tbody td", "2")
	b.run(input.DispatchTouchEvent(input.TouchStart, []*input.TouchPoint{{X: at.X, Y: at.Y}}), input.DispatchTouchEvent(input.TouchEnd, []*input.TouchPoint{}))
	b.until(`document.querySelector("tbody tr:hover")`)
	for range 9 {
		s.publish("strays", "m")
	}
	b.see("tbody tr:first-child", "strays")
}

func TestAFilterBeingTypedSurvivesAnUpdate(t *testing.T) {
	b, s := openShop(t)
	s.withDead("work")
	b.open("?page=queue&queue=dead")
	b.fill("key", "half")
	s.publish("work", "m", warren.TTL(0))
	b.see(".causes", "1 dead letter")
	assert.Equal(t, "half", value[string](b, "document.activeElement.value"))
}

func TestTimesAreTheReadersAndKeepUp(t *testing.T) {
	b, s := openShop(t)
	b.run(emulation.SetTimezoneOverride("Asia/Kolkata"), emulation.SetLocaleOverride().WithLocale("en-GB"))
	s.publish("strays", "m", warren.ID("far"), warren.At(time.Date(2200, 1, 2, 3, 4, 5, 0, time.UTC)))
	b.open("?page=find&id=far")
	b.see(".facts time", "2 Jan 2200, 08:34:05 GMT+5:30")

	s.publish("strays", "m", warren.ID("near"), warren.Delay(30*time.Minute))
	b.open("?page=find&id=near")
	b.until(`document.querySelector("summary time").textContent !== %q`, b.texts("summary time")[0])
	b.see("summary", "due in 29m")
}

func TestAMessagesRouteIsTracedWithItsHeaders(t *testing.T) {
	s := newShop(t)
	s.declare(warren.Queue{Name: "europe"}, warren.Exchange{Name: "regions", Kind: warren.Headers, Alternate: "unmatched"},
		warren.Binding{Exchange: "regions", Queue: "europe", Args: map[string]any{"region": "eu"}})
	require.NoError(t, warren.Publish(t.Context(), s.Broker, "regions", "k", "m", warren.Header("region", "eu"), warren.Header("token", "secret")))
	b := newBrowser(t, dashboard.Handler(s.Broker, dashboard.Options{}))
	b.open("?page=queue&queue=europe")
	b.click("summary", "")
	b.click(".facts a", "regions → k")
	b.see(".verdict", "It reaches 1 queue: europe")
	b.see(".steps", `with arguments {"region": "eu"}`)
	assert.NotContains(t, value[string](b, "location.href + document.body.outerHTML"), "secret")
	b.click("a", "Trace without them")
	b.see(".verdict", "It reaches 1 queue: strays")
}

func TestTraceShowsNoOldAnswerWhileTheServerIsDown(t *testing.T) {
	s := newShop(t)
	var down atomic.Bool
	up := s.handler()
	b := newBrowser(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if down.Load() {
			panic(http.ErrAbortHandler)
		}
		up.ServeHTTP(w, r)
	}))
	b.open("?page=route&exchange=shop&key=order.paid")
	b.see(".verdict", "payments")
	down.Store(true)
	b.fill("key", ".late")
	b.see("#unanswered", "no answer")
	assert.NotContains(t, b.text(), "payments")
	down.Store(false)
	b.see(".verdict", "strays")
	assert.NotContains(t, b.text(), "no answer")
	assert.NotEmpty(t, b.takeComplaints())
}

func TestAMessagesLineIsTrue(t *testing.T) {
	b, s := openShop(t)
	s.withDead("work")
	s.consume("work", func(context.Context, warren.Message[string]) error { return errors.New("down") }, warren.Retry(0, 0, 0))
	s.publish("work", "m")
	b.open("?page=queue&queue=dead")
	b.see("summary", "out of retries")
	assert.NotContains(t, b.text(), "attempt 1")

	s.publish("strays", "m", warren.ID("now"), warren.TTL(90*time.Minute), warren.Header("where", map[string]any{"region": []string{"eu"}}))
	s.publish("strays", "m", warren.ID("later"), warren.TTL(time.Minute), warren.Delay(time.Hour))
	b.open("?page=queue&queue=strays")
	b.click("summary", "expires in 1h 2")
	b.see("details[open] dd", `{"region": ["eu"]}`)
	b.click("summary", "later")
	b.see("details[open] dd", "1m after it is ready")
}

func TestAnyMessageCanBeReached(t *testing.T) {
	b, s := openShop(t)
	for i := range 250_000 {
		key := "common"
		if i%120_000 == 9000 {
			key = "rare"
		}
		require.NoError(t, warren.Publish(t.Context(), s.Broker, "unmatched", key, i, warren.ID(strconv.Itoa(i))))
	}
	b.open("?page=queue&queue=strays")
	b.click("footer a", "Next")
	b.see(".list summary", "49")
	b.see("footer", "26–50")
	b.fill("key", "rare")
	b.click("button", "Filter")
	b.see("footer", "3 found. Looked at all 250,000.")
	assert.Equal(t, []string{"9000", "129000", "249000"}, b.texts(".id"))
	b.open("?page=find&id=249999")
	b.see(".verdict", "Found 1 message.")

	b.open("?page=queue&queue=dead/letters")
	b.fill("error", "declined")
	b.run(chromedp.SetValue("[name=reason]", "rejected"), chromedp.SetValue("[name=state]", "dead"))
	b.click("button", "Filter")
	b.see("footer", "2 found.")
}

func TestErrorsAreHiddenInFiltersToo(t *testing.T) {
	b := newBrowser(t, dashboard.Handler(newShop(t).Broker, dashboard.Options{}))
	b.open("?page=queue&queue=dead/letters")
	b.click(".causes a", "2 rejected in payments")
	b.see("footer", "2 found.")
	assert.NotRegexp(t, `declined|teapot|name="error"`, value[string](b, "document.body.outerHTML"))
}

func TestWhatIsInFlightWaitingAndScheduled(t *testing.T) {
	b, s := openShop(t)
	_, err := warren.Schedule(t.Context(), s.Broker, "report", warren.Every(24*time.Hour), warren.Route{Key: "strays"}, "m")
	require.NoError(t, err)
	b.see(".schedules td", "in ")
	b.click(".schedules a", "(default) → strays")
	b.see(".verdict", "It reaches 1 queue: strays")
	b.open("?exchange=(default)")
	b.see("h2", "Around (default)")

	s.publish("strays", "m", warren.ID("stuck"))
	s.publish("strays", "m")
	s.consume("strays", func(ctx context.Context, _ warren.Message[string]) error {
		<-ctx.Done()
		return nil
	})
	b.open("?page=queue&queue=strays")
	b.see(".flying summary", "stuck")
	b.until(`[".flying summary time", ".tiles time"].every(time => parseInt(document.querySelector(time).textContent) >= 2)`)
}

// failingStore keeps nothing, and refuses every write while it is broken.
type failingStore struct {
	journal.Store
	broken atomic.Bool
}

func (*failingStore) Load(func(journal.Definition), func(*journal.Summary)) error { return nil }
func (*failingStore) Close() error                                                { return nil }

func (s *failingStore) Commit([]journal.Change) error {
	if s.broken.Load() {
		return errors.New("no space left on device")
	}
	return nil
}

func TestAFailingStoreIsShownUntilItHeals(t *testing.T) {
	store := new(failingStore)
	opened, err := bridge.Root.Open(store, []warren.Option{warren.WithLogger(slog.New(slog.DiscardHandler))})
	require.NoError(t, err)
	broker := opened.(*warren.Broker)
	t.Cleanup(func() { assert.NoError(t, broker.Close()) })
	require.NoError(t, broker.Declare(t.Context(), warren.Queue{Name: "q"}))
	b := newBrowser(t, dashboard.Handler(broker, dashboard.Options{}))
	store.broken.Store(true)
	require.Error(t, warren.Publish(t.Context(), broker, "", "q", "m"))
	b.see("[role=alert]", "The store is failing")
	b.click("nav a", "Queues")
	b.see("h1", "Queues")
	b.see("[role=alert]", "no space left on device")
	store.broken.Store(false)
	b.until("!%s", element("[role=alert]", ""))
}

func TestAServersVirtualHostsAndConnections(t *testing.T) {
	server := &amqpserver.Server{Broker: newShop(t).Broker}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go server.Serve(listener) //nolint:errcheck // it ends with Close
	t.Cleanup(func() { assert.NoError(t, server.Close()) })
	api := management.Handler(server, dashboard.Options{Actions: true})
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.SetBasicAuth("guest", "guest")
		api.ServeHTTP(w, r)
	}))
	t.Cleanup(web.Close)
	added := httptest.NewRecorder()
	request := httptest.NewRequest(http.MethodPut, web.URL+"/api/vhosts/staging", nil)
	request.RemoteAddr = "127.0.0.1:1"
	web.Config.Handler.ServeHTTP(added, request)
	require.Equal(t, http.StatusCreated, added.Code, added.Body)

	conn, err := amqp.DialConfig("amqp://"+listener.Addr().String(), amqp.Config{Properties: amqp.Table{"connection_name": "billing"}})
	require.NoError(t, err)
	defer conn.Close()
	ch, err := conn.Channel()
	require.NoError(t, err)
	_, err = ch.Consume("dead/letters", "", false, false, false, false, nil)
	require.NoError(t, err)

	b := inChromium(t, web.URL+"/")
	b.click("nav a", "Server")
	b.see("tbody tr", "billing")
	b.see("[data-title=Consumes]", "dead/letters")
	b.see("[data-title=Unacked]", "2")
	b.run(chromedp.EmulateViewport(320, 640))
	assert.LessOrEqual(t, value[int](b, `document.documentElement.scrollWidth - innerWidth`), 0)
	b.click(".chip", "staging")
	b.see(".tag.host", "staging")
	b.click("nav a", "Server")
	b.see(".empty", "No client is connected.")
}
