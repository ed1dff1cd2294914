package rabbitmq

import (
	"context"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/seam"
)

// description is how a queue was declared.
type description struct {
	seam.Queue
	partial bool // RabbitMQ did not tell all of it
}

// memo keeps what was discovered about one queue.
type memo struct {
	mu    sync.Mutex
	queue description
	at    time.Time
}

func (m *memo) get(s *session, name string, maxAge time.Duration) (description, error) {
	if q, declared := s.client.declared.queue(name); declared {
		return description{Queue: q}, nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.at.IsZero() || time.Since(m.at) > maxAge {
		q, err := s.discover(s.ctx, name)
		if err != nil {
			return q, err
		}
		m.queue, m.at = q, time.Now()
	}
	return m.queue, nil
}

// mostArguments is more than the number that RabbitMQ compares.
const mostArguments = 32

var currentValue = regexp.MustCompile(`(?s) but current is (?:the value '(.*)' of type '(\w+)'|'(.*)')$`)

// discover finds out how a queue that this bus did not declare was declared.
// AMQP has no way to ask, but a declaration that differs is told one of the
// differences.
func (s *session) discover(ctx context.Context, name string) (q description, _ error) {
	if _, err := s.inspect(ctx, name); err != nil {
		return q, err
	}
	durable, autoDelete, args := true, false, map[string]any{}
	for range mostArguments {
		err := s.do(ctx, func(ch *amqp.Channel) error {
			_, err := ch.QueueDeclare(name, durable, autoDelete, false, false, args)
			return err
		})
		if q.partial = err != nil; q.partial && !exception(err).Recover {
			return q, err
		}
		arg := inequivalence.FindStringSubmatch(exception(err).Reason)
		if arg == nil {
			break
		}
		value := currentValue.FindStringSubmatch(arg[2])
		if value == nil {
			if strings.HasPrefix(arg[1], "x-dead-letter-") && args["x-dead-letter-exchange"] == nil {
				args["x-dead-letter-exchange"] = "" // there is one, by a name too long to be told
			}
			break
		}
		switch text := value[1] + value[3]; arg[1] {
		case "durable":
			durable = !durable
		case "auto_delete":
			autoDelete = !autoDelete
		default:
			args[arg[1]] = parseArgument(text, value[2])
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
	if kind == "bool" {
		return text == "true"
	}
	return text
}
