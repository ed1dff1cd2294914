package definitions_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/warren/warren"
	"github.com/warren/warren/definitions"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/spec"
)

func newBroker(t testing.TB) *warren.Broker {
	b := warren.New(warren.WithLogger(slog.New(slog.DiscardHandler)))
	t.Cleanup(func() { _ = b.Close() })
	return b
}

func sample(t testing.TB, name string) string {
	data, err := os.ReadFile("testdata/" + name)
	require.NoError(t, err)
	return string(data)
}

func loaded(t testing.TB, text string, opts ...definitions.Option) *warren.Broker {
	b := newBroker(t)
	_, err := definitions.Load(t.Context(), b, strings.NewReader(text), opts...)
	require.NoError(t, err)
	return b
}

func exported(t testing.TB, b *warren.Broker) string {
	var text strings.Builder
	require.NoError(t, definitions.Export(&text, b))
	return text.String()
}

func queueOf(t *testing.T, b *warren.Broker, name string) spec.Queue {
	state, ok := bridge.Root.Admin(b).Queue(name, false)
	require.True(t, ok, name)
	return state.Queue
}

func TestALoadedTopologyRoutesAndExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, b := t.Context(), loaded(t, sample(t, "shop.json"))
		ready := func() [3]int {
			s := b.Stats().Queues
			return [3]int{s["orders"].Ready, s["mail"].Ready, s["orders.dead"].Ready}
		}
		require.NoError(t, warren.Publish(ctx, b, "events", "order.placed", 1))
		require.NoError(t, warren.Publish(ctx, b, "events", "mail.sent", 2, warren.Header("tier", 2)))
		require.NoError(t, warren.Publish(ctx, b, "events", "stray", 3))
		assert.Equal(t, [3]int{1, 1, 1}, ready())
		time.Sleep(time.Minute + time.Second)
		assert.Equal(t, [3]int{0, 1, 2}, ready())
		assert.Contains(t, b.Topology(), warren.Queue{
			Name: "mail.urgent", MessageTTL: 5 * time.Second, DeadLetter: warren.Route{Exchange: "dlx"},
			MaxPriority: 5, MaxLength: 1000, LikeRabbitMQ: true,
		})
	})
}

func TestANodeOfRabbitMQ3(t *testing.T) {
	b := newBroker(t)
	skipped, err := definitions.LoadFile(t.Context(), b, "testdata/node3.json", definitions.VirtualHost("legacy"))
	require.NoError(t, err)
	assert.Equal(t, []warren.Definition{
		warren.Exchange{Name: "later", Kind: warren.Direct},
		warren.Queue{Name: "jobs", MessageTTL: time.Second, MaxLength: 50, LikeRabbitMQ: true},
		warren.Queue{Name: "ledger", MaxLength: 50, LikeRabbitMQ: true},
		warren.Binding{Exchange: "later", Key: "job", Queue: "jobs"},
	}, b.Topology())
	assert.Equal(t, []string{
		`users (1 in all)`, `permissions (1 in all)`, `global_parameters (1 in all)`, `the virtual host's limits`,
		`key "ha-mode" of policy "mirror"`, `policy "keep"`, `"shovel" parameter "copy"`,
		`exchange "dice"`, `queue "log"`, `queue "amq.gen-abc"`,
		`binding from "later" to "log" with key "job"`, `binding from "later" to "watcher" with key "job"`,
		`binding from "dice" to "jobs" with key ""`, `binding from "amq.rabbitmq.event" to "ledger" with key "#"`,
		`argument "x-queue-mode" (1 in all)`, `virtual host "/"`,
	}, whatOf(skipped))
}

func TestChoosingAVirtualHost(t *testing.T) {
	ctx, b := t.Context(), newBroker(t)
	_, err := definitions.LoadFile(ctx, b, "testdata/node3.json")
	assert.ErrorIs(t, err, definitions.ErrSeveralVirtualHosts)
	assert.EqualError(t, err, `definitions: testdata/node3.json: the file has several virtual hosts: choose one of "/", "legacy"`)
	_, err = definitions.Load(ctx, b, strings.NewReader(`{"queues": [{"name": "a", "vhost": "x"}, {"name": "a", "vhost": "y"}]}`))
	assert.ErrorIs(t, err, definitions.ErrSeveralVirtualHosts)
	_, err = definitions.LoadFile(ctx, b, "testdata/shop.json", definitions.VirtualHost("shoq"))
	assert.ErrorIs(t, err, warren.ErrNotFound)
	assert.ErrorContains(t, err, `the file has "shop"`)
	_, err = definitions.LoadFile(ctx, b, "testdata/absent.json")
	assert.ErrorIs(t, err, fs.ErrNotExist)
	assert.Empty(t, b.Topology())

	// RabbitMQ 3 does not name the host in an export of one.
	assert.Len(t, loaded(t, `{"queues": [{"name": "a"}]}`, definitions.VirtualHost("any")).Topology(), 1)
}

