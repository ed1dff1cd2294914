package warren_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren"
)

// auditedServer serves "users", which writes to the small queue "audit" when it
// gets an "import". The handler of that calls "users" back.
func (r *rig) auditedServer(servers, auditors int, lookup string) (failures chan error) {
	failures = make(chan error, 100)
	report := func(err error) {
		if err != nil {
			failures <- err
		}
	}
	r.declare(warren.Queue{Name: "audit", MaxLength: 2, Overflow: warren.Block})
	r.serve("users", func(ctx context.Context, m warren.Message[string]) (string, error) {
		for i := 0; m.Body == "import" && i < 6; i++ {
			report(warren.Publish(ctx, r, "", "audit", "line"))
		}
		return "ok", nil
	}, warren.Concurrency(servers))
	r.consume("audit", func(ctx context.Context, m warren.Message[string]) error {
		if m.Body == "start" {
			report(r.call(ctx, "users", "import"))
		} else if lookup != "" {
			time.Sleep(time.Second) // so that the call is what closes the cycle
			assert.NoError(r, r.call(ctx, "users", lookup))
		}
		return nil
	}, warren.Concurrency(auditors))
	return failures
}

func TestCycleThroughBlockAndCallIsErrFull(t *testing.T) {
	for name, c := range map[string]struct {
		servers, auditors int
		lookup            string
		queue, body       string
		deadlocks         bool
	}{
		"the only server waits for room":             {1, 1, "lookup", "users", "import", true},
		"all auditors wait for that server":          {1, 2, "lookup", "users", "import", true},
		"another server answers":                     {2, 1, "lookup", "users", "import", false},
		"the server that has the request must wait":  {8, 1, "", "audit", "start", true},
		"another auditor makes room for that server": {1, 2, "", "audit", "start", false},
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(r *rig) {
				failures := r.auditedServer(c.servers, c.auditors, c.lookup)
				r.send(c.queue, c.body)
				r.ok(r.Idle(r.within(time.Minute)))
				assert.Equal(r, c.deadlocks, len(failures) > 0)
				for len(failures) > 0 {
					r.fails(<-failures, warren.ErrFull, "wait for room")
				}
			})
		})
	}
}

func TestCallToItsOwnQueueNeedsAFreeWorker(t *testing.T) {
	for workers := 1; workers <= 2; workers++ {
		onBoth(t, func(r *rig) {
			r.serve("q", func(ctx context.Context, m warren.Message[string]) (string, error) {
				if m.Body == "inner" {
					return "ok", nil
				}
				return warren.Call[string](ctx, r, "", "q", "inner")
			}, warren.Concurrency(workers))
			err := r.call(r.ctx, "q", "outer")
			assert.Equal(r, workers == 1, errors.Is(err, warren.ErrFull), "%v", err)
			assert.Equal(r, workers == 2, err == nil, "%v", err)
			assert.Zero(r, r.stats("q").Ready)
		})
	}
}

func TestCallIntoItsOwnGroupIsErrFull(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.serve("q", func(ctx context.Context, m warren.Message[string]) (string, error) {
			return warren.Call[string](ctx, r, "", "q", "inner", warren.Group(m.Group()))
		}, warren.Concurrency(4))
		r.fails(r.call(r.ctx, "q", "outer", warren.Group("g")), warren.ErrFull)
	})
}

func TestCallIntoAnotherHandlersGroupWaits(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.serve("q", func(ctx context.Context, m warren.Message[string]) (string, error) {
			if m.Body == "outer" {
				return warren.Call[string](ctx, r, "", "q", "inner", warren.Group("bob"))
			}
			time.Sleep(time.Second)
			return "ok", nil
		}, warren.Concurrency(8))
		r.send("q", "busy", warren.Group("bob"))
		r.ok(r.call(r.ctx, "q", "outer", warren.Group("alice")))
	})
}

func TestFullQueueOfOneGroupIsACycleWhateverItsWorkers(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "audit", MaxLength: 1, Overflow: warren.Block})
		r.serve("users", func(ctx context.Context, _ warren.Message[string]) (string, error) {
			return "", warren.Publish(ctx, r, "", "audit", "line", warren.Group("g"))
		})
		result := make(chan error, 1)
		r.consume("audit", func(ctx context.Context, m warren.Message[string]) error {
			if m.Body == "start" {
				time.Sleep(time.Second)
				result <- r.call(ctx, "users", "import")
			}
			return nil
		}, warren.Concurrency(4))
		r.send("audit", "start", warren.Group("g"))
		r.send("audit", "filler", warren.Group("g"))
		r.fails(<-result, warren.ErrFull)
	})
}

func TestCycleOfCallsBesideAHarmlessOneIsErrFull(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.serve("slow", func(context.Context, warren.Message[string]) (string, error) {
			time.Sleep(time.Minute)
			return "", nil
		})
		r.declare(warren.Queue{Name: "b"})
		r.serve("a", func(ctx context.Context, _ warren.Message[string]) (string, error) {
			harmless := make(chan error)
			go func() { harmless <- r.call(ctx, "slow", "") }()
			return "", errors.Join(r.call(ctx, "b", ""), <-harmless)
		})
		called := r.background(func() error { return r.call(r.ctx, "a", "") })
		// This server comes after the wait for it has begun.
		r.serve("b", func(ctx context.Context, _ warren.Message[string]) (string, error) { return "", r.call(ctx, "a", "") })
		r.fails(<-called, warren.ErrFull)
	})
}
