package rabbitmq

import (
	"context"
	"math/rand/v2"
	"time"
)

const (
	minBackoff = 20 * time.Millisecond
	maxBackoff = 5 * time.Second
)

// backoff is a wait that starts at zero and doubles.
type backoff struct{ next time.Duration }

func (b *backoff) sleep(ctx context.Context) error {
	d := b.next
	b.next = min(max(2*d, minBackoff), maxBackoff)
	if d == 0 {
		return ctx.Err()
	}
	// Jitter keeps a node's clients from all coming back at once.
	return sleep(ctx, d/2+rand.N(d/2))
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
