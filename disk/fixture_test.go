package disk

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/message"
	"github.com/warren/warren/internal/spec"
)

// Every build must open these files, so they are never written again. A new
// version of the format gets fixtures of its own.
const (
	version1Path = "testdata/version1.db"
	version2Path = "testdata/version2.db" // as a crash left it, with its log
)

var newFixture = flag.String("fixture", "", "write the sample to this new `file`")

// stored is all that a file holds.
type stored struct {
	definitions []journal.Definition
	records     []journal.Record
}

func (s stored) changes() (changes []journal.Change) {
	for _, d := range s.definitions {
		changes = append(changes, journal.Change{Op: journal.PutDefinition, Definition: &d})
	}
	for _, r := range s.records {
		changes = append(changes, journal.Change{Op: journal.PutMessage, Record: r})
	}
	return changes
}

// loadFrom also checks that Load and Read agree.
func loadFrom(s *store) (all stored, err error) {
	var keys []uint64
	var summaries []string
	err = s.Load(func(d journal.Definition) { all.definitions = append(all.definitions, d) }, func(m *journal.Summary) {
		all.records = append(all.records, journal.Record{Key: m.Key, Queue: m.Queue, Content: m.Content, Priority: m.Priority, State: m.State})
		keys, summaries = append(keys, m.Key), append(summaries, fmt.Sprint(m.Size, string(m.ID), "/", string(m.Group)))
	})
	if err != nil {
		return all, err
	}
	err = s.Read(keys, func(key uint64, body []byte, envelope *message.Envelope) {
		i, _ := slices.BinarySearch(keys, key)
		all.records[i].Body, all.records[i].Envelope = body, envelope
	})
	for i, r := range all.records {
		if err == nil && (r.Envelope == nil || summaries[i] != fmt.Sprint(len(r.Body), r.Envelope.ID, "/", r.Envelope.Group)) {
			err = fmt.Errorf("message %d is loaded as %q, and read as %+v", r.Key, summaries[i], r.Envelope)
		}
	}
	return all, err
}

// load returns what a file holds, and leaves it closed.
func load(path string) (stored, error) {
	s, err := openStore(path, unsyncedFiles{}, small)
	if err != nil {
		return stored{}, err
	}
	all, err := loadFrom(s)
	return all, errors.Join(err, s.Close())
}

// small makes little data go a long way, and leaves the maintenance to the test.
var small = tuning{segmentBytes: 48 << 10, segmentChanges: 500, transactionBytes: 64 << 10, leastReserve: 64 << 10, mostMapped: 4 << 20}

// newStore returns a store that is ready for commits.
func newStore(t testing.TB, path string) *store {
	t.Helper()
	s, _ := newStoreOn(t, path, unsyncedFiles{}, small)
	return s
}

func newStoreOn(t testing.TB, path string, files fileSystem, sizes tuning) (*store, stored) {
	t.Helper()
	s, err := openStore(path, files, sizes)
	require.NoError(t, err)
	t.Cleanup(func() { kill(s) })
	holds, err := loadFrom(s)
	require.NoError(t, err)
	return s, holds
}

// kill leaves the files as the death of the process would.
func kill(s *store) {
	s.closeOnce.Do(func() {
		s.stop()
		if s.shrinking.copy != nil {
			_ = s.shrinking.copy.Close()
			s.shrinking = shrinking{}
		}
		if s.found != nil {
			_ = s.found.close()
		}
		_ = s.release(false)
	})
}

