package wire

// Method has the fields of every method. Those that its ID does not use are
// ignored when it is written, and left as they were when it is read: reading
// into the same Method again saves allocating the names that repeat.
type Method struct {
	ID ID

	Exchange, Queue, Key string
	Destination          string // of a binding between exchanges
	Type                 string // of an exchange
	ConsumerTag          string
	DeliveryTag          uint64
	Args                 map[string]any // or a peer's properties

	Messages, Consumers uint32
	PrefetchSize        uint32
	PrefetchCount       uint16

	Code  uint16
	Text  string // a reply text, or a reason
	Cause ID     // the method that led to a close

	Passive, Durable, Exclusive, AutoDelete, Internal, IfUnused, IfEmpty, NoWait bool
	NoLocal, NoAck, Mandatory, Immediate, Redelivered, Multiple, Requeue         bool
	Global, Active                                                               bool

	Mechanism, Response, Locale, VHost string
	ChannelMax, Heartbeat              uint16
	FrameMax                           uint32
}

// Parse reads the payload of a method frame into m, and keeps no part of it.
func (m *Method) Parse(payload []byte) error {
	c := codec{b: payload}
	if m.ID = ID(c.readLong()); c.err == nil && !m.layout(&c) {
		return malformed("frame: method %v is unknown", m.ID)
	}
	return c.finish()
}

// Append appends m as a method frame.
func (m *Method) Append(b []byte, channel uint16) []byte {
	c := codec{b: beginFrame(b, FrameMethod, channel), writing: true}
	c.long((*uint32)(&m.ID))
	m.layout(&c)
	return endFrame(c.b, len(b))
}

// layout reports whether the method is known.
func (m *Method) layout(c *codec) bool {
	switch m.ID >> 16 {
	case basicClass:
		return m.basicLayout(c)
	case ExchangeDeclare >> 16, QueueDeclare >> 16:
		return m.topologyLayout(c)
	}
	return m.sessionLayout(c)
}

func (m *Method) basicLayout(c *codec) bool {
	switch m.ID {
	case BasicPublish:
		c.reservedShort()
		c.name(&m.Exchange)
		c.name(&m.Key)
		c.bits(&m.Mandatory, &m.Immediate)
	case BasicDeliver:
		c.name(&m.ConsumerTag)
		c.longLong(&m.DeliveryTag)
		c.bits(&m.Redelivered)
		c.name(&m.Exchange)
		c.name(&m.Key)
	case BasicAck:
		c.longLong(&m.DeliveryTag)
		c.bits(&m.Multiple)
	case BasicNack:
		c.longLong(&m.DeliveryTag)
		c.bits(&m.Multiple, &m.Requeue)
	case BasicReject:
		c.longLong(&m.DeliveryTag)
		c.bits(&m.Requeue)
	case BasicReturn:
		c.short(&m.Code)
		c.name(&m.Text)
		c.name(&m.Exchange)
		c.name(&m.Key)
	case BasicQos:
		c.long(&m.PrefetchSize)
		c.short(&m.PrefetchCount)
		c.bits(&m.Global)
	case BasicConsume:
		c.reservedShort()
		c.name(&m.Queue)
		c.name(&m.ConsumerTag)
		c.bits(&m.NoLocal, &m.NoAck, &m.Exclusive, &m.NoWait)
		c.table(&m.Args)
	case BasicConsumeOk, BasicCancelOk:
		c.name(&m.ConsumerTag)
	case BasicCancel:
		c.name(&m.ConsumerTag)
		c.bits(&m.NoWait)
	case BasicGet:
		c.reservedShort()
		c.name(&m.Queue)
		c.bits(&m.NoAck)
	case BasicGetOk:
		c.longLong(&m.DeliveryTag)
		c.bits(&m.Redelivered)
		c.name(&m.Exchange)
		c.name(&m.Key)
		c.long(&m.Messages)
	case BasicGetEmpty:
		c.reservedName()
	case BasicRecover, BasicRecoverAsync:
		c.bits(&m.Requeue)
	case BasicQosOk, BasicRecoverOk:
	default:
		return false
	}
	return true
}

