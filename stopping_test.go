package warren_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren"
)

func (r *rig) untilStopping(ctx context.Context, m warren.Message[string]) error {
	<-warren.Stopping(ctx)
	r.note(m.Body + " stops")
	return ctx.Err()
}

func TestStoppingIsForOneConsumer(t *testing.T) {
	onBoth(t, func(r *rig) {
		assert.Nil(r, warren.Stopping(r.ctx))
		r.declare(warren.Queue{Name: "outer"}, warren.Queue{Name: "inner"})
		outer := r.consume("outer", func(ctx context.Context, m warren.Message[string]) error {
			assert.NoError(r, errOf(warren.Consume(ctx, r, "inner", r.untilStopping)))
			return r.untilStopping(ctx, m)
		})
		r.send("inner", "b")
		r.sendAll("outer", "a", "never started")
		r.pass(time.Second)
		r.ok(outer.Stop(r.ctx))
		r.saw("a@0s", "a stops@1s")
		r.pass(time.Second)
		r.ok(r.Close())
		r.saw("b stops@2s")
	})
}

func TestStoppingIsClosedForAConsumerThatStartsDuringShutdown(t *testing.T) {
	inMemory(t, func(r *rig) {
		r.declare(warren.Queue{Name: "slow"}, warren.Queue{Name: "late"})
		r.consume("slow", taking(time.Minute))
		r.send("slow", "a")
		r.send("late", "b")
		shutdown := r.background(func() error { return r.Shutdown(r.ctx) })
		r.ok(errOf(warren.Consume(r.ctx, r, "late", r.untilStopping)))
		r.ok(<-shutdown)
		r.saw("a@0s", "b stops@0s")
	})
}

func TestACheckpointWaitsOnDiskForTheNextRun(t *testing.T) {
	onDisk(t, func(r *rig) {
		r.declare(warren.Queue{Name: "q"})
		r.consume("q", func(ctx context.Context, _ warren.Message[string]) error {
			<-warren.Stopping(ctx)
			return warren.Publish(ctx, r, "", "q", "the rest")
		})
		r.send("q", "all")
		r.saw("all@0s")
		r.ok(r.Shutdown(r.ctx))
		r.restart(0)
		r.yields("q", "the rest")
	})
}
