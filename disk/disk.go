// Package disk stores a broker in one bbolt file, so that its topology and its
// messages, delayed ones too, survive a restart or a crash.
//
//	broker, err := disk.Open("orders.db")
//
// Nothing else in a program changes. While the broker is open, and after a
// crash, its log lies beside the file, in orders.db-log0 and orders.db-log1.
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
// the calls that waited for it return the error.
func Open(path string, opts ...warren.Option) (*warren.Broker, error) {
	return openWith(path, defaults, opts...)
}

func openWith(path string, t tuning, opts ...warren.Option) (*warren.Broker, error) {
	if path == "" {
		return nil, openError(path, fmt.Errorf("%w path: it is empty", warren.ErrInvalid))
	}
	s, err := openStore(path, osFiles{}, t)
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

// unreadable is for a record that passes its checksum, and does not decode.
func unreadable(cause error, format string, args ...any) error {
	what := fmt.Sprintf(format, args...)
	if errors.Is(cause, errUnknownField) {
		return fmt.Errorf("%w: %s has a field that this build does not know; upgrade warren", ErrNewerFormat, what)
	}
	return damaged("%s is malformed", what)
}

var errLocked = fmt.Errorf("%w by another broker, in this process or another; close that one first", ErrInUse)

func foreign(what string) error {
	return fmt.Errorf("%w: it is %s; choose another path", ErrForeign, what)
}
