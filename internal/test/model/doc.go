// Package model runs random programs on a broker and on a model of one, and
// requires the same results. The model keeps each queue in one slice and works
// everything out by searching it, so that it can be checked by reading.
//
// A program runs on synctest's clock and does one thing at a time. A handler
// waits until a step gives it a verdict, and Stop, Idle and Shutdown wait in the
// background, so other steps happen in the middle of all of them. Where the rules
// allow more than one outcome, the program goes on with a new broker.
//
// The model is in model_test.go, with queue, topology, settle and consumer. The
// steps are in program_test.go, with handler and shutdown.
//
// The default run is short and always the same. For a long one with new programs:
//
//	go test ./internal/test/model -v -timeout 1h -rapid.seed 0 -rapid.checks 10000
package model
