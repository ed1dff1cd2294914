package rabbitmq

import (
	"context"
	"math"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/spec"
)

// queueInfo is how a queue was declared.
type queueInfo struct {
	spec.Queue
	partial bool // RabbitMQ did not tell all of it
}

// knownQueue returns a queue that this bus declared, or a subscriber's.
func (c *client) knownQueue(name string) (spec.Queue, bool) {
	if q, declared := c.declared.queue(name); declared {
		return q, true
	}
	if strings.HasPrefix(name, spec.PrivatePrefix) {
		return subscriptionQueue(name), true
	}
	return spec.Queue{}, false
}

const forever time.Duration = math.MaxInt64

// queueInfoCache keeps what was discovered about one queue.
type queueInfoCache struct {
	once sync.Once
	lock semaphore
	info queueInfo
	at   time.Time
}

func (c *queueInfoCache) get(ctx context.Context, s *session, name string, maxAge time.Duration) (queueInfo, error) {
	if q, known := s.client.knownQueue(name); known {
		return queueInfo{Queue: q}, nil
	}
	c.once.Do(func() { c.lock = make(semaphore, 1) })
	if err := c.lock.acquire(ctx); err != nil {
		return queueInfo{}, err
	}
	defer c.lock.release()
	if c.at.IsZero() || time.Since(c.at) > maxAge {
		q, err := s.discover(ctx, name)
		if err != nil {
			return q, err
		}
		c.info, c.at = q, time.Now()
	}
	return c.info, nil
}

// maxArguments is more than the number that RabbitMQ compares.
const maxArguments = 32

var currentValue = regexp.MustCompile(`(?s) but current is (?:the value '(.*)' of type '(\w+)'|'(.*)')$`)

// discover finds out how a queue that this bus did not declare was declared.
// AMQP has no way to ask, but a declaration that differs is told one of the
// differences. So it declares the queue, and corrects itself until that succeeds.
func (s *session) discover(ctx context.Context, name string) (q queueInfo, _ error) {
	if err := s.find(ctx, target{queue: name}); err != nil && exception(err).Code != amqp.AccessRefused {
		return q, err
	}
	durable, autoDelete, args := true, false, map[string]any{argQueueType: "classic"}
	for range maxArguments {
		err := s.withChannel(ctx, func(ch *amqp.Channel) error {
			_, err := ch.QueueDeclare(name, durable, autoDelete, false, false, args)
			return err
		})
		q.partial = err != nil
		if q.partial && !isChannelException(err) {
			return q, err
		}
		arg, detail := parseInequivalence(exception(err).Reason)
		value := currentValue.FindStringSubmatch(detail)
		if value == nil {
			if strings.HasPrefix(arg, "x-dead-letter-") && args["x-dead-letter-exchange"] == nil {
				args["x-dead-letter-exchange"] = "" // there is one, but the text was cut before its name
			}
			break
		}
		switch arg {
		case "durable":
			durable = !durable
		case "auto_delete":
			autoDelete = !autoDelete
		default:
			args[arg] = parseArgument(value[1]+value[3], value[2])
		}
	}
	q.Queue, _ = amqpmap.Queue(name, durable, autoDelete, args) // it has the rules even if it dislikes an argument
	q.LikeRabbitMQ = false
	return q, nil
}

func parseArgument(text, kind string) any {
	if n, err := strconv.ParseInt(text, 10, 64); err == nil && kind != "longstr" {
		return n
	}
	if kind == "bool" || kind == "" && (text == "true" || text == "false") {
		return text == "true"
	}
	return text
}
