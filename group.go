package warren

import "github.com/warren/warren/internal/fifo"

// A key is in queue.groups while it has a leader: its one entry that is ready,
// in flight or waiting for a retry. The others are in queue.behind, and their
// ranks in the key's followers, which is nil until there are any.
type followers = fifo.List[struct{}]

// joinGroup reports whether e leads its group. If not, it now waits behind.
func (q *queue) joinGroup(e *entry) (leads bool) {
	waiting, led := q.groups.Lookup(e.env.Group)
	if led && waiting == nil {
		waiting = new(followers)
		q.groups.Put(e.env.Group, waiting)
	} else if !led {
		q.groups.Put(e.env.Group, nil)
		return true
	}
	waiting.Push(uint64(e.rank), struct{}{})
	e.moveTo(behind)
	q.weigh(e, behind, 1)
	q.behind.push(e)
	return false
}

func (q *queue) groupIsFree(key string) bool {
	_, led := q.groups.Lookup(key)
	return !led
}

func (q *queue) leaveGroup(follower *entry) {
	q.groups.Get(follower.env.Group).Remove(uint64(follower.rank))
}

// passGroupOn makes the next entry of a departing leader's group ready.
func (q *queue) passGroupOn(leader *entry) {
	var waiting *followers
	if q.behind.length > 0 {
		waiting = q.groups.Get(leader.env.Group)
	}
	if waiting == nil || waiting.Len() == 0 {
		q.groups.Delete(leader.env.Group)
		return
	}
	at, _ := waiting.Pop()
	var next entry
	q.behind.remove(rank(at), &next)
	q.weigh(&next, behind, -1)
	q.makeReady(&next)
	q.stirred = q.stirred || q.mayHaveTaker()
}

// leadsGroup reports whether an entry that waits at p holds its group.
func (c *content) leadsGroup(p place) bool {
	return c.env.Group != "" && (p == ready || p == held && c.retried())
}

// purgeGroup takes an entry out of its group when every waiting one is going.
func (q *queue) purgeGroup(c *content, from place) {
	if c.leadsGroup(from) {
		q.groups.Delete(c.env.Group)
	} else if from == behind && q.groups.Get(c.env.Group) != nil {
		q.groups.Put(c.env.Group, nil)
	}
}
