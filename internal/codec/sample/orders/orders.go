// Package orders holds types for tests. Its path is part of the names in
// testdata/types-release1.bolt, so it must stay where it is.
package orders

// Created has the name of a type in package users.
type Created struct {
	ID    string
	Cents int
}

// Envelope is a generic type.
type Envelope[T any] struct{ Body T }

// Status is a named type that is not a struct.
type Status string

// Refund is stored under a registered name.
type Refund struct{ Cents int }
