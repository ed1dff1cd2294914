package diff

import (
	"crypto/rand"
	"flag"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/test/rawclient"
)

var (
	first    = flag.Uint64("first", 1, "the first seed")
	seeds    = flag.Uint64("seeds", 40, "how many programs to run")
	length   = flag.Int("steps", 80, "how many steps to draw for each")
	tries    = flag.Int("tries", len(paces), "how often to replay a program that differs")
	lateness = flag.Duration("wait", 10*time.Second, "how long RabbitMQ may take to do what warren did")
)

const patience = time.Minute // for what must happen

// A replay that differs is tried again, with each of these pauses after its steps.
var paces = []time.Duration{0, 10 * time.Millisecond, 50 * time.Millisecond, 250 * time.Millisecond}

func TestWarrenAnswersAsRabbitMQDoes(t *testing.T) {
	url := os.Getenv("RABBITMQ_URL")
	if url == "" {
		t.Skip("set RABBITMQ_URL to compare with a real RabbitMQ")
	}
	uri, err := amqp.ParseURI(url)
	require.NoError(t, err)
	for seed := *first; seed < *first+*seeds; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			prefix := "diff-" + rand.Text()[:8] + "-"
			steps := record(t, seed, prefix, uri)
			var at int
			var got string
			for _, pace := range paces[:min(*tries, len(paces))] {
				if at, got = replay(t, uri, prefix, steps, pace); at == len(steps) {
					return
				}
				t.Logf("step %d differs at a pace of %v", at, pace)
			}
			story := fmt.Sprintf("on warren:\n%sbut that last step on RabbitMQ:\n%s", tell(steps[:at+1]), got)
			t.Error(strings.ReplaceAll(story, prefix, ""))
		})
	}
}

// tell leaves out the syncs, and the states that did not change.
func tell(steps []step) string {
	var b strings.Builder
	var state string
	for _, s := range steps {
		for _, f := range s.sent {
			if f.ID != wire.ChannelFlow || !f.Active {
				fmt.Fprintf(&b, "> %v\n", f)
			}
		}
		for line := range strings.Lines(transcribe(s.answers)) {
			if !strings.Contains(line, "flow-ok") {
				b.WriteString(line)
			}
		}
		if s.state != state {
			state = s.state
			b.WriteString(state)
		}
	}
	return b.String()
}

func dial(t *testing.T, uri amqp.URI) *rawclient.Client {
	conn, err := net.Dial("tcp", net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port)))
	require.NoError(t, err)
	c, err := rawclient.Connect(conn, uri)
	require.NoError(t, err)
	return c
}

// replay returns how many steps agree, and what RabbitMQ made of the next.
func replay(t *testing.T, uri amqp.URI, prefix string, steps []step, pace time.Duration) (int, string) {
	c, p := dial(t, uri), newProbe(dial(t, uri))
	defer p.Close()
	defer p.deleteAll(t, prefix)
	defer c.Close()
	for i, s := range steps {
		c.Send(s.sent...)
		answers := c.Take(len(s.answers), *lateness)
		time.Sleep(pace)
		state := p.state(s.queues)
		agree := transcribe(answers) == transcribe(s.answers)
		for start := time.Now(); agree && state != s.state && time.Since(start) < *lateness; {
			time.Sleep(time.Since(start) / 4)
			state = p.state(s.queues)
		}
		if extra := c.Take(len(c.Incoming), patience); !agree || state != s.state || len(extra) > 0 {
			return i, transcribe(append(answers, extra...)) + state
		}
	}
	return len(steps), ""
}
