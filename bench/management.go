package main

import (
	"bufio"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os/exec"
	"strings"
	"syscall"

	amqp "github.com/rabbitmq/amqp091-go"
)

func init() {
	register(benchmark{
		name: "management/start-up", about: "from starting cmd/warren to an answer from its HTTP API", metrics: []string{"ms"},
		contenders: []contender{{"warren", commandStartUp, []float64{10}}},
	}, benchmark{
		name: "management/new-vhost", about: "PUT a virtual host, in memory, among up to 1,000", metrics: []string{"ms"},
		contenders: []contender{{"warren", onManagedWarren(createVirtualHosts), []float64{1}}},
	}, benchmark{
		name: "management/list-queues", about: "GET 10,000 queues", metrics: []string{"ms"}, needsRabbitMQ: true, maxRounds: 1,
		contenders: []contender{{name: "warren", run: onManagedWarren(listQueues)}, {"RabbitMQ", onManagedRabbitMQ(listQueues), []float64{0.5}}},
	})
}

// managed is a running server, by URLs that have credentials.
type managed struct{ amqp, api string }

func (m managed) call(method, path string) []byte {
	response := must(http.DefaultClient.Do(must(http.NewRequest(method, m.api+"api/"+path, nil)))) //nolint:bodyclose // it does not see through must
	defer response.Body.Close()
	expect(method+" "+path+", in hundreds", response.StatusCode/100, 2)
	return must(io.ReadAll(response.Body))
}

func buildCommand() (path string, remove func()) {
	path, remove = scratchFile()
	outputOf("go", "build", "-C", "..", "-o", path, "./cmd/warren")
	return path, remove
}

func startManaged(command string) (m managed, stop func()) {
	server := exec.Command(command, "-amqp", "127.0.0.1:0", "-management", "127.0.0.1:0")
	ready := bufio.NewReader(must(server.StdoutPipe()))
	check(server.Start())
	line := func() string {
		return strings.Replace(strings.TrimSpace(must(ready.ReadString('\n'))), "://", "://guest:guest@", 1)
	}
	return managed{line(), line()}, func() {
		check(server.Process.Signal(syscall.SIGTERM))
		check(server.Wait())
	}
}

func onManagedWarren(work func(managed) []float64) func() []float64 {
	return func() []float64 {
		command, remove := buildCommand()
		defer remove()
		m, stop := startManaged(command)
		defer stop()
		return work(m)
	}
}

// onManagedRabbitMQ needs a node from scripts/rabbitmq, whose API is 10,000 ports up.
func onManagedRabbitMQ(work func(managed) []float64) func() []float64 {
	return func() []float64 {
		uri := must(amqp.ParseURI(*rabbitmqURL))
		api := url.URL{Scheme: "http", User: url.UserPassword(uri.Username, uri.Password), Host: fmt.Sprint(uri.Host, ":", uri.Port+10000), Path: "/"}
		return work(managed{*rabbitmqURL, api.String()})
	}
}

func medianMillis(n int, work func(i int)) []float64 {
	samples := make([]float64, n)
	for i := range samples {
		samples[i] = nanosEach(1, func() { work(i) }) / 1e6
	}
	return []float64{percentile(samples, 50)}
}

func commandStartUp() []float64 {
	command, remove := buildCommand()
	defer remove()
	samples := make([]float64, scaled(40))
	for i := range samples {
		var stop func()
		samples[i] = nanosEach(1, func() {
			var m managed
			m, stop = startManaged(command)
			m.call(http.MethodGet, "aliveness-test/%2F")
		}) / 1e6
		stop()
	}
	return []float64{percentile(samples, 50)}
}

func countOf(list []byte) int {
	var items []struct{}
	check(json.Unmarshal(list, &items))
	return len(items)
}

func createVirtualHosts(m managed) []float64 {
	n := scaled(1000)
	millis := medianMillis(n, func(i int) { m.call(http.MethodPut, fmt.Sprint("vhosts/v", i)) })
	expect("virtual hosts", countOf(m.call(http.MethodGet, "vhosts")), n+1)
	return millis
}

func listQueues(m managed) []float64 {
	n, host := scaled(10_000), "bench-"+rand.Text()
	m.call(http.MethodPut, "vhosts/"+host)
	defer m.call(http.MethodDelete, "vhosts/"+host)
	conn := must(amqp.DialConfig(m.amqp, amqp.Config{Vhost: host}))
	defer conn.Close()
	ch := must(conn.Channel())
	for i := range n {
		must(ch.QueueDeclare(fmt.Sprint("queue-", i), false, false, false, false, nil))
	}
	var list []byte
	millis := medianMillis(3, func(int) { list = m.call(http.MethodGet, "queues/"+host) })
	expect("queues", countOf(list), n)
	// RabbitMQ gives up on a virtual host whose queues take more than a minute to delete.
	for i := range n {
		must(ch.QueueDelete(fmt.Sprint("queue-", i), false, false, false))
	}
	return millis
}
