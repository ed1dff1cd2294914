package rabbitmq

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/spec"
)

var (
	errClosed = errs.Closed()
	// errInterrupted says that a channel went before it answered, so the call may be repeated.
	errInterrupted      = errors.New("the connection to RabbitMQ was lost")
	errReturned         = errors.New("RabbitMQ found no queue for it")
	errNacked           = fmt.Errorf("%w, or failing: RabbitMQ refused the message", warren.ErrFull)
	errNoChannel        = errors.New("RabbitMQ's channel_max is used up, and each consumer takes a channel; use fewer with more Concurrency, or another bus")
	errInternalExchange = fmt.Errorf("%w publish: %w", warren.ErrInvalid, errs.ErrInternal)
)

// These name what an error is about, and translate it if it is an exception.

func queueError(name string, cause error) error      { return errs.Queue(name, translate(cause)) }
func exchangeError(name string, cause error) error   { return errs.Exchange(name, translate(cause)) }
func bindingError(b spec.Binding, cause error) error { return b.Wrap(translate(cause)) }

func unsupported(format string, args ...any) error {
	return fmt.Errorf("%w on RabbitMQ: %s", errors.ErrUnsupported, fmt.Sprintf(format, args...))
}

// exception returns what RabbitMQ closed a channel or a connection with, or a zero value.
func exception(err error) amqp.Error {
	var e *amqp.Error
	if errors.As(err, &e) && e.Server {
		return *e
	}
	return amqp.Error{}
}

func isChannelException(err error) bool { return exception(err).Recover }

func isConnectionException(err error) bool {
	e := exception(err)
	return e.Code != 0 && !e.Recover
}

// isMissing is false for a classic queue whose node is down, which is a 404 too.
func isMissing(err error) bool {
	e := exception(err)
	return e.Code == amqp.NotFound && strings.HasPrefix(e.Reason, "NOT_FOUND - no ")
}

// isMissingOrFull reports whether a publish failed for want of a queue with room.
func isMissingOrFull(err error) bool {
	return err == errReturned || errors.Is(err, warren.ErrFull) || isMissing(err)
}

var shutdownDelete = regexp.MustCompile(`\{shutdown,\s*delete\}`)

// isBeingDeleted recognises basic.consume on a quorum queue that is half deleted,
// for which RabbitMQ closes the connection.
func isBeingDeleted(err error) bool {
	e := exception(err)
	return e.Code == amqp.InternalError && shutdownDelete.MatchString(e.Reason)
}

func isDeprecated(err error) bool {
	e := exception(err)
	return e.Code == amqp.InternalError && strings.Contains(e.Reason, "is deprecated")
}

// isGetRefused recognises basic.get on a quorum queue with a single active
// consumer. The code alone also stands for another connection's exclusive queue.
func isGetRefused(err error) bool {
	e := exception(err)
	return e.Code == amqp.ResourceLocked && !strings.Contains(e.Reason, "cannot obtain exclusive access")
}

// isInterruption reports whether err says only that the connection ended.
func isInterruption(err error) bool {
	var e *amqp.Error
	if errors.As(err, &e) && e != amqp.ErrChannelMax {
		return !e.Server || e.Code == amqp.ConnectionForced
	}
	return errors.Is(err, errInterrupted)
}

// asInterruption recognises a failed write, which amqp091 hands on as it is.
func asInterruption(err error) error {
	if errors.As(err, new(writeError)) {
		return errInterrupted
	}
	return err
}

// translate gives an exception the error that a broker has for the same thing.
func translate(err error) error {
	e := exception(err)
	switch {
	case isMissing(err):
		return warren.ErrNotFound
	case errors.Is(err, amqp.ErrChannelMax):
		return errNoChannel
	case e.Code == amqp.AccessRefused && strings.Contains(e.Reason, "internal exchange"):
		return errInternalExchange
	case isGetRefused(err):
		return unsupported("Get and Redrive on a quorum queue with a single active consumer; use Consume or Deliveries")
	case isDeprecated(err), strings.Contains(e.Reason, " - unknown exchange type"):
		return unsupported("%s", e.Reason)
	case e.Code != amqp.PreconditionFailed:
		return err
	case conflictingArgument(err) != "":
		return conflictError(e.Reason)
	case strings.Contains(e.Reason, "message size"):
		return fmt.Errorf("%w: %s", warren.ErrTooLarge, e.Reason)
	default:
		return fmt.Errorf("%w for RabbitMQ: %s", warren.ErrInvalid, e.Reason)
	}
}

var inequivalence = regexp.MustCompile(`(?s)inequivalent arg '([^']+)'(?:.*?': (received .*))?`)

// parseInequivalence reads what RabbitMQ says of a declaration that differs. It
// cuts the text at 255 bytes, so the detail may be missing.
func parseInequivalence(reason string) (argument, detail string) {
	if m := inequivalence.FindStringSubmatch(reason); m != nil {
		return m[1], m[2]
	}
	return "", ""
}

// conflictingArgument is empty unless err says that a declaration differs.
func conflictingArgument(err error) string {
	argument, _ := parseInequivalence(exception(err).Reason)
	return argument
}

const queueTypeFields = "the queue's type, which MaxPriority, AutoDelete or Transient make classic,"

// fieldOf names the field behind each of RabbitMQ's arguments.
var fieldOf = map[string]string{
	"type": "Kind", "alternate-exchange": "Alternate", "internal": "Internal", "durable": "Transient", "auto_delete": "AutoDelete",
	"x-message-ttl": "MessageTTL", "x-expires": "Expires", "x-max-priority": "MaxPriority",
	"x-max-length": "MaxLength", "x-max-length-bytes": "MaxBytes", "x-overflow": "Overflow",
	"x-dead-letter-exchange": "DeadLetter", "x-dead-letter-routing-key": "DeadLetter",
	"x-dead-letter-strategy": "Overflow, MaxLength, MaxBytes or LikeRabbitMQ, or " + queueTypeFields,
	argQueueType:             queueTypeFields,
	argDeliveryLimit:         "the delivery limit, or " + queueTypeFields,
}

func conflictError(reason string) error {
	argument, detail := parseInequivalence(reason)
	return fmt.Errorf("%w: %s differs (RabbitMQ's %s); declare it the same way, or use it without declaring it",
		warren.ErrConflict, cmp.Or(fieldOf[argument], "an argument"), strings.TrimSpace(argument+" "+detail))
}

// canExist is false for a name that AMQP cannot carry, or takes to mean another:
// RabbitMQ reads "" as the channel's last queue, and strips line breaks.
func canExist(name string) bool {
	return name != "" && len(name) <= spec.MaxName && !strings.ContainsAny(name, "\r\n")
}
