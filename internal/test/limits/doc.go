// Package limits tries the limits that the manual states, at their default
// values and from outside: just within each, and far beyond it, where a refusal
// must also be cheap. The limits that take gigabytes or minutes to reach need a flag:
//
//	go test ./internal/test/limits -large
package limits
