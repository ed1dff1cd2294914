package message

import (
	"fmt"
	"math"
	"reflect"
	"time"
)

// composite is the text of a value that == cannot compare.
type composite string

// GoString keeps c from being quoted again in an outer one, which would double its
// length at each level.
func (c composite) GoString() string { return string(c) }

// Comparable makes values equal where RabbitMQ finds them so: numbers of
// any width, and bytes with text.
func Comparable(value any) any {
	switch v := value.(type) {
	case nil, string, bool, int64:
		return value
	case []byte:
		return string(v)
	case time.Time:
		return v.Unix()
	case []string:
		return compositeList(v)
	case []any:
		return compositeList(v)
	case map[string]any:
		fields := make(map[string]any, len(v))
		for name, field := range v {
			fields[name] = Comparable(field)
		}
		return composite(fmt.Sprintf("%#v", fields))
	}
	switch v := reflect.ValueOf(value); {
	case v.CanInt():
		return v.Int()
	case v.CanUint() && v.Uint() <= math.MaxInt64:
		return int64(v.Uint())
	case v.CanFloat() && math.IsNaN(v.Float()):
		return composite("NaN") // as a map key, it could never be deleted
	case v.CanFloat():
		return v.Float()
	}
	return value
}

func compositeList[T any](list []T) composite {
	items := make([]any, len(list))
	for i, item := range list {
		items[i] = Comparable(item)
	}
	return composite(fmt.Sprintf("%#v", items))
}
