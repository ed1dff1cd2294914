package warren

import (
	"cmp"
	"log/slog"
	"reflect"
	"sync"

	"github.com/warren/warren/internal/codec"
	"github.com/warren/warren/internal/seam"
)

// Option configures a bus. If one is given a bad value, every use of the bus
// returns [ErrInvalid] and says which.
type Option struct{ apply func(*settings) error }

type settings struct {
	logger     *slog.Logger
	codec      Codec
	limits     Limits
	types      codec.Types
	labels     sync.Map // codec.Label to *seam.Details, shared by messages that have no others
	hooks      []Hooks
	extensions []seam.Extension
}

func (s *settings) configure(opts []Option) error {
	s.codec = jsonCodec{}
	s.limits = Limits{defaultMessageBytes, defaultQueueLength}
	return s.applyAll(opts)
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
		s.logger = logger
		return nil
	}}
}

// WithCodec replaces encoding/json.
func WithCodec(codec Codec) Option {
	return Option{func(s *settings) error {
		if codec == nil {
			return badArgument("WithCodec", "the codec is nil")
		}
		s.codec = codec
		return nil
	}}
}

// Limits apply to every queue. A zero field keeps its default.
type Limits struct {
	MessageBytes int // of a []byte, string or encoded body; default 16 MiB; beyond it, ErrTooLarge
	QueueLength  int // default 10 million, delayed messages included; beyond it, ErrFull
}

const defaultMessageBytes, defaultQueueLength = 16 << 20, 10_000_000

// WithLimits changes the limits.
func WithLimits(limits Limits) Option {
	return Option{func(s *settings) error {
		if err := cmp.Or(notNegative("Limits.MessageBytes", limits.MessageBytes), notNegative("Limits.QueueLength", limits.QueueLength)); err != nil {
			return errorf("%w", err)
		}
		s.limits.MessageBytes = cmp.Or(limits.MessageBytes, s.limits.MessageBytes)
		s.limits.QueueLength = cmp.Or(limits.QueueLength, s.limits.QueueLength)
		return nil
	}}
}

// WithHooks adds hooks. It may be given more than once: hooks nest, the first outermost.
func WithHooks(hooks Hooks) Option {
	return Option{func(s *settings) error {
		s.hooks = append(s.hooks, hooks)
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
		if err := s.types.Register(t, name, former...); err != nil {
			return badArgument("WithType["+t.String()+"]", "%v", err)
		}
		return nil
	}}
}
