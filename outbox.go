package warren

import (
	"slices"

	"github.com/warren/warren/internal/compact"
	"github.com/warren/warren/internal/fifo"
)

// outbox holds a queue's dead letters until their targets have them. One
// goroutine at a time moves them, and each target gets them in order of death.
type outbox struct {
	length  int // those being moved too
	pumping bool
	warned  bool

	fresh  fifo.List[letter]  // not tried yet
	parked fifo.List[*letter] // tried, and some target was full or there was none
	lanes  compact.Map[*queue, *lane]
	eased  compact.Set[*queue] // keys of lanes that may have room now
	trying *letter             // is parked, but the pump has it

	// After a change of topology every parked letter is routed again.
	routes      compact.Map[Route, *route] // as they were for the parked letters; nil where the key alone does not say
	rerouting   fifo.List[*letter]
	mustReroute bool
	rerouted    bool // a round has run since the last time that fresh was empty

	// Under at-least-once they are routed again only at this time. Zero: never.
	retryAt int64

	obituary obituaryCache
	batch    []letter // room for the pump
}

// lane lists the parked letters that wait for one full queue.
type lane = fifo.List[*letter]

type letter struct {
	entry
	cause   *trail
	parking *parking // nil until it has been tried
}

type parking struct {
	served   []string // the targets that have their copy
	waitsFor []*queue
	stuck    bool // some target is too small for it
}

// post puts a new letter in the outbox.
func (q *queue) post(l *letter) {
	q.rerank(&l.entry)
	l.moveTo(outgoing)
	q.outbox.fresh.Push(uint64(l.rank), *l)
	q.outbox.length++
}

// park keeps a letter that is younger than all the parked ones.
func (o *outbox) park(l *letter) {
	l.moveTo(outgoing)
	o.parked.Push(uint64(l.rank), l)
	for _, target := range l.parking.waitsFor {
		if o.lanes.Get(target) == nil {
			o.lanes.Put(target, new(lane))
		}
		o.lanes.Get(target).Push(uint64(l.rank), l)
	}
}

func (o *outbox) leaveLane(l *letter, target *queue) {
	if waiting := o.lanes.Get(target); waiting != nil {
		if waiting.Remove(uint64(l.rank)); waiting.Len() == 0 {
			o.lanes.Delete(target)
		}
	}
}

func (o *outbox) remove(at rank) entry {
	o.length--
	l, found := o.parked.Remove(uint64(at))
	if found {
		for _, target := range l.parking.waitsFor {
			o.leaveLane(l, target)
			o.eased.Add(target) // the next may be smaller
		}
	} else if l, found = o.rerouting.Remove(uint64(at)); !found {
		fresh, _ := o.fresh.Remove(uint64(at))
		l = &fresh
	}
	l.moveTo(away)
	return l.entry
}

// allParked yields the letters that have been tried, oldest first.
func (o *outbox) allParked(yield func(*letter) bool) {
	for _, list := range []*fifo.List[*letter]{&o.parked, &o.rerouting} {
		for _, l := range list.All() {
			if *l != o.trying && !yield(*l) {
				return
			}
		}
	}
}

func (o *outbox) all(yield func(*letter) bool) {
	for l := range o.allParked {
		if !yield(l) {
			return
		}
	}
	for _, l := range o.fresh.All() {
		if !yield(l) {
			return
		}
	}
}

// clearParked forgets what allParked yields.
func (o *outbox) clearParked() {
	for range o.allParked {
		o.length--
	}
	o.parked, o.rerouting, o.lanes = fifo.List[*letter]{}, fifo.List[*letter]{}, compact.Map[*queue, *lane]{}
	if o.trying != nil {
		o.park(o.trying)
		o.trying.moveTo(away)
	}
}

func (o *outbox) hasWork() bool {
	return o.mustReroute || o.fresh.Len()+o.eased.Len()+o.rerouting.Len() > 0
}

