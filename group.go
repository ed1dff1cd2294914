package warren

import (
	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/internal/fifo"
)

// Group has the messages with this key handled one at a time and in order,
// across all of a queue's consumers and through retries.
func Group(key string) PublishOption { return PublishOption{kind: optionGroup, text: key} }

// groups lets one entry of each group through at a time. That one is the group's
// leader: it is ready, in flight or waiting for a retry.
type groups struct {
	// A key is here while it has a leader. Its followers are nil until there are any.
	followers compact.Map[string, *followers]
	waiting   backlog // the followers of all groups
}

// followers are the ranks of a group's waiting entries.
type followers = fifo.List[struct{}]

// leadsGroup reports whether an entry that waits at p is its group's leader.
func (c *content) leadsGroup(p place) bool {
	return c.env.Group != "" && (p == ready || p == delayed && c.retried())
}

func (g *groups) isFree(key string) bool {
	_, led := g.followers.Lookup(key)
	return !led
}

// lead notes that a group has a leader.
func (g *groups) lead(key string) {
	if g.isFree(key) {
		g.followers.Put(key, nil)
	}
}

// join makes e its group's leader if there is none, and otherwise a follower, which
// the caller then puts in waiting.
func (g *groups) join(e *entry) (leads bool) {
	others, led := g.followers.Lookup(e.env.Group)
	if !led {
		g.followers.Put(e.env.Group, nil)
		return true
	}
	if others == nil {
		others = new(followers)
		g.followers.Put(e.env.Group, others)
	}
	others.Push(uint64(e.rank), struct{}{})
	return false
}

// unfollow is for an entry that has been taken out of waiting.
func (g *groups) unfollow(e *entry) { g.followers.Get(e.env.Group).Remove(uint64(e.rank)) }

// promote moves the group's first follower into next, as its new leader. If there
// is none, the group is free.
func (g *groups) promote(key string, next *entry) bool {
	var others *followers
	if g.waiting.length > 0 {
		others = g.followers.Get(key)
	}
	if others == nil || others.Len() == 0 {
		g.followers.Delete(key)
		return false
	}
	at, _ := others.Pop()
	g.waiting.remove(rank(at), next)
	return true
}

// purge takes an entry out of its group when every waiting one is going.
func (g *groups) purge(c *content, from place) {
	if c.leadsGroup(from) {
		g.followers.Delete(c.env.Group)
	} else if from == groupWaiting && g.followers.Get(c.env.Group) != nil {
		g.followers.Put(c.env.Group, nil)
	}
}
