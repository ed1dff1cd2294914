package rabbitmq_test

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/test/bustest"
	"github.com/warren/warren/warrentest"
)

func briefly(r *bustest.Rig) context.Context {
	ctx, cancel := context.WithTimeout(r.Ctx, bustest.Moment)
	r.Cleanup(cancel)
	return ctx
}

func TestNothingConfirmedIsLostAcrossCuts(t *testing.T) {
	const n = 600
	r, network, _ := newRelayedRig(t)
	q := r.Queue("q")
	var mu sync.Mutex
	handled, all := map[string]bool{}, make(chan struct{})
	r.Consume(q, func(_ context.Context, m warren.Message[string]) error {
		if strings.HasSuffix(m.Body, "7") && m.Attempt() == 1 {
			return errors.New("once")
		}
		mu.Lock()
		defer mu.Unlock()
		if !handled[m.Body] {
			handled[m.Body] = true
			if len(handled) == n {
				close(all)
			} else if len(handled)%150 == 0 {
				network.cut()
			}
		}
		return nil
	}, warren.Concurrency(4), warren.Retry(5*time.Millisecond))
	var wg sync.WaitGroup
	for first := range 10 {
		wg.Go(func() {
			for i := first; i < n; i += 10 {
				assert.NoError(t, warren.Publish(r.Ctx, r.Bus, "", q, strconv.Itoa(i), warren.Delay(time.Duration(i%3)*time.Millisecond)))
			}
		})
	}
	wg.Wait()
	bustest.Await(r, all)
}

func TestAnOldAckSettlesNothing(t *testing.T) {
	r, network, _ := newRelayedRig(t)
	q := r.Queue("q")
	r.Send("", q, "m")
	old := r.Take(q)
	network.cut()
	again := r.Take(q) // with the same delivery tag, on a channel of the same number
	assert.ErrorContains(t, old.Ack(), "delivered again")
	require.NoError(t, again.Requeue())
	assert.Equal(t, 2, r.Receive(q).Attempt())
	r.Empty(q)
}

func TestAHandlerFromBeforeACutSettlesNothing(t *testing.T) {
	r, network, direct := newRelayedRig(t)
	q := r.Queue("q")
	var calls atomic.Int32
	release := make(chan struct{})
	seen, c := r.Consume(q, func(ctx context.Context, _ warren.Message[string]) error {
		if calls.Add(1) == 1 {
			<-release
			return nil
		}
		<-ctx.Done()
		return nil
	}, warren.Concurrency(2))
	r.Send("", q, "m")
	bustest.Await(r, seen)
	network.cut()
	bustest.Await(r, seen)
	close(release)
	r.Send("", q, "next") // its handler starts once the first has acked
	bustest.Await(r, seen)
	require.NoError(t, r.Bus.Close())
	bustest.Await(r, c.Done())
	r.Bus = direct
	assert.ElementsMatch(t, []string{"m", "next"}, []string{r.Receive(q).Body, r.Receive(q).Body})
}

func TestASubscriptionKeepsWhatComesWhileItIsAway(t *testing.T) {
	r, network, direct := newRelayedRig(t)
	x, seen := r.Exchange(warren.Fanout, ""), make(chan string, 1)
	_, err := warren.Subscribe(r.Ctx, r.Bus, x, "", func(_ context.Context, m warren.Message[string]) error {
		seen <- m.Body
		return nil
	})
	require.NoError(t, err)
	network.setDown(true)
	require.NoError(t, warren.Publish(r.Ctx, direct, x, "", "meanwhile"))
	network.setDown(false)
	assert.Equal(t, "meanwhile", bustest.Await(r, seen))
}

func TestDelaysAndRetriesOutliveTheBus(t *testing.T) {
	r, _ := newRig(t)
	q := r.Queue("q")
	r.Send("", q, "failed")
	r.Send("", q, "delayed", warren.Delay(5*bustest.Moment))
	seen, _ := r.Consume(q, func(context.Context, warren.Message[string]) error { return errors.New("boom") }, warren.Retry(5*bustest.Moment))
	bustest.Await(r, seen)
	require.NoError(t, r.Bus.Shutdown(r.Ctx))
	r.Bus = r.Another()
	got := map[string]int{}
	for range 2 {
		m := r.Receive(q)
		got[m.Body] = m.Attempt()
	}
	assert.Contains(t, got, "delayed")
	assert.GreaterOrEqual(t, got["failed"], 2)
}

