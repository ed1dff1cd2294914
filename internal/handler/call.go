package handler

import (
	"context"
	"time"
	"unsafe"
)

// Call is the context of one call of a handler. Each call has its own, so that one
// which is kept after the handler has returned is an ordinary context.
type Call struct{ index uint8 }

// callBlock holds many calls, so that each costs a byte of garbage and not an allocation.
// A call finds its block from its own address and its index, so it must never be copied.
type callBlock struct {
	runner *Runner
	first  uint64 // the number of the first
	calls  [callsInBlock]Call
}

const callsInBlock = 112 // which makes the block 128 bytes

var freshCalls = func() (calls [callsInBlock]Call) {
	for i := range calls {
		calls[i].index = uint8(i)
	}
	return calls
}()

func (c *Call) block() *callBlock {
	return (*callBlock)(unsafe.Add(unsafe.Pointer(c), -int(c.index)-int(unsafe.Offsetof(callBlock{}.calls))))
}

func (c *Call) runner() *Runner { return c.block().runner }

type callKey struct{ supervisor *Supervisor }

// CallOf returns the running call that ctx comes from, or nil.
func (s *Supervisor) CallOf(ctx context.Context) *Call {
	if c, _ := ctx.Value(callKey{s}).(*Call); c != nil && c.IsRunning() {
		return c
	}
	return nil
}

type stoppingKey struct{}

// Stopping is warren's Stopping.
func Stopping(ctx context.Context) <-chan struct{} {
	stopping, _ := ctx.Value(stoppingKey{}).(chan struct{})
	return stopping
}

// Deadline implements context.Context.
func (c *Call) Deadline() (time.Time, bool) { return c.runner().consumer.ctx.Deadline() }

// Done implements context.Context.
func (c *Call) Done() <-chan struct{} { return c.runner().consumer.ctx.Done() }

// Err implements context.Context.
func (c *Call) Err() error { return c.runner().consumer.ctx.Err() }

// Value implements context.Context.
func (c *Call) Value(key any) any {
	if key == (callKey{c.runner().consumer.supervisor}) {
		return c
	}
	return c.runner().consumer.ctx.Value(key)
}

func (c *Call) String() string { return "warren handler of " + c.Queue() }

// Queue is the one that the call's message came from.
func (c *Call) Queue() string { return c.runner().consumer.Queue }

// IsRunning is false once the handler has returned and its message is settled.
func (c *Call) IsRunning() bool { return c.runner().CallNumber() == c.block().first+uint64(c.index) }

// MarkReplied notes that the call's request has had its reply.
func (c *Call) MarkReplied() { c.runner().replied.Store(c) }

// Replied reports whether MarkReplied was called.
func (c *Call) Replied() bool { return c.runner().replied.Load() == c }
