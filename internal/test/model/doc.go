// Package model runs random programs on a broker and on a model of one, and
// requires the same results. The model keeps each queue in one slice and works
// everything out by searching it, so that it can be checked by reading.
//
// The default run is short and always the same. For a long one with new programs:
//
//	go test ./internal/test/model -v -timeout 1h -rapid.seed 0 -rapid.checks 10000
package model