func TestItMovesToTheNextURL(t *testing.T) {
	t.Parallel()
	node := nodeURL(t)
	dead, first, second := newRelay(t, node, nil), newRelay(t, node, nil), newRelay(t, node, nil)
	dead.setDown(true)
	r := bustest.NewRig(t, opener(dead.url, first.url, second.url))
	q := r.Queue("q")
	seen, _ := r.Consume(q, nil)
	first.setDown(true)
	r.Send("", q, "m")
	assert.Equal(t, "m", bustest.Await(r, seen).Body)
}

func TestCallsHonourTheirContextsWithoutANode(t *testing.T) {
	for name, fault := range map[string]func(*relay) func(){
		"down":    func(n *relay) func() { n.setDown(true); return func() { n.setDown(false) } },
		"stalled": (*relay).stall,
	} {
		t.Run(name, func(t *testing.T) {
			r, network, _ := newRelayedRig(t)
			q := r.Queue("q")
			r.Send("", q, "m")
			heal := fault(network)
			defer heal()
			_, get := warren.Get[string](briefly(r), r.Bus, q)
			_, consume := warren.Consume(briefly(r), r.Bus, q, func(context.Context, warren.Message[string]) error { return nil })
			errs := []error{get, consume, r.Bus.Declare(briefly(r), warren.Queue{Name: q})}
			for range 3 { // more than the kernel's buffers take
				errs = append(errs, warren.Publish(briefly(r), r.Bus, "", r.Name("missing"), make([]byte, 8<<20)))
			}
			for i, err := range errs {
				assert.ErrorIs(t, err, context.DeadlineExceeded, "error %d", i)
			}
			heal()
			assert.Equal(t, "m", r.Receive(q).Body, "what the abandoned calls took is given back")
		})
	}
}

func TestCloseWakesWhoeverWaitsForANode(t *testing.T) {
	r, network, _ := newRelayedRig(t)
	q := r.Queue("q")
	_, c := r.Consume(q, nil)
	network.setDown(true)
	publish := bustest.Background(func() error { return warren.Publish(r.Ctx, r.Bus, "", q, "m") })
	time.Sleep(bustest.Moment)
	require.NoError(t, r.Bus.Close())
	assert.ErrorIs(t, bustest.Await(r, publish), warren.ErrClosed)
	bustest.Await(r, c.Done())
}

func TestACallIsNotRepeatedAfterACut(t *testing.T) {
	r, network, direct := newRelayedRig(t)
	q, relayed := r.Queue("q"), r.Bus
	call := bustest.Background(func() error {
		_, err := warren.Call[string](r.Ctx, relayed, "", q, "request")
		return err
	})
	r.Bus = direct
	r.Receive(q)
	network.cut()
	assert.ErrorIs(t, bustest.Await(r, call), warren.ErrLost)
	r.Empty(q)
}

// The rest need faults in the node itself, so they always run on warrentest.

func newFaultyRig(t *testing.T) (*bustest.Rig, *warrentest.Broker) {
	t.Parallel()
	node := warrentest.New(t)
	return bustest.NewRig(t, opener(node.URL())), node
}

func TestItDeclaresAgainAfterARestart(t *testing.T) {
	r, node := newFaultyRig(t)
	deleted := warren.Queue{Name: "deleted"}
	r.Declare(
		warren.Exchange{Name: "x", Transient: true}, warren.Queue{Name: "q", Transient: true},
		warren.Binding{Exchange: "x", Key: "k", Queue: "q"}, deleted,
	)
	require.NoError(t, r.Bus.Delete(r.Ctx, deleted))
	seen, _ := r.Consume("q", nil)
	node.Restart()
	r.Send("x", "k", "m", warren.Mandatory())
	assert.Equal(t, "m", bustest.Await(r, seen).Body)
	assert.ErrorIs(t, warren.Publish(r.Ctx, r.Bus, "", "deleted", ""), warren.ErrNotFound)
}

