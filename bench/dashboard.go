package main

import (
	"context"
	"fmt"
	"html"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/dashboard"
)

var dashboardPages = []struct{ name, query string }{
	{"topology", ""},
	{"queues", "page=queues&sort=ready"},
	{"a queue", "page=queue&queue=queue0"},
	{"a route", "page=route&exchange=crowd&key=queue0"},
	{"find", "page=find&id=needle"},
}

func init() {
	var metrics []string
	for _, p := range dashboardPages {
		metrics = append(metrics, p.name+", ms")
	}
	for _, queues := range []int{1000, 10_000, 100_000} {
		register(benchmark{
			name: fmt.Sprintf("dashboard/%d-queues", queues), about: "draw each page from nothing, with 1M messages waiting", metrics: metrics, maxRounds: 3,
			contenders: []contender{{name: "warren", run: func() []float64 { return drawPages(queues) }}},
		})
	}
	metrics = nil
	for _, p := range backlogPages {
		metrics = append(metrics, p.name+", ms")
	}
	register(benchmark{
		name: "dashboard/on-disk", about: "draw each page with 2M dead letters on disk, and search them all beside a consumer", maxRounds: 1,
		metrics:    append(metrics, "whole search, s", "its slowest step, ms", "p99 of a delivery from it, µs", "from another queue, µs"),
		contenders: []contender{{name: "warren", run: drawBacklog}},
	})
	register(benchmark{
		name: "dashboard/open-page", about: "flow/1-to-1 beside 1,000 queues and 1M messages, with three pages open", metrics: []string{"ns/message"},
		contenders: []contender{
			{name: "warren", run: func() []float64 { return watchedFlow("", "page=queues", "page=queue&queue=hot") }},
			{"no page open", func() []float64 { return watchedFlow() }, []float64{1.05}},
		},
	})
}

// crowdedBroker has half of its messages in the first queue, and half of those delayed.
func crowdedBroker(queues int) *warren.Broker {
	all := names("queue", scaled(queues))
	defs := []warren.Definition{warren.Exchange{Name: "crowd"}, warren.Queue{Name: "dead"}}
	for _, name := range all {
		defs = append(defs, warren.Queue{Name: name, DeadLetter: warren.Route{Key: "dead"}}, warren.Binding{Exchange: "crowd", Key: name, Queue: name})
	}
	b := newBroker(defs...)
	for i := range scaled(1_000_000) / 4 {
		check(warren.Publish(ctx, b, "crowd", all[0], event{N: i}))
		check(warren.Publish(ctx, b, "crowd", all[0], event{N: i}, warren.Delay(time.Hour)))
		check(warren.Publish(ctx, b, "crowd", all[2*i%len(all)], event{N: i}))
		check(warren.Publish(ctx, b, "crowd", all[(2*i+1)%len(all)], event{N: i}))
	}
	return b
}

func getPage(h http.Handler, query string) string {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/?"+query, nil))
	expect("status of ?"+query, w.Code, http.StatusOK)
	return w.Body.String()
}

func drawPages(queues int) (millis []float64) {
	b := crowdedBroker(queues)
	defer b.Close()
	for _, p := range dashboardPages {
		h := dashboard.Handler(b, dashboard.Options{Bodies: true, Actions: true}) // a new one remembers nothing
		liveBytes()
		millis = append(millis, nanosEach(1e6, func() { getPage(h, p.query) }))
	}
	return millis
}

var backlogPages = []struct{ name, query string }{
	{"topology", ""},
	{"the queue, counting by error", "page=queue&queue=dead"},
	{"a page of it", "page=queue&queue=dead&state=ready"},
	{"a filter", "page=queue&queue=dead&error=absent"},
	{"a confirmation", "page=confirm&do=discard&queue=dead&reason=expired"},
	{"find", "page=find&id=12345"},
}

var nextLink = regexp.MustCompile(`href="\?([^"]*)" rel="next"`)

