package spec

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/errs"
)

var longest, tooLong = strings.Repeat("x", MaxName), strings.Repeat("x", MaxName+1)

func assertInvalid(t *testing.T, err error, cause string) {
	t.Helper()
	assert.ErrorIs(t, err, errs.ErrInvalid)
	assert.ErrorContains(t, err, cause)
}

func TestCheckName(t *testing.T) {
	for _, name := range []string{"a", "amq", "amqp.jobs", "my.amq.jobs", longest} {
		assert.NoError(t, CheckName(name))
	}
	assertInvalid(t, CheckName(""), "empty")
	assertInvalid(t, CheckName("amq.jobs"), "reserved")
	assertInvalid(t, CheckName(tooLong), "256 bytes")
	assertInvalid(t, CheckName(strings.Repeat("é", 128)), "256 bytes")
}

func TestCheckKind(t *testing.T) {
	for _, kind := range []string{"direct", "fanout", "topic", "headers", "x-consistent-hash"} {
		assert.NoError(t, CheckKind(kind))
	}
	assertInvalid(t, CheckKind(""), "Kind")
	assertInvalid(t, CheckKind("Topic"), `"Topic"`)
}

func TestCheckBindingForItsExchange(t *testing.T) {
	check := func(b Binding) error {
		return Topology{Exchanges: []Exchange{{Name: "hash", Kind: ConsistentHash}}, Bindings: []Binding{b}}.Check(nil)
	}
	matching := func(exchange string, mode any) Binding {
		return Binding{Exchange: exchange, Queue: "q", Args: map[string]any{MatchMode: mode}}
	}
	for _, b := range []Binding{
		{Exchange: "x", Queue: "q", Key: longest}, {Exchange: "x", ToExchange: "y"},
		{Exchange: "hash", Queue: "q", Key: "1"}, {Exchange: "amq.headers", Queue: "q"},
		matching("amq.headers", "all"), matching("amq.headers", []byte("any")),
		matching("amq.match", "all-with-x"), matching("amq.match", "any-with-x"), matching("amq.topic", "ignored"),
	} {
		assert.NoError(t, check(b))
	}
	assertInvalid(t, check(Binding{Queue: "q"}), "default exchange")
	assertInvalid(t, check(Binding{Exchange: "x"}), "exactly one")
	assertInvalid(t, check(Binding{Exchange: "x", Queue: "q", ToExchange: "y"}), "exactly one")
	assertInvalid(t, check(Binding{Exchange: "x", Queue: "q", Key: tooLong}), "256 bytes")
	for _, mode := range []any{"some", nil, 1} {
		assertInvalid(t, check(matching("amq.headers", mode)), MatchMode)
	}
	for _, weight := range []string{"", "0", "-1", "1.5"} {
		assertInvalid(t, check(Binding{Exchange: "hash", Queue: "q", Key: weight}), "weight")
	}
}

// oneOfEach has declared the exchange "x" and the queue "q".
type oneOfEach struct{}

func (oneOfEach) Queue(name string) (Queue, bool) { return Queue{Name: name}, name == "q" }
func (oneOfEach) Exchange(name string) (Exchange, bool) {
	return Exchange{Name: name, Kind: Direct}, name == "x"
}

func TestCheckTopologyPointsAtWhatItRefuses(t *testing.T) {
	valid := func() Topology {
		return Topology{
			Exchanges: []Exchange{{Name: "x", Kind: Direct}, {Name: "new", Kind: Topic}},
			Queues:    []Queue{{Name: "q"}, {Name: "new"}},
			Bindings:  []Binding{{Exchange: "x", Queue: "new"}, {Exchange: "new", ToExchange: "x"}},
		}
	}
	require.NoError(t, valid().Check(oneOfEach{}))
	for _, c := range []struct {
		spoil func(*Topology)
		index int
		err   error
		cause string
	}{
		{func(t *Topology) { t.Exchanges[0].Internal = true }, 0, errs.ErrConflict, "Internal is false, not true"},
		{func(t *Topology) { t.Exchanges[1].Kind = "odd" }, 1, errs.ErrInvalid, `"odd"`},
		{func(t *Topology) { t.Exchanges[0].Name = "new" }, 1, errs.ErrConflict, `Kind is "direct", not "topic"`},
		{func(t *Topology) { t.Queues[0].MaxPriority = 3 }, 2, errs.ErrConflict, "MaxPriority is 0, not 3"},
		{func(t *Topology) { t.Queues[0] = Queue{Name: "new", Transient: true} }, 3, errs.ErrConflict, "Transient"},
		{func(t *Topology) { t.Bindings[0].Exchange = "none" }, 4, errs.ErrUndeclared, `: Exchange "none"`},
		{func(t *Topology) { t.Bindings[0].Queue = "none" }, 4, errs.ErrUndeclared, `Queue "none"`},
		{func(t *Topology) { t.Bindings[1].ToExchange = "none" }, 5, errs.ErrUndeclared, `ToExchange "none"`},
	} {
		topology := valid()
		c.spoil(&topology)
		var refusal Refusal
		require.ErrorAs(t, topology.Check(oneOfEach{}), &refusal, c.cause)
		assert.Equal(t, c.index, refusal.Index, c.cause)
		assert.ErrorIs(t, refusal, c.err)
		assert.ErrorContains(t, refusal, c.cause)
	}
}
