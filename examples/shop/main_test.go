package main

import (
	"bufio"
	"database/sql"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/disk"
)

// The tests run the program as a process, so that it can be killed.
const releaseVariable = "SHOP_RELEASE"

func TestMain(m *testing.M) {
	switch os.Getenv(releaseVariable) {
	case "":
		m.Run()
	case "earlier":
		topology = append(slices.DeleteFunc(topology, func(d warren.Definition) bool {
			q, _ := d.(warren.Queue)
			return q.Name == "webhooks"
		}),
			warren.Queue{Name: "webhooks", MaxPriority: 9, MessageTTL: time.Hour},
			warren.Binding{Exchange: "shop", Key: "order.placed", Queue: "receipts"},
			warren.Queue{Name: "audit"},
		)
		fallthrough
	default:
		main()
	}
}

// rig is a shop's files, its customers' endpoint, and the process that is running.
type rig struct {
	*testing.T
	data, webhook, url string
	process            *exec.Cmd
	logEnded           chan struct{}

	mu     sync.Mutex
	status int      // that the endpoint answers with
	events []string // that it has taken
	log    string   // of all runs
}

func newRig(t *testing.T) *rig {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no SIGTERM to send")
	}
	t.Parallel()
	r := &rig{T: t, data: t.TempDir(), status: http.StatusOK}
	customers := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		var o Order
		if json.NewDecoder(request.Body).Decode(&o) != nil {
			return // the shop was killed
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		switch r.status {
		case http.StatusOK:
			r.events = append(r.events, fmt.Sprint(o.Customer, " ", o.ID, " ", o.State))
		case http.StatusTooManyRequests:
			w.Header().Set("Retry-After", "1")
		}
		w.WriteHeader(r.status)
	}))
	t.Cleanup(func() { _ = customers.Config.Close() }) // its own Close would cut other tests' connections
	r.webhook = customers.URL
	return r
}

func (r *rig) start(release string, args ...string) {
	r.Helper()
	runs := len(r.logged(`listening on (\S+)`))
	process := exec.CommandContext(r.Context(), os.Args[0], append(args, "-data", r.data, "-listen", "127.0.0.1:0", "-webhook", r.webhook)...)
	process.Env = append(process.Environ(), releaseVariable+"="+release)
	log, err := process.StderrPipe()
	require.NoError(r, err)
	require.NoError(r, process.Start())
	r.Cleanup(func() { _ = process.Wait() })
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		for lines := bufio.NewScanner(log); lines.Scan(); {
			r.mu.Lock()
			r.log += lines.Text() + "\n"
			r.mu.Unlock()
		}
	}()
	r.process, r.logEnded, r.url = process, ended, r.awaitLog(`listening on (\S+)`, runs+1)[runs]
}

func (r *rig) end(signal os.Signal) error {
	require.NoError(r, r.process.Process.Signal(signal))
	<-r.logEnded
	return r.process.Wait()
}

func (r *rig) stop() { require.NoError(r, r.end(syscall.SIGTERM), r.log) }
func (r *rig) kill() { require.Error(r, r.end(os.Kill)) }

func (r *rig) answer(status int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.status = status
}

// logged returns the pattern's group in each line that has it.
func (r *rig) logged(pattern string) (found []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(r.log, -1) {
		found = append(found, match[1])
	}
	return found
}

func (r *rig) await(what string, done func() bool) {
	r.Helper()
	if !assert.Eventually(r, done, time.Minute, 5*time.Millisecond, what) {
		r.Fatal(r.logged(`(?s)(.*)`))
	}
}

func (r *rig) awaitLog(pattern string, n int) []string {
	r.Helper()
	r.await(pattern, func() bool { return len(r.logged(pattern)) >= n })
	return r.logged(pattern)
}

func (r *rig) awaitEvent(last string) (all []string) {
	r.Helper()
	r.await(last, func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		all = slices.Clone(r.events)
		return slices.Contains(all, last)
	})
	return all
}

