package warren_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/warren/warren"
	"github.com/warren/warren/disk"
)

// TestStress runs on the real clock, so that timers race with everything else.
// What it requires holds at any speed. For more, run it with -count.
func TestStress(t *testing.T) {
	for name, messages := range map[string]int64{"memory": 5000, "disk": 1000} {
		for _, ending := range []string{"Shutdown", "Close"} {
			t.Run(name+"/"+ending, func(t *testing.T) {
				defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
				s := &stress{T: t, ctx: t.Context(), enough: make(chan struct{}), quota: messages, fates: map[int64]*fate{}}
				if name == "disk" {
					s.path = filepath.Join(t.TempDir(), "warren.db")
				}
				s.open()
				s.run(ending == "Shutdown")
				s.audit()
			})
		}
	}
}

type stress struct {
	*testing.T
	*warren.Broker
	ctx    context.Context
	path   string
	sent   atomic.Int64
	quota  int64
	enough chan struct{} // closed once the quota is sent
	groups [6]struct{ busy, last atomic.Int64 }

	mu        sync.Mutex
	fates     map[int64]*fate
	consumers []*warren.Consumer
}

// fate is what became of one message. Its body is its number.
type fate struct {
	queue                           string
	publishErr                      error
	replaceable                     bool
	deliveries, acks, cancels, left int
}

var stressQueues = []warren.Queue{
	{Name: "work", MaxPriority: 3, MaxLength: 500, DeadLetter: warren.Route{Key: "dead"}},
	{Name: "ordered", MaxPriority: 3, DeadLetter: warren.Route{Key: "dead"}},
	{Name: "narrow", MaxLength: 3, Overflow: warren.Block, DeadLetter: warren.Route{Key: "dead"}},
	{Name: "timers"},
	{Name: "dead", MaxLength: 5},
}

func (s *stress) open() {
	opts := []warren.Option{warren.WithLogger(slog.New(slog.DiscardHandler)), warren.WithType[int64]("number")}
	if s.path == "" {
		s.Broker = warren.New(opts...)
		return
	}
	b, err := disk.Open(s.path, opts...)
	require.NoError(s, err)
	s.Broker = b
}

// expect fails the test for any error but these and ErrClosed.
func (s *stress) expect(err error, allowed ...error) {
	s.Helper()
	if err != nil && !slices.ContainsFunc(append(allowed, warren.ErrClosed), func(target error) bool { return errors.Is(err, target) }) {
		s.Error(err)
	}
}

func (s *stress) record(n int64, change func(*fate)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fates[n] == nil {
		s.fates[n] = new(fate)
	}
	change(s.fates[n])
}

const longestWait = 3 * time.Millisecond

func briefly() time.Duration { return rand.N(longestWait) }

func anyOf[T any](values ...T) T { return values[rand.IntN(len(values))] }

func (s *stress) run(gracefully bool) {
	require.NoError(s, s.Declare(s.ctx, warren.Queue{Name: "rpc"}))
	for _, q := range stressQueues {
		require.NoError(s, s.Declare(s.ctx, q, warren.Binding{Exchange: "amq.topic", Key: q.Name, Queue: q.Name}))
		for range 2 {
			s.started(warren.Consume(s.ctx, s, q.Name, s.handle, warren.Concurrency(anyOf(1, 3)), warren.Retry(0, time.Millisecond)))
		}
	}
	s.started(warren.Serve(s.ctx, s, "rpc", func(_ context.Context, m warren.Message[int]) (int, error) {
		return -m.Body, anyOf(nil, nil, errBoom)
	}, warren.Concurrency(2)))

	actors := []func(){s.sendWork, s.sendWork, s.sendNarrow, s.sendTimer, s.changeTopology, s.administer, s.comeAndGo}
	for group := range s.groups {
		actors = append(actors, func() { s.sendInOrder(group) })
	}
	var running sync.WaitGroup
	for _, act := range actors {
		running.Go(func() {
			for s.sent.Load() < s.quota {
				act()
			}
			act() // and once more, into the ending
		})
	}
	<-s.enough
	if gracefully {
		ctx, cancel := context.WithTimeout(s.ctx, time.Minute)
		defer cancel()
		err := s.Shutdown(ctx)
		assert.NotErrorIs(s, err, context.DeadlineExceeded)
		s.expect(err, warren.ErrLost)
	}
	assert.NoError(s, s.Close())
	running.Wait()
	for _, c := range s.consumers {
		<-c.Done()
	}
}

func (s *stress) started(c *warren.Consumer, err error) *warren.Consumer {
	if s.expect(err); err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.consumers = append(s.consumers, c)
	}
	return c
}

func (s *stress) next() int64 {
	n := s.sent.Add(1)
	if n == s.quota {
		close(s.enough)
	}
	return n
}

