package rabbitmq

// unackedTags tracks a channel's unsettled delivery tags, so that one ack with
// "multiple" can stand for many.
type unackedTags struct {
	tags       map[uint64]bool // whether each counts against the prefetch
	prefetched int             // how many do
	// Every tag up to settled is settled, and none after newest has come.
	settled, newest uint64
}

type settledTag struct {
	tag        uint64
	settlement settlement
}

func (u *unackedTags) add(tag uint64, prefetched bool) {
	if u.tags == nil {
		u.tags = make(map[uint64]bool)
	}
	// It may have overtaken others, which an ack for it must not stand for.
	for u.newest < tag {
		u.newest++
		u.tags[u.newest] = false
	}
	u.tags[tag] = prefetched
	if prefetched {
		u.prefetched++
	}
}

// resetPrefetch follows a new basic.consume, whose prefetch counts none of these.
func (u *unackedTags) resetPrefetch() {
	for tag := range u.tags {
		u.tags[tag] = false
	}
	u.prefetched = 0
}

func (u *unackedTags) allPrefetchedIn(settled []settledTag) bool {
	if len(settled) < u.prefetched {
		return false
	}
	found := 0
	for _, s := range settled {
		if u.tags[s.tag] {
			found++
		}
	}
	return found == u.prefetched
}

// remove returns the tag whose ack can stand for all before it, or zero, and the
// settlements that have to be sent first, one by one.
func (u *unackedTags) remove(settled []settledTag) (ackUpTo uint64, singly []settledTag) {
	for _, s := range settled {
		if u.tags[s.tag] {
			u.prefetched--
		}
		delete(u.tags, s.tag)
	}
	for ; u.settled < u.newest; u.settled++ {
		if _, unacked := u.tags[u.settled+1]; unacked {
			break
		}
	}
	singly = settled[:0]
	for _, s := range settled {
		if s.settlement == ack && s.tag <= u.settled {
			ackUpTo = max(ackUpTo, s.tag)
		} else {
			singly = append(singly, s)
		}
	}
	return ackUpTo, singly
}
