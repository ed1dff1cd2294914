package dashboard

import (
	"cmp"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// spell returns a name as it is or, if a reader could mistake it or a form
// could not carry it, as a Go string literal. unspell reverses it.
func spell(name string) string {
	plain := utf8.ValidString(name) && name == strings.TrimSpace(name) && !strings.HasPrefix(name, `"`) && name != defaultExchange &&
		!strings.Contains(name, "  ") && !strings.ContainsFunc(name, func(r rune) bool { return !strconv.IsPrint(r) })
	if plain {
		return name
	}
	return strconv.Quote(name)
}

func unspell(text string) string {
	text = strings.TrimSpace(text)
	if name, err := strconv.Unquote(text); err == nil && text[0] == '"' {
		return name
	}
	return text
}

// nameIn reads a name that link wrote, or that somebody typed.
func nameIn(form url.Values, field string) string { return unspell(form.Get(field)) }

// defaultExchange is how the exchange without a name is shown, and may be typed.
const defaultExchange = "(default)"

func exchangeIn(form url.Values) string {
	if strings.TrimSpace(form.Get("exchange")) == defaultExchange {
		return ""
	}
	return nameIn(form, "exchange")
}

// numberIn reads a count. Anything else is zero.
func numberIn(form url.Values, field string) int {
	n, _ := strconv.ParseInt(form.Get(field), 10, 32)
	return max(0, int(n))
}

// link returns a reference to a page, given its fields' names and values in turn.
func link(page string, fields ...string) string {
	query := url.Values{}
	for i := 0; i < len(fields); i += 2 {
		if fields[i+1] != "" {
			query.Set(fields[i], spell(fields[i+1]))
		}
	}
	query.Set("page", page)
	return linkOf(query)
}

// linkOf has the page first, and takes it out of query.
func linkOf(query url.Values) string {
	page := query.Get("page")
	if query.Del("page"); page == "" {
		return "?" + query.Encode()
	}
	return strings.TrimSuffix("?page="+page+"&"+query.Encode(), "&")
}

func queueLink(name string) string { return link("queue", "queue", name) }

// readable escapes what would be invisible or reorder the text around it, and keeps lines.
func readable(text string) string {
	var b strings.Builder
	for text != "" {
		r, n := utf8.DecodeRuneInString(text)
		if r == utf8.RuneError && n == 1 || unicode.Is(unicode.Bidi_Control, r) || unicode.IsControl(r) && r != '\n' && r != '\t' {
			b.WriteString(strings.Trim(strconv.Quote(text[:n]), `"`))
		} else {
			b.WriteString(text[:n])
		}
		text = text[n:]
	}
	return b.String()
}

// shorten cuts the middle out of a long text, since names that start alike differ at the end.
func shorten(text string, columns int) string {
	if width(text) <= columns {
		return text
	}
	runes := []rune(text)
	for keep := min(columns, len(runes)) - 1; ; keep-- {
		if short := string(runes[:keep-keep/2]) + "…" + string(runes[len(runes)-keep/2:]); width(short) <= columns {
			return short
		}
	}
}

// width estimates the columns that text takes in a monospace font.
func width(text string) (columns int) {
	const firstWide = 0x2e80 // East Asian scripts and emoji come after it
	for _, r := range text {
		if columns++; r >= firstWide {
			columns++
		}
	}
	return columns
}

// count writes an integer of any type with its thousands apart.
func count(n any) string {
	digits := fmt.Sprint(n)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

func plural(n any, noun string) string {
	if number := count(n); number != "1" {
		return number + " " + noun + "s"
	}
	return "1 " + noun
}

// brief writes a number in at most five characters.
func brief(n float64) string {
	suffixes := []string{"", "k", "M", "G", "T"}
	for n >= 999.5 && len(suffixes) > 1 {
		n, suffixes = n/1000, suffixes[1:]
	}
	if n >= 9.95 {
		return fmt.Sprintf("%.0f%s", n, suffixes[0])
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", n), ".0") + suffixes[0]
}

func perSecond(n float32) string { return brief(float64(n)) + "/s" }

func size(bytes int64) string {
	switch {
	case bytes >= 1<<20:
		return fmt.Sprintf("%.4g MiB", float64(bytes)/(1<<20))
	case bytes >= 1<<10:
		return fmt.Sprintf("%.4g KiB", float64(bytes)/(1<<10))
	}
	return plural(bytes, "byte")
}

// span writes the two largest units of a duration.
func span(d time.Duration) string {
	const day = 24 * time.Hour
	both := func(large, small time.Duration, largeName, smallName string) string {
		return strings.TrimSuffix(fmt.Sprintf("%d%s %d%s", d/large, largeName, d%large/small, smallName), " 0"+smallName)
	}
	switch {
	case d >= day:
		return both(day, time.Hour, "d", "h")
	case d >= time.Hour:
		return both(time.Hour, time.Minute, "h", "m")
	case d >= time.Minute:
		return both(time.Minute, time.Second, "m", "s")
	}
	return fmt.Sprintf("%ds", d/time.Second)
}

// exactSpan writes a setting, of which nothing may be rounded away.
func exactSpan(d time.Duration) string {
	var parts []string
	for _, unit := range []struct {
		length time.Duration
		name   string
	}{{24 * time.Hour, "d"}, {time.Hour, "h"}, {time.Minute, "m"}, {time.Second, "s"}, {time.Millisecond, "ms"}, {1, "ns"}} {
		if n := d / unit.length; n > 0 {
			parts, d = append(parts, fmt.Sprintf("%d%s", n, unit.name)), d%unit.length
		}
	}
	return cmp.Or(strings.Join(parts, " "), "0s")
}

// moment is a time in the ways that a page writes it. The script keeps Relative
// and Age up to date, and puts Exact in the reader's zone.
type moment struct{ Stamp, Exact, Relative, Age string }

func momentOf(t, now time.Time) moment {
	m := moment{
		Stamp: t.UTC().Format("2006-01-02T15:04:05.000Z"), Exact: t.UTC().Format(time.DateTime) + " UTC",
		Relative: "now", Age: span(max(0, now.Sub(t))),
	}
	if ahead := t.Sub(now); ahead >= time.Second {
		m.Relative = "in " + span(ahead)
	} else if now.Sub(t) >= time.Second {
		m.Relative = m.Age + " ago"
	}
	return m
}

// fact is a line in a list of settings or properties. A Time stands in place of the Value.
type fact struct {
	Name, Value, Link string
	Time              *moment
}
