package warren

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/clock"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/logs"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
	"github.com/warren/warren/internal/wheel"
)

// Schedule publishes body at each of when's times, by the wall clock. That time is
// the message's Due, and also its Timestamp, which outlasts a retry. The schedule runs
// until stop is called, when has no more times, or the broker shuts down; ctx bounds
// only the setting up. While it runs, its name is [ErrConflict] to another.
//
// On disk, the latest time is stored under name in the same commit as its message,
// so a program that calls Schedule at each start repeats none. Times that were missed
// become one message, due at the latest of them. A publish that all queues refuse is
// logged and tried again. With [ID] and [KeepFirst], a time is skipped while the
// previous message waits or is being handled.
//
// Nothing is published once stop has returned. It keeps the stored time.
func Schedule[T any](ctx context.Context, b *Broker, name string, when Timetable, to Route, body T,
	opts ...PublishOption,
) (stop func(), err error) {
	if b == nil {
		return nil, errs.BadArgument("broker", "it is nil")
	}
	s := &schedule{broker: b, name: name, when: when}
	if err := s.configure(ctx, to, opts); err != nil {
		return nil, err
	}
	if body, _, _, err = inspect(&b.bus, body); err != nil {
		return nil, err
	}
	s.body = func() any {
		own, _, _, _ := inspect(&b.bus, body) // a handler may change the bytes that it is given
		return own
	}
	if err := s.checkRoute(); err != nil {
		return nil, err
	}
	if err := s.start(ctx); err != nil {
		return nil, err
	}
	return s.stop, nil
}

// schedule is one Schedule. It has a goroutine only while it is due.
type schedule struct {
	broker *Broker
	name   string
	when   Timetable
	body   func() any
	env    *message.Envelope
	terms  message.Terms

	ctx    context.Context // ends with the schedule
	cancel context.CancelFunc
	timer  *clock.Timer

	sending sync.Mutex // held from before a message is sent until mark says so
	mark    *scheduleMark

	// These change under the lock of the broker's schedules.
	next     int64
	failure  error
	failures int // in a row
}

// scheduleMark is how far a name has come.
type scheduleMark struct {
	key  uint64 // of its stored definition; zero if there is none
	last int64  // no time up to this one is published again
}

// schedules are a broker's. Their lock is a leaf.
type schedules struct {
	mu      sync.Mutex
	running map[string]*schedule
	marks   map[string]*scheduleMark // on disk, also of names that are not running
}

func (s *schedule) wrap(err error) error { return errs.Errorf("schedule %.255q: %w", s.name, err) }

func (s *schedule) configure(ctx context.Context, to Route, opts []PublishOption) (err error) {
	var o publishOptions
	o.apply(opts)
	switch err = cmp.Or(spec.CheckText("name", s.name), checkTimetable(s.when)); {
	case err != nil:
		return s.wrap(err)
	case s.name == "":
		return s.wrap(errs.Invalid("name", "it is empty"))
	case o.terms.Delay > 0 || o.terms.At.Set:
		return s.wrap(errs.Invalid("options", "Delay and At contradict the timetable"))
	}
	if s.env, err = o.envelope(to.Exchange, to.Key); err != nil {
		return err
	}
	if s.terms = o.terms; s.broker.bus.handlers.Draining() {
		return s.wrap(ErrClosed)
	}
	return s.broker.bus.usable(ctx)
}

// checkRoute finds now what would fail each publish later.
func (s *schedule) checkRoute() error {
	b, env := s.broker, s.env
	r := b.route(env.Exchange, env.Key, env)
	if r == nil {
		return checkPublishable(nil, env.Exchange)
	}
	switch err := checkPublishable(r.exchange, env.Exchange); {
	case err != nil:
		return err
	case env.Exchange == "" && len(r.queues) == 0:
		return errs.Queue(env.Key, errs.ErrUndeclared)
	case r.stored:
		_, _, err = b.bus.coder.EncodeStored(s.body(), env)
		return err
	}
	return nil
}

