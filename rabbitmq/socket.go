package rabbitmq

import (
	"context"
	"net"
	"sync"
)

// socketBacklog is how many unwritten bytes make publishers wait.
const socketBacklog = 1 << 20

// socket is a connection whose Write never blocks. amqp091 writes under its
// locks and takes no context, so a node that stops reading would trap every
// caller in it. Writes that arrive together also share one system call.
type socket struct {
	net.Conn
	wake chan struct{}
	done chan struct{}

	mu      sync.Mutex
	pending []byte
	taken   chan struct{} // closed when flush takes pending, if anybody waits for that
	err     error
}

func newSocket(conn net.Conn) *socket {
	s := &socket{Conn: conn, wake: make(chan struct{}, 1), done: make(chan struct{})}
	go s.flush()
	return s
}

func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return 0, writeError{s.err}
	}
	s.pending = append(s.pending, p...)
	signal(s.wake)
	return len(p), nil
}

// writeError marks a write to a socket that has failed.
type writeError struct{ error }

// Close drops what is unwritten.
func (s *socket) Close() error {
	s.fail(net.ErrClosed)
	<-s.done
	return nil
}

func (s *socket) fail(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil {
		s.err = err
		_ = s.Conn.Close()
		signal(s.wake)
	}
}

func (s *socket) flush() {
	defer close(s.done)
	var batch []byte
	for range s.wake {
		s.mu.Lock()
		batch, s.pending = s.pending, batch[:0]
		if s.taken != nil {
			close(s.taken)
			s.taken = nil
		}
		failed := s.err != nil
		s.mu.Unlock()
		if failed {
			return
		}
		if _, err := s.Conn.Write(batch); err != nil {
			s.fail(err)
		}
		if cap(batch) > 4*socketBacklog {
			batch = nil
		}
	}
}

// awaitRoom returns once the backlog is short, or the socket has failed.
func (s *socket) awaitRoom(ctx context.Context) error {
	for {
		s.mu.Lock()
		if len(s.pending) < socketBacklog || s.err != nil {
			s.mu.Unlock()
			return nil
		}
		if s.taken == nil {
			s.taken = make(chan struct{})
		}
		taken := s.taken
		s.mu.Unlock()
		select {
		case <-taken:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// signal wakes whoever reads c, which has room for one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
