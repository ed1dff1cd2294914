package diff

import (
	"log/slog"
	"math/rand/v2"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/amqpserver"
	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/test/rawclient"
	"github.com/warren/warren/internal/test/servertest"
)

// step is what was sent at once, and all that came of it on warren.
type step struct {
	sent, answers []frame
	queues        []string // those there before it or after
	state         string   // of those
}

// channel is what a client knows of one of its channels.
type channel struct {
	open, tx, global bool
	unacked          []uint64
	consumers        map[string]bool // by tag: whether it acknowledges
}

// program draws steps, and runs each on warren to know what makes sense next.
type program struct {
	*rand.Rand
	names
	broker                    *warren.Broker
	client                    *rawclient.Client
	probe                     probe
	steps                     []step
	channels                  map[uint16]*channel
	declared                  map[string]wire.Method // the last declaration of each name that worked
	expired                   map[string]bool        // the bodies that had a TTL of 0
	bindings                  []wire.Method
	quorum                    [allQueues]bool
	prioritizing, prefetching bool
	sharingPrefetch           bool // channels may have a limit of their own
	serial                    int
	over                      bool // no more can be compared
}

func record(t *testing.T, seed uint64, prefix string, uri amqp.URI) (steps []step) {
	synctest.Test(t, func(t *testing.T) {
		broker := warren.New(warren.WithLogger(slog.New(slog.DiscardHandler)))
		defer broker.Close()
		server := &amqpserver.Server{Broker: broker, VHost: uri.Vhost, Authenticate: func(string, string, net.Addr) bool { return true }}
		defer server.Close()
		dial := func() *rawclient.Client {
			ours, theirs := net.Pipe()
			require.NoError(t, servertest.Of(server).ServeConn(theirs))
			c, err := rawclient.Connect(ours, uri)
			require.NoError(t, err)
			return c
		}
		p := &program{
			Rand: rand.New(rand.NewPCG(seed, 0)), names: names(prefix), broker: broker, client: dial(), probe: newProbe(dial()),
			channels: map[uint16]*channel{}, declared: map[string]wire.Method{}, expired: map[string]bool{},
		}
		defer p.client.Close()
		defer p.probe.Close()
		p.draw(*length)
		steps = p.steps
	})
	return steps
}

func (p *program) queues() (names []string) {
	stats := p.broker.Stats().Queues
	for i := range allQueues {
		if _, ok := stats[p.queue(i)]; ok {
			names = append(names, p.queue(i))
		}
	}
	return names
}

// interleavesQuorumConsumers reports whether a quorum queue served several consumers
// of one channel at once. The order between them is a listed difference.
func (p *program) interleavesQuorumConsumers(answers []frame) bool {
	served := map[uint16]string{}
	for _, f := range answers {
		if f.ID != wire.BasicDeliver || !p.quorum[queueOf(f.Channel)] {
			continue
		}
		if tag, ok := served[f.Channel]; ok && tag != f.ConsumerTag {
			return true
		}
		served[f.Channel] = f.ConsumerTag
	}
	return false
}

// closesOverExpiredHead reports whether f closes a channel of a priority queue whose
// head is past its TTL. That RabbitMQ may expire it then is a listed difference.
func (p *program) closesOverExpiredHead(f frame) bool {
	if f.Channel < firstOfQueues || f.ID != wire.ChannelClose && f.ID != wire.ChannelCloseOk {
		return false
	}
	head, _ := p.broker.Peek(p.queue(queueOf(f.Channel)), 1) // none if it is missing
	return len(head) > 0 && p.expired[string(head[0].Body.([]byte))]
}

func (p *program) exists(queue string) bool { return slices.Contains(p.queues(), queue) }

// on returns a channel, which it opens if need be.
func (p *program) on(id uint16) *channel {
	if ch := p.channels[id]; ch != nil && ch.open {
		return ch
	}
	ch := &channel{open: true, consumers: map[string]bool{}}
	p.channels[id] = ch
	p.run(frame{Channel: id, Method: wire.Method{ID: wire.ChannelOpen}})
	switch id {
	case confirming:
		p.do(id, wire.Method{ID: wire.ConfirmSelect})
	case transacting:
		p.do(id, wire.Method{ID: wire.TxSelect})
	}
	return ch
}

// do reports whether the channel outlives m.
func (p *program) do(id uint16, m wire.Method) bool {
	ch := p.on(id)
	p.run(frame{Channel: id, Method: m})
	return ch.open && !p.over
}

// run makes one step of frames on one channel.
func (p *program) run(frames ...frame) {
	if p.over {
		return
	}
	last := frames[len(frames)-1]
	if slices.Contains([]wire.ID{wire.BasicPublish, wire.BasicAck, wire.BasicNack, wire.BasicReject}, last.ID) {
		// These have no answer. That of this sync shows that the channel has dealt with them.
		frames = append(frames, frame{Channel: last.Channel, Method: wire.Method{ID: wire.ChannelFlow, Active: true}})
	}
	s := step{sent: frames, queues: p.queues()}
	p.client.Send(frames...)
	time.Sleep(time.Second) // of the fake clock, which moves once all is still
	s.answers = p.client.Take(len(p.client.Incoming), patience)
	if p.interleavesQuorumConsumers(s.answers) || slices.ContainsFunc(s.answers, p.closesOverExpiredHead) {
		p.over = true
		return
	}
	s.queues = slices.Compact(slices.Sorted(slices.Values(append(s.queues, p.queues()...))))
	if slices.ContainsFunc(s.answers, func(f frame) bool { return f.ID == wire.ConnectionClose }) {
		s.queues = nil // a connection holds on to its consumers until it is answered, or for a while
	}
	s.state = p.probe.state(s.queues)
	p.steps = append(p.steps, s)
	for _, f := range s.answers {
		p.note(f, last)
	}
}

func (p *program) note(f, request frame) {
	switch ch := p.channels[f.Channel]; f.ID {
	case wire.ConnectionClose:
		p.over = true
	case wire.ChannelClose, wire.ChannelCloseOk:
		*ch = channel{}
	case wire.BasicQosOk:
		ch.global = ch.global || request.Global
	case wire.TxSelectOk:
		ch.tx = true
	case wire.BasicConsumeOk:
		ch.consumers[f.ConsumerTag] = !request.NoAck
	case wire.BasicCancel, wire.BasicCancelOk:
		delete(ch.consumers, f.ConsumerTag)
	case wire.BasicDeliver, wire.BasicGetOk:
		if ch.consumers[f.ConsumerTag] || f.ID == wire.BasicGetOk && !request.NoAck {
			ch.unacked = append(ch.unacked, f.DeliveryTag)
		}
	}
}
