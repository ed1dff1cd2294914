package model

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/warren/warren"
	"github.com/warren/warren/disk"
	"github.com/warren/warren/internal/bridge"
)

func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "30", "rapid.steps": "100", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	goleak.VerifyTestMain(m)
}

func TestInMemory(t *testing.T) { check(t, false) }
func TestOnDisk(t *testing.T)   { check(t, true) }

func check(t *testing.T, onDisk bool) {
	t.Parallel()
	// Consumers empty the queues, so backlogs get programs of their own.
	t.Run("backlogs", func(t *testing.T) { checkPrograms(t, onDisk, (*program).backlogAction) })
	t.Run("consumers", func(t *testing.T) { checkPrograms(t, onDisk, (*program).consumerAction) })
}

func checkPrograms(t *testing.T, onDisk bool, action func(*program, *rapid.T)) {
	t.Parallel()
	var path string
	if onDisk {
		path = filepath.Join(t.TempDir(), "warren.db")
	}
	var steps, brokers int
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			var p *program
			defer func() { p.end(t) }()
			t.Repeat(map[string]func(*rapid.T){"step": func(t *rapid.T) {
				if p == nil || p.model.open {
					p.end(t)
					p = newProgram(path)
					p.begin(t)
					brokers++
				}
				action(p, t)
				p.afterAction(t)
				steps++
			}})
			if p != nil {
				p.compare(t)
			}
		})
	})
	t.Logf("%d steps on %d brokers", steps, brokers)
}

// program does each thing to a broker and to the model.
type program struct {
	ctx     context.Context // ends with the program, and lets all that waits go
	abandon context.CancelFunc
	path    string // empty in memory
	broker  *warren.Broker
	log     bytes.Buffer
	model   *model
	start   time.Time
	named   int
	out     []delivery

	consumers            []*pair       // that are not done
	begun                chan *handler // and not yet compared with the model
	handlers             []*handler    // that wait for their verdict
	idling, shuttingDown *background
	kept                 context.Context // of the last handler that has returned
}

func newProgram(path string) *program {
	p := &program{path: path, model: newModel(path != ""), start: time.Now(), begun: make(chan *handler, 1000)}
	p.ctx, p.abandon = context.WithCancel(context.Background())
	return p
}

// number returns a new one for each message, consumer and error.
func (p *program) number() int {
	p.named++
	return p.named
}

type delivery struct {
	warren.Delivery[[]byte]
	queue   *queue
	message *message
}

// begin gives a new broker something to work on.
func (p *program) begin(t *rapid.T) {
	t.Log("a new broker")
	p.open(t)
	for _, name := range queueNames {
		p.declare(t, drawQueue(t, name))
	}
	for _, name := range exchangeNames {
		p.declare(t, drawExchange(t, name))
		p.declare(t, drawBinding(t))
		p.declare(t, drawBinding(t))
	}
}

func (p *program) open(t *rapid.T) {
	logger := warren.WithLogger(slog.New(slog.NewJSONHandler(&p.log, nil)))
	if p.out = nil; p.path == "" {
		p.broker = warren.New(logger)
		return
	}
	cache, _ := bridge.Root.Option(bridge.Extension{NoCache: oneOf(t, "no cache", true, false)}).(warren.Option)
	b, err := disk.Open(p.path, logger, cache)
	require.NoError(t, err)
	p.broker = b
}

func (p *program) end(t *rapid.T) {
	if p == nil || p.broker == nil {
		return
	}
	err := p.broker.Close()
	p.abandon()
	synctest.Wait()
	require.NoError(t, errors.Join(err, os.RemoveAll(p.path)))
}

// do takes one of actions. The first are drawn most often.
func do(t *rapid.T, actions ...func(*rapid.T)) {
	actions[rapid.IntRange(0, len(actions)-1).Draw(t, "action")](t)
}

func (p *program) backlogAction(t *rapid.T) {
	do(t, p.publish, p.get, p.publish, p.settle, p.publish, p.get, p.settle, p.publish, p.wait, p.publish, p.get, p.settle,
		p.cancel, p.redrive, p.mistype, p.changeTopology, p.administer, p.restart)
}

func (p *program) consumerAction(t *rapid.T) {
	other := func(t *rapid.T) {
		do(t, p.redrive, p.administer, p.cancel, p.settle, p.idle, p.changeTopology, p.subscribe, p.mistype, p.get)
	}
	ending := func(t *rapid.T) { do(t, p.stop, p.restart, p.stop, p.shutdown, p.stop, p.shutdown, p.close, p.stop) }
	do(t, p.feed, p.finish, p.feed, p.finish, p.follow, p.wait, other, p.rush, p.finish, p.publish,
		p.consume, ending, p.feed, p.finish, p.follow, p.wait, other)
}

