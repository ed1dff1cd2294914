package warrenotel

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/errs"
)

// knownErrors share one Go type, so they go by their names.
var knownErrors = []struct {
	name string
	err  error
}{
	{"warren.ErrClosed", warren.ErrClosed},
	{"warren.ErrNotFound", warren.ErrNotFound},
	{"warren.ErrInvalid", warren.ErrInvalid},
	{"warren.ErrUnroutable", warren.ErrUnroutable},
	{"warren.ErrFull", warren.ErrFull},
	{"warren.ErrTooLarge", warren.ErrTooLarge},
	{"warren.ErrType", warren.ErrType},
	{"warren.ErrDuplicate", warren.ErrDuplicate},
	{"warren.ErrLost", warren.ErrLost},
	{"context.Canceled", context.Canceled},
	{"context.DeadlineExceeded", context.DeadlineExceeded},
}

var (
	rootPackage = reflect.TypeFor[warren.Broker]().PkgPath()
	fmtWrapper  = reflect.TypeOf(fmt.Errorf("%w", errors.ErrUnsupported))
)

// errorType names the class of err. It never has err's text, which could be anything.
func errorType(err error) string {
	for _, known := range knownErrors {
		if errors.Is(err, known.err) {
			return known.name
		}
	}
	// An error can name itself, by OpenTelemetry's convention for Go.
	var named interface{ ErrorType() string }
	if errors.As(err, &named) && named.ErrorType() != "" {
		return named.ErrorType()
	}
	// A panic has a fixed name, since alerts must not depend on a private type's.
	if errors.As(err, new(*errs.Panic)) {
		return "*warren.panicked"
	}
	// Reject, Serve and fmt.Errorf wrap the handler's own error, which says more.
	t := reflect.TypeOf(err)
	for (t == fmtWrapper || t.PkgPath() == rootPackage) && errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
		t = reflect.TypeOf(err)
	}
	if t.PkgPath() != "" {
		return t.PkgPath() + "." + t.Name()
	}
	return t.String()
}

func isSnooze(err error) bool {
	if err == nil {
		return false
	}
	var snooze interface{ Snoozed() bool }
	return errors.As(err, &snooze) && snooze.Snoozed()
}
