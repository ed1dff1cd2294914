package warren

import "cmp"

// On a queue with a single active consumer, the others stand by. Only an AMQP
// client or a definitions file can declare one.

func (m *member) isActive() bool { return !m.queue.spec.SingleActive || m.queue.consumers.active == m }

// outranks has RabbitMQ's order of succession.
func (m *member) outranks(other *member) bool {
	return cmp.Or(cmp.Compare(m.priority, other.priority), cmp.Compare(m.prefetch, other.prefetch), cmp.Compare(other.order, m.order)) > 0
}

// activateNext picks the active consumer afresh.
func (q *queue) activateNext() {
	c := &q.consumers
	c.active, c.yielding = nil, nil
	var activate func()
	consider := func(m *member, start func()) {
		if c.active == nil || m.outranks(c.active) {
			c.active, activate = m, start
		}
	}
	for _, r := range c.receivers.Members() {
		consider(&r.member, r.enlist)
	}
	for _, crew := range c.crews.Members() {
		consider(&crew.member, crew.rouse)
	}
	if activate != nil {
		activate()
	}
}

// yieldTo makes a quorum queue's active receiver give way to a newcomer of higher
// priority. Nobody is served until it has settled what it holds.
func (q *queue) yieldTo(newcomer *receiver) {
	c := &q.consumers
	if c.active == nil || c.active.priority >= newcomer.priority {
		return
	}
	for _, r := range c.receivers.Members() {
		if c.active == &r.member {
			c.active, c.yielding, c.willing, r.willing = nil, &r.member, nil, false
			if r.unsettled == 0 {
				q.activateNext()
			}
			return
		}
	}
}
