package message

import (
	"fmt"
	"maps"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Literal writes a value from a table for people to read, much as JSON would.
func Literal(value any) string {
	switch v := value.(type) {
	case nil:
		return "null"
	case string, []byte:
		return fmt.Sprintf("%q", v)
	case time.Time:
		return v.UTC().Format(time.RFC3339Nano)
	case Decimal:
		unit := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(v.Scale)), nil)
		return new(big.Rat).SetFrac(big.NewInt(int64(v.Value)), unit).FloatString(int(v.Scale))
	case []string:
		return listLiteral(v)
	case []any:
		return listLiteral(v)
	case map[string]any:
		var fields []string
		for _, name := range slices.Sorted(maps.Keys(v)) {
			fields = append(fields, strconv.Quote(name)+": "+Literal(v[name]))
		}
		return "{" + strings.Join(fields, ", ") + "}"
	}
	return fmt.Sprint(value)
}

func listLiteral[T any](list []T) string {
	items := make([]string, len(list))
	for i, item := range list {
		items[i] = Literal(item)
	}
	return "[" + strings.Join(items, ", ") + "]"
}