func (s *schedule) start(ctx context.Context) error {
	b := s.broker
	s.ctx, s.cancel = context.WithCancel(context.Background())
	s.timer = b.bus.timers.New(s.fallDue)
	now := b.bus.clock.Wall()
	if !b.schedules.add(s, now) {
		return s.wrap(fmt.Errorf("%w: one of that name is running; stop it first", ErrConflict))
	}
	next, err := nextTime(s.when, s.mark.last)
	if err != nil {
		s.stop()
		return s.wrap(err)
	}
	if b.journal != nil && s.mark.key == 0 {
		// Or a first time that passes while the program is down would be missed.
		s.mark.key = b.journal.Next()
		s.store()
		err = b.journal.Pending().Wait(ctx)
	}
	if err != nil {
		s.stop()
		return err
	}
	if ahead := time.Duration(s.mark.last - now); ahead > time.Minute {
		b.bus.Logger().Warn("warren: a schedule has already run later than the clock's time, and waits for that", "schedule", s.name, "ahead", ahead)
	}
	s.await(next, nil)
	return nil
}

// store is for a mark that no message takes along.
func (s *schedule) store() {
	s.broker.journal.PutDefinition(scheduleDefinition(s.mark.key, s.name, s.mark.last))
}

func scheduleDefinition(key uint64, name string, last int64) *journal.Definition {
	return &journal.Definition{Key: key, Schedule: &journal.Schedule{Name: name, Last: last}}
}

func (s *schedule) stop() {
	s.cancel()
	s.sending.Lock()
	defer s.sending.Unlock()
	s.broker.schedules.remove(s)
}

var scheduleRetries = fixedWaits(time.Second, 10*time.Second, time.Minute)

// await sets the timer for next, or after a failure for another try at it.
func (s *schedule) await(next int64, failure error) {
	if next == 0 {
		s.stop()
		return
	}
	b := s.broker
	b.schedules.mu.Lock()
	defer b.schedules.mu.Unlock()
	s.next, s.failure = next, failure
	switch {
	case s.ctx.Err() != nil:
	case failure == nil:
		s.failures = 0
		s.timer.SetWall(wheel.RoundUp(next)) // when its queues, too, take it to be due
	default:
		s.failures++
		wait, _ := scheduleRetries.after(s.failures)
		s.timer.Set(clock.Later(b.bus.clock.Now(), int64(wait)))
	}
}

func (s *schedule) fallDue() {
	busy := &s.broker.bus.handlers.Busy
	busy.Add(1)
	go func() {
		defer busy.Add(-1)
		s.run()
	}()
}

// run publishes the latest time that has passed.
func (s *schedule) run() {
	c := &s.broker.bus
	now := c.clock.Wall()
	if s.next > now { // the clock has stepped back
		s.await(s.next, nil)
		return
	}
	due, broken := latestTime(s.when, s.next, now)
	done, err := s.publish(due)
	if s.ctx.Err() != nil || c.handlers.Draining() || c.handlers.Err() != nil {
		return
	}
	if !done {
		s.logError("warren: a scheduled message was not published, and will be tried again", "due", time.Unix(0, due), "error", err)
		s.await(due, err)
		return
	}
	if err != nil {
		s.logError("warren: a scheduled message did not reach all of its queues", "due", time.Unix(0, due), "error", err)
	}
	var next int64
	if broken == nil {
		next, broken = nextTime(s.when, due)
	}
	if broken != nil {
		s.logError("warren: a schedule has ended, since its timetable failed", "error", broken)
	}
	s.await(next, nil)
}

func (s *schedule) logError(text string, attributes ...any) {
	s.broker.bus.log.Repeated(context.Background(), slog.LevelError, text, logs.Source{Schedule: s.name}, attributes...)
}

// publish reports whether due is done with, as it is once any queue has its message,
// if only as a dead letter.
func (s *schedule) publish(due int64) (done bool, err error) {
	out := scheduledSend{s, message.Run{Schedule: s.name, Key: s.mark.key, Due: due}}
	env := s.env.Fork()
	if env.Details.Timestamp.IsZero() {
		env.Details.Timestamp = time.Unix(0, due)
	}
	func() {
		defer errs.Recover(&err) // a hook's, which has no caller to go to
		err = s.broker.bus.publishBy(s.ctx, &message.Publishing{Body: s.body(), Envelope: env, Terms: s.terms}, &out)
	}()
	if onlyDuplicates(err) {
		err = nil
	}
	done = out.run.Taken || err == nil || errors.As(err, new(deadLettered))
	s.sending.Lock()
	defer s.sending.Unlock()
	if done && s.ctx.Err() == nil && s.mark.last < due { // it was skipped, had no route, or died
		s.mark.last = due
		s.store()
	}
	return done, err
}

