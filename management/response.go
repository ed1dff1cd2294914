package management

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"unicode/utf8"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/defs"
	"github.com/warren/warren/internal/node"
	"github.com/warren/warren/internal/spec"
)

// object is a JSON object. It is a map so that a list can be sorted and cut by any field.
type object = map[string]any

// status is an answer with no body.
type status int

const (
	created   = status(http.StatusCreated)
	noContent = status(http.StatusNoContent)
)

func createdUnless(existed bool) status {
	if existed {
		return noContent
	}
	return created
}

// unhealthy is the answer of a health check that fails.
type unhealthy object

// problem is an error as RabbitMQ answers it.
type problem struct {
	status int
	Kind   string `json:"error"`
	Reason any    `json:"reason"` // a text, or a list of them
}

func (p problem) Error() string { return fmt.Sprint(p.Kind, ": ", p.Reason) }

var (
	errNotFound     = problem{http.StatusNotFound, "Object Not Found", "Not Found"}
	errHostNotFound = notFound("vhost_not_found")
)

func badRequest(reason any) problem  { return problem{http.StatusBadRequest, "bad_request", reason} }
func notFound(reason string) problem { return problem{http.StatusNotFound, "not_found", reason} }
func notAuthorised(reason string) problem {
	return problem{http.StatusUnauthorized, "not_authorised", reason}
}

func checkShort(what, text string) error {
	if len(text) > spec.MaxName {
		return badRequest(fmt.Sprintf("%s has %d bytes, and the most is %d", what, len(text), spec.MaxName))
	}
	return nil
}

// AMQP's reply codes that have a status of their own.
const (
	accessRefused = 403
	amqpNotFound  = 404
	internalError = 541
)

func (r *request) problemFor(err error) (p problem) {
	var tooLong *http.MaxBytesError
	var refusal node.Refusal
	switch {
	case errors.As(err, &tooLong):
		return badRequest(fmt.Sprintf("Exceeded HTTP request body size limit of %d bytes", tooLong.Limit))
	case errors.As(err, &p):
		return p
	case errors.As(err, &refusal):
		switch code, detail := refusal.Reply(); code {
		case accessRefused:
			return notAuthorised("Access refused.")
		case amqpNotFound:
			return notFound(detail)
		case internalError:
		default:
			return badRequest(detail)
		}
	case errors.Is(err, warren.ErrInvalid), errors.Is(err, warren.ErrConflict), errors.Is(err, warren.ErrNotFound):
		return badRequest(err.Error())
	}
	r.node.Log.Error("management: a request failed", "method", r.Method, "path", r.URL.EscapedPath(), "error", err)
	return problem{http.StatusInternalServerError, "Internal Server Error", err.Error()}
}

func (r *request) respond(answer any, err error) {
	code := http.StatusOK
	if err != nil {
		p := r.problemFor(err)
		answer, code = p, p.status
	}
	switch a := answer.(type) {
	case status:
		r.writer.WriteHeader(int(a))
		return
	case unhealthy:
		a["status"], code = "failed", http.StatusServiceUnavailable
	case object:
		answer = r.columns().of(a)
	}
	text, err := json.Marshal(answer)
	if err != nil {
		r.respond(nil, err)
		return
	}
	r.writer.Header().Set("Content-Type", "application/json")
	r.writer.WriteHeader(code)
	_, _ = r.writer.Write(text) // the client has left
}

// showTable makes an object of arguments or headers, whatever they hold.
func showTable(fields map[string]any) object {
	shown := make(object, len(fields))
	for name, value := range fields {
		shown[name] = showValue(value)
	}
	return shown
}

func showValue(value any) any {
	switch v := value.(type) {
	case map[string]any:
		return showTable(v)
	case []any:
		shown := make([]any, len(v))
		for i, item := range v {
			shown[i] = showValue(item)
		}
		return shown
	case []byte:
		return showValue(string(v))
	case string:
		if !utf8.ValidString(v) {
			return "Not UTF-8, base64 is: " + base64.StdEncoding.EncodeToString([]byte(v))
		}
		return v
	}
	if shown, err := defs.ToJSON(value); err == nil {
		return shown
	}
	return fmt.Sprint(value) // NaN or an infinity
}