func (p *program) afterAction(t *rapid.T) {
	p.pass(t, 0)
	// Looking makes a queue take in its inbox, so it must not happen every time.
	if oneOf(t, "compare", true, false) {
		p.compare(t)
	}
	p.pass(t, time.Millisecond)
}

// pass lets time pass, and the broker come to rest.
func (p *program) pass(t *rapid.T, d time.Duration) {
	p.model.advance(time.Since(p.start) + d)
	if p.model.open {
		return
	}
	time.Sleep(d)
	synctest.Wait()
	p.compareCalls(t)
	if p.shuttingDown != nil && p.model.isIdle() {
		p.afterShutdown(t, nil)
		return
	}
	p.shuttingDown.returnsIf(t, false, nil)
	p.compareConsumers(t)
}

func (p *program) wait(t *rapid.T) {
	d := drawDuration(t, "wait") * oneOf[time.Duration](t, "times", 1, 1, 4)
	t.Log("wait", d)
	p.pass(t, d)
}

func (p *program) restart(t *rapid.T) {
	if p.path == "" {
		p.publish(t)
	} else {
		p.close(t)
	}
}

func (p *program) declare(t *rapid.T, def warren.Definition) {
	t.Logf("declare %+v", def)
	var want error
	switch def := def.(type) {
	case warren.Queue:
		want = p.model.declareQueue(def)
	case warren.Exchange:
		want = p.model.declareExchange(def)
	case warren.Binding:
		want = p.model.bind(def)
	}
	sameError(t, want, p.broker.Declare(p.ctx, def))
}

func (p *program) changeTopology(t *rapid.T) {
	queueName, exchangeName := oneOf(t, "queue", queueNames...), oneOf(t, "exchange", exchangeNames...)
	q := p.model.queue(queueName)
	bindings := filter(p.model.bindings, func(b warren.Binding) bool { return !isPrivate(b.Queue) })
	var gone warren.Definition
	switch change := oneOf(t, "change", "bind", "unbind", "redeclare", "queue", "exchange", "delete queue", "delete exchange"); {
	case q == nil, change == "queue":
		p.declare(t, drawQueue(t, queueName))
	case change == "redeclare":
		p.declare(t, q.Queue)
	case change == "exchange":
		p.declare(t, drawExchange(t, exchangeName))
	case change == "delete queue":
		gone = q.Queue
		p.model.end(q, false)
	case change == "delete exchange":
		gone = warren.Exchange{Name: exchangeName}
		p.model.deleteExchange(exchangeName)
	case change == "unbind" && len(bindings) > 0:
		gone = oneOf(t, "binding", bindings...)
		p.model.unbind(func(b warren.Binding) bool { return reflect.DeepEqual(b, gone) })
	default:
		p.declare(t, drawBinding(t))
	}
	if gone != nil {
		t.Logf("delete %+v", gone)
		require.NoError(t, p.broker.Delete(p.ctx, gone))
	}
}

// pick returns a queue, by preference one with consumers. If the one that it
// draws is missing, it declares it.
func (p *program) pick(t *rapid.T) *queue {
	name := oneOf(t, "queue", slices.Concat(p.consumed(), queueNames, p.consumed())...)
	if p.model.queue(name) == nil {
		_, err := p.broker.Purge(p.ctx, name)
		require.ErrorIs(t, err, warren.ErrNotFound)
		spec := drawQueue(t, name)
		p.declare(t, spec)
		p.pass(t, 0)
	}
	return p.model.queue(name)
}

// on runs an action on a queue, unless declaring that left the outcome open.
func (p *program) on(t *rapid.T, action func(*queue)) {
	if q := p.pick(t); !p.model.open {
		action(q)
	}
}

func (p *program) administer(t *rapid.T) {
	p.on(t, func(q *queue) {
		switch action := oneOf(t, "action", "update", "pause", "purge"); {
		case q.paused:
			t.Log("resume", q.Name)
			q.paused = false
			require.NoError(t, p.broker.Resume(p.ctx, q.Name))
		case action == "pause":
			t.Log("pause", q.Name)
			q.paused = true
			require.NoError(t, p.broker.Pause(p.ctx, q.Name))
		case action == "update":
			q.Queue, q.lastUsed = drawRules(t, q.Queue), p.model.now
			t.Logf("update %+v", q.Queue)
			require.NoError(t, p.broker.Update(p.ctx, q.Queue))
		default:
			t.Log("purge", q.Name)
			n, err := p.broker.Purge(p.ctx, q.Name)
			require.NoError(t, err)
			require.Equal(t, q.remove(q.removable()), n)
		}
	})
}

