package sdktest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	semconv "go.opentelemetry.io/otel/semconv/v1.43.0"
	"go.opentelemetry.io/otel/semconv/v1.43.0/messagingconv"

	"github.com/warren/warren"
)

// warrenotel spells out the conventions, so these tests compare it with their package.

func TestNamesFollowTheConventions(t *testing.T) {
	r := newRig(t)
	r.declare(warren.Queue{Name: "work"})
	r.consume("work", ack)
	r.publish(t.Context(), "work", warren.WithProperties(warren.Properties{ID: "id", CorrelationID: "talk"}))
	require.Len(t, r.paths(), 2)
	send := r.spans.Started()[0]
	assert.Equal(t, semconv.SchemaURL, send.InstrumentationScope().SchemaURL)
	assert.Subset(t, send.Attributes(), []attribute.KeyValue{
		semconv.MessagingSystemKey.String("warren"), semconv.MessagingOperationTypeSend, semconv.MessagingOperationName("send"),
		semconv.MessagingDestinationName("work"), semconv.MessagingMessageID("id"), semconv.MessagingMessageConversationID("talk"),
	})

	var collected metricdata.ResourceMetrics
	require.NoError(t, r.reader.Collect(t.Context(), &collected))
	var got [][3]string
	for _, m := range collected.ScopeMetrics[0].Metrics {
		got = append(got, [3]string{m.Name, m.Unit, m.Description})
	}
	for _, m := range []interface {
		Name() string
		Unit() string
		Description() string
	}{
		messagingconv.ClientSentMessages{}, messagingconv.ClientOperationDuration{},
		messagingconv.ClientConsumedMessages{}, messagingconv.ProcessDuration{},
	} {
		assert.Contains(t, got, [3]string{m.Name(), m.Unit(), m.Description()})
	}
}

type namedError string

func (namedError) Error() string       { return "failed" }
func (e namedError) ErrorType() string { return string(e) }

func TestErrorTypesFollowTheConventions(t *testing.T) {
	for _, err := range []error{
		errors.New("plain"), namedError(""), fmt.Errorf("paying: %w", namedError("declined")),
		fmt.Errorf("reading: %w", &fs.PathError{Err: fs.ErrNotExist}), errors.Join(fs.ErrExist, fs.ErrClosed),
	} {
		r := newRig(t)
		r.declare(warren.Queue{Name: "work"})
		r.consume("work", func(context.Context, warren.Message[string]) error { return warren.Reject(err) })
		r.publish(t.Context(), "work")
		require.Len(t, r.paths(), 2)
		assert.Contains(t, r.spans.Started()[1].Attributes(), semconv.ErrorType(err))
	}
}
