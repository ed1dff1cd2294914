package amqpmap

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/warren/warren/internal/spec"
)

// MaxMilliseconds is RabbitMQ's longest TTL or expiry: ten years.
const MaxMilliseconds = 315_360_000_000

// A check finds what is wrong with a value. The caller fills in the name.
type check func(value any) *ArgError

func whole(least, most int64) check {
	return func(value any) *ArgError {
		n, ok := Int(value)
		switch {
		case !ok:
			err := wrongType(value, "a whole number")
			err.Term = fmt.Sprintf(`"expected integer, got %s"`, TypeName(value))
			return err
		case n < least && n < 0:
			return &ArgError{Problem: fmt.Sprintf("%d is negative", n), Term: fmt.Sprintf("{value_negative,%d}", n)}
		case n < least:
			return &ArgError{Problem: "it is 0, and must be at least 1", Term: "{value_zero,0}"}
		case n <= most:
			return nil
		case most == math.MaxUint8:
			return &ArgError{Problem: fmt.Sprintf("%d is more than 255", n), Term: fmt.Sprintf("{max_value_exceeded,%d}", n)}
		}
		return &ArgError{Problem: fmt.Sprintf("%d is more than %d", n, most), Term: fmt.Sprintf("{value_too_large,%d}", n)}
	}
}

var (
	count    = whole(0, math.MaxInt64)
	positive = whole(1, math.MaxInt64)
	integer  = whole(math.MinInt64, math.MaxInt64)
)

func text(value any) *ArgError {
	if _, ok := value.(string); !ok {
		return wrongType(value, "a string")
	}
	return nil
}

func shortText(value any) *ArgError {
	if s, _ := value.(string); len(s) > spec.MaxName {
		return &ArgError{Problem: fmt.Sprintf("%d bytes, and the most is %d", len(s), spec.MaxName), Term: fmt.Sprintf("{value_too_long,%d}", len(s))}
	}
	return text(value)
}

func queueVersion(value any) *ArgError {
	if n, _ := Int(value); count(value) == nil && n != 1 && n != 2 {
		return &ArgError{Problem: fmt.Sprintf("%d is not 1 or 2", n), Term: fmt.Sprintf(`"unsupported queue version '%d'"`, n)}
	}
	return count(value)
}

func flag(value any) *ArgError {
	if _, ok := value.(bool); !ok {
		return wrongType(value, "true or false")
	}
	return nil
}

// oneOf puts the value in place of any %s in term.
func oneOf(term string, choices ...string) check {
	return func(value any) *ArgError {
		if s, ok := value.(string); ok && !slices.Contains(choices, s) {
			return &ArgError{Problem: fmt.Sprintf("%.64q is not one of %q", s, choices), Term: strings.Replace(term, "%s", s, 1)}
		}
		return text(value)
	}
}

// apply checks table[name], if it is there.
func (c check) apply(table map[string]any, name string) error {
	value, given := table[name]
	if !given {
		return nil
	}
	if err := c(value); err != nil {
		err.Name = name
		return err
	}
	return nil
}
