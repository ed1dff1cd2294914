package warren_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/warren/warren"
	"github.com/warren/warren/disk"
	"github.com/warren/warren/internal/bridge"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errBoom = errors.New("boom")

// rig is a broker in a synctest bubble, with the test that it belongs to. Its
// messages are strings, and it keeps a timeline of what handlers note.
type rig struct {
	*testing.T
	*warren.Broker
	ctx     context.Context
	path    string // empty in memory
	options []warren.Option
	start   time.Time
	log     logBuffer

	mu       sync.Mutex
	timeline []string
}

// onBoth runs test on a memory broker and on a disk broker, with and without its cache.
func onBoth(t *testing.T, test func(*rig), opts ...warren.Option) {
	t.Run("memory", func(t *testing.T) { inMemory(t, test, opts...) })
	t.Run("disk", func(t *testing.T) { onDisk(t, test, opts...) })
	t.Run("paged", func(t *testing.T) { onDisk(t, test, append(opts, noCache())...) })
}

func noCache() warren.Option {
	option, _ := bridge.Root.Option(bridge.Extension{NoCache: true}).(warren.Option)
	return option
}

func inMemory(t *testing.T, test func(*rig), opts ...warren.Option) { runRig(t, "", test, opts) }

func onDisk(t *testing.T, test func(*rig), opts ...warren.Option) {
	runRig(t, filepath.Join(t.TempDir(), "warren.db"), test, opts)
}

// runRig also fails a test whose Stats do not balance, and the bubble fails one
// that leaves a goroutine behind.
func runRig(t *testing.T, path string, test func(*rig), opts []warren.Option) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, ctx: t.Context(), path: path, start: time.Now()}
		r.options = append([]warren.Option{warren.WithLogger(slog.New(slog.NewTextHandler(&r.log, nil))), warren.WithType[string]("string")}, opts...)
		r.open()
		defer func() {
			synctest.Wait()
			assertBalanced(t, r.Stats())
			assert.NoError(t, r.Close())
			r.pass(24 * time.Hour) // for handlers that are asleep
		}()
		test(r)
	})
}

func assertBalanced(t assert.TestingT, stats warren.Stats) {
	for name, s := range stats.Queues {
		assert.Equal(t, s.Enqueued, uint64(s.Ready+s.Delayed+s.InFlight)+s.Acked+s.DeadLettered+s.Dropped+s.Removed, "queue %q: %+v", name, s)
	}
}

func (r *rig) stored() bool { return r.path != "" }

// open starts the broker, again with more options if it has run before.
func (r *rig) open(more ...warren.Option) {
	r.Helper()
	if r.Broker != nil {
		r.ok(r.Close())
	}
	opts := slices.Concat(r.options, more)
	if !r.stored() {
		r.Broker = warren.New(opts...)
		return
	}
	b, err := disk.Open(r.path, opts...)
	r.ok(err)
	r.Broker = b
}

// restart keeps the broker down for a while.
func (r *rig) restart(down time.Duration) {
	r.Helper()
	r.ok(r.Close())
	r.pass(down)
	r.open()
	synctest.Wait()
}

// pass lets time go by, and the broker come to rest.
func (r *rig) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// within returns a context that ends after d.
func (r *rig) within(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(r.ctx, d)
	r.Cleanup(cancel)
	return ctx
}

func (r *rig) elapsed() time.Duration { return time.Since(r.start) }

func (r *rig) ok(err error) {
	r.Helper()
	require.NoError(r, err)
}

// fails requires that err is target, and that its text has each of the words.
func (r *rig) fails(err, target error, words ...string) {
	r.Helper()
	require.ErrorIs(r, err, target)
	for _, word := range words {
		require.ErrorContains(r, err, word)
	}
}

func errOf[T any](_ T, err error) error { return err }

func (r *rig) declare(defs ...warren.Definition) {
	r.Helper()
	r.ok(r.Declare(r.ctx, defs...))
}

// withDLQ declares q with the queue "dlq" as its dead-letter route.
func (r *rig) withDLQ(q warren.Queue) {
	r.Helper()
	q.DeadLetter = warren.Route{Key: "dlq"}
	r.declare(q, warren.Queue{Name: "dlq"})
}

func (r *rig) publish(exchange, key, body string, opts ...warren.PublishOption) {
	r.Helper()
	r.ok(warren.Publish(r.ctx, r, exchange, key, body, opts...))
}

func (r *rig) try(queue, body string, opts ...warren.PublishOption) error {
	return warren.Publish(r.ctx, r, "", queue, body, opts...)
}

func (r *rig) send(queue, body string, opts ...warren.PublishOption) {
	r.Helper()
	r.ok(r.try(queue, body, opts...))
}

func (r *rig) sendAll(queue string, bodies ...string) {
	r.Helper()
	for _, body := range bodies {
		r.send(queue, body)
	}
}

// background runs call until it blocks. The result comes on the channel.
func (r *rig) background(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	synctest.Wait()
	return result
}

