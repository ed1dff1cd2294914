// A module of its own, since warren's go.mod asks for a later amqp091-go.
module github.com/warren/warren/interop/oldclients

go 1.25.0

require (
	github.com/rabbitmq/amqp091-go v1.10.0
	github.com/stretchr/testify v1.11.1
)

require (
	github.com/davecgh/go-spew v1.1.1 // indirect
	github.com/pmezard/go-difflib v1.0.0 // indirect
	gopkg.in/yaml.v3 v3.0.1 // indirect
)
