package warren

import "sync"

// spawn runs work on a goroutine that Idle and Close wait for.
func (b *Broker) spawn(work func()) {
	if !b.tasks.enter() {
		return
	}
	b.host.busy.add(1)
	go func() {
		defer b.tasks.leave()
		defer b.host.busy.add(-1)
		work()
	}()
}

// tasks are the broker's own goroutines.
type tasks struct {
	mu      sync.Mutex
	closed  bool
	running sync.WaitGroup
}

func (t *tasks) enter() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.closed {
		t.running.Add(1)
	}
	return !t.closed
}

func (t *tasks) leave() { t.running.Done() }

func (t *tasks) close() {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
}
