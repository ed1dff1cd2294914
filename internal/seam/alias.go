// Package seam has the former names of what the adapters use.
package seam

import (
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

type Topology = spec.Topology
type Exchange = spec.Exchange
type Binding = spec.Binding
type Queue = spec.Queue
type Rules = spec.Rules
type Overflow = spec.Overflow

const Refuse = spec.Refuse
const Block = spec.Block
const Evict = spec.Evict
const RefuseAndDeadLetter = spec.RefuseAndDeadLetter

type Policies = spec.Policies
type Optional[T any] = spec.Optional[T]

func Some[T any](v T) Optional[T] { return spec.Some(v) }

const MaxName = spec.MaxName
const DelayQueue = spec.DelayQueue
const PrivatePrefix = spec.PrivatePrefix
const HeaderType = message.HeaderType
const HeaderError = message.HeaderError
const HeaderErrorCode = message.HeaderErrorCode
const ReplyPrefix = message.ReplyPrefix

type Envelope = message.Envelope
type Details = message.Details
type Death = message.Death
type Message = message.Message
type Publishing = message.Publishing
type Terms = message.Terms
type Lease = message.Lease
type Outcome = message.Outcome
type Verb = message.Verb

const Ack = message.Ack
const Requeue = message.Requeue
const Reclaim = message.Reclaim
const Release = message.Release
const Retry = message.Retry
const Snooze = message.Snooze
const Reject = message.Reject
const GiveUp = message.GiveUp
const MaxTableDepth = message.MaxTableDepth
const MaxTableBytes = message.MaxTableBytes

type Decimal = message.Decimal

var CopyTable = message.CopyTable
var CopyValue = message.CopyValue

type Store = journal.Store
type Change = journal.Change
type Op = journal.Op

const PutDefinition = journal.PutDefinition
const RemoveDefinition = journal.RemoveDefinition
const PutMessage = journal.PutMessage
const UpdateMessage = journal.UpdateMessage
const RemoveMessage = journal.RemoveMessage

type Definition = journal.Definition
type Record = journal.Record
type State = journal.State
type Phase = journal.Phase

const Ready = journal.Ready
const Delayed = journal.Delayed
const Retrying = journal.Retrying
const Parked = journal.Parked

type Accessor = bridge.Accessor
type Host = bridge.Host
type Extension = bridge.Extension
type Engine = bridge.Engine
type QueueState = bridge.QueueState
type Waiting = bridge.Waiting
type Hop = bridge.Hop
type Commit = bridge.Commit
type Receiver = bridge.Receiver
type AttachOptions = bridge.AttachOptions
type Attachment = bridge.Attachment
type Transport = bridge.Transport
type Remote = bridge.Remote
type ConsumeSpec = bridge.ConsumeSpec
type Consumer = bridge.Consumer

var ErrInternal = errs.ErrInternal
var ErrInUse = errs.ErrInUse
var ErrNotEmpty = errs.ErrNotEmpty
var ErrExclusive = errs.ErrExclusive
var ErrStopped = errs.ErrStopped

var Root bridge.Accessor

type Node = bridge.Node
