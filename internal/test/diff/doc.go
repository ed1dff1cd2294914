// Package diff runs the same random AMQP programs against warren and the
// RabbitMQ at $RABBITMQ_URL, and compares all that the two send back.
//
// A program is drawn step by step while it runs on warren, under a fake clock, so
// what each step brings about is known exactly. It is then replayed on RabbitMQ,
// which is given time to reach the same state after each step. RabbitMQ has races
// of its own, so a replay that differs is tried again more slowly; warren gets no
// second try.
//
// Programs keep clear of the differences that docs/amqp.md lists, and of outcomes
// that RabbitMQ leaves to chance. Each such rule is noted where steps are drawn.
//
//	go test ./internal/test/diff -seeds 1000 -first 5000
package diff