func (s *stress) publish(ctx context.Context, queue string, n int64, opts ...warren.PublishOption) {
	err := warren.Publish(ctx, s, "amq.topic", queue, n, append(opts, warren.Mandatory())...)
	if s.expect(err, warren.ErrFull); errors.Is(err, warren.ErrFull) && !errors.Is(err, warren.ErrClosed) {
		if !strings.Contains(err.Error(), fmt.Sprintf("queue %q: %v", queue, warren.ErrFull)) {
			err = nil // only a tap refused its copy
		}
	}
	s.record(n, func(f *fate) { f.queue, f.publishErr = queue, err })
}

func (s *stress) sendWork() {
	for range anyOf(1, 1, 50) {
		s.publish(s.ctx, "work", s.next(), anyOf(warren.Priority(0), warren.Priority(2), warren.TTL(briefly()), warren.TTL(0), warren.Delay(briefly()), warren.ID("redrive")))
	}
	time.Sleep(briefly())
}

func (s *stress) sendNarrow() { s.publish(s.ctx, "narrow", s.next()) }

func (s *stress) sendInOrder(group int) {
	s.publish(s.ctx, "ordered", s.next(), warren.Group(strconv.Itoa(group)), warren.Priority(anyOf[uint8](0, 3)), anyOf(warren.PublishOption{}, warren.TTL(time.Millisecond)))
	time.Sleep(briefly() / 4)
}

func (s *stress) sendTimer() {
	n := s.next()
	if n%2 == 0 {
		s.record(n, func(f *fate) { f.replaceable = true })
		s.publish(s.ctx, "timers", n, warren.ID(anyOf("a", "b")), warren.Replace(), warren.Delay(briefly()))
		return
	}
	id := strconv.FormatInt(n, 10)
	s.publish(s.ctx, "timers", n, warren.ID(id), warren.Delay(anyOf(0, briefly())))
	time.Sleep(anyOf(0, briefly()))
	cancelled, err := s.Cancel(s.ctx, "timers", id)
	if s.expect(err); cancelled {
		s.record(n, func(f *fate) { f.cancels++ })
	}
}

func (s *stress) delivered(n int64) {
	s.record(n, func(f *fate) {
		f.deliveries++
		assert.Zero(s, f.cancels+f.acks, "message %d was delivered after its end", n)
	})
}

func (s *stress) handle(ctx context.Context, m warren.Message[int64]) error {
	s.delivered(m.Body)
	if m.Queue() == "ordered" {
		number, _ := strconv.Atoi(m.Group())
		group := &s.groups[number]
		assert.EqualValues(s, 1, group.busy.Add(1), "handlers in group %d", number)
		defer group.busy.Add(-1)
		assert.LessOrEqual(s, group.last.Swap(m.Body), m.Body, "the order of group %d", number)
	}
	switch rand.IntN(20) {
	case 0, 1:
		return errBoom
	case 2:
		panic("ouch")
	case 3:
		return warren.Snooze(briefly())
	case 4:
		if m.Queue() != "timers" && m.Queue() != "dead" { // which have no route
			return warren.Reject(nil)
		}
	case 5, 6:
		s.publish(ctx, anyOf("work", "narrow"), s.next())
	case 7:
		s.call(ctx, int(m.Body))
	case 8:
		runtime.Gosched()
	}
	s.record(m.Body, func(f *fate) { f.acks++ })
	return nil
}

func (s *stress) call(ctx context.Context, n int) {
	ctx, cancel := context.WithTimeout(ctx, anyOf(briefly(), time.Hour))
	defer cancel()
	reply, err := warren.Call[int](ctx, s, "", "rpc", n)
	if s.expect(err, errBoom, context.DeadlineExceeded, context.Canceled); err == nil {
		assert.Equal(s, -n, reply)
	}
}

// changeTopology adds and removes queues that get copies of everything.
func (s *stress) changeTopology() {
	q := warren.Queue{Name: anyOf("tap", "spy"), Expires: 2 * time.Millisecond, MaxLength: 2, Overflow: warren.Evict, Transient: anyOf(true, false)}
	x := warren.Exchange{Name: "taps", Kind: warren.Fanout, AutoDelete: true}
	s.expect(s.Declare(s.ctx, q, x, warren.Binding{Exchange: "amq.topic", Key: "#", ToExchange: x.Name}, warren.Binding{Exchange: x.Name, Key: "", Queue: q.Name}), warren.ErrConflict)
	time.Sleep(briefly())
	s.expect(s.Delete(s.ctx, anyOf[warren.Definition](q, x)))
}

