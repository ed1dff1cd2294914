// Package dbtest tests package outbox on real databases. It is a module of its own,
// so that their drivers stay out of warren's go.mod.
//
// SQLite needs nothing. `scripts/databases start` prints the variables for
// PostgreSQL and MariaDB, and WARREN_TEST_RABBITMQ is the URL of a RabbitMQ node.
package dbtest
