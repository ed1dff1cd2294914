package warrenotel

import (
	"strings"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

const (
	// maxDestinations bounds the names in metrics and span names, whatever a
	// program calls its queues. It is below the SDK's own limit of 2,000 series.
	maxDestinations = 1500
	otherName       = "(other)"
)

var system = systemKey.String("warren")

// isAnonymous reports whether a name was made up for one consumer or caller.
func isAnonymous(name string) bool {
	return strings.HasPrefix(name, spec.PrivatePrefix) || strings.HasPrefix(name, "amq.gen-") || strings.HasPrefix(name, message.ReplyPrefix)
}

// destination is an exchange or a queue, as spans and metrics name it.
type destination struct {
	send, process *operation
	observed      []metric.ObserveOption
	shared        bool // it stands for many names
}

func newDestination(spanSuffix string, id attribute.KeyValue, shared bool) *destination {
	operationOf := func(name string, kind trace.SpanKind) *operation {
		return newOperation(name+spanSuffix, kind, system, id, operationTypeKey.String(name), operationNameKey.String(name))
	}
	return &destination{
		send:     operationOf("send", trace.SpanKindProducer),
		process:  operationOf("process", trace.SpanKindConsumer),
		observed: []metric.ObserveOption{metric.WithAttributes(system, id)},
		shared:   shared,
	}
}

var (
	anonymous = newDestination("", anonymousKey.Bool(true), true)
	other     = newDestination("", destinationKey.String(otherName), true)
)

// destinations are the names that have series of their own.
type destinations struct {
	byName sync.Map

	mu    sync.Mutex
	count int
}

// find returns the destination for name. A new one is not remembered until add is called.
func (ds *destinations) find(name string) (d *destination, isNew bool) {
	if known, ok := ds.byName.Load(name); ok {
		d, _ = known.(*destination)
		return d, false
	}
	if isAnonymous(name) {
		return anonymous, false
	}
	ds.mu.Lock()
	defer ds.mu.Unlock()
	if ds.count == maxDestinations {
		return other, false
	}
	name = asText(name)
	return newDestination(" "+name, destinationKey.String(name), false), true
}

// add remembers d as name's destination and returns it, or returns other if there are too many.
func (ds *destinations) add(name string, d *destination) *destination {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	if ds.count == maxDestinations {
		return other
	}
	if _, known := ds.byName.LoadOrStore(name, d); !known {
		ds.count++
	}
	return d
}

// findOrAdd is for a name that is known to exist.
func (ds *destinations) findOrAdd(name string) *destination {
	d, isNew := ds.find(name)
	if isNew {
		return ds.add(name, d)
	}
	return d
}
