package amqpserver

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/amqp/wire"
)

// replyCode is one of AMQP's reasons to close a channel or a connection.
type replyCode struct {
	number uint16
	name   string
	fatal  bool // it closes the connection, and not only the channel
}

var (
	noRoute            = replyCode{312, "NO_ROUTE", false}
	connectionForced   = replyCode{320, "CONNECTION_FORCED", true}
	accessRefused      = replyCode{403, "ACCESS_REFUSED", false}
	notFound           = replyCode{404, "NOT_FOUND", false}
	resourceLocked     = replyCode{405, "RESOURCE_LOCKED", false}
	preconditionFailed = replyCode{406, "PRECONDITION_FAILED", false}
	frameError         = replyCode{501, "FRAME_ERROR", true}
	syntaxError        = replyCode{502, "SYNTAX_ERROR", true}
	commandInvalid     = replyCode{503, "COMMAND_INVALID", true}
	channelError       = replyCode{504, "CHANNEL_ERROR", true}
	unexpectedFrame    = replyCode{505, "UNEXPECTED_FRAME", true}
	resourceError      = replyCode{506, "RESOURCE_ERROR", true}
	notAllowed         = replyCode{530, "NOT_ALLOWED", true}
	notImplemented     = replyCode{540, "NOT_IMPLEMENTED", true}
	internalError      = replyCode{541, "INTERNAL_ERROR", true}
)

// exception is an error that the client is told of. Clients match on the texts,
// so they are RabbitMQ's to the letter.
type exception struct {
	replyCode
	detail string
	cause  wire.ID
}

func (c replyCode) because(format string, args ...any) *exception {
	return &exception{replyCode: c, detail: fmt.Sprintf(format, args...)}
}

func (e *exception) Error() string { return e.name + " - " + e.detail }

// Reply implements [node.Refusal].
func (e *exception) Reply() (code int, detail string) { return int(e.number), e.detail }

func (e *exception) method(id wire.ID) *wire.Method {
	text := e.Error()
	if len(text) > math.MaxUint8 {
		text = strings.ToValidUTF8(text[:math.MaxUint8-3], "") + "..."
	}
	return &wire.Method{ID: id, Code: e.number, Text: text, Cause: e.cause}
}

func shutdown() *exception {
	return connectionForced.because("broker forced connection closure with reason 'shutdown'")
}

// exceptionFor gives a reply code to an error from handling a method.
func exceptionFor(err error, cause wire.ID) *exception {
	var e *exception
	switch {
	case errors.As(err, &e):
	case errors.Is(err, warren.ErrClosed):
		return shutdown()
	case errors.Is(err, wire.ErrMalformed):
		e = frameError.because("%v", err)
	case errors.Is(err, warren.ErrNotFound): // deleted between its lookup and its use
		e = notFound.because("%v", err)
	case errors.Is(err, warren.ErrInvalid):
		e = preconditionFailed.because("%v", err)
	default:
		e = internalError.because("%v", err)
	}
	if e.replyCode != connectionForced {
		e.cause = cause
	}
	return e
}

// resource is a queue or an exchange, as reply texts name it.
type resource struct{ kind, name, vhost string }

func (r resource) String() string {
	return fmt.Sprintf("%s '%s' in vhost '%s'", r.kind, r.name, r.vhost)
}

func (r resource) missing() *exception { return notFound.because("no %v", r) }

func (c *conn) queueNamed(name string) resource    { return resource{"queue", name, c.vhost} }
func (c *conn) exchangeNamed(name string) resource { return resource{"exchange", name, c.vhost} }