// get takes the next message, which has to be want.
func (r *rig) get(queue, want string) warren.Delivery[string] {
	r.Helper()
	synctest.Wait()
	d, err := warren.Get[string](r.ctx, r, queue)
	r.ok(err)
	require.Equal(r, want, d.Body)
	return d
}

// drain takes and acknowledges all that is ready.
func (r *rig) drain(queue string) (bodies []string) {
	r.Helper()
	for {
		synctest.Wait()
		d, err := warren.Get[string](r.ctx, r, queue)
		if errors.Is(err, warren.ErrEmpty) {
			return bodies
		}
		r.ok(err)
		r.ok(d.Ack())
		bodies = append(bodies, d.Body)
	}
}

// yields drains queue, which has to give just these.
func (r *rig) yields(queue string, want ...string) {
	r.Helper()
	require.Equal(r, want, r.drain(queue), "queue %q at %v", queue, r.elapsed())
}

func (r *rig) peek(queue string) []warren.Message[any] {
	r.Helper()
	synctest.Wait()
	messages, err := r.Peek(queue, math.MaxInt)
	r.ok(err)
	return messages
}

func bodiesOf(messages []warren.Message[any]) (bodies []string) {
	for _, m := range messages {
		bodies = append(bodies, fmt.Sprint(m.Body))
	}
	return bodies
}

// holds requires that Peek lists just these.
func (r *rig) holds(queue string, want ...string) {
	r.Helper()
	require.Equal(r, want, bodiesOf(r.peek(queue)), "queue %q at %v", queue, r.elapsed())
}

func (r *rig) cancel(queue, id string) bool {
	r.Helper()
	removed, err := r.Cancel(r.ctx, queue, id)
	r.ok(err)
	return removed
}

func (r *rig) purge(queue string) int {
	r.Helper()
	n, err := r.Purge(r.ctx, queue)
	r.ok(err)
	return n
}

// stats leaves out Oldest.
func (r *rig) stats(queue string) warren.QueueStats {
	r.Helper()
	require.True(r, r.exists(queue), "queue %q exists", queue)
	s := r.Stats().Queues[queue]
	require.Equal(r, s.Ready == 0, s.Oldest.IsZero(), "%+v", s)
	s.Oldest = time.Time{}
	return s
}

func (r *rig) exists(queue string) bool {
	synctest.Wait()
	_, found := r.Stats().Queues[queue]
	return found
}

// consume notes each body before it calls handle, which may be nil.
func (r *rig) consume(queue string, handle warren.Handler[string], opts ...warren.ConsumeOption) *warren.Consumer {
	r.Helper()
	c, err := warren.Consume(r.ctx, r, queue, r.noting(handle), opts...)
	r.ok(err)
	return c
}

func (r *rig) noting(handle warren.Handler[string]) warren.Handler[string] {
	return func(ctx context.Context, m warren.Message[string]) error {
		if r.note(m.Body); handle == nil {
			return nil
		}
		return handle(ctx, m)
	}
}

func taking(d time.Duration) warren.Handler[string] {
	return func(context.Context, warren.Message[string]) error {
		time.Sleep(d)
		return nil
	}
}

func returning(err error) warren.Handler[string] {
	return func(context.Context, warren.Message[string]) error { return err }
}

// failingOnce fails the first attempt at one body.
func failingOnce(body string) warren.Handler[string] {
	return func(_ context.Context, m warren.Message[string]) error {
		if m.Body == body && m.Attempt() == 1 {
			return errBoom
		}
		return nil
	}
}

func untilCancelled(ctx context.Context, _ warren.Message[string]) error {
	<-ctx.Done()
	return ctx.Err()
}

// note adds "event@time" to the timeline.
func (r *rig) note(event string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.timeline = append(r.timeline, fmt.Sprintf("%s@%v", event, r.elapsed()))
}

// seen returns the timeline since the last look.
func (r *rig) seen() (events []string) {
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	events, r.timeline = r.timeline, nil
	return events
}

func (r *rig) saw(want ...string) {
	r.Helper()
	require.Equal(r, want, r.seen())
}

func (r *rig) sawInAnyOrder(want ...string) {
	r.Helper()
	require.ElementsMatch(r, want, r.seen())
}

// logged counts the log's records that have all of the words.
func (r *rig) logged(words ...string) (n int) {
	synctest.Wait()
	for line := range strings.Lines(r.log.String()) {
		if !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(line, word) }) {
			n++
		}
	}
	return n
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

// numbered returns "0", "1" and so on.
func numbered(n int) []string {
	bodies := make([]string, n)
	for i := range bodies {
		bodies[i] = strconv.Itoa(i)
	}
	return bodies
}

// history writes deaths as "queue reason count".
func history(deaths []warren.Death) (lines []string) {
	for _, d := range deaths {
		lines = append(lines, fmt.Sprint(d.Queue, " ", d.Reason, " ", d.Count))
	}
	return lines
}
