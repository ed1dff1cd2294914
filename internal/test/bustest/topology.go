package bustest

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
)

var topologyTests = suite{
	"declaring again is fine": func(r *Rig) {
		defs := []warren.Definition{
			warren.Binding{Exchange: r.Name("x"), Key: "a.*", Queue: r.Name("q")},
			warren.Queue{Name: r.Name("q"), MessageTTL: time.Hour, MaxLength: 10, DeadLetter: warren.Route{Exchange: r.Name("x")}},
			warren.Exchange{Name: r.Name("x"), Kind: warren.Topic},
		}
		r.Declare(defs...)
		r.Send(r.Name("x"), "a.b", "kept")
		r.Declare(defs...)
		assert.Equal(r, "kept", r.Receive(r.Name("q")).Body)
		r.Empty(r.Name("q"))
	},

	"a conflict names its field and creates nothing": func(r *Rig) {
		q, x := r.Queue("q"), r.Exchange(warren.Topic, "")
		for field, def := range map[string]warren.Definition{
			"MessageTTL":  warren.Queue{Name: q, MessageTTL: time.Second},
			"Expires":     warren.Queue{Name: q, Expires: time.Hour},
			"DeadLetter":  warren.Queue{Name: q, DeadLetter: warren.Route{Exchange: x}},
			"MaxLength":   warren.Queue{Name: q, MaxLength: 1},
			"MaxBytes":    warren.Queue{Name: q, MaxBytes: 1},
			"MaxPriority": warren.Queue{Name: q, MaxPriority: 3},
			"AutoDelete":  warren.Queue{Name: q, AutoDelete: true},
			"Transient":   warren.Queue{Name: q, Transient: true},
			"Kind":        warren.Exchange{Name: x, Kind: warren.Fanout},
			"Alternate":   warren.Exchange{Name: x, Kind: warren.Topic, Alternate: "amq.fanout"},
			"Internal":    warren.Exchange{Name: x, Kind: warren.Topic, Internal: true},
		} {
			err := r.Bus.Declare(r.Ctx, warren.Exchange{Name: r.Name("new")}, warren.Queue{Name: r.Name("new")}, def)
			assert.ErrorIs(r, err, warren.ErrConflict, field)
			assert.ErrorContains(r, err, field)
		}
		assertAbsent(r, r.Name("new"))
	},

	"a bad declaration creates nothing": func(r *Rig) {
		name := r.Name("new")
		for _, bad := range []struct {
			def  warren.Definition
			want error
		}{
			{warren.Binding{Exchange: r.Name("missing"), Queue: name}, warren.ErrNotFound},
			{warren.Binding{Exchange: name, Queue: r.Name("missing")}, warren.ErrNotFound},
			{warren.Binding{Exchange: name, Queue: name, Args: map[string]any{"x-match": "most"}}, warren.ErrInvalid},
			{warren.Queue{Name: name, MaxLength: 1}, warren.ErrConflict},
			{warren.Queue{Name: "amq.mine"}, warren.ErrInvalid},
		} {
			err := r.Bus.Declare(r.Ctx, warren.Exchange{Name: name, Kind: warren.Headers}, warren.Queue{Name: name}, bad.def)
			assert.ErrorIs(r, err, bad.want, "%+v", bad.def)
		}
		assertAbsent(r, name)
	},

	"delete removes bindings, queues and exchanges": func(r *Rig) {
		q := r.Queue("q")
		x := r.Exchange(warren.Direct, "k", q)
		binding := warren.Binding{Exchange: x, Key: "k", Queue: q}
		require.NoError(r, r.Bus.Delete(r.Ctx, binding))
		assert.ErrorIs(r, warren.Publish(r.Ctx, r.Bus, x, "k", "", warren.Mandatory()), warren.ErrUnroutable)
		for range 2 {
			require.NoError(r, r.Bus.Delete(r.Ctx, binding, warren.Queue{Name: q}, warren.Exchange{Name: x}))
		}
		assertAbsent(r, q)
		assertAbsent(r, x)
	},

	"a name that cannot exist is not found": func(r *Rig) {
		q := r.Queue("q")
		r.Send("", q, "kept")
		for _, name := range []string{"", strings.Repeat("n", 256), q + "\n"} {
			_, err := warren.Get[string](r.Ctx, r.Bus, name)
			assert.ErrorIs(r, err, warren.ErrNotFound)
			_, err = r.Bus.Purge(r.Ctx, name)
			assert.ErrorIs(r, err, warren.ErrNotFound)
			assert.NoError(r, r.Bus.Delete(r.Ctx, warren.Queue{Name: name}))
		}
		assert.ErrorIs(r, warren.Publish(r.Ctx, r.Bus, strings.Repeat("n", 256), "", ""), warren.ErrNotFound)
		assert.Equal(r, "kept", r.Receive(q).Body)
	},

	"purge counts what it discards": func(r *Rig) {
		q := r.Queue("q")
		for range 3 {
			r.Send("", q, "")
		}
		n, err := r.Bus.Purge(r.Ctx, q)
		require.NoError(r, err)
		assert.Equal(r, 3, n)
		r.Empty(q)
		_, err = r.Bus.Purge(r.Ctx, r.Name("missing"))
		assert.ErrorIs(r, err, warren.ErrNotFound)
	},

	"an AutoDelete queue goes with its last consumer": func(r *Rig) {
		q := r.Name("q")
		r.Declare(warren.Queue{Name: q, AutoDelete: true})
		seen, c := r.Consume(q, nil)
		for i := range 200 {
			r.Send("", q, strconv.Itoa(i))
		}
		for i := range 200 {
			require.Equal(r, strconv.Itoa(i), Await(r, seen).Body)
		}
		require.NoError(r, c.Stop(r.Ctx))
		assert.Eventually(r, func() bool {
			return errors.Is(warren.Publish(r.Ctx, r.Bus, "", q, ""), warren.ErrNotFound)
		}, Patience, 5*time.Millisecond)
	},
}

// assertAbsent checks that there is neither a queue nor an exchange of this name.
func assertAbsent(r *Rig, name string) {
	r.Helper()
	assert.ErrorIs(r, warren.Publish(r.Ctx, r.Bus, "", name, ""), warren.ErrNotFound)
	assert.ErrorIs(r, warren.Publish(r.Ctx, r.Bus, name, "", ""), warren.ErrNotFound)
}
