package amqpserver

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strings"

	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/node"
	"github.com/warren/warren/internal/spec"
)

// withoutLineBreaks is what RabbitMQ makes of a name that is declared, bound or deleted.
var withoutLineBreaks = strings.NewReplacer("\n", "", "\r", "").Replace

func checkNotReserved(r resource) error {
	if strings.HasPrefix(r.name, "amq.") {
		return accessRefused.because("%s name '%s' contains reserved prefix 'amq.*'", r.kind, r.name)
	}
	return nil
}

// queueName resolves an empty name to the last queue declared on the channel.
func (ch *channel) queueName(name string) (string, error) {
	name = cmp.Or(name, ch.latestQueue)
	if name == "" {
		return "", notFound.because("no previously declared queue")
	}
	return name, nil
}

// readableQueue returns a queue that the user may read, that exists, and that is not
// another connection's.
func (ch *channel) readableQueue(name string) (q bridge.QueueState, err error) {
	if name, err = ch.queueName(name); err != nil {
		return q, err
	}
	if err := ch.conn.permit(node.Read, ch.conn.queueNamed(name)); err != nil {
		return q, err
	}
	q, ok := ch.conn.engine.Queue(name, false)
	if !ok {
		return q, ch.conn.queueNamed(name).missing()
	}
	return q, ch.conn.checkAccess(q.Queue)
}

func (c *conn) checkAccess(q spec.Queue) error {
	if q.Name == spec.DelayQueue || q.Owner != 0 && q.Owner != c.id {
		return c.locked(q.Name)
	}
	return nil
}

func (c *conn) locked(queue string) error {
	return resourceLocked.because("cannot obtain exclusive access to locked %v. It could be originally declared on "+
		"another connection or the exclusive property value does not match that of the original declaration.", c.queueNamed(queue))
}

func (ch *channel) declareQueue(m *wire.Method) (err error) {
	c, name := ch.conn, withoutLineBreaks(m.Queue)
	var q bridge.QueueState
	var found bool
	switch {
	case strings.HasPrefix(name, directReplyTo):
		q.Name, q.Consumers, found = name, 1, name == directReplyTo || c.engine.Listening(name)
	case m.Passive:
		q, found = c.engine.Queue(name, true)
		err = c.checkAccess(q.Queue)
	default:
		q, err = c.ensureQueue(name, m)
		found = true
	}
	if !found {
		return c.queueNamed(name).missing()
	}
	if err != nil {
		return err
	}
	ch.latestQueue = q.Name
	ch.replyTo(m, &wire.Method{ID: wire.QueueDeclareOk, Queue: q.Name, Messages: uint32(q.Ready), Consumers: uint32(consumerCount(q))})
	return nil
}

// consumerCount leaves out those that wait to be a quorum queue's single active one.
func consumerCount(q bridge.QueueState) int {
	if q.Quorum && q.SingleActive {
		return min(q.Consumers, 1)
	}
	return q.Consumers
}

func (c *conn) ensureQueue(name string, m *wire.Method) (q bridge.QueueState, err error) {
	if err := checkNotReserved(c.queueNamed(name)); err != nil {
		return q, err
	}
	want, invalid := amqpmap.Queue(name, m.Durable && !m.Exclusive, m.AutoDelete, c.withQueueType(m))
	if m.Exclusive {
		want.Owner = c.id
	}
	if name == "" {
		want.Name = generatedName("amq.gen-")
	}
	named := c.queueNamed(want.Name)
	if err := c.permit(node.Configure, named); err != nil {
		return q, err
	}
	// Looking first spares a repeated declaration the wait for the store.
	q, found := c.engine.Queue(want.Name, true)
	if !found {
		if err := cmp.Or(
			checkNamesExchange(named, want.Args, "x-dead-letter-exchange"), c.permitRoute(named, want.Args["x-dead-letter-exchange"]),
			invalidArg(invalid, named, want), c.checkQuorum(want, name == ""), c.checkQueueLimit(want.Name),
		); err != nil {
			return q, err
		}
		if q, err = c.engine.EnsureQueue(context.Background(), want); err != nil {
			return q, err
		}
	}
	if q.Owner == c.id {
		c.own(q.Name)
	}
	return q, c.checkSameQueue(q.Queue, want)
}

