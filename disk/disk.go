// Package disk stores a broker in one bbolt file, so that its topology and its
// messages, delayed ones too, survive a restart or a crash.
//
//	broker, err := disk.Open("orders.db")
//
// Nothing else in a program changes. The backlog is also held in memory.
package disk

import (
	"errors"
	"fmt"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
)

// Why [Open] refuses a file, for [errors.Is]. It leaves such a file as it was.
var (
	ErrInUse       = errors.New("file is in use")
	ErrForeign     = errors.New("not a warren file")
	ErrDamaged     = errors.New("file is damaged")
	ErrNewerFormat = errors.New("file has a newer format")
)

// Open returns a broker that keeps its topology and messages in the file at
// path, creating it with mode 0600 if needed, and resumes from what is there.
// What fell due in the meantime fires now, and what was in flight is delivered
// again. The file is locked until the broker is closed.
//
// A nil error from Publish means that the message is on disk. If a write fails,
// that call and every later one that would write return an error, until the
// broker is closed and opened again.
func Open(path string, opts ...warren.Option) (*warren.Broker, error) {
	if path == "" {
		return nil, openError(path, fmt.Errorf("%w path: it is empty", warren.ErrInvalid))
	}
	s, err := openStore(path)
	if err != nil {
		return nil, openError(path, err)
	}
	opened, err := bridge.Root.Open(s, opts)
	if err != nil {
		return nil, err
	}
	broker, _ := opened.(*warren.Broker)
	return broker, nil
}

func openError(path string, cause error) error {
	return fmt.Errorf("warren: opening %q: %w", path, cause)
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s; restore a backup, or move the file away to start empty", ErrDamaged, fmt.Sprintf(format, args...))
}

func foreign(what string) error {
	return fmt.Errorf("%w: it is %s; choose another path", ErrForeign, what)
}