func everyValue() map[string]any {
	return map[string]any{
		"nil": nil, "true": true, "false": false,
		"int": math.MinInt32, "int8": int8(math.MinInt8), "int16": int16(math.MaxInt16), "int32": int32(-1), "int64": int64(math.MinInt64),
		"uint": uint(math.MaxUint32), "uint8": uint8(255), "uint16": uint16(256), "uint32": uint32(0), "uint64": uint64(math.MaxUint64),
		"float32": float32(0.1), "float64": math.Inf(-1), "string": "naïve \x00\xff", "": "no name",
		"bytes": []byte{0, 1}, "no bytes": []byte{}, "nil bytes": []byte(nil),
		"utc": time.Date(1, 2, 3, 4, 5, 6, 7, time.UTC), "local": time.Unix(1700000000, 1), "zero time": time.Time{},
		"zoned":    time.Date(9999, 12, 31, 0, 0, 0, 0, time.FixedZone("NPT", 20700)),
		"duration": -time.Minute, "decimal": message.Decimal{Scale: 2, Value: -314},
		"strings": []string{"a", ""}, "no strings": []string{}, "nil strings": []string(nil),
		"list": []any{1, []any{nil}, map[string]any{"deep": []any{}}}, "nil list": []any(nil),
		"table": map[string]any{"a": "b"}, "empty table": map[string]any{}, "nil table": map[string]any(nil),
	}
}

// sample is what the fixture of this version holds.
func sample() stored {
	s := version1Sample()
	s.definitions[3].Queue.Policy.ConsumerTimeout = spec.Some(time.Minute)
	s.definitions[3].Queue.Rules.DedupeFor = spec.Some(time.Hour)
	full := s.records[2].Envelope.Details
	full.FailedDeliveries, full.LastExchange = 2, spec.Some("")
	s.definitions = append(s.definitions, journal.Definition{Key: 20, Schedule: &journal.Schedule{Name: "nightly", Last: 1700000004e9}})
	bare := s.records[0].Envelope
	s.records = append(s.records,
		journal.Record{Key: 1<<40 + 1, Queue: 5, Content: 1<<40 + 1, Body: []byte("in flight"), Envelope: bare, State: journal.State{Order: 1<<40 + 1, Due: -1700000005, Crashes: 1, InFlight: true}},
		journal.Record{Key: 1<<40 + 2, Queue: 5, Content: 1<<40 + 2, Body: []byte("poison"), Envelope: bare, State: journal.State{Order: 1<<40 + 2, Crashes: 3, Phase: journal.Parked}},
		journal.Record{Key: 1<<40 + 3, Queue: 5, Content: 1<<40 + 3, Body: []byte{}, Envelope: &message.Envelope{ID: "done"}, State: journal.State{
			Order: 1<<40 + 3, Expires: 7258118400e9, Phase: journal.Done,
		}})
	return s
}

