package diff

import "github.com/warren/warren/internal/amqp/wire"

var (
	queueArgs = []string{
		"x-message-ttl", "x-expires", "x-max-length", "x-max-length-bytes", "x-overflow", "x-max-priority", "x-queue-type",
		"x-dead-letter-exchange", "x-dead-letter-routing-key", "x-dead-letter-strategy", "x-single-active-consumer",
		// An odd x-delivery-limit is a listed difference.
	}
	oddValues = []any{int32(-2), int64(1) << 40, "odd", "", true, 1.5, nil}
)

// blunder does what is likely to close a channel.
func (p *program) blunder() {
	i := p.anyQueue()
	queue, missing := p.queue(i), string(p.names)+"missing"
	switch p.IntN(4) {
	case 0:
		p.declareOddly(i)
	case 1:
		p.on(confirming)
		f := p.message(confirming)
		oneOf(p,
			func() { f.Exchange = missing },
			func() { f.Properties.Expiration = oneOf(p, "soon", "-1", "1.5", "99999999999999", " 1") },
			func() { f.Properties.UserID = "another" },
			func() { f.Properties.ReplyTo = "amq.rabbitmq.reply-to" },
			func() { f.Properties.Headers = map[string]any{oneOf(p, "CC", "BCC"): oneOf(p, oddValues...)} },
		)()
		p.run(f)
	case 2:
		p.do(p.channelOf(i), oneOf(p, []wire.Method{
			{ID: wire.BasicAck, DeliveryTag: 999},
			{ID: wire.BasicAck},
			{ID: wire.BasicNack, DeliveryTag: 999, Multiple: true},
			{ID: wire.BasicReject, DeliveryTag: 999},
			{ID: wire.BasicGet, Queue: missing},
			{ID: wire.BasicGet},
			{ID: wire.BasicCancel, ConsumerTag: "nobody"},
			{ID: wire.BasicConsume, Queue: missing, ConsumerTag: "odd"},
			{ID: wire.BasicConsume, Queue: queue, ConsumerTag: "odd", Args: map[string]any{"x-priority": oneOf[any](p, "odd", true, 1.5)}},
			{ID: wire.TxCommit},
			{ID: wire.TxRollback},
		}...))
	default:
		p.do(oneOf(p, confirming, transacting), oneOf(p, []wire.Method{
			{ID: wire.TxSelect},
			{ID: wire.ConfirmSelect},
			{ID: wire.QueueDeclare, Queue: missing, Passive: true},
			{ID: wire.QueueDeclare, Queue: "amq." + missing},
			{ID: wire.QueuePurge, Queue: missing},
			{ID: wire.QueueDelete, Queue: missing},
			{ID: wire.QueueBind, Queue: queue},
			{ID: wire.QueueBind, Queue: queue, Exchange: missing},
			{ID: wire.QueueBind, Queue: missing, Exchange: missing},
			{ID: wire.QueueUnbind, Queue: missing, Exchange: p.anyExchange()},
			{ID: wire.QueueBind, Queue: p.queue(0), Exchange: p.anyExchange(), Args: map[string]any{"x-match": oneOf(p, oddValues...)}},
			{ID: wire.ExchangeBind, Exchange: p.anyExchange(), Destination: missing},
			{ID: wire.ExchangeBind, Exchange: p.anyExchange()},
			{ID: wire.ExchangeDeclare, Exchange: p.anyExchange(), Passive: true},
			{ID: wire.ExchangeDeclare, Exchange: p.anyExchange(), Type: "odd"},
			{ID: wire.ExchangeDeclare, Exchange: "amq." + missing, Type: "direct"},
			{ID: wire.ExchangeDeclare, Type: "direct"},
			{ID: wire.ExchangeDelete, Exchange: "amq." + missing},
		}...))
	}
}

// declareOddly gives an odd argument to a queue that exists, or to a new one.
func (p *program) declareOddly(i int) {
	m, ok := p.declared[p.queue(i)]
	if !ok {
		return
	}
	m = withArg(m, oneOf(p, queueArgs...), oneOf(p, oddValues...))
	if !p.exists(m.Queue) || p.chance(60) {
		m.Queue = p.queue(allQueues)
	}
	if p.do(plain, m) && m.Queue == p.queue(allQueues) {
		p.do(plain, wire.Method{ID: wire.QueueDelete, Queue: m.Queue})
	}
}

// endConnection does what is likely to close it. Nothing is compared after that.
func (p *program) endConnection() {
	i := p.anyQueue()
	p.do(p.channelOf(i), oneOf(p, []wire.Method{
		{ID: wire.BasicPublish, Key: p.queue(i), Immediate: true},
		{ID: wire.BasicRecover},
		{ID: wire.BasicQos, PrefetchSize: 1},
		{ID: wire.BasicConsume, Queue: p.queue(i), ConsumerTag: "drain"},
		{ID: wire.QueueDelete, Queue: p.queue(i), IfEmpty: true},
		{ID: wire.ChannelFlow},
		{ID: wire.ChannelOpen},
	}...))
}