func TestDefaultQueueType(t *testing.T) {
	const queues = `"queues": [{"name": "plain"}, {"name": "brief", "durable": false}, {"name": "old", "arguments": {"x-queue-type": "classic"}}]`
	for _, head := range []string{
		`"metadata": {"default_queue_type": "quorum"}`,
		`"vhosts": [{"name": "/", "metadata": {"default_queue_type": "quorum"}}]`,
	} {
		b := loaded(t, "{"+queues+","+head+"}")
		assert.Equal(t, []bool{true, false, false}, []bool{queueOf(t, b, "plain").Quorum, queueOf(t, b, "brief").Quorum, queueOf(t, b, "old").Quorum})
		assert.True(t, bridge.Root.Admin(b).Policies().DefaultQuorum())
	}
	assert.False(t, queueOf(t, loaded(t, "{"+queues+"}"), "plain").Quorum)
}

// handWritten are files with what RabbitMQ's import ignores. They are also put to a
// real RabbitMQ, with VHOST replaced.
var handWritten = map[string]struct {
	file           string
	quorum, routed []string // queues; the routed ones get a message with the key ""
	skipped        []string
}{
	"a queue's type": {
		file: `{"queues": [{"vhost": "VHOST", "name": "a", "type": "quorum"}, {"vhost": "VHOST", "name": "b", "type": "stream"},
			{"vhost": "VHOST", "name": "c", "type": "quorum", "arguments": {"x-queue-type": "quorum"}}]}`,
		quorum:  []string{"c"},
		skipped: []string{`type "quorum" of queue "a"`, `type "stream" of queue "b"`},
	},
	"a queue's type against the default": {
		file: `{"vhosts": [{"name": "VHOST", "default_queue_type": "quorum", "metadata": {"default_queue_type": "quorum"}}],
			"queues": [{"vhost": "VHOST", "name": "a", "type": "classic"}, {"vhost": "VHOST", "name": "b", "exclusive": true}]}`,
		quorum:  []string{"a"},
		skipped: []string{`type "classic" of queue "a"`},
	},
	"a default outside metadata": {
		file:    `{"vhosts": [{"name": "VHOST", "default_queue_type": "quorum"}], "queues": [{"vhost": "VHOST", "name": "a"}]}`,
		skipped: []string{`default_queue_type "quorum" of virtual host "VHOST"`},
	},
	"no routing key": {
		file: `{"exchanges": [{"vhost": "VHOST", "name": "x", "type": "topic"}],
			"queues": [{"vhost": "VHOST", "name": "a"}, {"vhost": "VHOST", "name": "b"}, {"vhost": "VHOST", "name": "c"}, {"vhost": "VHOST", "name": "d"}],
			"bindings": [
				{"vhost": "VHOST", "source": "amq.fanout", "destination": "a", "destination_type": "queue"},
				{"vhost": "VHOST", "source": "amq.fanout", "destination": "x", "destination_type": "exchange"},
				{"vhost": "VHOST", "source": "amq.fanout", "destination": "amq.direct", "destination_type": "exchange"},
				{"vhost": "VHOST", "source": "amq.fanout", "destination": "amq.match", "destination_type": "exchange"},
				{"vhost": "VHOST", "source": "x", "destination": "b", "destination_type": "queue"},
				{"vhost": "VHOST", "source": "amq.direct", "destination": "c", "destination_type": "queue"},
				{"vhost": "VHOST", "source": "amq.match", "destination": "d", "destination_type": "queue"}]}`,
		routed:  []string{"a", "d"},
		skipped: []string{`binding from "x" to "b" with key ""`, `binding from "amq.direct" to "c" with key ""`},
	},
}

// outcome returns b's quorum queues, and those that get a message from amq.fanout.
func outcome(t *testing.T, b *warren.Broker) (quorum, routed []string) {
	require.NoError(t, warren.Publish(t.Context(), b, "amq.fanout", "", 1))
	for _, name := range slices.Sorted(maps.Keys(b.Stats().Queues)) {
		if queueOf(t, b, name).Quorum {
			quorum = append(quorum, name)
		}
		if b.Stats().Queues[name].Ready > 0 {
			routed = append(routed, name)
		}
	}
	return quorum, routed
}