func (r *rig) request(method, path, body string) (answer string) {
	request, err := http.NewRequestWithContext(r.Context(), method, r.url+path, strings.NewReader(body))
	require.NoError(r, err)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := http.DefaultClient.Do(request)
	require.NoError(r, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(r, err)
	return fmt.Sprint(response.StatusCode, " ", strings.TrimSpace(string(text)))
}

func (r *rig) post(path, body, want string) {
	r.Helper()
	require.Equal(r, want, r.request(http.MethodPost, path, body))
}

func (r *rig) count(query string) (n int) {
	db, err := sql.Open("sqlite", filepath.Join(r.data, "shop.db")+"?_pragma=busy_timeout(5000)")
	require.NoError(r, err)
	defer db.Close()
	require.NoError(r, db.QueryRowContext(r.Context(), query).Scan(&n))
	return n
}

func (r *rig) stockTea() {
	r.post("/products", "tea,100", "200 1")
	r.await("tea", func() bool { return r.count("SELECT count(*) FROM products") == 1 })
}

// queues looks into the broker of a shop that has ended.
func (r *rig) queues() (map[string]warren.QueueStats, []warren.Definition) {
	b, err := disk.Open(filepath.Join(r.data, "warren.db"))
	require.NoError(r, err)
	defer b.Close()
	return b.Stats().Queues, b.Topology()
}

func TestARolledBackOrderPublishesNothing(t *testing.T) {
	r := newRig(t)
	r.start("this")
	r.stockTea()
	assert.Equal(t, "200 ok", r.request(http.MethodGet, "/health", ""))
	r.post("/orders", "customer=bob&product=cake", `422 "cake" is out of stock`)
	r.post("/orders", "customer=ann&product=tea", "200 1")
	r.awaitEvent("ann 1 placed")
	r.post("/orders", "customer=ann&product=tea", "200 2")
	r.post("/orders/1/payment", "", "200 paid")
	r.post("/orders/1/payment", "", "422 no such order is waiting for payment")

	assert.Equal(t, []string{"ann 1 placed", "ann 2 placed", "ann 1 paid"}, r.awaitEvent("ann 1 paid"))
	assert.Equal(t, []string{"1"}, r.awaitLog(`receipt to "ann" for order (\d+)`, 1))
	r.stop()
	queues, _ := r.queues()
	assert.Equal(t, 1, queues["timeouts"].Delayed, "only the second order's is left")
}

func TestAKillLosesNothing(t *testing.T) {
	const orders = 10
	r := newRig(t)
	r.answer(http.StatusTooManyRequests)
	r.start("this", "-pay-within", "2s")
	r.stockTea()
	var placed, cancelled []string
	for id := 1; id <= orders; id++ {
		r.post("/orders", "customer=ann&product=tea", fmt.Sprint("200 ", id))
		placed, cancelled = append(placed, fmt.Sprint("ann ", id, " placed")), append(cancelled, fmt.Sprint("ann ", id, " cancelled"))
	}
	r.kill()

	r.start("this")
	r.answer(http.StatusOK)
	var events []string
	for _, event := range cancelled {
		events = r.awaitEvent(event)
	}
	assert.ElementsMatch(t, slices.Concat(placed, cancelled), events)
	assert.Equal(t, placed, slices.DeleteFunc(events, func(e string) bool { return slices.Contains(cancelled, e) }))
	assert.Equal(t, 100, r.count("SELECT stock FROM products"))
	r.stop()
}

func TestASecondReleaseChangesTheTopologyAndKeepsTheBacklog(t *testing.T) {
	r := newRig(t)
	r.answer(http.StatusServiceUnavailable)
	r.start("earlier")
	r.stockTea()
	r.post("/orders", "customer=ann&product=tea", "200 1")
	r.awaitLog(`receipt to "ann" for order (\d+)`, 1) // which that release sent too soon
	r.stop()

	r.answer(http.StatusOK)
	r.start("this")
	r.post("/orders", "customer=ann&product=tea", "200 2")
	r.post("/orders/1/payment", "", "200 paid")
	assert.Equal(t, []string{"ann 1 placed", "ann 2 placed", "ann 1 paid"}, r.awaitEvent("ann 1 paid"))
	assert.Equal(t, []string{"1", "1"}, r.awaitLog(`receipt to "ann" for order (\d+)`, 2))
	assert.Equal(t, []string{"audit"}, r.logged(`queue (\S+) is no longer used`))
	r.stop()
	_, definitions := r.queues()
	assert.ElementsMatch(t, append(slices.Clone(topology), warren.Queue{Name: "audit"}), definitions)
}

func TestARejectedWebhookIsRedriven(t *testing.T) {
	r := newRig(t)
	r.answer(http.StatusGone)
	r.start("this")
	r.stockTea()
	r.post("/orders", "customer=ann&product=tea", "200 1")
	r.awaitLog(`(410 Gone)`, 1)
	r.answer(http.StatusOK)
	r.await("a redrive", func() bool { return r.request(http.MethodPost, "/redrive", "") == "200 1" })
	r.awaitEvent("ann 1 placed")
	r.stop()
}

func TestABadLineHoldsUpNoImport(t *testing.T) {
	r := newRig(t)
	r.start("this")
	var lines strings.Builder
	for stock := -1; stock < 2000; stock++ {
		fmt.Fprintf(&lines, "product %d,%d\n", stock, stock)
	}
	r.post("/products", lines.String(), "200 2001")
	r.await("the import", func() bool { return r.count("SELECT count(*) FROM products") == 2000 })
	r.stop()
	queues, _ := r.queues()
	assert.Equal(t, 1, queues["products"].Ready+queues["products"].Delayed+queues["dead"].Ready)
}

func TestStatementsGoOnAfterAShutdown(t *testing.T) {
	const statement = `statement to "(\w+)"`
	r := newRig(t)
	r.start("this", "-statements", "@yearly")
	r.stockTea()
	var customers []string
	for id := 1; id <= 60; id++ {
		customers = append(customers, fmt.Sprintf("customer%02d", id))
		r.post("/orders", "product=tea&customer="+customers[id-1], fmt.Sprint("200 ", id))
	}
	r.stop()

	r.start("this", "-statements", "@every 1s")
	r.awaitLog(statement, 1)
	r.stop()
	sent := len(r.logged(statement))
	require.Less(t, sent, len(customers))
	queues, _ := r.queues()
	waiting := queues["statements"].Ready // the rest, behind any further run that fell due

	r.start("this", "-statements", "@yearly")
	all := r.awaitLog(statement, waiting*len(customers))
	r.stop()
	assert.Equal(t, customers, append(all[:sent:sent], all[len(all)-len(customers)+sent:]...))
}
