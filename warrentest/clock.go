package warrentest

import "time"

// Now is the broker's clock: real time plus every Advance.
func (b *Broker) Now() time.Time { return b.rig.Now() }

// Advance moves the broker's clock, which otherwise keeps real time, forward.
// It first takes in what clients have already sent. It stops at each deadline
// on the way until Go handlers are idle and AMQP clients have acknowledged what
// they were given, so chains of delays and retries play out as they would in
// real time. A handler that makes no progress for a second, or a client for a
// quarter of one, is left behind, and the test's log says so.
//
// When it returns, Go handlers have finished with what fell due. An AMQP client
// may still be at work: use WaitFor or [Receive]. The program's own timers do
// not move.
func (b *Broker) Advance(d time.Duration) {
	b.t.Helper()
	if d < 0 {
		b.t.Fatalf("warrentest: Advance(%v): the clock only moves forward", d)
	}
	b.rig.Advance(d)
}
