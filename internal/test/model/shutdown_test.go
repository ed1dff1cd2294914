package model

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/warren/warren"
)

// background is a call that blocks, such as Stop, while the program goes on.
type background struct {
	name   string
	cancel context.CancelFunc
	done   chan struct{}
	err    error
}

func (p *program) inBackground(t *rapid.T, name string, call func(context.Context) error) *background {
	t.Log(name)
	ctx, cancel := context.WithCancel(p.ctx)
	b := &background{name: name, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(b.done)
		b.err = call(ctx)
	}()
	synctest.Wait()
	return b
}

func (b *background) giveUp(t *rapid.T) {
	t.Log("give up on", b.name)
	b.cancel()
	synctest.Wait()
}

// returnsIf requires that the call, if there is one, has returned want or else
// still waits. Its result is nil once the call is over.
func (b *background) returnsIf(t *rapid.T, over bool, want error) *background {
	if b == nil {
		return nil
	}
	require.Equal(t, over, isClosed(b.done), "whether %s has returned", b.name)
	if !over {
		return b
	}
	sameError(t, want, b.err)
	return nil
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// stop begins to stop a consumer, or gives up waiting for its handlers.
func (p *program) stop(t *rapid.T) {
	if len(p.consumers) == 0 {
		p.consume(t)
		return
	}
	c := p.consumers[rapid.IntRange(0, len(p.consumers)-1).Draw(t, "consumer")]
	if c.stopping == nil {
		c.stopping = p.inBackground(t, "Stop of "+c.name, c.Stop)
		p.model.stop(c.model)
		if c.model.done() || oneOf(t, "patient", false, true) {
			return
		}
	}
	c.stopping.giveUp(t)
	c.stopping = c.stopping.returnsIf(t, true, context.Canceled)
	p.model.interrupt(c.model)
}

func (p *program) idle(t *rapid.T) {
	// Idle and Shutdown would wake together, and either may be first.
	if p.idling == nil && p.shuttingDown == nil {
		p.idling = p.inBackground(t, "Idle", p.broker.Idle)
	}
}

// shutdown begins a shutdown, or gives up waiting for the handlers.
func (p *program) shutdown(t *rapid.T) {
	if p.shuttingDown != nil {
		p.shuttingDown.giveUp(t)
		p.afterShutdown(t, context.Canceled)
		return
	}
	if p.idling != nil {
		p.idling.giveUp(t)
		p.idling = p.idling.returnsIf(t, true, context.Canceled)
	}
	p.model.draining = true
	p.shuttingDown = p.inBackground(t, "Shutdown", p.broker.Shutdown)
}

func (p *program) afterShutdown(t *rapid.T, cause error) {
	p.compareShutdown(t, p.model.close(), cause)
	p.afterClose(t)
}

var lossInError = regexp.MustCompile(`(\d+) in queue "([^"]+)"`)

func (p *program) compareShutdown(t *rapid.T, lost map[string]int, cause error) {
	if len(lost) > 0 {
		cause = errors.Join(cause, warren.ErrLost)
	}
	p.shuttingDown.returnsIf(t, true, cause)
	reported := map[string]int{}
	for _, match := range lossInError.FindAllStringSubmatch(fmt.Sprint(p.shuttingDown.err), -1) {
		reported[match[2]], _ = strconv.Atoi(match[1])
	}
	require.Equal(t, lost, reported, "what Shutdown reports as lost")
	p.shuttingDown = nil
}

// close closes the broker under its handlers, and under whoever waits for them.
func (p *program) close(t *rapid.T) {
	t.Log("close")
	p.log.Reset()
	require.NoError(t, p.broker.Close())
	synctest.Wait()
	lost, logged := p.model.close(), map[string]int{}
	for lines := json.NewDecoder(&p.log); lines.More(); {
		var line struct {
			Msg, Queue string
			Count      int
		}
		require.NoError(t, lines.Decode(&line))
		if strings.Contains(line.Msg, "lost") {
			logged[line.Queue] += line.Count
		}
	}
	require.Equal(t, lost, logged, "what Close logs as lost")
	for _, c := range p.consumers {
		c.stopping = c.stopping.returnsIf(t, true, warren.ErrClosed)
	}
	p.idling = p.idling.returnsIf(t, true, warren.ErrClosed)
	if p.shuttingDown != nil {
		p.compareShutdown(t, lost, warren.ErrClosed)
	}
	p.afterClose(t)
}

// afterClose checks that nothing more is settled, and opens the file again if there is one.
func (p *program) afterClose(t *rapid.T) {
	p.compareCalls(t)
	p.compareConsumers(t)
	p.compare(t)
	for _, d := range p.out {
		if !d.queue.gone {
			require.ErrorIs(t, d.Ack(), warren.ErrClosed)
		}
	}
	for len(p.handlers) > 0 {
		p.finish(t)
		synctest.Wait()
		p.compareCalls(t)
		p.compareConsumers(t)
	}
	if p.path == "" {
		p.model.open = true // so the next step gets a new broker
		return
	}
	down := sometimes(t, "down", 2, drawDuration(t, "down"))
	t.Log("open again after", down)
	time.Sleep(down)
	p.open(t)
	p.model.restart(down)
	p.pass(t, 0)
}