// next takes a letter to try: at the one target that it returns, or else along
// its route. Those that have waited go first.
func (o *outbox) next() (l letter, target *queue, ok bool) {
	// Rounds take turns with fresh letters, in case the topology never rests.
	if o.mustReroute && o.rerouting.Len() == 0 && (!o.rerouted || o.fresh.Len() == 0) {
		o.rerouting, o.parked, o.lanes = o.parked, fifo.List[*letter]{}, compact.Map[*queue, *lane]{}
		o.routes, o.mustReroute, o.rerouted = compact.Map[Route, *route]{}, false, true
	}
	for o.eased.Len() > 0 {
		target = o.eased.Members()[0]
		if o.eased.Remove(target); o.lanes.Get(target) != nil {
			_, first := o.lanes.Get(target).Front()
			o.trying = *first
			return *o.trying, target, true
		}
	}
	switch {
	case o.rerouting.Len() > 0:
		_, first := o.rerouting.Pop()
		return *first, nil, true
	case o.fresh.Len() > 0:
		_, l = o.fresh.Pop()
		return l, nil, true
	}
	o.rerouted = false
	return l, nil, false
}

// tendOutbox starts the pump if there is work for it, and lets an expired queue
// go once it holds nothing.
func (q *queue) tendOutbox(c *chores) {
	o := &q.outbox
	if !o.pumping && o.hasWork() && !q.isClosed() {
		o.pumping = true
		c.pump(q)
	}
	if q.expiry.expired && o.length+q.inFlight+q.waiting() == 0 {
		q.expiry.expired = false
		q.broker.expired.remove(q)
		q.undefine()
	}
}

// pump moves dead letters, and reports whether it stopped with more to move.
func (q *queue) pump(c *chores, limit int) (more bool) {
	for moved := 0; moved < limit; {
		q.mu.Lock()
		m := move{from: q, version: q.broker.version.Load(), routed: q.rules.DeadLetterExchange.Set, likeRabbitMQ: q.spec.LikeRabbitMQ}
		m.careless = m.likeRabbitMQ && !q.spec.DeadLettersAtLeastOnce()
		if more = !q.isClosed(); more {
			m.letter, m.only, more = q.outbox.next()
		}
		if !more {
			q.outbox.pumping, q.outbox.obituary, q.outbox.batch = false, obituaryCache{}, nil
			if q.outbox.length == 0 {
				q.outbox.routes = compact.Map[Route, *route]{}
			}
			q.release(c)
			return false
		}
		m.moveTo(away)
		m.hasElders = q.outbox.lanes.Len() > 0
		if !m.likeRabbitMQ && m.only == nil { // whose deaths may not have its key
			m.env = readdressed(m.env, &q.rules)
		}
		q.mu.Unlock()
		m.run(c)
		moved += 1 + m.followers
	}
	return true
}

// watchers are the queues whose dead letters wait for this one.
type watchers struct {
	queues           *compact.Set[*queue]
	waiting, letters int // in the queue when it was last looked at
	bytes            int64
	eased            bool // something else changed that may let a letter in
}

func (w *watchers) add(watcher, watched *queue) {
	if w.queues == nil {
		w.queues, w.eased = new(compact.Set[*queue]), false
	}
	w.queues.Add(watcher)
	w.waiting, w.letters, w.bytes = watched.waiting(), watched.outbox.length, watched.load.bytes
}

func (q *queue) alertWatchers(c *chores) {
	w := &q.watch
	if w.eased || q.waiting() < w.waiting || q.outbox.length < w.letters || q.load.bytes < w.bytes {
		for _, watcher := range w.queues.Members() {
			c.ease(watcher, q)
		}
		w.queues = nil
	}
	w.waiting, w.letters, w.bytes = q.waiting(), q.outbox.length, q.load.bytes
}

// eased tells the outbox that target may have room.
func (q *queue) eased(target *queue, c *chores) {
	q.mu.Lock()
	if q.outbox.length > 0 {
		q.outbox.eased.Add(target)
	}
	q.release(c)
}

// topologyChanged has the parked letters routed again, if that may help them.
func (q *queue) topologyChanged(rulesToo bool, c *chores) {
	q.mu.Lock()
	defer q.release(c)
	o := &q.outbox
	if o.length == 0 {
		return
	}
	q.broker.stranded.add(q)
	if q.spec.DeadLettersAtLeastOnce() && !rulesToo {
		return
	}
	for to, was := range o.routes.All() {
		now := q.broker.routeOrNowhere(to.Exchange, to.Key, nil)
		if rulesToo || was == nil || !now.byKey || !slices.Equal(was.queues, now.queues) {
			o.mustReroute = true
			return
		}
	}
}