func TestADelayThroughATransientExchangeOutlivesARestart(t *testing.T) {
	r, node := newFaultyRig(t)
	q, x := r.Queue("q"), r.Name("x")
	r.Declare(warren.Exchange{Name: x, Transient: true}, warren.Binding{Exchange: x, Queue: q})
	r.Send(x, "", "delayed", warren.Delay(time.Hour))

	node.Restart()
	r.Send(x, "", "reconnected")
	node.Advance(2 * time.Hour)

	assert.Equal(t, []string{"reconnected", "delayed"}, []string{r.Receive(q).Body, r.Receive(q).Body})
}

func TestConsumersGoOnWhileTheNodeBlocksPublishers(t *testing.T) {
	r, node := newFaultyRig(t)
	q := r.Queue("q")
	r.Send("", q, "before")
	unblock := node.Block()
	defer unblock()
	assert.ErrorIs(t, warren.Publish(briefly(r), r.Bus, "", q, "in doubt"), context.DeadlineExceeded)
	require.Eventually(t, func() bool {
		err := warren.Publish(briefly(r), r.Bus, "", "missing", "")
		return errors.Is(err, context.DeadlineExceeded) && strings.Contains(err.Error(), "blocks")
	}, bustest.Patience, time.Millisecond)
	assert.ErrorIs(t, warren.Publish(briefly(r), r.Bus, "", q, "never sent"), context.DeadlineExceeded)
	assert.Equal(t, "before", r.Receive(q).Body)

	patient := bustest.Background(func() error { return warren.Publish(r.Ctx, r.Bus, "", q, "patient") })
	unblock()
	require.NoError(t, bustest.Await(r, patient))
	assert.Equal(t, []string{"in doubt", "patient"}, []string{r.Receive(q).Body, r.Receive(q).Body})
	r.Empty(q)
}

func TestNothingIsAckedBeforeItsSuccessorIsConfirmed(t *testing.T) {
	r, node := newFaultyRig(t)
	q, dead := r.Mortal(warren.Queue{})
	r.Send("", q, "m")
	d := r.Take(q)
	unblock := node.Block()
	rejected := bustest.Background(d.Reject)
	time.Sleep(bustest.Moment)
	assert.Empty(t, rejected)
	node.DropConnections()
	unblock()
	assert.Error(t, bustest.Await(r, rejected))
	assert.Equal(t, "m", r.Receive(q).Body)
	r.Empty(dead)
}

func TestLongWaitsAddUp(t *testing.T) {
	r, node := newFaultyRig(t)
	q := r.Queue("q")
	const wait = 400*24*time.Hour + 7*time.Minute
	r.Send("", q, "m", warren.Delay(wait))
	node.Advance(wait - time.Minute)
	r.Empty(q)
	node.Advance(time.Minute + time.Second)
	assert.Equal(t, "m", r.Receive(q).Body)
}

func TestDeletedDelayExchangesAreDeclaredAgain(t *testing.T) {
	r, node := newFaultyRig(t)
	q := r.Queue("q")
	r.Send("", q, "first", warren.Delay(bustest.Moment))
	r.Receive(q)
	for _, def := range node.Topology() {
		if x, ok := def.(warren.Exchange); ok {
			require.NoError(t, node.Delete(r.Ctx, x))
		}
	}
	r.Send("", q, "second", warren.Delay(bustest.Moment))
	assert.Equal(t, "second", r.Receive(q).Body)
}

func TestCloseEndsAConsumerWhoseChannelHasGone(t *testing.T) {
	t.Parallel()
	node := warrentest.New(t)
	r := bustest.NewRig(t, opener(node.URL()))
	q := r.Queue("q")
	for range 20 {
		bus := r.Another()
		c, err := warren.Consume(r.Ctx, bus, q, func(context.Context, warren.Message[string]) error { return nil })
		require.NoError(t, err)
		node.DropConnections() // so that it has nothing to wait for as it leaves
		require.NoError(t, bus.Close())
		bustest.Await(r, c.Done())
	}
}

