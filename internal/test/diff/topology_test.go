package diff

import (
	"maps"

	"github.com/warren/warren/internal/amqp/wire"
)

const deadKey = "b"

var (
	keys     = []string{"a", "a", "a", "b", "a.b", "a.b.c", "", "a..b"}
	patterns = []string{"a", "a", "b", "#", "#", "*", "a.*", "a.#", "#.b", "*.*.c", "#.#", "", "a.*.b"}
)

func (p *program) declareExchange(i int) {
	m := wire.Method{
		ID: wire.ExchangeDeclare, Exchange: p.exchange(i), Type: oneOf(p, "direct", "fanout", "topic", "headers"),
		Durable: p.chance(50), AutoDelete: p.chance(15), Internal: p.chance(7),
	}
	if i < workExchanges && p.chance(35) {
		m.Args = map[string]any{"alternate-exchange": p.exchange(p.IntN(workExchanges))}
	}
	if i >= workExchanges && p.chance(50) {
		m.Type = "fanout"
	}
	p.declare(m.Exchange, m)
}

func (p *program) declare(name string, m wire.Method) {
	if before, ok := p.declared[name]; ok && p.chance(40) {
		m = before
	}
	if p.do(plain, m) {
		p.declared[name] = m
	}
}

func (p *program) declareQueue(i int) {
	if !p.exists(p.queue(i)) {
		p.closeChannelsOf(i) // RabbitMQ would take an old delivery's tag for a message of the new queue
		if p.channels[transacting] != nil {
			p.do(transacting, wire.Method{ID: wire.TxRollback}) // a commit to a queue that was replaced is a listed difference
		}
	}
	args := map[string]any{}
	m := wire.Method{ID: wire.QueueDeclare, Queue: p.queue(i), Durable: true, Args: args}
	maybe := func(percent int, name string, values ...any) {
		if p.chance(percent) {
			args[name] = oneOf(p, values...)
		}
	}
	if conflict := p.exists(m.Queue) && p.chance(20); p.quorum[i] != conflict {
		args["x-queue-type"] = "quorum"
		maybe(50, "x-delivery-limit", int32(0), int32(1), int64(2), int32(-1))
		maybe(10, "x-overflow", "drop-head") // reject-publish goes by channel and by timing, which is a listed difference
	} else {
		m.Durable, m.AutoDelete = p.chance(70), p.chance(10)
		maybe(20, "x-queue-type", "classic")
		if p.prioritizing {
			maybe(60, "x-max-priority", int32(1), int16(3), int8(9))
		}
		maybe(35, "x-overflow", "drop-head", "reject-publish", "reject-publish-dlx")
	}
	maybe(30, "x-max-length", int32(0), int32(1), int64(2), int16(3), int32(5))
	maybe(15, "x-max-length-bytes", int32(0), int32(10), int64(25))
	maybe(15, "x-message-ttl", int32(0), int32(3_600_000))
	// The length limit of a quorum queue whose active consumer's channel closes is a listed difference.
	if limited := args["x-max-length"] != nil || args["x-max-length-bytes"] != nil; !limited || !p.quorum[i] {
		maybe(12, "x-single-active-consumer", true, true, false)
	}
	switch partner := p.queue((i + workQueues) % allQueues); {
	case i < workQueues && p.chance(50):
		args["x-dead-letter-exchange"] = p.exchange(workExchanges + i)
		maybe(30, "x-dead-letter-routing-key", deadKey)
	case i < workQueues && p.chance(60), i >= workQueues && !p.quorum[i] && !p.quorum[i-workQueues] && p.chance(35):
		args["x-dead-letter-exchange"], args["x-dead-letter-routing-key"] = "", partner
	}
	p.declare(m.Queue, m)
}

func (p *program) headers() map[string]any {
	table := map[string]any{}
	for range p.IntN(3) {
		table[oneOf(p, "h", "h", "i", "x-j")] = oneOf[any](p, "1", "1", int32(1), int64(1), true, nil, 1.0)
	}
	return table
}

func (p *program) bind(m wire.Method) {
	m.Key = oneOf(p, patterns...)
	if p.declared[m.Exchange].Type == "headers" || p.chance(10) {
		if m.Args = p.headers(); p.chance(70) {
			m.Args["x-match"] = oneOf(p, "all", "any", "any", "all-with-x", "any-with-x")
		}
	}
	if p.do(plain, m) {
		p.bindings = append(p.bindings, m)
	}
}

func (p *program) bindQueue(i int) {
	source := p.IntN(workExchanges)
	if i >= workQueues {
		source = workExchanges + i - workQueues
	}
	p.bind(wire.Method{ID: wire.QueueBind, Queue: p.queue(i), Exchange: p.exchange(source)})
}

func (p *program) anyExchange() string { return p.exchange(p.IntN(workExchanges)) }

func (p *program) bindExchange() {
	p.bind(wire.Method{ID: wire.ExchangeBind, Exchange: p.anyExchange(), Destination: p.anyExchange()})
}

func (p *program) unbind() {
	if len(p.bindings) == 0 {
		return
	}
	m := oneOf(p, p.bindings...)
	m.ID = map[wire.ID]wire.ID{wire.QueueBind: wire.QueueUnbind, wire.ExchangeBind: wire.ExchangeUnbind}[m.ID]
	if p.chance(15) {
		m.Args = p.headers()
	}
	p.do(plain, m)
}

func (p *program) purge() {
	p.do(plain, wire.Method{ID: wire.QueuePurge, Queue: p.queue(p.anyQueue())})
}

func (p *program) deleteQueue() {
	i := p.anyQueue()
	m := wire.Method{ID: wire.QueueDelete, Queue: p.queue(i)}
	if !p.quorum[i] { // or it would end the connection
		m.IfUnused, m.IfEmpty = p.chance(30), p.chance(30)
	}
	if p.do(plain, m) && p.chance(80) {
		p.declareQueue(i)
		p.bindQueue(i)
	}
}

func (p *program) deleteExchange() {
	p.do(plain, wire.Method{ID: wire.ExchangeDelete, Exchange: p.exchange(p.IntN(allExchanges)), IfUnused: p.chance(50)})
}

// withArg returns a declaration with one argument changed.
func withArg(m wire.Method, name string, value any) wire.Method {
	args := map[string]any{}
	maps.Copy(args, m.Args)
	args[name], m.Args = value, args
	return m
}
