package dashboard

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/message"
)

const (
	maxFormBytes   = 1 << 20
	publishTimeout = 5 * time.Second // on a full queue that blocks
)

type publishView struct {
	address
	Delay, Priority, ContentType, Body string
	Problem, Token                     string
}

func (h *handler) publishForm(form url.Values) publishView {
	return publishView{
		address: addressIn(form, h.watcher.snapshot()), Token: h.receipts.token(),
		Delay: strings.TrimSpace(form.Get("delay")), Priority: strings.TrimSpace(form.Get("priority")),
		ContentType: cmp.Or(strings.TrimSpace(form.Get("type")), "application/json"),
		Body:        strings.ReplaceAll(form.Get("body"), "\r\n", "\n"), // browsers send every line break so
	}
}

func (v publishView) page() page {
	return page{template: "publish", Title: "Publish", Tab: "publish", Content: v}
}

func (h *handler) publishPage(r request) (page, error) {
	if !h.options.Actions {
		return page{}, errReadOnly
	}
	return h.publishForm(r.query).page(), nil
}

func (h *handler) publish(ctx context.Context, w http.ResponseWriter, r *http.Request, token string) error {
	if !h.options.Actions {
		return errReadOnly
	}
	r.Body = http.MaxBytesReader(w, r.Body, maxFormBytes)
	var tooLarge *http.MaxBytesError
	if err := r.ParseForm(); errors.As(err, &tooLarge) {
		return problemf(http.StatusRequestEntityTooLarge, "The form is larger than %s. Publish large messages from a program.", size(maxFormBytes))
	} else if err != nil {
		return problem{http.StatusBadRequest, "The form is malformed."}
	}
	v := h.publishForm(r.PostForm)
	done, err := h.receipts.once(token, r.PostForm.Encode(), func() outcome { return h.send(ctx, v) })
	if err == nil && done.err == nil {
		done.redirect(w)
		return nil
	}
	if err == nil {
		err = done.err
	}
	v.Problem = inWords(err)
	h.render(w, r, statusOf(err), v.page()) // with all that was typed
	return nil
}

func (h *handler) send(ctx context.Context, v publishView) outcome {
	p, err := v.publishing()
	if err != nil {
		return outcome{err: err}
	}
	ctx, stop := context.WithTimeout(ctx, publishTimeout)
	defer stop()
	took, err := h.engine.Inject(ctx, p)
	if err != nil && len(took) == 0 {
		return outcome{err: err}
	}
	h.acted("publish", err, "exchange", v.Exchange, "key", v.Key, "id", v.ID, "count", len(took))
	o := outcome{next: link("publish", "exchange", v.Exchange, "key", v.Key), Text: "Published to " + plural(len(took), "queue") + ":"}
	o.Queues = slices.Clone(took[:min(len(took), 2*maxFan)])
	if o.More = len(took) - len(o.Queues); err != nil {
		o.Trouble = inWords(err) + " Publish to a queue by its name, since the same publish again would give the others a second copy."
	}
	return o
}

func (v publishView) publishing() (*message.Publishing, error) {
	env, err := v.envelope()
	if err != nil {
		return nil, err
	}
	if _, given := env.Headers.Lookup(amqpmap.HeaderDelay); given {
		return nil, problem{http.StatusBadRequest, "Only AMQP clients delay a message by x-delay. Use the Delay field."}
	}
	delay, err := time.ParseDuration(cmp.Or(v.Delay, "0"))
	if err != nil || delay < 0 {
		return nil, problem{http.StatusBadRequest, "The delay must be a duration, such as 30s, 5m or 1h30m."}
	}
	priority, err := strconv.ParseUint(cmp.Or(v.Priority, "0"), 10, 8)
	if err != nil {
		return nil, problem{http.StatusBadRequest, "The priority must be a whole number from 0 to 255."}
	}
	if env.Details.ContentType = v.ContentType; v.ContentType == "application/json" {
		if err := checkJSON(v.Body); err != nil {
			return nil, problemf(http.StatusBadRequest, "The body is not JSON: %v. Correct it, or choose another content type.", err)
		}
	}
	return &message.Publishing{Body: []byte(v.Body), Envelope: env, Terms: message.Terms{Mandatory: true, Delay: delay, Priority: uint8(priority)}}, nil
}
