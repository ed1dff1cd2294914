//go:build linux

package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
)

// fate is what has become of a message.
type fate uint8

const (
	confirmed fate = 1 << iota
	fresh          // it has arrived without the redelivered flag
	handled        // a consumer has taken it to acknowledge it
)

// ledger follows every message, by its number.
type ledger struct {
	mu     sync.Mutex
	fates  []fate
	counts counts
	visits map[string]int
	faults []error
}

type counts struct {
	published, confirmed, handled, redelivered int
	missing                                    int // confirmed and not handled
}

// bodyOf is mostly small, and now and then spans frames.
func bodyOf(n uint64) []byte {
	words := 1 + n%64
	if n%500 == 0 {
		words = 20_000
	}
	return bytes.Repeat(binary.BigEndian.AppendUint64(nil, n), int(words))
}

func (l *ledger) issue() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fates = append(l.fates, 0)
	l.counts.published++
	return uint64(len(l.fates) - 1)
}

// mark reports whether f is news.
func (l *ledger) mark(n uint64, f fate) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	was := l.fates[n]
	if was&f != 0 {
		return false
	}
	l.fates[n] |= f
	switch f {
	case confirmed:
		l.counts.confirmed++
		if was&handled == 0 {
			l.counts.missing++
		}
	case handled:
		l.counts.handled++
		if was&confirmed != 0 {
			l.counts.missing--
		}
	}
	return true
}

// arrived checks a delivery, and returns its number if it is sound.
func (l *ledger) arrived(d amqp.Delivery) (n uint64, ok bool) {
	_, _ = binary.Decode(d.Body, binary.BigEndian, &n) // a short body fails below
	if n >= uint64(l.total().published) || !bytes.Equal(d.Body, bodyOf(n)) {
		l.fault(fmt.Errorf("a body of %d bytes arrived that nobody published", len(d.Body)))
		return 0, false
	}
	if d.Redelivered {
		l.mu.Lock()
		l.counts.redelivered++
		l.mu.Unlock()
	} else if !l.mark(n, fresh) {
		l.fault(fmt.Errorf("message %d arrived twice without the redelivered flag", n))
	}
	return n, true
}

func (l *ledger) total() counts {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.counts
}

func (l *ledger) visited(role string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.visits[role]++
}

func (l *ledger) fault(err error) {
	const worthReading = 20
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.faults) < worthReading {
		l.faults = append(l.faults, err)
	}
}

func (l *ledger) err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return errors.Join(l.faults...)
}
