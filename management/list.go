package management

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/warren/warren/internal/amqp/amqpmap"
	"github.com/warren/warren/internal/pcre"
)

const (
	defaultPageSize = 100
	maxPageSize     = 500
	// maxQueryFields bounds the work for each item, from columns and from sort.
	maxQueryFields = 200
)

// list answers with items, which are in their default order, as the query asks: sorted,
// cut to columns, and with page also filtered by name and paged.
func (r *request) list(items []object) (any, error) {
	query := r.URL.Query()
	if strings.Count(query.Get("columns"), ",") >= maxQueryFields || strings.Count(query.Get("sort"), ".") >= maxQueryFields {
		return nil, badRequest(fmt.Sprintf("columns and sort name at most %d fields", maxQueryFields))
	}
	if by := query.Get("sort"); by != "" {
		path := strings.Split(by, ".")
		slices.SortStableFunc(items, func(a, b object) int { return compareFields(fieldAt(a, path), fieldAt(b, path)) })
	}
	if query.Get("sort_reverse") == "true" {
		slices.Reverse(items)
	}
	if !query.Has("page") {
		return r.columns().ofAll(items), nil
	}
	number, badNumber := strconv.Atoi(query.Get("page"))
	size, badSize := strconv.Atoi(cmp.Or(query.Get("page_size"), strconv.Itoa(defaultPageSize)))
	wanted, badName := nameFilter(query.Get("name"), query.Get("use_regex") == "true")
	if cmp.Or(badNumber, badSize, badName) != nil {
		return nil, badRequest("Pagination parameters are invalid")
	}
	if number < 1 || size < 1 || size > maxPageSize {
		reason := fmt.Sprintf("Invalid pagination parameters: page number %d, page size %s", number, cmp.Or(query.Get("page_size"), "undefined"))
		return nil, problem{http.StatusBadRequest, "invalid_pagination_parameters", reason}
	}
	p := page{Number: number, Size: size, Total: len(items)}
	items = filter(items, func(item object) bool {
		name, _ := item["name"].(string)
		return wanted(name)
	})
	if number-1 > len(items)/size {
		reason := fmt.Sprintf("Page out of range, page: %d page size: %d, len: %d", number, size, len(items))
		return nil, problem{http.StatusBadRequest, "page_out_of_range", reason}
	}
	p.Items = r.columns().ofAll(items[(number-1)*size : min(number*size, len(items))])
	p.Filtered, p.Count, p.Pages = len(items), len(p.Items), (len(items)+size-1)/size
	return p, nil
}

type page struct {
	Filtered int      `json:"filtered_count"`
	Count    int      `json:"item_count"`
	Items    []object `json:"items"`
	Number   int      `json:"page"`
	Pages    int      `json:"page_count"`
	Size     int      `json:"page_size"`
	Total    int      `json:"total_count"`
}

func nameFilter(text string, isPattern bool) (func(name string) bool, error) {
	if isPattern {
		return pcre.Compile("(?i)" + text)
	}
	text = strings.ToLower(text)
	return func(name string) bool { return strings.Contains(strings.ToLower(name), text) }, nil
}

func fieldAt(item object, path []string) (value any) {
	for _, name := range path {
		value = item[name]
		item, _ = value.(object)
	}
	return value
}

// compareFields puts what is absent first.
func compareFields(a, b any) int {
	x, xWhole := amqpmap.Int(a)
	y, yWhole := amqpmap.Int(b)
	if xWhole && yWhole {
		return cmp.Compare(x, y)
	}
	text := func(value any) string {
		if s, isText := value.(string); isText || value == nil {
			return s
		}
		return fmt.Sprint(value)
	}
	return cmp.Compare(text(a), text(b))
}

// columns are the fields to keep, each with those to keep inside it. Nil keeps all.
type columns map[string]columns

func (r *request) columns() columns {
	given := r.URL.Query().Get("columns")
	if given == "" {
		return nil
	}
	all := columns{}
	for column := range strings.SplitSeq(given, ",") {
		all.add(column)
	}
	return all
}

func (c columns) add(column string) {
	for {
		name, rest, nested := strings.Cut(column, ".")
		inner, listed := c[name]
		switch {
		case !nested:
			c[name] = nil
			return
		case !listed:
			c[name] = columns{}
		case inner == nil:
			return
		}
		c, column = c[name], rest
	}
}

func (c columns) of(item object) object {
	if c == nil {
		return item
	}
	kept := object{}
	for name, value := range item {
		inner, listed := c[name]
		if !listed {
			continue
		}
		switch v := value.(type) {
		case object:
			kept[name] = inner.of(v)
		case []object:
			kept[name] = inner.ofAll(v)
		default:
			kept[name] = value
		}
	}
	return kept
}

func (c columns) ofAll(items []object) []object { return each(items, c.of) }

// each makes an object of each item, and returns no nil.
func each[T any](items []T, show func(T) object) []object {
	shown := make([]object, len(items))
	for i, item := range items {
		shown[i] = show(item)
	}
	return shown
}
