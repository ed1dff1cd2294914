package warrenotel

import (
	"cmp"
	"context"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
)

const messagesUnit = "{message}"

// queueLevels go up and down. They are sums and not gauges, so that queues
// and brokers that share a series add up.
var queueLevels = []struct {
	name, unit, description string
	read                    func(warren.QueueStats) int
}{
	{"warren.queue.ready", messagesUnit, "Messages waiting for a consumer.", func(s warren.QueueStats) int { return s.Ready }},
	{"warren.queue.delayed", messagesUnit, "Messages waiting for a delay, a retry or a dead-letter target.", func(s warren.QueueStats) int { return s.Delayed }},
	{"warren.queue.in_flight", messagesUnit, "Messages delivered and not yet settled.", func(s warren.QueueStats) int { return s.InFlight }},
	{"warren.queue.consumers", "{consumer}", "Consumers attached.", func(s warren.QueueStats) int { return s.Consumers }},
}

var queueTotals = []struct {
	name, description string
	read              func(warren.QueueStats) uint64
}{
	{"warren.queue.enqueued", "Messages that entered the queue.", func(s warren.QueueStats) uint64 { return s.Enqueued }},
	{"warren.queue.acked", "Messages acknowledged.", func(s warren.QueueStats) uint64 { return s.Acked }},
	{"warren.queue.retried", "Messages put back for a further attempt.", func(s warren.QueueStats) uint64 { return s.Retried }},
	{"warren.queue.dead_lettered", "Messages passed to the dead-letter route.", func(s warren.QueueStats) uint64 { return s.DeadLettered }},
	{"warren.queue.dropped", "Messages that died with nowhere to go.", func(s warren.QueueStats) uint64 { return s.Dropped }},
	{"warren.queue.removed", "Messages cancelled, replaced, purged or redriven.", func(s warren.QueueStats) uint64 { return s.Removed }},
}

// observe reports b's Stats at each collection, until stop is called.
func observe(b *warren.Broker, meter metric.Meter, names *destinations) (stop func()) {
	var all []metric.Observable
	register := func(instrument metric.Int64Observable, err error) metric.Int64Observable {
		report(err)
		all = append(all, instrument)
		return instrument
	}
	total := func(name, description string) metric.Int64Observable {
		return register(meter.Int64ObservableCounter(name, metric.WithUnit(messagesUnit), metric.WithDescription(description)))
	}
	var levels, totals []metric.Int64Observable
	for _, m := range queueLevels {
		levels = append(levels, register(meter.Int64ObservableUpDownCounter(m.name, metric.WithUnit(m.unit), metric.WithDescription(m.description))))
	}
	for _, m := range queueTotals {
		totals = append(totals, total(m.name, m.description))
	}
	unroutable := total("warren.exchange.unroutable", "Messages that reached no queue.")
	age := register(meter.Int64ObservableGauge("warren.queue.oldest_age", metric.WithUnit("s"),
		metric.WithDescription("How long the oldest ready message has been ready.")))

	registration, err := meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		stats, now := b.Stats(), bridge.Root.Inspector(b).Now()
		ages := make(map[*destination]time.Duration) // the greatest among the queues that share one
		for name, s := range stats.Queues {
			d := names.findOrAdd(name)
			ages[d] = max(ages[d], now.Sub(cmp.Or(s.Oldest, now)))
			for i, m := range queueLevels {
				o.ObserveInt64(levels[i], int64(m.read(s)), d.observed...)
			}
			if d.shared {
				continue // a total over many queues would fall whenever one went
			}
			for i, m := range queueTotals {
				o.ObserveInt64(totals[i], int64(m.read(s)), d.observed...)
			}
		}
		for d, oldest := range ages {
			o.ObserveInt64(age, int64(oldest/time.Second), d.observed...)
		}
		for name, s := range stats.Exchanges {
			if s.Published == 0 {
				continue
			}
			if name == "" {
				name = "amq.default" // as RabbitMQ shows it
			}
			if d := names.findOrAdd(name); !d.shared {
				o.ObserveInt64(unroutable, int64(s.Unroutable), d.observed...)
			}
		}
		return nil
	}, all...)
	report(err)
	if registration == nil {
		return nil
	}
	return func() { report(registration.Unregister()) }
}
