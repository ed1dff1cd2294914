package diff

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/test/rawclient"
)

// probe is a second connection, which watches the queues.
type probe struct{ *rawclient.Client }

func newProbe(c *rawclient.Client) probe {
	p := probe{c}
	p.call(wire.Method{ID: wire.ChannelOpen})
	return p
}

// call opens the channel again if m closes it.
func (p probe) call(m wire.Method) wire.Method {
	p.Send(frame{Channel: 1, Method: m})
	f, _ := p.Next(patience)
	if f.ID == wire.ChannelClose {
		p.call(wire.Method{ID: wire.ChannelOpen})
	}
	return f.Method
}

// state has each queue's ready messages and consumers, or the code for its absence.
func (p probe) state(queues []string) string {
	text := "    ="
	for _, name := range queues {
		if m := p.call(wire.Method{ID: wire.QueueDeclare, Queue: name, Passive: true}); m.ID == wire.QueueDeclareOk {
			text += fmt.Sprintf(" %s:%d/%d", name, m.Messages, m.Consumers)
		} else {
			text += fmt.Sprintf(" %s:error %d", name, m.Code)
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
