package rabbitmq

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren/internal/spec"
)

func TestBindingsDifferByTheTypesOfTheirArguments(t *testing.T) {
	on := func(value any) spec.Topology {
		return spec.Topology{Bindings: []spec.Binding{{Exchange: "x", Queue: "q", Args: map[string]any{"v": value}}}}
	}
	var r registry
	r.add(on(1))
	r.add(on("1"))
	assert.Len(t, r.all().Bindings, 2)
	r.remove(on(int64(1))) // the same on the wire
	assert.Equal(t, on("1").Bindings, r.all().Bindings)
}

func TestAutoDeleteExchangesAreForgottenInAChain(t *testing.T) {
	var r registry
	r.add(spec.Topology{
		Exchanges: []spec.Exchange{{Name: "kept"}, {Name: "outer", AutoDelete: true}, {Name: "inner", AutoDelete: true}},
		Queues:    []spec.Queue{{Name: "a"}, {Name: "b"}},
		Bindings: []spec.Binding{
			{Exchange: "kept", ToExchange: "outer"}, {Exchange: "outer", ToExchange: "inner"},
			{Exchange: "inner", Queue: "a"}, {Exchange: "inner", Queue: "b"},
		},
	})
	r.removeQueue("a")
	assert.Len(t, r.all().Exchanges, 3)
	r.removeQueue("b")
	assert.Equal(t, spec.Topology{Exchanges: []spec.Exchange{{Name: "kept"}}}, r.all())
	assert.Empty(t, r.from)
	assert.Empty(t, r.into)
}
