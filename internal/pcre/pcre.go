// Package pcre matches names against the patterns of RabbitMQ's policies and
// permissions, in bounded time.
package pcre

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"
	"unicode/utf8"
)

const (
	maxPatternBytes = 16 << 10
	// maxRepeatSteps is how many instructions counted repeats may add to a pattern.
	// Without it, a{999} written many times would fill the memory.
	maxRepeatSteps = 1024
)

// Compile reads a pattern as RabbitMQ does. What it returns is safe for concurrent use.
func Compile(pattern string) (matches func(name string) bool, err error) {
	if len(pattern) > maxPatternBytes {
		return nil, fmt.Errorf("it is longer than %d bytes", maxPatternBytes)
	}
	translated := translate(bytesAsRunes(pattern))
	tree, err := syntax.Parse(translated, syntax.Perl)
	if bad := new(syntax.Error); errors.As(err, &bad) {
		return nil, fmt.Errorf("%s; warren reads PCRE without backreferences, atomic groups or possessive repeats", bad.Code)
	} else if err != nil {
		return nil, err
	}
	if steps(tree) > 4*len(pattern)+maxRepeatSteps {
		return nil, errors.New("its counted repeats are far longer than any name; use * or +")
	}
	var match func(string) bool
	if strings.Contains(translated, lookaroundPrefix) {
		p, err := compileProgram(tree)
		if err != nil {
			return nil, err
		}
		match = p.matches
	} else {
		re, err := regexp.Compile(translated)
		if err != nil {
			return nil, err
		}
		match = re.MatchString
	}
	return func(name string) bool { return match(bytesAsRunes(name)) }, nil
}

// bytesAsRunes makes a character of each byte, since RabbitMQ matches bytes: there,
// "é" takes two dots.
func bytesAsRunes(s string) string {
	if !strings.ContainsFunc(s, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return s
	}
	runes := make([]rune, len(s))
	for i := range len(s) {
		runes[i] = rune(s[i])
	}
	return string(runes)
}

// nextToken matches the first token of a PCRE pattern.
var nextToken = regexp.MustCompile(`(?s)^(?:` + strings.Join([]string{
	`\\Q.*?(?:\\E|$)`, // quoted text
	`\\.`,             // an escape
	`\[\^?\]?(?:\[:\^?\w+:\]|\\.?|[^\]\\])*(?:\]|$)`, // a character class
	`\(\?#[^)]*\)`,      // a comment
	`\(\?<?[=!]`,        // the start of a lookaround
	`\(\?[imsxU-]+[:)]`, // flags, for a new group or for the rest of this one
	`.`,
}, "|") + `)`)

// translate rewrites what PCRE has and regexp/syntax lacks: lookaround, \Z, comments
// and the flag x. Other syntax, mistakes included, is left for the parser.
func translate(pattern string) string {
	var out strings.Builder
	extended := false // under the flag x, white space and # comments are ignored
	var outer []bool  // the flag outside each open group
	for pattern != "" {
		_, size := utf8.DecodeRuneInString(pattern)
		token := pattern[:size]
		if strings.Contains(`\[(`, token) { // each search clears some 30 KB, and only these start longer tokens
			token = nextToken.FindString(pattern)
		}
		pattern = pattern[len(token):]
		switch {
		case strings.HasPrefix(token, "(?#"), extended && strings.Contains(" \t\n\v\f\r", token):
			token = ""
		case extended && token == "#":
			_, pattern, _ = strings.Cut(pattern, "\n")
			token = ""
		case token == `\Z`:
			token = translate(`(?=\n?\z)`)
		case token == "(":
			outer = append(outer, extended)
		case lookaroundNames[token] != "":
			outer = append(outer, extended)
			token = "(?P<" + lookaroundPrefix + lookaroundNames[token] + ">"
		case strings.HasPrefix(token, "(?"):
			if strings.HasSuffix(token, ":") {
				outer = append(outer, extended)
			}
			token, extended = removeFlagX(token, extended)
		case token == ")" && len(outer) > 0:
			extended, outer = outer[len(outer)-1], outer[:len(outer)-1]
		}
		out.WriteString(token)
	}
	return out.String()
}

// removeFlagX takes x out of flags such as "(?ix)" or "(?i-x:", and returns whether
// it is set after them.
func removeFlagX(token string, extended bool) (string, bool) {
	flags, end := token[len("(?"):len(token)-1], token[len(token)-1:]
	set, cleared, _ := strings.Cut(flags, "-")
	extended = (extended || strings.Contains(set, "x")) && !strings.Contains(cleared, "x")
	return "(?" + strings.TrimSuffix(strings.ReplaceAll(flags, "x", ""), "-") + end, extended
}

// steps estimates how many instructions tree compiles to. Compiling it to find out
// could itself fill the memory.
func steps(tree *syntax.Regexp) int {
	n := 1
	if tree.Op == syntax.OpLiteral {
		n = len(tree.Rune)
	}
	for _, sub := range tree.Sub {
		n += steps(sub)
	}
	if tree.Op == syntax.OpRepeat { // each optional copy takes one more
		return (n-1)*max(tree.Min, 1) + n*max(tree.Max-tree.Min, 0)
	}
	return n
}
