package definitions_test

import (
	"bytes"
	"context"
	"math"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/definitions"
	"github.com/warren/warren/disk"
)

var (
	moment    = time.Unix(1_700_000_000, 0)
	goHeaders = object{"n": 1, "f": 2.0, "b": []byte("x"), "t": moment, "d": time.Second, "l": []string{"a"}}

	// goTopology has what Go's definitions say differently from RabbitMQ's.
	goTopology = []warren.Definition{
		warren.Exchange{Name: "by <header>", Kind: warren.Headers, Alternate: "amq.fanout", Transient: true},
		warren.Queue{Name: "bounded", MaxLength: 1},
		warren.Queue{Name: "evicting", MaxBytes: 9, DeadLetter: warren.Route{Key: "bounded"}, MessageTTL: warren.Immediately},
		warren.Queue{Name: "urgent", MaxPriority: 9, Expires: time.Hour, AutoDelete: true},
		warren.Binding{Exchange: "by <header>", Queue: "bounded", Args: goHeaders},
	}
)

func TestExportRoundTrips(t *testing.T) {
	for _, b := range []*warren.Broker{newBroker(t), loaded(t, sample(t, "shop.json")), loaded(t, sample(t, "node3.json"), definitions.VirtualHost("legacy"))} {
		again := loaded(t, exported(t, b))
		assert.Equal(t, exported(t, b), exported(t, again))
		for _, each := range []*warren.Broker{b, again} {
			require.NoError(t, each.Declare(t.Context(), warren.Queue{Name: "tmp.later"}))
		}
		assert.Equal(t, b.Topology(), again.Topology())
	}
}

func TestAnExportLoadsUnderTheNameOfItsVirtualHost(t *testing.T) {
	b, file := loaded(t, sample(t, "shop.json")), new(bytes.Buffer)
	require.NoError(t, definitions.Export(file, b, definitions.VirtualHost("shop")))
	assert.Equal(t, b.Topology(), loaded(t, file.String(), definitions.VirtualHost("shop")).Topology())
	assert.NotContains(t, file.String(), `"/"`)
}

func TestAnExportOfGoDefinitionsBehavesLikeThem(t *testing.T) {
	ctx, b := t.Context(), newBroker(t)
	require.NoError(t, b.Declare(ctx, goTopology...))
	_, err := warren.Subscribe(ctx, b, "amq.topic", "#", func(context.Context, warren.Message[int]) error { return nil })
	require.NoError(t, err)

	again := loaded(t, exported(t, b))
	assert.Len(t, again.Topology(), len(goTopology), "the subscription is left out")
	require.NoError(t, again.Declare(ctx, goTopology[:4]...))
	matching := warren.WithProperties(warren.Properties{Headers: goHeaders})
	require.NoError(t, warren.Publish(ctx, again, "by <header>", "", 1, matching, warren.Mandatory()))
	assert.ErrorIs(t, warren.Publish(ctx, again, "by <header>", "", 2, matching), warren.ErrFull)
}

func TestExportKeepsWhatPoliciesLeftOnAStoredBroker(t *testing.T) {
	path := filepath.Join(t.TempDir(), "warren.db")
	b, err := disk.Open(path)
	require.NoError(t, err)
	_, err = definitions.LoadFile(t.Context(), b, "testdata/shop.json")
	require.NoError(t, err)
	require.NoError(t, b.Close())

	b, err = disk.Open(path)
	require.NoError(t, err)
	defer b.Close()
	again := loaded(t, exported(t, b))
	assert.Equal(t, b.Topology(), again.Topology())
	assert.Equal(t, int64(500), queueOf(t, again, "orders").Policy.MaxLength.Value)
	_, err = definitions.LoadFile(t.Context(), b, "testdata/shop.json")
	assert.NoError(t, err)
}

func TestExportRefusesWhatJSONWouldChange(t *testing.T) {
	for _, def := range []warren.Definition{
		warren.Queue{Name: "caf\xe9"},
		warren.Binding{Exchange: "amq.match", Queue: "q", Args: object{"a": []any{math.NaN()}}},
		warren.Binding{Exchange: "amq.match", Queue: "q", Args: object{"a": []byte{0xff}}},
	} {
		b, out := newBroker(t), new(bytes.Buffer)
		require.NoError(t, b.Declare(t.Context(), warren.Queue{Name: "q"}, def))
		assert.ErrorIs(t, definitions.Export(out, b), warren.ErrInvalid)
		assert.Zero(t, out.Len())
	}
}

type object = map[string]any
