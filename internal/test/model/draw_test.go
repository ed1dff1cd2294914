package model

import (
	"fmt"
	"time"

	"pgregory.net/rapid"

	"github.com/warren/warren"
)

// Few names and small limits make the steps of a program meet.
var (
	queueNames    = []string{"q0", "q1", "q2", "q3"}
	exchangeNames = []string{"x0", "x1", "x2"}
	keys          = []string{"a", "a.b", "q1"}
	patterns      = []string{"a", "#", "a.*", "a.b", "*", "q1"}
	ids           = []string{"i", "j", "k"}
	colours       = []string{"red", "blue"}
)

func oneOf[T any](t *rapid.T, label string, values ...T) T {
	return rapid.SampledFrom(values).Draw(t, label)
}

// sometimes returns the zero value, or one time in n one of values.
func sometimes[T any](t *rapid.T, label string, n int, values ...T) T {
	return oneOf(t, label, append(make([]T, (n-1)*len(values)), values...)...)
}

func drawDuration(t *rapid.T, label string) time.Duration {
	return time.Duration(rapid.IntRange(20, 400).Draw(t, label)) * time.Millisecond
}

func drawQueue(t *rapid.T, name string) warren.Queue {
	q := warren.Queue{
		Name:         name,
		MaxPriority:  sometimes[uint8](t, "MaxPriority", 2, 1, 2, 255),
		Transient:    sometimes(t, "Transient", 4, true),
		AutoDelete:   sometimes(t, "AutoDelete", 5, true),
		LikeRabbitMQ: sometimes(t, "LikeRabbitMQ", 4, true),
	}
	q.NewestFirst = !q.LikeRabbitMQ && sometimes(t, "NewestFirst", 4, true)
	return drawRules(t, q)
}

// drawRules sets what Update can change.
func drawRules(t *rapid.T, q warren.Queue) warren.Queue {
	q.DeadLetter = oneOf(t, "DeadLetter",
		warren.Route{Key: oneOf(t, "target", "q3", "q2", "q1", "q0")}, warren.Route{},
		warren.Route{Exchange: oneOf(t, "exchange", exchangeNames...), Key: sometimes(t, "key", 2, keys...)})
	q.MaxLength, q.MaxBytes = sometimes(t, "MaxLength", 2, 1, 2, 4), sometimes[int64](t, "MaxBytes", 5, 10, 25)
	q.Overflow = oneOf(t, "Overflow", 0, warren.Refuse, warren.Evict)
	q.Expires = sometimes(t, "Expires", 6, 3*drawDuration(t, "lease"))
	q.MessageTTL = sometimes(t, "MessageTTL", 3, drawDuration(t, "TTL"))
	if q.MaxLength == 0 && q.MaxBytes == 0 && sometimes(t, "Immediately", 10, true) {
		q.MessageTTL = warren.Immediately // with a limit, it would matter how long a commit takes
	}
	return q
}

func drawExchange(t *rapid.T, name string) warren.Exchange {
	return warren.Exchange{
		Name: name, Kind: oneOf(t, "Kind", warren.Topic, warren.Fanout, warren.Direct, warren.Headers),
		Alternate: sometimes(t, "Alternate", 2, exchangeNames...), Transient: sometimes(t, "Transient", 6, true),
	}
}

func drawBinding(t *rapid.T) warren.Binding {
	b := warren.Binding{Exchange: oneOf(t, "Exchange", exchangeNames...), Key: oneOf(t, "Key", patterns...)}
	if b.ToExchange = sometimes(t, "ToExchange", 4, exchangeNames...); b.ToExchange == "" {
		b.Queue = oneOf(t, "Queue", queueNames...)
	}
	if colour := sometimes(t, "colour", 2, colours...); colour != "" {
		b.Args = map[string]any{"colour": colour}
	}
	return b
}

func drawPublish(t *rapid.T, number int) (m message, ts terms) {
	m = message{body: fmt.Sprint("m", number, oneOf(t, "padding", "", "...", "........")), key: oneOf(t, "queue", queueNames...)}
	if m.exchange = sometimes(t, "exchange", 2, exchangeNames...); m.exchange != "" {
		m.key = oneOf(t, "key", keys...)
	}
	ts = plain
	m.id, m.group, m.colour = sometimes(t, "ID", 2, ids...), sometimes(t, "Group", 2, "g", "h"), sometimes(t, "colour", 3, colours...)
	m.priority, ts.mandatory = sometimes[uint8](t, "Priority", 2, 1, 2, 200), sometimes(t, "Mandatory", 3, true)
	ts.replace = m.id != "" && sometimes(t, "Replace", 3, true)
	ts.keepFirst = m.id != "" && !ts.replace && sometimes(t, "KeepFirst", 3, true)
	ts.delay = sometimes(t, "Delay", 4, drawDuration(t, "delay"))
	if sometimes(t, "TTL", 3, true) {
		ts.ttl = oneOf(t, "ttl", drawDuration(t, "ttl"), drawDuration(t, "ttl"), 0)
	}
	return m, ts
}

// drawOptions returns one of the ways to say m and ts.
func drawOptions(t *rapid.T, m message, ts terms) (opts []warren.PublishOption) {
	add := func(wanted bool, option warren.PublishOption) {
		if wanted {
			opts = append(opts, option)
		}
	}
	add(m.id != "", oneOf(t, "how", warren.ID(m.id), warren.WithProperties(warren.Properties{ID: m.id})))
	add(m.group != "", warren.Group(m.group))
	add(m.colour != "", warren.Header("colour", m.colour))
	add(m.priority != 0, warren.Priority(m.priority))
	add(ts.mandatory, warren.Mandatory())
	add(ts.replace, warren.Replace())
	add(ts.keepFirst, warren.KeepFirst())
	add(ts.delay != 0, oneOf(t, "how", warren.Delay(ts.delay), warren.At(time.Now().Add(ts.delay))))
	add(ts.ttl != never, warren.TTL(ts.ttl))
	return opts
}

func drawConsumer(t *rapid.T) (*consumer, []warren.ConsumeOption) {
	c := &consumer{workers: oneOf(t, "Concurrency", 1, 2, 1, 3), waits: defaultWaits, timeout: sometimes(t, "Timeout", 5, drawDuration(t, "timeout"))}
	opts := []warren.ConsumeOption{warren.Timeout(c.timeout)}
	if c.workers > 1 {
		opts = append(opts, warren.Concurrency(c.workers))
	}
	if !sometimes(t, "default waits", 8, true) {
		c.waits = make([]time.Duration, oneOf(t, "retries", 1, 2, 0, 3))
		for i := range c.waits {
			c.waits[i] = drawWait(t)
		}
		opts = append(opts, warren.Retry(c.waits...))
	}
	return c, opts
}

// drawWait is often over within a few steps.
func drawWait(t *rapid.T) time.Duration {
	return oneOf(t, "wait", time.Duration(rapid.IntRange(2, 9).Draw(t, "short"))*time.Millisecond, 0, drawDuration(t, "long"))
}

func drawVerdict(t *rapid.T, number int) verdict {
	text := fmt.Sprint("failure ", number)
	return oneOf(t, "verdict",
		verdict{verb: "fail", text: text}, verdict{verb: "succeed"}, verdict{verb: "snooze", snooze: drawWait(t)}, verdict{verb: "fail", text: text},
		verdict{verb: "reject", text: text}, verdict{verb: "succeed"}, verdict{verb: "panic", text: "panic: " + text}, verdict{verb: "reject"})
}
