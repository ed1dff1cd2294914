package pcre

import (
	"math/rand/v2"
	"regexp"
	"regexp/syntax"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/test/patterns"
)

func TestPatterns(t *testing.T) {
	for _, c := range patterns.Cases {
		matches, err := Compile(c.Pattern)
		require.NoError(t, err)
		for name := range strings.FieldsSeq(c.Matches) {
			assert.True(t, matches(name), "%s %s", c.Pattern, name)
		}
		for name := range strings.FieldsSeq(c.Others) {
			assert.False(t, matches(name), "%s %s", c.Pattern, name)
		}
	}
}

func TestWhiteSpaceInPatterns(t *testing.T) {
	for pattern, name := range map[string]string{`(?x)^a\ b[ ]c\Q \Ed$`: "a b c d", `^a b$`: "a b", `a\Z`: "a\n"} {
		matches, err := Compile(pattern)
		require.NoError(t, err)
		assert.True(t, matches(name), pattern)
	}
}

func TestPatternsThatAreRefused(t *testing.T) {
	for _, pattern := range []string{`(a)\1`, `(?>a)`, `a++`, `(?#open`, `(?x)(a # )`, `[a`, `[a\`, `a\`, `a)`} {
		_, err := Compile(pattern)
		assert.Error(t, err, pattern)
	}
}

func TestLookaroundAgreesWithPackageRegexp(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	draw := func(parts ...string) (s string) {
		for range r.IntN(6) {
			s += parts[r.IntN(len(parts))]
		}
		return s
	}
	for range 500 {
		p := draw("a", "b*", ".", "é?", "[^a]", "(a|b.)+", "(a*)*", "a{2}", "^", "$", `\b`, "|", `\.`)
		for with, without := range map[string]string{p: p, "^(?=" + p + ")": "^(?:" + p + ")", "(?<=" + p + ")$": "(?:" + p + ")$"} {
			tree, err := syntax.Parse(translate(with), syntax.Perl)
			require.NoError(t, err)
			ours, err := compileProgram(tree)
			require.NoError(t, err)
			theirs := regexp.MustCompile(without)
			for range 5 {
				name := draw("a", "a", "b", ".", "é", "\n")
				require.Equal(t, theirs.MatchString(name), ours.matches(name), "%s %q", with, name)
			}
		}
	}
}

// A matcher that backtracks would never finish this.
func TestNestedRepeats(t *testing.T) {
	matches, err := Compile(`^((?!((?=a*)a+)+b)a+)+c`)
	require.NoError(t, err)
	assert.False(t, matches(strings.Repeat("a", 255)))
	assert.True(t, matches(strings.Repeat("a", 254)+"c"))
}

func TestPatternLimits(t *testing.T) {
	_, err := Compile(`^.{1,255}$`)
	assert.NoError(t, err)
	_, err = Compile(`a{999}(?!b{999})`)
	assert.ErrorContains(t, err, "counted repeats")
	_, err = Compile(strings.Repeat("a", maxPatternBytes+1))
	assert.ErrorContains(t, err, "longer than 16384 bytes")
}
