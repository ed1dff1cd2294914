package rabbitmq

import (
	"cmp"

	"github.com/warren/warren/internal/message"
)

// Check implements [bridge.Checker].
func (c *client) Check(p *message.Publishing) error {
	e := encoded{Terms: p.Terms, due: dueTime(p.Terms), env: p.Envelope}
	return publishError(e.env, cmp.Or(c.checkPublish(&e), newOutgoing(nil, e.env, e.Priority).checkSize(maxHeaderBytes)))
}