func (m *Method) topologyLayout(c *codec) bool {
	switch m.ID {
	case ExchangeDeclare:
		c.reservedShort()
		c.name(&m.Exchange)
		c.name(&m.Type)
		c.bits(&m.Passive, &m.Durable, &m.AutoDelete, &m.Internal, &m.NoWait)
		c.table(&m.Args)
	case ExchangeDelete:
		c.reservedShort()
		c.name(&m.Exchange)
		c.bits(&m.IfUnused, &m.NoWait)
	case ExchangeBind, ExchangeUnbind:
		c.reservedShort()
		c.name(&m.Destination)
		c.name(&m.Exchange)
		c.name(&m.Key)
		c.bits(&m.NoWait)
		c.table(&m.Args)
	case QueueDeclare:
		c.reservedShort()
		c.name(&m.Queue)
		c.bits(&m.Passive, &m.Durable, &m.Exclusive, &m.AutoDelete, &m.NoWait)
		c.table(&m.Args)
	case QueueDeclareOk:
		c.name(&m.Queue)
		c.long(&m.Messages)
		c.long(&m.Consumers)
	case QueueBind, QueueUnbind:
		c.reservedShort()
		c.name(&m.Queue)
		c.name(&m.Exchange)
		c.name(&m.Key)
		if m.ID == QueueBind {
			c.bits(&m.NoWait)
		}
		c.table(&m.Args)
	case QueuePurge:
		c.reservedShort()
		c.name(&m.Queue)
		c.bits(&m.NoWait)
	case QueueDelete:
		c.reservedShort()
		c.name(&m.Queue)
		c.bits(&m.IfUnused, &m.IfEmpty, &m.NoWait)
	case QueuePurgeOk, QueueDeleteOk:
		c.long(&m.Messages)
	case ExchangeDeclareOk, ExchangeDeleteOk, ExchangeBindOk, ExchangeUnbindOk, QueueBindOk, QueueUnbindOk:
	default:
		return false
	}
	return true
}

func (m *Method) sessionLayout(c *codec) bool {
	switch m.ID {
	case ConnectionStart:
		version := uint16(0<<8 | 9)
		c.short(&version)
		c.table(&m.Args)
		c.text(&m.Mechanism)
		c.text(&m.Locale)
	case ConnectionStartOk:
		c.table(&m.Args)
		c.name(&m.Mechanism)
		c.text(&m.Response)
		c.name(&m.Locale)
	case ConnectionTune, ConnectionTuneOk:
		c.short(&m.ChannelMax)
		c.long(&m.FrameMax)
		c.short(&m.Heartbeat)
	case ConnectionOpen:
		c.name(&m.VHost)
		c.reservedName()
		c.bits()
	case ConnectionClose, ChannelClose:
		c.short(&m.Code)
		c.name(&m.Text)
		c.long((*uint32)(&m.Cause))
	case ConnectionBlocked:
		c.name(&m.Text)
	case ConnectionUpdateSecret:
		c.text(&m.Response)
		c.name(&m.Text)
	case ConnectionOpenOk, ChannelOpen:
		c.reservedName()
	case ChannelOpenOk:
		c.text(new(string))
	case ChannelFlow, ChannelFlowOk:
		c.bits(&m.Active)
	case AccessRequest:
		c.reservedName()
		c.bits()
	case AccessRequestOk:
		ticket := uint16(1)
		c.short(&ticket)
	case ConfirmSelect:
		c.bits(&m.NoWait)
	case ConnectionCloseOk, ConnectionUnblocked, ConnectionUpdateSecretOk, ChannelCloseOk, ConfirmSelectOk,
		TxSelect, TxSelectOk, TxCommit, TxCommitOk, TxRollback, TxRollbackOk:
	default:
		return false
	}
	return true
}
