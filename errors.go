package warren

import "github.com/warren/warren/internal/errs"

// Errors, for [errors.Is]. The text around them names the queue, key or field.
var (
	ErrClosed     = errs.ErrClosed     // the bus is closed, or shutting down
	ErrNotFound   = errs.ErrNotFound   // no such exchange or queue
	ErrConflict   = errs.ErrConflict   // it is already declared differently
	ErrInvalid    = errs.ErrInvalid    // a bad argument
	ErrUnroutable = errs.ErrUnroutable // a Mandatory message reached no queue
	ErrFull       = errs.ErrFull       // a queue is at a limit
	ErrTooLarge   = errs.ErrTooLarge   // a body is beyond Limits.MessageBytes
	ErrEmpty      = errs.ErrEmpty      // no message is ready
	ErrType       = errs.ErrType       // a message is not of the type asked for
	ErrSettled    = errs.ErrSettled    // a Delivery was settled before
	ErrDuplicate  = errs.ErrDuplicate  // KeepFirst found the ID
	ErrLost       = errs.ErrLost       // messages, or a request, will never be handled
)
