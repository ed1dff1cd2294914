package management

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/node"
)

const (
	maxBodyBytes = 1 << 20
	// maxCatchUp is how long a request waits for connections that are busy.
	maxCatchUp = 250 * time.Millisecond
)

// request is one request, and the node as it was when that came.
type request struct {
	*http.Request
	*handler
	writer http.ResponseWriter
	state  *node.State
	login  node.Login
	needs  rule
	path   map[string]string // the values of the route's wildcards

	sampledAt int64 // Unix milliseconds, if the query asks for the history of lengths
}

// host returns the virtual host that the path names, or the error otherwise.
func (r *request) host(otherwise error) (*node.Host, error) {
	if h := r.state.Host(r.path["vhost"]); h != nil {
		return h, nil
	}
	return nil, otherwise
}

// hosts returns the virtual host that the path names, or else all, if the user may enter.
func (r *request) hosts() ([]*node.Host, error) {
	return r.hostsThat(func(h *node.Host) bool { return r.mayEnter(h.Name) })
}

// visibleHosts is hosts for what a monitoring user may see without a permission.
func (r *request) visibleHosts() ([]*node.Host, error) {
	return r.hostsThat(func(h *node.Host) bool { return r.monitors() || r.mayEnter(h.Name) })
}

func (r *request) hostsThat(allowed func(*node.Host) bool) ([]*node.Host, error) {
	if _, named := r.path["vhost"]; !named {
		return filter(r.state.Hosts(), allowed), nil
	}
	h, err := r.host(errNotFound)
	if err != nil {
		return nil, err
	}
	return filter([]*node.Host{h}, allowed), nil
}

// filter works in place, and returns no nil, which JSON would write as null.
func filter[T any](all []T, keep func(T) bool) []T {
	if all == nil {
		return []T{}
	}
	return slices.DeleteFunc(all, func(item T) bool { return !keep(item) })
}

// matches reports whether the path has no such wildcard, or has value for it.
func (r *request) matches(wildcard, value string) bool {
	want, named := r.path[wildcard]
	return !named || want == value
}

// catchUp makes counts exact: they include what clients have sent without confirms.
func (r *request) catchUp() {
	ctx, cancel := context.WithTimeout(r.Context(), maxCatchUp)
	defer cancel()
	r.server.CatchUp(ctx, r.path["vhost"])
}

// do has the server handle a method, as it would from the user's own channel.
func (r *request) do(h *node.Host, m *wire.Method) error {
	for _, name := range []string{m.Queue, m.Exchange, m.Destination, m.Key, m.Type} {
		if err := checkShort("a name or key", name); err != nil {
			return err
		}
	}
	return r.server.Session(r.Context(), r.login, h).Do(m)
}

// change edits the node. Its answer is 201 if isNew holds beforehand, and otherwise 204.
func (r *request) change(isNew func(*node.Draft) bool, edit func(*node.Draft) error) (any, error) {
	answer := noContent
	err := r.node.Change(func(d *node.Draft) error {
		// The user, its rights or the virtual host may have gone while the body arrived.
		if err := r.readmit(d.State); err != nil {
			return err
		}
		if isNew != nil && isNew(d) {
			answer = created
		}
		return edit(d)
	})
	return answer, err
}

// remove edits the node if exists holds, and is otherwise a 404.
func (r *request) remove(exists func(*node.Draft) bool, edit func(*node.Draft)) (any, error) {
	return r.change(nil, func(d *node.Draft) error {
		if !exists(d) {
			return errNotFound
		}
		edit(d)
		return nil
	})
}

// limitBody refuses a body that says it is too long, and cuts off one that does not.
func (r *request) limitBody(limit int64) error {
	if r.ContentLength > limit {
		return &http.MaxBytesError{Limit: limit}
	}
	r.Body = http.MaxBytesReader(r.writer, r.Body, limit)
	return nil
}

// decode reads the body, a JSON object that must have the required keys. An empty body
// has no keys.
func (r *request) decode(into any, required ...string) error {
	return r.decodeUpTo(maxBodyBytes, into, required...)
}

func (r *request) decodeUpTo(limit int64, into any, required ...string) error {
	if err := r.limitBody(limit); err != nil {
		return err
	}
	text, err := io.ReadAll(r.Body)
	if err != nil {
		return errors.Join(err, badRequest("The body cannot be read"))
	}
	if len(text) == 0 {
		text = []byte("{}")
	}
	var keys map[string]presence
	if json.Unmarshal(text, &keys) != nil || keys == nil {
		return badRequest("not_json")
	}
	var missing []string
	for _, key := range required {
		if !keys[key] {
			missing = append(missing, "{key_missing,"+key+"}")
		}
	}
	if missing != nil {
		return badRequest("[" + strings.Join(missing, ",") + "]")
	}
	dec := json.NewDecoder(bytes.NewReader(text))
	dec.UseNumber()
	err = dec.Decode(into)
	var refusal problem
	var wrongType *json.UnmarshalTypeError
	switch {
	case err == nil || errors.As(err, &refusal):
		return err
	case errors.As(err, &wrongType):
		field := wrongType.Field[strings.LastIndex(wrongType.Field, ".")+1:]
		return badRequest(fmt.Sprintf("%s cannot be this %s", cmp.Or(field, "a field"), strings.Fields(wrongType.Value)[0]))
	}
	return badRequest(err.Error())
}

// presence is whether a key has a value other than null.
type presence bool

func (p *presence) UnmarshalJSON(text []byte) error {
	*p = string(text) != "null"
	return nil
}

// RabbitMQ takes these three in more forms than JSON has for them, and clients use those.
type (
	flag   bool
	number int64
	table  map[string]any
)

func (f *flag) UnmarshalJSON(text []byte) error {
	switch word := strings.Trim(string(text), `"`); word {
	case "true", "false", "null", "undefined":
		*f = word == "true"
		return nil
	default:
		return badRequest([]string{"not_boolean", word})
	}
}

func (n *number) UnmarshalJSON(text []byte) error {
	word := strings.Trim(string(text), `"`)
	if word == "null" {
		return nil
	}
	value, err := strconv.ParseInt(word, 10, 64)
	if err != nil {
		return badRequest([]string{"not_integer", word})
	}
	*n = number(value)
	return nil
}

func (t *table) UnmarshalJSON(text []byte) error {
	if isEmptyList(text) {
		return nil
	}
	dec := json.NewDecoder(bytes.NewReader(text))
	dec.UseNumber()
	return dec.Decode((*map[string]any)(t))
}

// isEmptyList finds what PHP, and RabbitMQ itself, make of an empty object.
func isEmptyList(text []byte) bool {
	return bytes.HasPrefix(text, []byte("[")) && string(bytes.TrimSpace(text[1:])) == "]"
}
