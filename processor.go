package warren

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/warren/warren/internal/seam"
)

type panicked struct {
	value any
	stack []byte
}

func (p *panicked) Error() string { return fmt.Sprintf("panic: %v", p.value) }
func (p *panicked) Unwrap() error {
	err, _ := p.value.(error)
	return err
}

// processor handles one message of whatever type. Given a runner, it may go on
// to advance through more in the same lease, and its error is for the last.
type processor func(context.Context, *seam.Message, *runner) error

// protected returns a panic as an error.
func (p processor) protected(ctx context.Context, m *seam.Message, r *runner) (err error) {
	defer recoverInto(&err)
	return sound(p(ctx, m, r))
}

// sound uses err once, so that a nil pointer in it panics while that is still
// the handler's failure.
func sound(err error) error {
	if err != nil && !errors.Is(err, ErrClosed) {
		_ = err.Error()
	}
	return err
}

func recoverInto(err *error) {
	if value := recover(); value != nil {
		*err = &panicked{value, debug.Stack()}
	}
}
