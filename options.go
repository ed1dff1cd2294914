package warren

import (
	"cmp"
	"log/slog"
	"reflect"

	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/codec"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/logs"
)

// Option configures a bus. If one is given a bad value, every use of the bus
// returns [ErrInvalid] and says which.
type Option struct{ apply func(*settings) error }

type settings struct {
	log         logs.Log
	coder       codec.Coder
	queueLength int
	memoryBytes int64 // zero: the default
	noCache     bool
	hooks       []Hooks
	extensions  []bridge.Extension
	remoteNode  func() *bridge.Node // nil on a broker
}

func (s *settings) applyAll(opts []Option) error {
	for _, o := range opts {
		if o.apply == nil {
			continue
		}
		if err := o.apply(s); err != nil {
			return err
		}
	}
	return nil
}

// WithLogger sets where failures and losses are logged. The default is [slog.Default].
func WithLogger(logger *slog.Logger) Option {
	return Option{func(s *settings) error {
		s.log.To = logger
		return nil
	}}
}

// Codec is used only where a Go value meets bytes: the disk, the wire, or a
// consumer that asks for the other form. It must be safe for concurrent use.
type Codec interface {
	ContentType() string
	Marshal(v any) ([]byte, error)
	Unmarshal(data []byte, v any) error
}

// WithCodec replaces encoding/json.
func WithCodec(codec Codec) Option {
	return Option{func(s *settings) error {
		if codec == nil {
			return errs.BadArgument("WithCodec", "the codec is nil")
		}
		s.coder.Format = codec
		return nil
	}}
}

// Limits bound a bus. A zero field keeps its default.
type Limits struct {
	MessageBytes int // of a []byte, string or encoded body; default 16 MiB; beyond it, ErrTooLarge
	QueueLength  int // default 10 million, delayed messages included; beyond it, ErrFull

	// MemoryBytes is what all queues together may hold in memory, counting entries,
	// headers, and bodies that are bytes or strings. Beyond it, ErrFull. The default
	// is half of GOMEMLIMIT if that is set, and otherwise 4 GiB.
	MemoryBytes int64
}

const defaultMessageBytes, defaultQueueLength = 16 << 20, 10_000_000

// WithLimits changes the limits.
func WithLimits(limits Limits) Option {
	return Option{func(s *settings) error {
		err := cmp.Or(errs.NotNegative("Limits.MessageBytes", limits.MessageBytes), errs.NotNegative("Limits.QueueLength", limits.QueueLength),
			errs.NotNegative("Limits.MemoryBytes", limits.MemoryBytes))
		if err != nil {
			return errs.Errorf("%w", err)
		}
		s.coder.MaxBytes = cmp.Or(limits.MessageBytes, s.coder.MaxBytes)
		s.queueLength = cmp.Or(limits.QueueLength, s.queueLength)
		s.memoryBytes = cmp.Or(limits.MemoryBytes, s.memoryBytes)
		return nil
	}}
}

// WithType gives T the name that travels with its encoded values, in place of
// its bare Go name, and lets an interface consumer get them back as a T.
//
// Messages that bear a former name are decoded as a T too. So are those that were
// stored under T's Go name before it was given one.
func WithType[T any](name string, former ...string) Option {
	return Option{func(s *settings) error {
		t := reflect.TypeFor[T]()
		if err := s.coder.Types.Register(t, name, former...); err != nil {
			return errs.BadArgument("WithType["+t.String()+"]", "%v", err)
		}
		return nil
	}}
}
