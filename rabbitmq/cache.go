package rabbitmq

import (
	"context"
	"sync"
)

// maxCachedChannels is how many channels a cache keeps before it closes idle
// ones. A node with a low channel_max gets smaller caches.
const maxCachedChannels = 256

type channel interface {
	IsClosed() bool
	Close() error
}

// channelCache shares one channel among all callers with the same key.
type channelCache[K comparable, C channel] struct {
	mu      sync.Mutex
	entries map[K]*cacheEntry[C]
}

type cacheEntry[C channel] struct {
	ready   chan struct{} // closed once channel and err are set
	channel C
	err     error

	// Under the cache's lock.
	opened bool
	users  int
}

func (e *cacheEntry[C]) broken() bool { return e.opened && (e.err != nil || e.channel.IsClosed()) }

// acquire returns key's entry, which the caller must release.
func (c *channelCache[K, C]) acquire(ctx context.Context, s *session, key K, open func(*session, K) (C, error)) (*cacheEntry[C], error) {
	c.mu.Lock()
	e := c.entries[key]
	if e == nil || e.broken() {
		e = c.add(s, key, open)
	}
	if e == nil {
		c.mu.Unlock()
		return nil, errClosed
	}
	e.users++
	opened := e.opened
	c.mu.Unlock()
	if opened {
		return e, nil
	}
	err := s.await(ctx, e.ready)
	if err == nil {
		err = e.err
	}
	if err != nil {
		c.release(e)
		return nil, err
	}
	return e, nil
}

func (c *channelCache[K, C]) release(e *cacheEntry[C]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e.users--
}

func (c *channelCache[K, C]) all() (open []C) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, e := range c.entries {
		if e.opened && !e.broken() {
			open = append(open, e.channel)
		}
	}
	return open
}

// add starts to open key's channel. It returns nil if the bus is closed.
func (c *channelCache[K, C]) add(s *session, key K, open func(*session, K) (C, error)) *cacheEntry[C] {
	e := &cacheEntry[C]{ready: make(chan struct{})}
	evicted := c.evictIdle(s.channelShare(4, maxCachedChannels))
	started := s.client.spawn(func() {
		for _, idle := range evicted {
			_ = idle.Close()
		}
		ch, err := open(s, key)
		c.mu.Lock()
		defer c.mu.Unlock()
		e.channel, e.err, e.opened = ch, asInterruption(err), true
		close(e.ready)
	})
	if !started {
		return nil
	}
	if c.entries == nil {
		c.entries = make(map[K]*cacheEntry[C])
	}
	c.entries[key] = e
	return e
}

// evictIdle makes room for one entry within size, and returns the channels to close.
func (c *channelCache[K, C]) evictIdle(size int) (evicted []C) {
	for key, e := range c.entries {
		if len(c.entries) < size {
			break
		}
		if !e.opened || e.users > 0 {
			continue
		}
		delete(c.entries, key)
		if e.err == nil {
			evicted = append(evicted, e.channel)
		}
	}
	return evicted
}
