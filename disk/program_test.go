package disk

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
)

// program is a seeded run of steps on queues of its own. Wherever it is cut off,
// a file must hold what a broker in memory has after some whole number of steps:
// all those that were confirmed, and none that had not begun. So no confirmed
// message is lost, no cancelled one returns, and nothing is half done.
type program struct {
	seed   uint64
	broker *warren.Broker
	random *rand.Rand
	steps  int
}

func newProgram(seed uint64, b *warren.Broker) *program {
	return &program{seed: seed, broker: b, random: rand.New(rand.NewPCG(seed, 0))}
}

func (p *program) name(role string) string { return fmt.Sprint(p.seed, ".", role) }

var roles = []string{"work", "copy", "dead", "morgue", "timeouts", "parking"}

func (p *program) topology() []warren.Definition {
	all, dead := p.name("all"), p.name("dead")
	return []warren.Definition{
		warren.Exchange{Name: all, Kind: warren.Fanout}, warren.Exchange{Name: dead, Kind: warren.Fanout},
		warren.Queue{Name: p.name("work"), DeadLetter: warren.Route{Exchange: dead}},
		warren.Queue{Name: p.name("parking"), DeadLetter: warren.Route{Exchange: "absent"}},
		warren.Queue{Name: p.name("copy")}, warren.Queue{Name: dead}, warren.Queue{Name: p.name("morgue")}, warren.Queue{Name: p.name("timeouts")},
		warren.Binding{Exchange: all, Queue: p.name("work")}, warren.Binding{Exchange: all, Queue: p.name("copy")},
		warren.Binding{Exchange: all, Queue: p.name("parking")},
		warren.Binding{Exchange: dead, Queue: dead}, warren.Binding{Exchange: dead, Queue: p.name("morgue")},
	}
}

// step reports whether the broker has promised that all so far is on disk.
func (p *program) step() (confirmed bool, err error) {
	ctx, b := context.Background(), p.broker
	if p.steps++; p.steps == 1 {
		return true, b.Declare(ctx, p.topology()...)
	}
	id, timeout := fmt.Sprint(p.steps), fmt.Sprint("timeout", p.random.IntN(4))
	body := []byte(strings.Repeat(id, []int{1, 20, 20, 1000, 20_000}[p.random.IntN(5)]))
	switch dice := p.random.IntN(20); {
	case dice < 3:
		return true, warren.Publish(ctx, b, "", p.name("work"), body, warren.ID(id))
	case dice < 6:
		return true, warren.Publish(ctx, b, p.name("all"), "", body, warren.ID(id))
	case dice < 8:
		return true, warren.Publish(ctx, b, "", p.name("timeouts"), body, warren.ID(timeout), warren.Delay(time.Hour), warren.Replace())
	case dice < 9:
		_, err = b.Cancel(ctx, p.name("timeouts"), timeout)
		return true, err
	case dice < 10:
		_, err = b.Purge(ctx, p.name("morgue"))
		return true, err
	case dice < 12:
		moved, err := b.Redrive(ctx, p.name("dead"))
		return moved > 0, err
	case dice < 15:
		return false, p.settle(roles[p.random.IntN(2)], message.Outcome{Verb: message.Ack})
	case dice < 17:
		return false, p.settle("work", message.Outcome{Verb: message.Reject})
	case dice < 18:
		return false, p.settle("parking", message.Outcome{Verb: message.Reject})
	case dice < 19:
		return false, p.settle("work", message.Outcome{Verb: message.Requeue})
	}
	return false, p.settle("copy", message.Outcome{Verb: message.Retry, Wait: time.Hour})
}

func (p *program) settle(role string, o message.Outcome) error {
	lease, _, err := bridge.Root.Server(p.broker).Take(context.Background(), p.name(role))
	if errors.Is(err, warren.ErrEmpty) {
		return nil
	} else if err != nil {
		return err
	}
	return lease.Settle(o)
}

// state describes the program's part of its broker.
func (p *program) state() string {
	var lines []string
	for _, d := range p.broker.Topology() {
		if line := fmt.Sprint(d); strings.HasPrefix(line, "{"+p.name("")) {
			lines = append(lines, line)
		}
	}
	for _, role := range roles {
		var waiting []string
		_ = bridge.Root.Inspector(p.broker).Browse(p.name(role), "", 1<<20, func(w bridge.Waiting) {
			body, _ := w.Body.([]byte)
			line := fmt.Sprint(role, ": ", w.Envelope.ID, " phase ", w.Phase, " attempt ", w.Attempt, " body ", crc32.ChecksumIEEE(body))
			for _, d := range w.Envelope.Read().Deaths {
				line += fmt.Sprint(" died ", d.Count)
			}
			if w.Phase == journal.Delayed || w.Phase == journal.Retrying {
				waiting = append(waiting, line) // their order depends on the clock
			} else {
				lines = append(lines, line)
			}
		})
		lines = append(lines, slices.Sorted(slices.Values(waiting))...)
	}
	return strings.Join(lines, "\n")
}

// progress is how many steps a program was known to have got through.
type progress struct{ confirmed, begun int }

// run takes steps until one fails, and tells note before each and at the end.
func (p *program) run(steps int, note func(progress)) error {
	var at progress
	for range steps {
		at.begun++
		note(at)
		confirmed, err := p.step()
		if err != nil {
			return err
		}
		if confirmed {
			at.confirmed = at.begun
		}
	}
	note(at)
	return nil
}

// requireRecovered checks what is left of a program in b, and returns that.
func requireRecovered(t *testing.T, b *warren.Broker, seed uint64, at progress) string {
	t.Helper()
	require.NoError(t, b.Idle(t.Context()))
	got, model := newProgram(seed, b).state(), newProgram(seed, warren.New(quiet))
	defer model.broker.Close()
	for model.steps < at.confirmed || model.state() != got {
		if model.steps == at.begun {
			require.Equal(t, model.state(), got, "program %d is at none of its steps from %d to %d", seed, at.confirmed, at.begun)
		}
		_, err := model.step()
		require.NoError(t, err)
	}
	return got
}
