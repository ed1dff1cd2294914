package warren_test

import (
	"context"
	"iter"
	"log/slog"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

// Programs are written against these signatures, so changing one must not compile.
var _ = struct {
	New          func(...warren.Option) *warren.Broker
	WithLogger   func(*slog.Logger) warren.Option
	WithCodec    func(warren.Codec) warren.Option
	WithLimits   func(warren.Limits) warren.Option
	WithHooks    func(warren.Hooks) warren.Option
	WithType     func(string, ...string) warren.Option
	Publish      func(context.Context, warren.Bus, string, string, invoice, ...warren.PublishOption) error
	NewPublisher func(warren.Bus, string, string, ...warren.PublishOption) *warren.Publisher[invoice]
	Flags        []func() warren.PublishOption
	Durations    []func(time.Duration) warren.PublishOption
	Texts        []func(string) warren.PublishOption
	Priority     func(uint8) warren.PublishOption
	At           func(time.Time) warren.PublishOption
	Header       func(string, any) warren.PublishOption
	Properties   func(warren.Properties) warren.PublishOption
	Consume      func(context.Context, warren.Bus, string, warren.Handler[invoice], ...warren.ConsumeOption) (*warren.Consumer, error)
	Subscribe    func(context.Context, warren.Bus, string, string, warren.Handler[invoice], ...warren.ConsumeOption) (*warren.Consumer, error)
	Concurrency  func(int) warren.ConsumeOption
	Timeout      func(time.Duration) warren.ConsumeOption
	Retry        func(...time.Duration) warren.ConsumeOption
	Reject       func(error) error
	Snooze       func(time.Duration) error
	Backoff      func(int, time.Duration, time.Duration) warren.ConsumeOption
	RetryAfter   func(time.Duration, error) error
	Stopping     func(context.Context) <-chan struct{}
	Batch        func(context.Context, warren.Bus, func(warren.Bus) error) error
	ConsumeBatch func(context.Context, warren.Bus, string, int, time.Duration, func(context.Context, []warren.Message[invoice]) error, ...warren.ConsumeOption) (*warren.Consumer, error)
	Schedule     func(context.Context, *warren.Broker, string, warren.Timetable, warren.Route, invoice, ...warren.PublishOption) (func(), error)
	Every        func(time.Duration) warren.Timetable
	Get          func(context.Context, warren.Bus, string) (warren.Delivery[invoice], error)
	Deliveries   func(context.Context, warren.Bus, string) iter.Seq2[warren.Delivery[invoice], error]
	Serve        func(context.Context, warren.Bus, string, func(context.Context, warren.Message[invoice]) (refund, error), ...warren.ConsumeOption) (*warren.Consumer, error)
	Call         func(context.Context, warren.Bus, string, string, invoice, ...warren.PublishOption) (refund, error)
}{
	warren.New, warren.WithLogger, warren.WithCodec, warren.WithLimits, warren.WithHooks, warren.WithType[invoice],
	warren.Publish[invoice], warren.NewPublisher[invoice],
	[]func() warren.PublishOption{warren.Mandatory, warren.Replace, warren.KeepFirst},
	[]func(time.Duration) warren.PublishOption{warren.TTL, warren.Delay},
	[]func(string) warren.PublishOption{warren.ID, warren.Group},
	warren.Priority, warren.At, warren.Header, warren.WithProperties,
	warren.Consume[invoice], warren.Subscribe[invoice], warren.Concurrency, warren.Timeout, warren.Retry, warren.Reject, warren.Snooze,
	warren.Backoff, warren.RetryAfter, warren.Stopping, warren.Batch, warren.ConsumeBatch[invoice], warren.Schedule[invoice], warren.Every,
	warren.Get[invoice], warren.Deliveries[invoice], warren.Serve[invoice, refund], warren.Call[refund, invoice],
}

type busMethods interface {
	Declare(context.Context, ...warren.Definition) error
	Delete(context.Context, ...warren.Definition) error
	Purge(context.Context, string) (int, error)
	Redrive(context.Context, string, ...string) (int, error)
	Shutdown(context.Context) error
	Close() error
}

type messageMethods interface {
	Exchange() string
	Key() string
	Queue() string
	ID() string
	Group() string
	Header(string) any
	Properties() warren.Properties
	Attempt() int
	Due() time.Time
	Deaths() []warren.Death
}

var (
	_ busMethods = warren.Bus(nil)
	_ interface {
		warren.Bus
		Update(context.Context, warren.Queue) error
		Apply(context.Context, ...warren.Definition) ([]warren.Definition, error)
		Err() error
		Cancel(context.Context, string, string) (bool, error)
		Pause(context.Context, string) error
		Resume(context.Context, string) error
		Peek(string, int) ([]warren.Message[any], error)
		Explain(string, string, ...warren.PublishOption) (warren.Explanation, error)
		Topology() []warren.Definition
		Stats() warren.Stats
		Idle(context.Context) error
	} = (*warren.Broker)(nil)
	_ interface {
		Publish(context.Context, invoice, ...warren.PublishOption) error
	} = (*warren.Publisher[invoice])(nil)
	_ interface {
		Stop(context.Context) error
		Done() <-chan struct{}
		Err() error
	} = (*warren.Consumer)(nil)
	_ messageMethods = warren.Message[invoice]{}
	_ interface {
		messageMethods
		Ack() error
		Requeue() error
		Reject() error
	} = warren.Delivery[invoice]{Message: warren.Message[invoice]{}}
	_ interface {
		error
		Unwrap() error
	} = (*warren.RemoteError)(nil)
)

// These values are on the wire, in files and in users' programs.
func TestConstantsKeepTheirValues(t *testing.T) {
	assert.Equal(t, []warren.Kind{"direct", "fanout", "topic", "headers", "x-consistent-hash"},
		[]warren.Kind{warren.Direct, warren.Fanout, warren.Topic, warren.Headers, warren.ConsistentHash})
	assert.Equal(t, []warren.Reason{"rejected", "expired", "maxlen", "delivery_limit", "queue_expired"},
		[]warren.Reason{warren.Rejected, warren.Expired, warren.MaxLen, warren.DeliveryLimit, warren.QueueExpired})
	assert.Equal(t, []warren.Overflow{1, 2, 3}, []warren.Overflow{warren.Refuse, warren.Block, warren.Evict})
	assert.Equal(t, time.Duration(-1), warren.Immediately)
}

func TestRootLinksOnlyBtree(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", "{{with .Module}}{{if not .Main}}{{.Path}}{{end}}{{end}}", ".").Output()
	require.NoError(t, err)
	assert.Equal(t, []string{"github.com/google/btree"}, strings.Fields(string(out)))
}
