package limits

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/warren/warren"
	"github.com/warren/warren/definitions"
)

func load(t *testing.T, r io.Reader) error {
	_, err := definitions.Load(t.Context(), newBroker(t), r)
	return err
}

// spaces never ends.
type spaces struct{}

func (spaces) Read(b []byte) (int, error) { return copy(b, strings.Repeat(" ", min(len(b), kiB))), nil }

func TestDefinitionsFileSize(t *testing.T) {
	needsLarge(t)
	file := func() io.Reader { return io.MultiReader(strings.NewReader(`{"queues": []}`), spaces{}) }
	assert.NoError(t, load(t, io.LimitReader(file(), 64*miB)))
	allocatesUnder(t, 512*miB, func() { assert.ErrorContains(t, load(t, file()), "larger than 64 MiB") })
}

func policies(n int, pattern string) io.Reader {
	list := make([]string, n)
	for i := range list {
		list[i] = fmt.Sprintf(`{"name": "p%d", "pattern": %q, "definition": {"max-length": 1}}`, i, pattern)
	}
	return strings.NewReader(`{"policies": [` + strings.Join(list, ",") + `]}`)
}

func TestPolicies(t *testing.T) {
	assert.NoError(t, load(t, policies(10_000, "^a")))
	assert.ErrorContains(t, load(t, policies(10_001, "^a")), "more than 10000 policies")
}

func TestPatterns(t *testing.T) {
	for _, pattern := range []string{strings.Repeat("a", 16*kiB), "a{900}"} {
		assert.NoError(t, load(t, policies(1, pattern)))
	}
	for _, pattern := range []string{strings.Repeat("a", 16*kiB+1), strings.Repeat("a", miB), strings.Repeat("a{900}", 2000), "((a{999}){999}){999}"} {
		file := policies(1, pattern)
		allocatesUnder(t, 32*miB, func() {
			err := load(t, file)
			if assert.ErrorIs(t, err, warren.ErrInvalid) {
				assert.Less(t, len(err.Error()), 2*kiB)
			}
		})
	}
}
