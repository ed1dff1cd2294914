// Package message is a message as the broker and its adapters pass it around.
package message

import (
	"strings"
	"time"

	"github.com/warren/warren/internal/spec"
)

// Headers that warren's typed API sets and reads.
const (
	HeaderType      = "x-warren-type"       // the name of an encoded body's Go type
	HeaderError     = "x-warren-error"      // on a reply: the handler failed with this text
	HeaderErrorCode = "x-warren-error-code" // on a reply: RemoteError.Code
)

// ReplyPrefix starts the address of a caller that has no reply queue.
const ReplyPrefix = "amq.rabbitmq.reply-to."

// Envelope is all of a message but its body. Messages share envelopes, so one
// is never changed once it is published.
type Envelope struct {
	Exchange, Key string
	ID, Group     string
	Headers       Headers
	Details       *Details // nil for most messages
}

// Details are the parts of an envelope that most messages lack.
type Details struct {
	CorrelationID, ReplyTo, Type, AppID, UserID string
	ContentType, ContentEncoding                string
	Timestamp                                   time.Time
	Deaths                                      []Death // newest first

	CC, BCC    []string  // further routing keys
	Expiration string    // AMQP's property as it was sent; Publishing.TTL has the effect
	Deadline   time.Time // of the Call that sent this request
	Transient  bool      // never stored, even in a stored queue

	// Wire is the AMQP server's own record of the properties as they arrived.
	// The broker carries it through deaths unread, and it is not stored.
	Wire []byte
	// FailedDeliveries counts the times that a quorum queue saw the message
	// rejected, or lost with its channel.
	FailedDeliveries int
	// LastExchange is where the latest death had come from, if Deaths only
	// counted it as a repeat.
	LastExchange spec.Optional[string]
	// Cause is the error behind HeaderError, within one process.
	Cause error
}

var noDetails Details

// Read returns the details, or empty ones. They must not be changed.
func (e *Envelope) Read() *Details {
	if e == nil || e.Details == nil {
		return &noDetails
	}
	return e.Details
}

// Header returns the value of one header, or nil. e may be nil.
func (e *Envelope) Header(name string) any {
	if e == nil {
		return nil
	}
	value, _ := e.Headers.Lookup(name)
	return value
}

// HasExtras reports whether e has headers or details, as most do not.
func (e *Envelope) HasExtras() bool { return e.Headers != nil || e.Details != nil }

// Weight is about the bytes that e's headers take. Dying does not change it.
func (e *Envelope) Weight() int {
	const perHeader = 96
	if e == nil {
		return 0
	}
	return perHeader*len(e.Headers) + 2*len(e.Read().Wire)
}

// HasOneKey reports whether there are no further routing keys.
func (d *Details) HasOneKey() bool { return len(d.CC)+len(d.BCC) == 0 }

// Fork returns a copy whose own fields and whose Details may be changed. Maps
// and slices are still shared.
func (e *Envelope) Fork() *Envelope {
	both := &struct {
		Envelope
		details Details
	}{*e, *e.Read()}
	both.Details = &both.details
	return &both.Envelope
}

// Death counts the times that a message died in one queue for one reason.
type Death struct {
	Queue, Exchange, Key string
	Reason               string // a warren.Reason
	Error                string
	Count                int
	Time                 time.Time
	CC                   []string
	Expiration           string // the message's own, which dying removed
	First                bool   // the first death of all was of this kind
}

// Message is a message on its way out of a queue.
type Message struct {
	Body        any // a []byte, or a Go value that Host.Encode turns into one
	Envelope    *Envelope
	Due         int64 // Unix nanoseconds; zero unless it was delayed
	Attempt     int   // 1 on the first delivery from this queue
	Priority    uint8
	Redelivered bool
	Shared      bool // other queues hold the same []byte
	Suspect     bool // it may have killed the process, so it is put in no batch
}

// DeliveryCount is the x-delivery-count of a message from a quorum queue. Until
// that queue has had it back, it shows what it brought from earlier ones.
func (m *Message) DeliveryCount() int {
	if m.Attempt > 1 {
		return m.Attempt - 1
	}
	return m.Envelope.Read().FailedDeliveries
}

// Publishing is a message on its way in. The broker keeps Body and Envelope.
type Publishing struct {
	Body     any
	Envelope *Envelope
	Terms

	// Queues, if set, replaces routing: the message goes to those that still exist,
	// even if its exchange is gone.
	Queues spec.Optional[[]string]
	// Forwarded says that the message was published before, so extensions do not see it.
	Forwarded bool
	// Kept says that the sender keeps a refused message and tries again, so a refusal leaves no dead letter.
	Kept bool
}

// Terms are how a message is to be queued.
type Terms struct {
	TTL                           spec.Optional[time.Duration] // zero: now or never
	Delay                         time.Duration
	At                            spec.Optional[int64] // Unix nanoseconds, in place of Delay
	Run                           *Run                 // nil unless a schedule publishes it
	Priority                      uint8
	Mandatory, Replace, KeepFirst bool
}

// Run is one of a schedule's times.
type Run struct {
	Schedule string
	Key      uint64 // of the schedule's stored definition
	Due      int64  // Unix nanoseconds; the message keeps it, though it has passed
	// These say whether any queue took the message, and whether any stored Due with it.
	Taken, Stored bool
}

// Lease is a message that is out of its queue until it is settled.
type Lease interface {
	Message() *Message
	// Settle may be called once; after that it is warren.ErrSettled.
	Settle(Outcome) error
}

// Outcome says what becomes of a leased message.
type Outcome struct {
	Verb    Verb
	Wait    time.Duration // for Retry, Snooze and GiveUp
	Reason  string        // for GiveUp: a warren.Reason
	Error   string        // the handler's error, for the message's death
	Started bool          // for Release: a handler has seen it, so it comes back as redelivered
}

// Verb is the kind of an Outcome.
type Verb uint8

// The verbs.
const (
	Ack     Verb = iota // done
	Requeue             // back to its old place, as a further attempt
	Reclaim             // Requeue, because the channel that held it has closed
	Release             // back to its old place, as the same attempt
	Retry               // a further attempt after Wait
	Snooze              // the same attempt after Wait
	Reject              // dies as rejected; dropped if there is no dead-letter route
	GiveUp              // dies for Reason if there is a dead-letter route, else Retry
)

// IsReply reports whether e is addressed to a caller that has no reply queue.
func (e *Envelope) IsReply() bool { return e.Exchange == "" && strings.HasPrefix(e.Key, ReplyPrefix) }

// TypeName is the name of the Go type that the body was encoded from, if any.
func (e *Envelope) TypeName() string {
	name, _ := e.Header(HeaderType).(string)
	return name
}
