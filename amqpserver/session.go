package amqpserver

import (
	"cmp"
	"context"
	"errors"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/node"
)

// session implements [node.Session] as a channel with no socket, whose replies are
// never written. So the management API has the rules and the texts of AMQP.
type session struct{ *channel }

func (m managed) Session(ctx context.Context, l node.Login, h *node.Host) node.Session {
	c := newConn(ctx, m.server, nil)
	c.login, c.vhost, c.host, c.engine = l, h.Name, h, bridge.Root.Server(h.Broker)
	return session{&channel{conn: c}}
}

func refusalOf(err error) error {
	if err == nil {
		return nil
	}
	return exceptionFor(err, 0)
}

func (s session) Do(m *wire.Method) error { return refusalOf(s.handle(m)) }

func (s session) Publish(exchange, key string, properties wire.Properties, body []byte) (routed bool, err error) {
	c, in := s.conn, &s.incoming
	in.exchange, in.key = exchange, key
	raw := properties.Append(nil)
	if most := maxFrame - contentOverhead; len(raw) > most {
		return false, preconditionFailed.because("the properties take %d bytes, and a frame holds %d", len(raw), most)
	}
	if err := cmp.Or(c.checkSize(uint64(len(body))), s.newEnvelope(raw)); err != nil {
		return false, refusalOf(err)
	}
	in.Body, in.Mandatory = body, true
	p, r, err := s.holdIfDelayed(&in.Publishing)
	if err != nil {
		return false, refusalOf(err)
	}
	sent, err := c.sendToBroker(p)
	if err != nil {
		return false, refusalOf(err)
	}
	if routed = !errors.Is(sent.refusal, warren.ErrUnroutable); !routed {
		sent.refusal = nil
	}
	if r.add(sent); r.commit != nil {
		<-r.commit.Done()
		r.add(receipt{refusal: r.commit.Err()})
	}
	return routed, r.refusal
}

// contentOverhead is what a content header's frame takes beside the properties.
const contentOverhead = 20

func (s session) Get(queue string, then message.Verb, more func(node.Message) bool) error {
	c := s.conn
	q, err := s.queueForGet(queue)
	if err != nil {
		return refusalOf(err)
	}
	var leases []message.Lease
	for wanted := true; wanted; {
		l, m, left, err := c.takeEncoded(q.Name)
		if errors.Is(err, warren.ErrEmpty) {
			break
		}
		if err != nil {
			c.engine.Settle(message.Outcome{Verb: message.Release}, leases...)
			return refusalOf(err)
		}
		leases = append(leases, l)
		got := node.Message{
			Exchange: m.Envelope.Exchange, Key: m.Envelope.Key, Left: left, Redelivered: (&item{message: m, quorum: q.Quorum}).redelivered(),
		}
		got.Body, _ = m.Body.([]byte)
		_ = got.Properties.Parse(propertiesOf(m, m.Envelope, q.Quorum).Append(nil)) // as a client would see them
		wanted = more(got)
	}
	c.engine.Settle(message.Outcome{Verb: then}, leases...)
	return nil
}