func whatOf(skipped []definitions.Skipped) (what []string) {
	for _, s := range skipped {
		what = append(what, s.What)
	}
	return what
}

func TestWhatRabbitMQIgnoresIsSkipped(t *testing.T) {
	for name, c := range handWritten {
		t.Run(name, func(t *testing.T) {
			b := newBroker(t)
			skipped, err := definitions.Load(t.Context(), b, strings.NewReader(c.file))
			require.NoError(t, err)
			assert.Equal(t, c.skipped, whatOf(skipped))
			quorum, routed := outcome(t, b)
			assert.Equal(t, c.quorum, quorum)
			assert.Equal(t, c.routed, routed)
		})
	}
}

func TestTheFirstOfRepeatedEntriesStands(t *testing.T) {
	b := newBroker(t)
	skipped, err := definitions.Load(t.Context(), b, strings.NewReader(`{"queues": [{"name": "a", "durable": false}, {"name": "a"}],
		"exchanges": [{"name": "a", "type": "fanout"}, {"name": "a", "type": "topic"}]}`))
	require.NoError(t, err)
	assert.Equal(t, []string{`a repeat of exchange "a"`, `a repeat of queue "a"`}, whatOf(skipped))
	assert.Equal(t, []warren.Definition{
		warren.Exchange{Name: "a", Kind: warren.Fanout}, warren.Queue{Name: "a", Transient: true, LikeRabbitMQ: true},
	}, b.Topology())
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	clean := sample(t, "shop.json")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	require.NoError(t, err)
	want := exported(t, loaded(t, clean))
	for _, text := range []string{utf16, "\ufeff" + clean, strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "60000", "6e4")} {
		assert.Equal(t, want, exported(t, loaded(t, text)))
	}
}

// badFiles map the rest of a file, from its second line, to a part of the error.
var badFiles = map[string]string{
	`"queues": [{"name": "a"},]}`:         `line 2, column 26: invalid JSON: invalid character ']'`,
	`"queues": [`:                         `invalid JSON: unexpected end`,
	`"queues": []} {}`:                    `line 2, column 15: invalid JSON`,
	"\"queues\": [{\"name\": \"\xe9\"}]}": `line 2, column 22: invalid text: byte 0xe9 is not UTF-8`,
	`"exchanges": []}`:                    `line 2, column 14: invalid file: "exchanges" is there twice`,
	`"queues": {}}`:                       `line 2, column 11: invalid queues: it must be a list`,
	`"queues": ["a"]}`:                    `line 2, column 12: invalid entry in queues: it must be an object`,
	`"queues": [{"name": "a"}, {}]}`:      `line 2, column 27: an entry in queues: invalid name: it is missing`,
	`"queues": [{"name": ""}]}`:           `invalid name: it is empty`,
	`"metadata": 7}`:                      `line 2, column 13: invalid metadata: 7 is not an object`,

	`"queues": [{"name": "` + strings.Repeat("x", 256) + `"}]}`:                             `invalid name: 256 bytes`,
	`"queues": [{"name": "a", "durable": "yes"}]}`:                                          `line 2, column 12: queue "a": invalid durable: "yes" is not true or false`,
	`"queues": [{"name": "a", "arguments": {"x-message-ttl": -1}}]}`:                        `queue "a": invalid x-message-ttl: -1 is negative`,
	`"queues": [{"name": "a", "arguments": {"x-expires": "60"}}]}`:                          `x-expires: "60" is not a whole number`,
	`"queues": [{"name": "a", "arguments": {"n": 1e999}}]}`:                                 `invalid arguments: "n"`,
	`"queues": [{"name": "a", "arguments": {"x-queue-type": "qourum"}}]}`:                   `"qourum" is not one of`,
	`"queues": [{"name": "a", "arguments": {"x-queue-type": "quorum"}, "durable": false}]}`: `a quorum queue must be durable`,
	`"queues": [{"name": "mine", "durable": false}]}`:                                       `line 2, column 12: warren: queue "mine": already declared differently`,
	`"vhosts": [{"name": "a"}, {"name": "b"}], "queues": [{"name": "q"}]}`:                  `invalid vhost: it is missing`,
	`"policies": [{"name": "p", "pattern": "(", "definition": {"expires": 1}}]}`:            `policy "p": invalid pattern "(": missing closing )`,
	`"policies": [{"name": "p", "pattern": "(a)\\1", "definition": {"expires": 1}}]}`:       `invalid escape sequence; warren reads`,
	`"policies": [{"name": "p", "pattern": "", "definition": {"expires": 0}}]}`:             `policy "p": invalid expires`,
	`"policies": [{"name": "p", "pattern": "", "apply-to": "queue"}]}`:                      `invalid apply-to: "queue" is not one of`,
	`"policies": [{"name": "p", "pattern": ""}]}`:                                           `invalid definition`,

	`"bindings": [{"source": "amq.direct", "destination": "typo", "destination_type": "queue"}]}`:           `line 2, column 14: warren: binding from "amq.direct" to "typo"`,
	`"bindings": [{"source": "x", "destination": "mine", "destination_type": "q", "routing_key": ""}]}`:     `invalid destination_type`,
	`"bindings": [{"source": "x", "destination": "typo", "destination_type": "queue", "routing_key": ""}]}`: `line 2, column 14: warren: binding from "x" to "typo"`,

	`"bindings": [{"source": "x", "destination": "mine", "destination_type": "queue", "routing_key": "", "arguments": {"x-match": "al"}}]}`: `line 2, column 14: warren: binding from "x" to "mine"`,
}