func (s *stress) administer() {
	q := anyOf(stressQueues...)
	switch rand.IntN(4) {
	case 0:
		s.expect(s.Pause(s.ctx, q.Name))
		time.Sleep(briefly())
		s.expect(s.Resume(s.ctx, q.Name))
	case 1:
		q.MaxLength *= anyOf(1, 2)
		s.expect(s.Update(s.ctx, q))
	case 2:
		s.expect(errOf(s.Redrive(s.ctx, "dead", "redrive")), warren.ErrFull)
	default:
		s.expect(errOf(s.Peek(q.Name, 10)))
		s.Topology()
		s.Stats()
	}
	time.Sleep(briefly() / 4)
}

// comeAndGo consumes for a moment, in each way that there is.
func (s *stress) comeAndGo() {
	queue := anyOf(stressQueues...).Name
	switch rand.IntN(3) {
	case 0:
		self := make(chan *warren.Consumer, 1)
		c := s.started(warren.Consume(s.ctx, s, queue, func(ctx context.Context, m warren.Message[int64]) error {
			c := <-self
			self <- c
			s.expect(c.Stop(ctx), context.Canceled)
			return s.handle(ctx, m)
		}, warren.Concurrency(2)))
		if self <- c; c != nil {
			time.Sleep(briefly())
			s.expect(c.Stop(s.ctx))
		}
	case 1:
		if c := s.started(warren.Subscribe(s.ctx, s, "amq.topic", "#", func(context.Context, warren.Message[int64]) error { return nil })); c != nil {
			time.Sleep(briefly())
			s.expect(c.Stop(s.ctx))
		}
	default:
		ctx, cancel := context.WithTimeout(s.ctx, briefly())
		defer cancel()
		for d, err := range warren.Deliveries[int64](ctx, s, queue) {
			if s.expect(err); err != nil {
				return
			}
			if s.delivered(d.Body); anyOf(true, false) && d.Ack() == nil {
				s.record(d.Body, func(f *fate) { f.acks++ })
			}
		}
	}
}

// waiting returns the messages that are left in the queues. A closed broker cannot
// list those on disk, which auditStore then has to find.
func (s *stress) waiting() (left []int64) {
	for _, q := range stressQueues {
		messages, err := s.Peek(q.Name, math.MaxInt)
		if s.path == "" || !errors.Is(err, warren.ErrClosed) {
			require.NoError(s, err)
		}
		for _, m := range messages {
			left = append(left, m.Body.(int64))
		}
	}
	return left
}

// audit accounts for every message.
func (s *stress) audit() {
	stats := s.Stats()
	assertBalanced(s, stats)
	left, replaced := s.waiting(), int(stats.Queues["timers"].Removed)
	unlisted := -len(left) // in flight at the end, or expired since
	for _, q := range stressQueues {
		counts := stats.Queues[q.Name]
		unlisted += counts.Ready + counts.Delayed + counts.InFlight
		assert.Zero(s, counts.Dropped, q.Name)
	}
	for _, n := range left {
		s.fates[n].left++
	}
	var missing []int64
	mayBeReplaced := 0
	for n, f := range s.fates {
		replaced -= f.cancels
		switch ends := f.acks + f.cancels + f.left; {
		case errors.Is(f.publishErr, warren.ErrFull) && !errors.Is(f.publishErr, warren.ErrClosed):
			assert.Zero(s, ends+f.deliveries, "refused message %d: %+v", n, f)
		case ends > 0:
			assert.Equal(s, 1, ends, "message %d: %+v", n, f)
		case f.replaceable:
			mayBeReplaced++
			fallthrough
		default:
			if f.publishErr == nil {
				missing = append(missing, n)
			}
		}
	}
	assert.LessOrEqual(s, replaced, mayBeReplaced)
	if !assert.LessOrEqual(s, len(missing), replaced+unlisted, "%d were replaced and %d are unlisted", replaced, unlisted) {
		for _, n := range missing {
			if !s.fates[n].replaceable {
				s.Logf("message %d is missing: %+v", n, s.fates[n])
			}
		}
	}
	if s.path != "" {
		s.auditStore(left, missing)
	}
}

// auditStore requires that what waited or was in flight at the end comes back.
func (s *stress) auditStore(left, missing []int64) {
	time.Sleep(2 * longestWait) // so that nothing expires between opening and Peek
	s.open()
	defer func() { assert.NoError(s, s.Close()) }()
	require.NoError(s, s.Idle(s.ctx))
	back := make(map[int64]bool)
	for _, n := range s.waiting() {
		assert.False(s, back[n] || s.fates[n].cancels > 0, "message %d came back twice, or though cancelled", n)
		back[n] = true
	}
	for _, n := range append(left, slices.DeleteFunc(missing, func(n int64) bool { return s.fates[n].replaceable })...) {
		assert.True(s, back[n], "message %d is lost: %+v", n, s.fates[n])
	}
}
