package diff

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren/internal/amqp/wire"
)

// probe is a second connection, which watches the queues.
type probe struct{ *client }

func newProbe(c *client) probe {
	p := probe{c}
	p.call(wire.Method{ID: wire.ChannelOpen})
	return p
}

// call opens the channel again if m closes it.
func (p probe) call(m wire.Method) wire.Method {
	p.send(frame{channel: 1, Method: m})
	f, _ := p.next(patience)
	if f.ID == wire.ChannelClose {
		p.call(wire.Method{ID: wire.ChannelOpen})
	}
	return f.Method
}

// state has each queue's ready messages and consumers, or the code for its absence.
// RabbitMQ's count of a quorum queue's consumers is a listed difference.
func (p probe) state(quorum map[string]bool) string {
	text := "    ="
	for _, name := range slices.Sorted(maps.Keys(quorum)) {
		switch m := p.call(wire.Method{ID: wire.QueueDeclare, Queue: name, Passive: true}); {
		case m.ID != wire.QueueDeclareOk:
			text += fmt.Sprintf(" %s:error %d", name, m.Code)
		case quorum[name]:
			text += fmt.Sprintf(" %s:%d", name, m.Messages)
		default:
			text += fmt.Sprintf(" %s:%d/%d", name, m.Messages, m.Consumers)
		}
	}
	return text + "\n"
}

func (p probe) deleteAll(t *testing.T, prefix string) {
	n := names(prefix)
	for i := range allQueues + 1 { // with that of declareOddly
		assert.Equal(t, wire.QueueDeleteOk, p.call(wire.Method{ID: wire.QueueDelete, Queue: n.queue(i)}).ID)
	}
	for i := range allExchanges {
		assert.Equal(t, wire.ExchangeDeleteOk, p.call(wire.Method{ID: wire.ExchangeDelete, Exchange: n.exchange(i)}).ID)
	}
}
