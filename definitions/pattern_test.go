package definitions

import (
	"math/rand/v2"
	"regexp"
	"regexp/syntax"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// patterns are also put to a real RabbitMQ.
var patterns = []struct{ pattern, matches, others string }{
	{`dead`, "dead a.dead.b", "Dead"},
	{`^(?!amq\.).*`, "a amqp b.amq.c", ""},
	{`^(?!tmp\.|dlq$)`, "a dlq2 a.tmp.b", "tmp.a dlq"},
	{`^((?!retry).)*$`, "a retr", "retry a.retry.b"},
	{`.*(?<!\.dlq)$`, "a a.dlq.b dlq", "a.dlq"},
	{`(?<=^a\.|b)c`, "a.c xbc", "xa.c c"},
	{`^(?=.*a)(?=.*b)`, "ab bxa", "a b"},
	{`(?i)^(?!A(?!b))\w`, "ab b", "a ac"},
	{`(?<=a(?=bc))b`, "abc", "ab bc"},
	{`(?=x)x[(?!]\(?=\Q(?=\E`, "x!=(?= x((=(?=", "xP=(?="},
	{`\Aa\.dlq\Z`, "a.dlq", "a.dlq2 a.dlqZ"},
	{`a\\Z|[\]Z]\Q\Z\E`, `a\Z Z\Z`, "a Z"},
	{`^a(?# a comment, with ( and [ in it)+b`, "ab aab", "b"},
	{"(?x) ^ a \\. # a comment, with ) in it\n b [#] \\# $ # and another", "a.b##", "a.b"},
	{`^(?x: a b )#c`, "ab#c", "ab"},
	{`^((?ix) a b )#c`, "AB#c", "ab ab#C"},
	{`(?x)^(?! a b ) a (?-x)#c`, "a#c", "ab a"},
	{`(?x)^(?i-x:#a) b`, "#Ab", "#a #aB"},
	{`^caf..$`, "café", "cafe"},
	{`^(?!x)café$|^thé$`, "café thé", "the"},
	{`(?i)^aÉ`, "AÉ", "aé"},
}

func TestPatterns(t *testing.T) {
	for _, c := range patterns {
		matches, err := compilePattern(c.pattern)
		require.NoError(t, err)
		for name := range strings.FieldsSeq(c.matches) {
			assert.True(t, matches(name), "%s %s", c.pattern, name)
		}
		for name := range strings.FieldsSeq(c.others) {
			assert.False(t, matches(name), "%s %s", c.pattern, name)
		}
	}
}

func TestWhiteSpaceInPatterns(t *testing.T) {
	for pattern, name := range map[string]string{`(?x)^a\ b[ ]c\Q \Ed$`: "a b c d", `^a b$`: "a b", `a\Z`: "a\n"} {
		matches, err := compilePattern(pattern)
		require.NoError(t, err)
		assert.True(t, matches(name), pattern)
	}
}

func TestPatternsThatAreRefused(t *testing.T) {
	for _, pattern := range []string{`(a)\1`, `(?>a)`, `a++`, `(?#open`, `(?x)(a # )`, `[a`, `[a\`, `a\`, `a)`} {
		_, err := compilePattern(pattern)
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
	matches, err := compilePattern(`^((?!((?=a*)a+)+b)a+)+c`)
	require.NoError(t, err)
	assert.False(t, matches(strings.Repeat("a", 255)))
	assert.True(t, matches(strings.Repeat("a", 254)+"c"))
}

func TestPatternLimits(t *testing.T) {
	_, err := compilePattern(`^.{1,255}$`)
	assert.NoError(t, err)
	_, err = compilePattern(`a{999}(?!b{999})`)
	assert.ErrorContains(t, err, "counted repeats")
	_, err = compilePattern(strings.Repeat("a", maxPatternBytes+1))
	assert.ErrorContains(t, err, "longer than 16384 bytes")
}
