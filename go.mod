module github.com/warren/warren

go 1.25.0

// A program that imports warren gets at least these versions, so each is the oldest that serves.
require (
	github.com/google/btree v1.1.2
	github.com/rabbitmq/amqp091-go v1.17.0 // earlier ones leak the socket of a failed dial, and have races
	github.com/stretchr/testify v1.11.1
	go.etcd.io/bbolt v1.5.0 // earlier ones report a damaged file by a panic that cannot be recovered
	go.opentelemetry.io/otel v1.20.0
	go.opentelemetry.io/otel/metric v1.20.0
	go.opentelemetry.io/otel/trace v1.20.0
	go.uber.org/goleak v1.3.0
	golang.org/x/sys v0.45.0
	golang.org/x/text v0.3.8
	pgregory.net/rapid v1.3.0
)

require (
	github.com/davecgh/go-spew v1.1.1 // indirect
	github.com/go-logr/logr v1.3.0 // indirect
	github.com/go-logr/stdr v1.2.2 // indirect
	github.com/kr/text v0.2.0 // indirect
	github.com/pmezard/go-difflib v1.0.0 // indirect
	gopkg.in/yaml.v3 v3.0.1 // indirect
)
