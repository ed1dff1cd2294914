// Package users holds types for tests.
package users

// Created has the name of a type in package orders.
type Created struct{ ID, Email string }