// withQueueType returns a declaration's arguments, with the default type if they name none.
func (c *conn) withQueueType(m *wire.Method) map[string]any {
	args := map[string]any{"x-queue-type": "classic"}
	if p := c.engine.Policies(); p != nil && p.DefaultQuorum() && m.Durable && !m.Exclusive && !m.AutoDelete {
		args["x-queue-type"] = "quorum"
	}
	maps.Copy(args, m.Args)
	return args
}

func (c *conn) checkQuorum(q spec.Queue, unnamed bool) error {
	var property string
	switch {
	case !q.Quorum:
		return nil
	case unnamed:
		return preconditionFailed.because("Cannot declare a server-named queue for type rabbit_quorum_queue")
	case q.AutoDelete:
		property = "auto-delete"
	case q.Owner != 0:
		property = "exclusive-owner"
	case q.Transient:
		property = "non-durable"
	default:
		return nil
	}
	return preconditionFailed.because("invalid property '%s' for %v", property, c.queueNamed(q.Name))
}

func invalidArg(err error, name resource, q spec.Queue) error {
	var bad *amqpmap.ArgError
	switch {
	case !errors.As(err, &bad):
		return err
	case bad.Term == "":
		return preconditionFailed.because("invalid arg '%s' for %v of queue type rabbit_%s_queue", bad.Name, name, amqpmap.QueueType(q))
	}
	return preconditionFailed.because("invalid arg '%s' for %v: %s", bad.Name, name, bad.Term)
}

func (ch *channel) deleteQueue(m *wire.Method) error {
	c := ch.conn
	name, err := ch.queueName(m.Queue)
	if err != nil {
		return err
	}
	name = withoutLineBreaks(name)
	q, _ := c.engine.Queue(name, false)
	if err := cmp.Or(c.permit(node.Configure, c.queueNamed(name)), c.checkAccess(q.Queue)); err != nil {
		return err
	}
	if q.Quorum && (m.IfUnused || m.IfEmpty) {
		flag := "if-empty"
		if m.IfUnused {
			flag = "if-unused"
		}
		return notImplemented.because("cannot delete %v. queue.delete operations with %s flag set are not supported by quorum queues", c.queueNamed(name), flag)
	}
	ready, err := c.engine.DeleteQueue(context.Background(), name, m.IfUnused, m.IfEmpty)
	switch {
	case errors.Is(err, errs.ErrInUse):
		return preconditionFailed.because("%v in use", c.queueNamed(name))
	case errors.Is(err, errs.ErrNotEmpty):
		return preconditionFailed.because("%v not empty", c.queueNamed(name))
	case err != nil:
		return err
	}
	ch.replyTo(m, &wire.Method{ID: wire.QueueDeleteOk, Messages: uint32(ready)})
	return nil
}

func (ch *channel) purgeQueue(m *wire.Method) error {
	q, err := ch.readableQueue(m.Queue)
	if err != nil {
		return err
	}
	purged, err := ch.conn.host.Broker.Purge(context.Background(), q.Name)
	if err == nil {
		ch.replyTo(m, &wire.Method{ID: wire.QueuePurgeOk, Messages: uint32(purged)})
	}
	return err
}

// exclusiveQueues are those that a connection has declared, and may still own.
type exclusiveQueues struct {
	names   map[string]struct{}
	sweepAt int
}

// own notes an exclusive queue, to delete it when the connection ends.
func (c *conn) own(queue string) {
	x := &c.exclusive
	if x.names == nil {
		x.names = make(map[string]struct{})
	}
	// Queues also expire and auto-delete, so drop the names of those each time the set doubles.
	x.names[queue] = struct{}{}
	if len(x.names) > x.sweepAt {
		maps.DeleteFunc(x.names, func(name string, _ struct{}) bool { return !c.owns(name) })
		x.sweepAt = 2*len(x.names) + 16
	}
}

func (c *conn) owns(queue string) bool {
	q, _ := c.engine.Queue(queue, false)
	return q.Owner == c.id
}

func (c *conn) deleteExclusiveQueues() {
	for name := range c.exclusive.names {
		if c.owns(name) {
			_, _ = c.engine.DeleteQueue(context.Background(), name, false, false) // it fails only if the broker is closed
		}
	}
}