func (p *program) publish(t *rapid.T) {
	m, ts := drawPublish(t, p.number())
	ctx := p.ctx
	if p.kept != nil && p.kept.Err() == nil {
		ctx = p.kept // which is an ordinary context now, also during a shutdown
	}
	p.send(ctx, t, m, ts)
}

func (p *program) send(ctx context.Context, t *rapid.T, m message, ts terms) {
	t.Logf("publish at %v: %s %+v", p.model.now, m.describe(), ts)
	err := warren.Publish(ctx, p.broker, m.exchange, m.key, []byte(m.body), drawOptions(t, m, ts)...)
	if want := p.model.publish(m, ts); !p.model.open {
		sameError(t, want, err)
	}
}

func (p *program) get(t *rapid.T) {
	p.on(t, func(q *queue) {
		t.Log("get", q.Name)
		d, err := warren.Get[[]byte](p.ctx, p.broker, q.Name)
		m := p.model.get(q)
		if m == nil {
			require.ErrorIs(t, err, warren.ErrEmpty, "got %s", d.Body)
			return
		}
		require.NoError(t, err, "want %s", m.body)
		require.Equal(t, m.describe(), observe(p.start, d.Message, d.Body).describe())
		p.out = append(p.out, delivery{d, q, m})
	})
}

func (p *program) mistype(t *rapid.T) {
	p.on(t, func(q *queue) {
		t.Log("get the wrong type", q.Name)
		want := warren.ErrEmpty
		if m := p.model.get(q); m != nil {
			want = warren.ErrType
			p.model.mistype(q, m)
		}
		_, err := warren.Get[int](p.ctx, p.broker, q.Name)
		sameError(t, want, err)
	})
}

func (p *program) settle(t *rapid.T) {
	if len(p.out) == 0 {
		p.get(t)
		return
	}
	i := rapid.IntRange(0, len(p.out)-1).Draw(t, "delivery")
	d, verb := p.out[i], oneOf(t, "verb", "reject", "requeue", "ack")
	p.out = slices.Delete(p.out, i, i+1)
	t.Log(verb, d.message.body, "of", d.queue.Name)
	map[string]func(*queue, *message){"ack": p.model.ack, "requeue": p.model.requeue, "reject": p.model.reject}[verb](d.queue, d.message)
	require.NoError(t, map[string]func() error{"ack": d.Ack, "requeue": d.Requeue, "reject": d.Reject}[verb]())
}

func (p *program) cancel(t *rapid.T) {
	p.on(t, func(q *queue) {
		id := oneOf(t, "ID", ids...)
		t.Log("cancel", id, "in", q.Name)
		removed, err := p.broker.Cancel(p.ctx, q.Name, id)
		require.NoError(t, err)
		require.Equal(t, q.remove(filter(q.removable(), func(m *message) bool { return m.id == id })) > 0, removed)
	})
}

func (p *program) redrive(t *rapid.T) {
	p.on(t, func(q *queue) {
		hasLetters := func(q *queue) bool {
			return !q.gone && !isPrivate(q.Name) && slices.ContainsFunc(q.waiting(), func(m *message) bool { return m.deaths != nil })
		}
		q = oneOf(t, "source", append(filter(p.model.queues, hasLetters), q)...)
		some := oneOf(t, "IDs", nil, ids[:1], nil, ids[1:])
		t.Log("redrive", q.Name, some)
		n, err := p.broker.Redrive(p.ctx, q.Name, some...)
		if moved, failed := p.model.redrive(q, some); !p.model.open {
			require.Equal(t, moved, n)
			require.Equal(t, failed, err != nil, "error: %v", err)
		}
	})
}

func sameError(t *rapid.T, want, got error) {
	if want == nil && got == nil {
		return
	}
	require.Equal(t, want == nil, got == nil, "want %v, got %v", want, got)
	for _, kind := range []error{
		warren.ErrNotFound, warren.ErrConflict, warren.ErrUnroutable, warren.ErrFull, warren.ErrDuplicate, warren.ErrEmpty, warren.ErrType,
		warren.ErrClosed, warren.ErrLost, context.Canceled,
	} {
		require.Equal(t, errors.Is(want, kind), errors.Is(got, kind), "want %v, got %v", want, got)
	}
}