// onlyDuplicates reports whether each queue that err names refused by KeepFirst.
func onlyDuplicates(err error) bool {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return !slices.ContainsFunc(joined.Unwrap(), func(err error) bool { return !isDuplicate(err) })
	}
	return errors.Is(err, ErrDuplicate)
}

// scheduledSend is the [sender] of one time's message.
type scheduledSend struct {
	*schedule
	run message.Run
}

func (s *scheduledSend) Publish(ctx context.Context, p *message.Publishing) error {
	b, run := s.broker, &s.run
	s.sending.Lock()
	defer s.sending.Unlock()
	if err := s.ctx.Err(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx) // a hook may have cut it off from the schedule's
	defer cancel()
	defer context.AfterFunc(s.ctx, cancel)()
	p.Run = run
	commit, err := b.send(ctx, p, true, nil)
	if failed := commit.Wait(context.Background()); failed != nil && run.Stored {
		run.Taken, run.Stored = false, false
		s.store() // the message is gone, and a store that recovers must not say otherwise
		return failed
	}
	if run.Taken {
		if s.mark.last = run.Due; !run.Stored {
			s.store()
		}
		b.releaseRun(p)
	}
	return err
}

// noteRun stores a schedule's time in the same commit as the entry that is entering.
func (s *queueStore) noteRun(run *message.Run) {
	run.Taken = true
	if s.isOn() && !run.Stored {
		run.Stored = true
		s.changes = append(s.changes, journal.Change{Op: journal.PutDefinition, Definition: scheduleDefinition(run.Key, run.Schedule, run.Due)})
	}
}

// releaseRun makes a schedule's message ready before the broker can look idle. Since
// it has a Due, it starts out among its queues' delays.
func (b *Broker) releaseRun(p *message.Publishing) {
	if r := b.routeOf(p); r != nil {
		for _, q := range r.queues {
			q.alarm.catchUp()
		}
	}
}

// pauseRun keeps a schedule that waits for room from holding up Idle and Shutdown,
// as no other publisher does. run may be nil.
func (b *Broker) pauseRun(run *message.Run, wait func()) {
	if run != nil {
		b.bus.handlers.Busy.Add(-1)
		defer b.bus.handlers.Busy.Add(1)
	}
	wait()
}

func (all *schedules) restore(key uint64, stored *journal.Schedule) {
	all.init()
	all.marks[stored.Name] = &scheduleMark{key, stored.Last}
}

func (all *schedules) init() {
	if all.marks == nil {
		all.running, all.marks = make(map[string]*schedule), make(map[string]*scheduleMark)
	}
}

// add gives s its name's mark, which for a new name is now. It is false if the name is in use.
func (all *schedules) add(s *schedule, now int64) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.init()
	if all.running[s.name] != nil {
		return false
	}
	s.mark = cmp.Or(all.marks[s.name], &scheduleMark{last: now})
	all.running[s.name], all.marks[s.name] = s, s.mark
	return true
}

func (all *schedules) remove(s *schedule) {
	all.mu.Lock()
	defer all.mu.Unlock()
	s.timer.Stop()
	if all.running[s.name] != s {
		return
	}
	delete(all.running, s.name)
	if s.mark.key == 0 {
		delete(all.marks, s.name)
	}
}

// close does not wait for a schedule that is in a hook, which may be the caller.
func (all *schedules) close() {
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, s := range all.running {
		s.cancel()
	}
	clear(all.running)
}

// Schedules implements [bridge.Inspector].
func (a adapter) Schedules() (list []bridge.Schedule) {
	all := &a.b.schedules
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(all.running)) {
		if s := all.running[name]; s.next != 0 {
			list = append(list, bridge.Schedule{Name: name, Exchange: s.env.Exchange, Key: s.env.Key, Next: time.Unix(0, s.next), Err: s.failure})
		}
	}
	return list
}
