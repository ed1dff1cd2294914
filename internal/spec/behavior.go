package spec

// Behavior is all that a running queue goes by. This is the one place where
// LikeRabbitMQ, a queue's type and its arguments become rules with names.
type Behavior struct {
	Rules // in force

	MaxPriority                           uint8
	NewestFirst, SingleActive, AutoDelete bool

	// RabbitMQ's rules for every queue.
	ExpireAtHead      bool // a message expires only once it is the next to be delivered
	EvictHead         bool // overflow takes the next message, not the least urgent, and comes before a TTL of 0
	EvictOnRequeue    bool // a requeue can overflow the queue too
	AdmitOversize     bool // a message beyond MaxBytes counts as any other excess
	DropWithQueue     bool // what is in a queue that expires or is auto-deleted goes in silence
	DropCycles        bool // a dead letter that would go round with no rejection is dropped
	DropUnplaced      bool // so is one whose target is missing or full
	FreezeDeaths      bool // a repeated death is only counted, and a dead letter keeps the route that it died with
	OverlookOvertaker bool // the expiry of a message that overtakes the head is not looked at

	// RabbitMQ's rules for a quorum queue.
	QuorumOrder     bool // two priorities, which take turns, and requeued messages before both
	RefuseLate      bool // it takes the message that puts it over its limit, and then none until it has drained
	RetryLetters    bool // a dead letter that could not be placed waits for a timer, not for its target
	KeepTransient   bool // messages that are not persistent are stored too
	CountFailures   bool // a message takes its count of failed deliveries to the next queue
	ManageConsumers bool // it counts each consumer's prefetch, and a higher priority displaces the active one
}

// Behavior works out how q behaves.
func (q Queue) Behavior() *Behavior {
	rules, rabbit := q.Effective(), q.LikeRabbitMQ
	atLeastOnce := q.DeadLettersAtLeastOnce()
	return &Behavior{
		Rules: rules, MaxPriority: q.MaxPriority, NewestFirst: q.NewestFirst, SingleActive: q.SingleActive, AutoDelete: q.AutoDelete,

		ExpireAtHead:      rabbit && !q.NewestFirst,
		EvictHead:         rabbit,
		EvictOnRequeue:    rabbit || q.Quorum,
		AdmitOversize:     rabbit,
		DropWithQueue:     rabbit,
		DropCycles:        rabbit,
		DropUnplaced:      rabbit && !atLeastOnce,
		FreezeDeaths:      rabbit,
		OverlookOvertaker: q.FromAMQP() && q.MaxPriority > 0,

		QuorumOrder:     q.Quorum,
		RefuseLate:      q.Quorum && rules.Overflow == Refuse,
		RetryLetters:    atLeastOnce,
		KeepTransient:   q.Quorum,
		CountFailures:   q.Quorum,
		ManageConsumers: q.Quorum,
	}
}

// FromAMQP reports whether an AMQP client or a definitions file declared q.
func (q Queue) FromAMQP() bool { return q.Args != nil }

// FromAMQP reports whether an AMQP client or a definitions file declared x, if it
// is a consistent-hash exchange.
func (x Exchange) FromAMQP() bool { return x.Args != nil }

// Limited reports whether there is a limit on length or bytes.
func (r *Rules) Limited() bool { return r.MaxLength.Set || r.MaxBytes.Set }

// OrdersLike reports whether a backlog that follows b follows other too.
func (b *Behavior) OrdersLike(other *Behavior) bool {
	return b.MaxPriority == other.MaxPriority && b.NewestFirst == other.NewestFirst && b.ExpireAtHead == other.ExpireAtHead
}