// version1Sample has its deadlines in the year 2200.
func version1Sample() stored {
	const far = 7258118400e9
	rules := func(n int64, overflow spec.Overflow) spec.Rules {
		return spec.Rules{
			MessageTTL: spec.Some(time.Duration(n) * time.Hour), Expires: spec.Some(time.Duration(n+1) * time.Hour),
			DeadLetterExchange: spec.Some("nowhere"), DeadLetterKey: spec.Some("dead"), Overflow: overflow,
			MaxLength: spec.Some(n + 100), MaxBytes: spec.Some(n << 20), DeliveryLimit: spec.Some(-n),
		}
	}
	deaths := []message.Death{
		{
			Queue: "jobs", Exchange: "events", Key: "created", Reason: "rejected", Error: "no stock", Count: 2,
			Time: time.Unix(1700000001, 2), CC: []string{"copy"}, Expiration: "60000", First: true,
		},
		{Queue: "other", Reason: "expired", Count: 1},
	}
	full := &message.Envelope{Exchange: "events", Key: "created", ID: "id", Group: "group", Headers: message.HeadersOf(everyValue()), Details: &message.Details{
		CorrelationID: "correlation", ReplyTo: "reply", Type: "type", AppID: "app", UserID: "user",
		ContentType: "text/plain", ContentEncoding: "identity", Timestamp: time.Unix(1700000002, 3).UTC(),
		Deaths: deaths, CC: []string{"cc"}, BCC: []string{"bcc", "bcc2"},
		Expiration: "1000", Deadline: time.Unix(0, far), Transient: true, // which a quorum queue ignores
	}}
	bare := &message.Envelope{Key: "jobs"}
	dead := &message.Envelope{Exchange: "nowhere", Key: "dead", Details: &message.Details{Deaths: deaths}}
	return stored{
		[]journal.Definition{
			{Key: 1, Exchange: &spec.Exchange{Name: "events", Kind: "headers", Alternate: "lost", AutoDelete: true, Args: everyValue()}},
			{Key: 2, Exchange: &spec.Exchange{Name: "shards", Kind: "x-consistent-hash", PolicyAlternate: "policy", Internal: true, HashHeader: "tenant"}},
			{Key: 3, Exchange: &spec.Exchange{Name: "later", Kind: "x-consistent-hash", Delayed: true, HashProperty: "message_id"}},
			{Key: 4, Paused: true, Queue: &spec.Queue{
				Name: "jobs", Rules: rules(1, spec.Block), Policy: rules(3, spec.Evict), MaxPriority: 9,
				AutoDelete: true, SingleActive: true, Args: map[string]any{"x-max-priority": int32(9)},
			}},
			{Key: 5, Queue: &spec.Queue{Name: "audit", LikeRabbitMQ: true, Quorum: true, Args: map[string]any{}}},
			{Key: 6, Expired: true, Queue: &spec.Queue{Name: "gone", NewestFirst: true, Rules: spec.Rules{DeadLetterExchange: spec.Some("nowhere")}}},
			{Key: 7, Binding: &spec.Binding{Exchange: "events", Queue: "jobs", Args: map[string]any{"x-match": "any", "kind": "job"}}},
			{Key: 8, Binding: &spec.Binding{Exchange: "events", Key: "key", ToExchange: "shards"}},
		},
		[]journal.Record{
			{Key: 10, Queue: 4, Content: 10, Body: []byte("first"), Envelope: bare, State: journal.State{Order: 10}},
			{Key: 11, Queue: 4, Content: 11, Body: []byte{}, Envelope: bare, State: journal.State{Order: 30, Due: 1700000003e9, Expires: far}},
			{Key: 13, Queue: 4, Content: 12, Body: []byte("shared"), Envelope: full, Priority: 200, State: journal.State{Order: 13}},
			{Key: 14, Queue: 5, Content: 12, Body: []byte("shared"), Envelope: full, Priority: 200, State: journal.State{Order: 14}},
			{Key: 15, Queue: 4, Content: 15, Body: []byte("delayed"), Envelope: &message.Envelope{Key: "jobs", ID: "timeout"}, Priority: 1, State: journal.State{
				Order: 15, Due: far, Expires: -1, Phase: journal.Delayed,
			}},
			{Key: 16, Queue: 4, Content: 16, Body: []byte("retrying"), Envelope: &message.Envelope{Key: "jobs", Group: "alone"}, State: journal.State{
				Order: 16, Due: far + 1e9, Failures: 3, Error: "timeout", Phase: journal.Retrying,
			}},
			{Key: 17, Queue: 6, Content: 17, Body: []byte("parked"), Envelope: dead, State: journal.State{Order: 17, Served: []string{"audit"}, Phase: journal.Parked}},
			{Key: 1 << 40, Queue: 5, Content: 18, Body: bytes.Repeat([]byte("large"), 7000), Envelope: bare, State: journal.State{Order: 1 << 40}},
		},
	}
}

