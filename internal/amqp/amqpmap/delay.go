package amqpmap

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"
)

// MaxDelay is the plugin's, in milliseconds: about 49 days.
const MaxDelay = math.MaxUint32

var (
	errDelayIgnored = errors.New("RabbitMQ's plugin ignores it")
	// ErrDelayNotANumber is an x-delay on which the plugin crashes.
	ErrDelayNotANumber = errors.New("it is not a whole number")
)

// ParseDelay reads x-delay as the plugin does, and returns zero for no delay.
func ParseDelay(value any) (time.Duration, error) {
	ms, _ := Int(value)
	switch v := value.(type) {
	case int8:
		if v > 0 {
			return 0, fmt.Errorf("it is a signed byte, and %w", errDelayIgnored)
		}
	case float32:
		return ParseDelay(float64(v))
	case float64:
		if v > 0 {
			ms = int64(min(v, MaxDelay+1))
		}
	case []byte:
		return ParseDelay(string(v))
	case string:
		var err error
		if ms, err = strconv.ParseInt(v, 10, 64); errors.Is(err, strconv.ErrSyntax) {
			return 0, ErrDelayNotANumber
		}
	}
	if ms > MaxDelay {
		return 0, fmt.Errorf("it is over %d ms, and %w", uint32(MaxDelay), errDelayIgnored)
	}
	return time.Duration(max(ms, 0)) * time.Millisecond, nil
}