const goodStart = `{"exchanges": [{"name": "x", "type": "headers"}], "parameters": [{"component": "operator_policy", "name": "o", "value": {"pattern": "", "definition": {"max-length": 1}}}],` + "\n"

func TestABadFileNamesThePlaceAndDeclaresNothing(t *testing.T) {
	b := newBroker(t)
	require.NoError(t, b.Declare(t.Context(), warren.Queue{Name: "mine"}))
	before := exported(t, b)
	refused := func(text, want string) error {
		skipped, err := definitions.Load(t.Context(), b, strings.NewReader(text), definitions.VirtualHost("a"))
		assert.ErrorContains(t, err, want)
		assert.Empty(t, skipped)
		assert.Equal(t, before, exported(t, b))
		return err
	}
	for rest, want := range badFiles {
		if err := refused(goodStart+rest, want); !strings.Contains(want, "warren: ") {
			assert.ErrorIs(t, err, warren.ErrInvalid)
		}
	}
	for text, want := range map[string]string{
		``:                            `line 1, column 1: invalid JSON`,
		` []`:                         `line 1, column 2: invalid file: it must be a JSON object`,
		`{"error": "not_authorized"}`: `it is not RabbitMQ's definitions`,
		strings.Repeat("[", 100_000):  `exceeded max depth`,
		strings.Repeat(" ", definitions.MaxBytes+1): `larger than 64 MiB`,

		`{"exchanges": [{"name": "x", "type": "topci"}]}`: `exchange "x": invalid type: unknown exchange type "topci"`,
	} {
		assert.ErrorIs(t, refused(text, want), warren.ErrInvalid)
	}
}

func TestNilAndClosedBrokers(t *testing.T) {
	_, err := definitions.LoadFile(t.Context(), nil, "testdata/shop.json")
	assert.ErrorIs(t, err, warren.ErrInvalid)
	assert.ErrorIs(t, definitions.Export(new(bytes.Buffer), nil), warren.ErrInvalid)
	b := newBroker(t)
	require.NoError(t, b.Close())
	_, err = definitions.LoadFile(t.Context(), b, "testdata/shop.json")
	assert.ErrorIs(t, err, warren.ErrClosed)
}

// FuzzLoad checks that a file declares nothing, or else survives a round trip.
func FuzzLoad(f *testing.F) {
	f.Add(sample(f, "shop.json"), "")
	f.Add(sample(f, "node3.json"), "legacy")
	for rest := range badFiles {
		f.Add(goodStart+rest, "")
	}
	f.Fuzz(func(t *testing.T, text, host string) {
		synctest.Test(t, func(t *testing.T) { // no queue expires meanwhile
			b := newBroker(t)
			if _, err := definitions.Load(t.Context(), b, strings.NewReader(text), definitions.VirtualHost(host)); err != nil {
				require.Equal(t, exported(t, newBroker(t)), exported(t, b))
				return
			}
			require.Equal(t, b.Topology(), loaded(t, exported(t, b)).Topology())
		})
	})
}

func BenchmarkLoad(b *testing.B) {
	for _, queues := range []int{1000, 10_000, 100_000} {
		b.Run(fmt.Sprint(queues, " queues"), func(b *testing.B) {
			source := loaded(b, sample(b, "shop.json"))
			for i := range queues {
				name := fmt.Sprint("service.queue-", i)
				require.NoError(b, source.Declare(b.Context(), warren.Queue{Name: name}, warren.Binding{Exchange: "events", Key: name, Queue: name}))
			}
			text := exported(b, source)
			b.SetBytes(int64(len(text)))
			for b.Loop() {
				require.NoError(b, loaded(b, text).Close())
			}
		})
	}
}