func TestShutdownWaitsForASubscriberToReconnect(t *testing.T) {
	r, network, _ := newRelayedRig(t)
	x, release := r.Exchange(warren.Fanout, ""), make(chan struct{})
	var mu sync.Mutex
	handled := map[string]bool{}
	r.Subscribe(x, func(_ context.Context, m warren.Message[string]) error {
		<-release
		mu.Lock()
		defer mu.Unlock()
		handled[m.Body] = true
		return nil
	})
	for i := range 5 {
		r.Send(x, "", strconv.Itoa(i))
	}
	network.setDown(true)
	close(release)
	time.AfterFunc(bustest.Moment, func() { network.setDown(false) })
	require.NoError(t, r.Bus.Shutdown(r.Ctx))
	assert.Len(t, handled, 5)
}

func TestOtherProgramsCannotKeepAShutdownGoing(t *testing.T) {
	r, _ := newRig(t)
	x, onward, other := r.Exchange(warren.Fanout, ""), r.Exchange(warren.Direct, ""), r.Another()
	var forwarded, arrived atomic.Int32
	r.Subscribe(onward, func(context.Context, warren.Message[string]) error {
		arrived.Add(1)
		return nil
	})
	r.Subscribe(x, func(ctx context.Context, _ warren.Message[string]) error {
		// Each event brings more, while the subscriber is bound for its own publishes.
		for range 4 {
			forwarded.Add(1)
			assert.NoError(t, warren.Publish(ctx, r.Bus, onward, "", ""))
			assert.NoError(t, warren.Publish(r.Ctx, other, x, "", ""))
		}
		return nil
	})
	r.Send(x, "", "")
	require.Eventually(t, func() bool { return arrived.Load() > 0 }, bustest.Patience, time.Millisecond)
	require.NoError(t, r.Bus.Shutdown(r.Ctx))
	assert.Equal(t, forwarded.Load(), arrived.Load())
}

func TestASubscriberSaysWhenItsQueueWentWhileItWasAway(t *testing.T) {
	t.Parallel()
	node, logged := warrentest.New(t), make(lines, 100)
	r := bustest.NewRig(t, opener(node.URL()))
	r.Bus = r.Another(warren.WithLogger(slog.New(slog.NewTextHandler(logged, nil))))
	r.Subscribe("amq.fanout", func(context.Context, warren.Message[string]) error { return nil })
	up := node.Down()
	node.Advance(2 * time.Minute)
	up()
	logged.await(r, "missed events")
}

func TestALoggerMayUseTheBus(t *testing.T) {
	uses := map[string]func(*bustest.Rig, warren.Bus) error{
		"Close":    func(_ *bustest.Rig, bus warren.Bus) error { return bus.Close() },
		"Shutdown": func(r *bustest.Rig, bus warren.Bus) error { return bus.Shutdown(r.Ctx) },
		"Publish":  func(r *bustest.Rig, bus warren.Bus) error { return warren.Publish(r.Ctx, bus, "amq.direct", "", "") },
	}
	for name, use := range uses {
		for _, line := range []string{"lost the connection", "reconnected"} {
			t.Run(name+" on "+line, func(t *testing.T) {
				r, node := newFaultyRig(t)
				dialled, result := make(chan warren.Bus, 1), make(chan error, 1)
				r.Bus = r.Another(bustest.OnLog(func(text string) {
					if strings.Contains(text, line) && len(dialled) > 0 {
						result <- use(r, <-dialled)
					}
				}))
				dialled <- r.Bus
				r.Subscribe("amq.fanout", func(context.Context, warren.Message[string]) error { return nil })
				node.DropConnections()
				assert.NoError(t, bustest.Await(r, result))
			})
		}
	}
}

func TestAHandlerThatShutdownInterruptsUsesNoAttempt(t *testing.T) {
	r, _ := newRig(t)
	q := r.Queue("q")
	seen, c := r.Consume(q, func(ctx context.Context, _ warren.Message[string]) error {
		<-ctx.Done()
		return ctx.Err()
	})
	r.Send("", q, "m")
	bustest.Await(r, seen)
	require.ErrorIs(t, r.Bus.Shutdown(briefly(r)), context.DeadlineExceeded)
	bustest.Await(r, c.Done())
	r.Bus = r.Another()
	assert.Equal(t, 1, r.Receive(q).Attempt())
	r.Empty(q)
}
