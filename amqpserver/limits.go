package amqpserver

import "time"

// What the server offers when tuning. These are RabbitMQ's defaults.
const (
	maxChannels      = 2047
	maxFrame         = 128 << 10
	defaultHeartbeat = 60 // seconds
)

const (
	// minFrame is the least that a client may tune to, and the most before it has.
	minFrame = 8 << 10

	handshakeTimeout  = 10 * time.Second
	defaultAckTimeout = 30 * time.Minute
	lingerTimeout     = 30 * time.Second // for a client to finish closing its connection
	closeTimeout      = time.Second      // the same, when the server is closing

	channelCloseDelay = 5 * time.Millisecond // see channel.fail

	// A body beyond the broker's limit closes its channel, and is read and
	// dropped. One beyond this too, RabbitMQ's ceiling, is not worth reading.
	maxDiscardedBody = 512 << 20
)

// Limits on the memory of one connection, in bytes. Each message or reply counts
// as itemCost more than its size.
const (
	itemCost = 128
	// Consumers get no more while this much waits to be written.
	deliveryWindow = 1 << 20
	// The client is not read while this much of other output (returns, confirms, gets) waits.
	answerWindow = 4 << 20
	// Direct replies, which have no queue to wait in, are dropped beyond this.
	replyWindow = 64 << 20
	// Bodies that are incomplete or uncommitted may take this, or two of the
	// largest messages if that is more.
	minPendingBytes = 256 << 20
)
