package codec

import (
	"bytes"
	"errors"
	"regexp"
	"strings"
	"unicode/utf8"
)

// In both directions, encoding/json puts U+FFFD in place of what is not Unicode.
// The bytes show cheaply whether it may have, and the value then shows if it did.

func hasReplacement(data []byte) bool {
	return bytes.Contains(data, []byte(`\ufffd`)) || bytes.Contains(data, []byte("\uFFFD"))
}

func checkUTF8(s string) error {
	if !utf8.ValidString(s) {
		return errors.New("a string is not UTF-8, which JSON would alter; use a []byte")
	}
	return nil
}

// escapes matches an escaped backslash, a surrogate pair, or half of a pair.
var escapes = regexp.MustCompile(`\\(?i:\\|ud[89ab]..\\ud[c-f]..|ud[89a-f]..)`)

// hasBadText reports whether data has bytes that are not UTF-8, or half a surrogate pair.
func hasBadText(data []byte) bool {
	if !utf8.Valid(data) {
		return true
	}
	if !bytes.Contains(data, []byte(`\ud`)) && !bytes.Contains(data, []byte(`\uD`)) {
		return false
	}
	for {
		at := escapes.FindIndex(data)
		if at == nil {
			return false
		}
		if at[1]-at[0] == len(`\ud800`) {
			return true
		}
		data = data[at[1]:]
	}
}

func checkNotReplaced(s string) error {
	if strings.Contains(s, "\uFFFD") {
		return errors.New("a string is not UTF-8, and decoding would alter it")
	}
	return nil
}
