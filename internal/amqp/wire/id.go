package wire

import "fmt"

// ID names a method: its class in the upper half, and its number in the lower.
type ID uint32

func (id ID) String() string { return fmt.Sprintf("%d.%d", id>>16, id&0xFFFF) }

// The methods.
const (
	ConnectionStart          ID = 10<<16 | 10
	ConnectionStartOk        ID = 10<<16 | 11
	ConnectionTune           ID = 10<<16 | 30
	ConnectionTuneOk         ID = 10<<16 | 31
	ConnectionOpen           ID = 10<<16 | 40
	ConnectionOpenOk         ID = 10<<16 | 41
	ConnectionClose          ID = 10<<16 | 50
	ConnectionCloseOk        ID = 10<<16 | 51
	ConnectionBlocked        ID = 10<<16 | 60
	ConnectionUnblocked      ID = 10<<16 | 61
	ConnectionUpdateSecret   ID = 10<<16 | 70
	ConnectionUpdateSecretOk ID = 10<<16 | 71

	ChannelOpen    ID = 20<<16 | 10
	ChannelOpenOk  ID = 20<<16 | 11
	ChannelFlow    ID = 20<<16 | 20
	ChannelFlowOk  ID = 20<<16 | 21
	ChannelClose   ID = 20<<16 | 40
	ChannelCloseOk ID = 20<<16 | 41

	AccessRequest   ID = 30<<16 | 10
	AccessRequestOk ID = 30<<16 | 11

	ExchangeDeclare   ID = 40<<16 | 10
	ExchangeDeclareOk ID = 40<<16 | 11
	ExchangeDelete    ID = 40<<16 | 20
	ExchangeDeleteOk  ID = 40<<16 | 21
	ExchangeBind      ID = 40<<16 | 30
	ExchangeBindOk    ID = 40<<16 | 31
	ExchangeUnbind    ID = 40<<16 | 40
	ExchangeUnbindOk  ID = 40<<16 | 51

	QueueDeclare   ID = 50<<16 | 10
	QueueDeclareOk ID = 50<<16 | 11
	QueueBind      ID = 50<<16 | 20
	QueueBindOk    ID = 50<<16 | 21
	QueuePurge     ID = 50<<16 | 30
	QueuePurgeOk   ID = 50<<16 | 31
	QueueDelete    ID = 50<<16 | 40
	QueueDeleteOk  ID = 50<<16 | 41
	QueueUnbind    ID = 50<<16 | 50
	QueueUnbindOk  ID = 50<<16 | 51

	BasicQos          ID = 60<<16 | 10
	BasicQosOk        ID = 60<<16 | 11
	BasicConsume      ID = 60<<16 | 20
	BasicConsumeOk    ID = 60<<16 | 21
	BasicCancel       ID = 60<<16 | 30
	BasicCancelOk     ID = 60<<16 | 31
	BasicPublish      ID = 60<<16 | 40
	BasicReturn       ID = 60<<16 | 50
	BasicDeliver      ID = 60<<16 | 60
	BasicGet          ID = 60<<16 | 70
	BasicGetOk        ID = 60<<16 | 71
	BasicGetEmpty     ID = 60<<16 | 72
	BasicAck          ID = 60<<16 | 80
	BasicReject       ID = 60<<16 | 90
	BasicRecoverAsync ID = 60<<16 | 100
	BasicRecover      ID = 60<<16 | 110
	BasicRecoverOk    ID = 60<<16 | 111
	BasicNack         ID = 60<<16 | 120

	ConfirmSelect   ID = 85<<16 | 10
	ConfirmSelectOk ID = 85<<16 | 11

	TxSelect     ID = 90<<16 | 10
	TxSelectOk   ID = 90<<16 | 11
	TxCommit     ID = 90<<16 | 20
	TxCommitOk   ID = 90<<16 | 21
	TxRollback   ID = 90<<16 | 30
	TxRollbackOk ID = 90<<16 | 31
)
