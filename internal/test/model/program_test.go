package model

import (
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
)

func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "30", "rapid.steps": "100", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	goleak.VerifyTestMain(m)
}

func TestInMemory(t *testing.T) { check(t, "") }
func TestOnDisk(t *testing.T)   { check(t, filepath.Join(t.TempDir(), "warren.db")) }

func check(t *testing.T, path string) {
	var steps, brokers int
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			p := &program{ctx: context.Background(), path: path}
			defer p.close(t)
			t.Repeat(map[string]func(*rapid.T){"step": func(t *rapid.T) {
				if p.model == nil || p.model.open {
					brokers++
					p.begin(t)
				}
				p.step(t)
				steps++
			}})
			p.compare(t)
		})
	})
	t.Logf("%d steps on %d brokers", steps, brokers)
}

// program does each thing to a broker and to the model.
type program struct {
	ctx       context.Context
	path      string // empty in memory
	broker    *warren.Broker
	model     *model
	start     time.Time
	published int
	out       []delivery
}

type delivery struct {
	warren.Delivery[[]byte]
	queue   *queue
	message *message
}

// begin starts afresh, with something to work on.
func (p *program) begin(t *rapid.T) {
	if p.close(t); p.path != "" {
		require.NoError(t, os.RemoveAll(p.path))
	}
	t.Log("a new broker")
	p.model, p.start = newModel(), time.Now()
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
	quiet := warren.WithLogger(slog.New(slog.DiscardHandler))
	if p.out = nil; p.path == "" {
		p.broker = warren.New(quiet)
		return
	}
	b, err := disk.Open(p.path, quiet)
	require.NoError(t, err)
	p.broker = b
}

func (p *program) close(t *rapid.T) {
	if p.broker != nil {
		require.NoError(t, p.broker.Close())
	}
}

func (p *program) step(t *rapid.T) {
	actions := []func(*rapid.T){
		p.publish, p.get, p.publish, p.settle, p.publish, p.get, p.settle, p.publish, p.wait, p.publish, p.get, p.settle,
		p.cancel, p.redrive, p.mistype, p.changeTopology, p.administer, p.restart,
	}
	actions[rapid.IntRange(0, len(actions)-1).Draw(t, "action")](t)
	p.pass(0)
	// Looking makes a queue take in its inbox, so it must not happen every time.
	if oneOf(t, "compare", true, false) {
		p.compare(t)
	}
	p.pass(time.Millisecond)
}

func (p *program) pass(d time.Duration) {
	if p.model.advance(time.Since(p.start) + d); !p.model.open {
		time.Sleep(d)
	}
	synctest.Wait()
}

func (p *program) wait(t *rapid.T) {
	d := drawDuration(t, "wait") * oneOf[time.Duration](t, "times", 1, 1, 4)
	t.Log("wait", d)
	p.pass(d)
}

func (p *program) restart(t *rapid.T) {
	if p.path == "" {
		p.publish(t)
		return
	}
	down := sometimes(t, "down", 2, drawDuration(t, "down"))
	t.Log("restart after", down)
	p.close(t)
	time.Sleep(down)
	p.open(t)
	p.model.restart(down)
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
	case change == "unbind" && len(p.model.bindings) > 0:
		gone = oneOf(t, "binding", p.model.bindings...)
		p.model.unbind(func(b warren.Binding) bool { return reflect.DeepEqual(b, gone) })
	default:
		p.declare(t, drawBinding(t))
	}
	if gone != nil {
		t.Logf("delete %+v", gone)
		require.NoError(t, p.broker.Delete(p.ctx, gone))
	}
}

// pick returns a queue. If the one that it draws is missing, it declares it.
func (p *program) pick(t *rapid.T) *queue {
	name := oneOf(t, "queue", queueNames...)
	if p.model.queue(name) == nil {
		_, err := p.broker.Purge(p.ctx, name)
		require.ErrorIs(t, err, warren.ErrNotFound)
		spec := drawQueue(t, name)
		p.declare(t, spec)
		p.pass(0)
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
	p.published++
	m, ts, opts := drawPublish(t, p.published)
	t.Logf("publish at %v: %s %+v", p.model.now, m.describe(), ts)
	err := warren.Publish(p.ctx, p.broker, m.exchange, m.key, []byte(m.body), opts...)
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
		require.Equal(t, m.describe(), observe(d.Message, d.Body).describe())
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
		some := oneOf(t, "IDs", nil, ids[:1], ids[1:])
		t.Log("redrive", q.Name, some)
		n, err := p.broker.Redrive(p.ctx, q.Name, some...)
		if moved, failed := p.model.redrive(q, some); !p.model.open {
			require.Equal(t, moved, n)
			require.Equal(t, failed, err != nil, "error: %v", err)
		}
	})
}

func sameError(t *rapid.T, want, got error) {
	require.Equal(t, want == nil, got == nil, "want %v, got %v", want, got)
	for _, kind := range []error{warren.ErrNotFound, warren.ErrConflict, warren.ErrUnroutable, warren.ErrFull, warren.ErrDuplicate, warren.ErrEmpty, warren.ErrType} {
		require.Equal(t, errors.Is(want, kind), errors.Is(got, kind), "want %v, got %v", want, got)
	}
}
