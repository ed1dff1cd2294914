package warrenotel

import "go.opentelemetry.io/otel/attribute"

// The semantic conventions are spelled out here, because importing their package
// would force the newest OpenTelemetry on every program that uses warren.
const (
	schemaURL = "https://opentelemetry.io/schemas/1.43.0"

	systemKey             = attribute.Key("messaging.system")
	operationNameKey      = attribute.Key("messaging.operation.name")
	operationTypeKey      = attribute.Key("messaging.operation.type")
	destinationKey        = attribute.Key("messaging.destination.name")
	anonymousKey          = attribute.Key("messaging.destination.anonymous")
	messageIDKey          = attribute.Key("messaging.message.id")
	batchCountKey         = attribute.Key("messaging.batch.message_count")
	conversationIDKey     = attribute.Key("messaging.message.conversation_id")
	rabbitMQRoutingKeyKey = attribute.Key("messaging.rabbitmq.destination.routing_key")
	serverAddressKey      = attribute.Key("server.address")
	serverPortKey         = attribute.Key("server.port")
	errorTypeKey          = attribute.Key("error.type")
)

// Span attributes for what the conventions have no name for.
const (
	exchangeKey    = attribute.Key("messaging.warren.exchange")
	routingKeyKey  = attribute.Key("messaging.warren.routing_key")
	attemptKey     = attribute.Key("messaging.warren.attempt")
	groupKey       = attribute.Key("messaging.warren.group")
	snoozedKey     = attribute.Key("messaging.warren.snoozed")
	deathQueueKey  = attribute.Key("messaging.warren.death.queue")
	deathReasonKey = attribute.Key("messaging.warren.death.reason")
)