// writeSample leaves a store that uses every kind of record and of change, some
// in its main file and some in each segment of its log.
func writeSample(t *testing.T, path string) *store {
	s, all := newStore(t, path), sample()
	changes := all.changes()
	n := len(changes)
	gone := journal.Record{Key: 12, Queue: 4, Content: 9, Body: []byte("gone"), Envelope: all.records[0].Envelope}
	goneLater, retrying, inFlight := gone, all.records[5], all.records[8]
	goneLater.Key, goneLater.Content = 19, 19
	changes[n-6].Record.State, changes[n-3].Record.InFlight = journal.State{Order: retrying.Key}, false
	deleted := &journal.Definition{Key: 9, Queue: &spec.Queue{Name: "deleted"}}

	require.NoError(t, s.Commit(append(changes[1:n-4:n-4], put(gone), put(goneLater), journal.Change{Op: journal.PutDefinition, Definition: deleted})))
	require.NoError(t, s.flush())
	require.NoError(t, s.Commit([]journal.Change{remove(gone.Key), update(retrying.Key, retrying.State)}))
	require.NoError(t, s.flush())
	require.NoError(t, s.Commit(append(changes[n-4:], changes[0])))
	s.freeze()
	require.NoError(t, s.Commit(nil))
	require.NoError(t, s.Commit([]journal.Change{{Op: journal.RemoveDefinition, Definition: deleted}, update(10, all.records[0].State)}))
	require.NoError(t, s.Note([]journal.Change{remove(goneLater.Key), mark(inFlight.Key)}))
	s.main.trim(0)
	return s
}

func TestSampleComesBack(t *testing.T) {
	path := newPath(t)
	s := writeSample(t, path)
	crashed := snapshot(t, path)
	require.NoError(t, s.Close())
	for _, path := range []string{path, crashed.write(t)} {
		got, err := load(path)
		require.NoError(t, err)
		require.Equal(t, sample(), got)
	}
	if *newFixture != "" {
		require.NoFileExists(t, *newFixture)
		crashed.writeTo(t, *newFixture)
	}
}

// A field that is added to what a store is given has to be stored, or listed here.
func TestSampleSetsEveryField(t *testing.T) {
	isSet := make(map[string]bool)
	var visit func(v reflect.Value)
	visit = func(v reflect.Value) {
		switch {
		case v.Kind() == reflect.Pointer && !v.IsNil():
			visit(v.Elem())
		case v.Kind() == reflect.Slice:
			for _, item := range v.Seq2() {
				visit(item)
			}
		case v.Kind() == reflect.Struct && v.Type() != reflect.TypeFor[time.Time]():
			for i := range v.NumField() {
				name := v.Type().Name() + "." + v.Type().Field(i).Name
				isSet[name] = isSet[name] || !v.Field(i).IsZero()
				visit(v.Field(i))
			}
		}
	}
	visit(reflect.ValueOf(sample()))
	maps.DeleteFunc(isSet, func(_ string, set bool) bool { return set })
	neverStored := []string{"Details.Cause", "Details.Wire", "Exchange.Transient", "Queue.Owner", "Queue.Transient"}
	assert.Equal(t, neverStored, slices.Sorted(maps.Keys(isSet)))
}

func TestVersion2Fixture(t *testing.T) {
	path := snapshot(t, version2Path).write(t)
	for range 2 { // with its log, and then closed
		got, err := load(path)
		require.NoError(t, err)
		require.Equal(t, sample(), got)
	}
}

func TestVersion1Fixture(t *testing.T) {
	path := fileOf(t, read(t, version1Path))
	for range 2 { // before its migration, and after
		got, err := load(path)
		require.NoError(t, err)
		require.Equal(t, version1Sample(), got)
	}

	b := open(t, path)
	var bodies []string
	for _, m := range peek(t, b, "jobs") {
		body, _ := m.Body.([]byte)
		bodies = append(bodies, string(body))
	}
	assert.Equal(t, []string{"shared", "first", "", "delayed", "retrying"}, bodies)
	d, err := warren.Get[[]byte](t.Context(), b, "audit")
	require.NoError(t, err)
	assert.Equal(t, everyValue(), d.Properties().Headers)
	require.NoError(t, d.Ack())
	require.NoError(t, b.Close())
	assert.Equal(t, 1, open(t, path).Stats().Queues["audit"].Ready)
}
