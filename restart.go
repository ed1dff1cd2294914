package warren

// restart drops what a store would not have kept, and encodes what it would.
func (b *Broker) restart() {
	_ = b.changeTopology(func(c *change) error {
		c.keepUnbound = true // the store never had the bindings that go
		for x := range b.exchanges.all {
			if !x.durable {
				c.removeExchange(x)
			}
		}
		for q := range b.queues.all {
			q.lock()
			if !q.durable {
				c.removeQueue(q, queueError(q.name, ErrNotFound))
				continue
			}
			q.encodeBodies()
			for _, t := range q.find(q.isLostInRestart) {
				e := q.extract(t.spot)
				q.discard(&e.content, "lost in a restart")
			}
			for _, t := range q.find(func(*content) bool { return true }) {
				t.redelivered = t.redelivered || t.place != held
			}
			q.markUsed()
			q.release(&c.chores)
		}
		return nil
	})
}

// encodeBodies replaces each Go value that a store would have taken by its bytes.
func (q *queue) encodeBodies() {
	q.each(func(at spot, c *content) {
		data, env, err := q.broker.host.encodeWithin(plain(c.body), c.env)
		if err != nil || env == c.env {
			return
		}
		c.releaseBody()
		c.body, c.env = data, env
		c.ticketed().size = len(data)
		if at.place != outgoing { // a Go value weighed nothing
			q.weigh(&entry{due: at.due}, at.place, -1)
			q.weigh(&entry{due: at.due, content: *c}, at.place, 1)
		}
	})
}

func (q *queue) isLostInRestart(c *content) bool {
	_, encoded := plain(c.body).([]byte)
	return !encoded || q.isTransient(c)
}

// find returns tickets for the waiting entries and dead letters that match.
func (q *queue) find(match func(*content) bool) (found []*ticket) {
	q.each(func(at spot, c *content) {
		if match(c) {
			c.ticketed().spot = at
			found = append(found, c.ticket)
		}
	})
	return found
}