func drawBacklog() (results []float64) {
	path, remove := scratchFile()
	defer remove()
	b := openDisk(path, warren.Queue{Name: "work", DeadLetter: warren.Route{Key: "dead"}}, warren.Queue{Name: "dead"}, warren.Queue{Name: "other"})
	defer b.Close()
	n := scaled(2_000_000)
	check(warren.Batch(ctx, b, func(batch warren.Bus) error {
		for i := range n {
			check(warren.Publish(ctx, batch, "", "work", numbered(i, 64), warren.ID(strconv.Itoa(i)), warren.TTL(0)))
			if i%10 == 0 {
				check(warren.Publish(ctx, batch, "", "other", numbered(i, 64)))
			}
		}
		return nil
	}))
	for b.Stats().Queues["dead"].Ready < n {
		time.Sleep(10 * time.Millisecond)
	}
	h := dashboard.Handler(b, dashboard.Options{Bodies: true, Actions: true})
	for _, p := range backlogPages {
		liveBytes()
		results = append(results, nanosEach(1e6, func() { getPage(h, p.query) }))
	}

	// The other queue shares only the cores and the store, so the difference is the lock's.
	searched, other := timeDeliveries(b, "dead"), timeDeliveries(b, "other")
	var slowest float64
	seconds := nanosEach(1e9, func() {
		for next := []string{"", "page=queue&queue=dead&error=absent"}; next != nil; {
			slowest = max(slowest, nanosEach(1e6, func() { next = nextLink.FindStringSubmatch(getPage(h, html.UnescapeString(next[1]))) }))
		}
	})
	return append(results, seconds, slowest, searched(), other())
}

// timeDeliveries takes a message each millisecond until stop, which returns the 99th
// percentile in microseconds.
func timeDeliveries(b *warren.Broker, queue string) (stop func() float64) {
	var times []float64
	var consumer sync.WaitGroup
	working, done := context.WithCancel(ctx)
	consumer.Go(func() {
		for len(times) == 0 || working.Err() == nil {
			times = append(times, nanosEach(1e3, func() { check(must(warren.Get[[]byte](ctx, b, queue)).Ack()) }))
			time.Sleep(time.Millisecond)
		}
	})
	return func() float64 {
		done()
		consumer.Wait()
		slices.Sort(times)
		return times[len(times)*99/100]
	}
}

var refreshMillis = regexp.MustCompile(`data-refresh="(\d+)"`)

// keepOpen does as a browser does until ctx ends.
func keepOpen(ctx context.Context, h http.Handler, query string) {
	for ctx.Err() == nil {
		wait := must(strconv.Atoi(refreshMillis.FindStringSubmatch(getPage(h, query))[1]))
		select {
		case <-ctx.Done():
		case <-time.After(time.Duration(wait) * time.Millisecond):
		}
	}
}

func watchedFlow(pages ...string) []float64 {
	b := crowdedBroker(1000)
	defer b.Close()
	n := scaled(48_000_000) // long enough for the pages to refresh
	arrived := newTally(n, 1)
	check(b.Declare(ctx, warren.Queue{Name: "hot"}))
	must(warren.Consume(ctx, b, "hot", func(_ context.Context, m warren.Message[event]) error {
		arrived.add(m.Body.N)
		return nil
	}))

	h := dashboard.Handler(b, dashboard.Options{Bodies: true})
	var browsers sync.WaitGroup
	defer browsers.Wait()
	open, closePages := context.WithCancel(ctx)
	defer closePages()
	for _, query := range pages {
		browsers.Go(func() { keepOpen(open, h, query) })
	}
	p := warren.NewPublisher[event](b, "", "hot")
	return []float64{nanosEach(n, func() {
		for i := range n {
			check(p.Publish(ctx, event{N: i}))
			if i%4_000_000 == 0 { // a publisher that ran far ahead would fill the queue
				check(b.Idle(ctx))
			}
		}
		arrived.wait()
	})}
}
