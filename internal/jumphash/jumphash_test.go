package jumphash

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// The buckets were worked out by Erlang/OTP 27. A trillion of them need more
// than one pass over the generator's words.
func TestBucketIsErlangs(t *testing.T) {
	for _, tc := range []struct {
		value   any
		n, want int64
	}{
		{"", 1000, 161},
		{"a", 1000, 47},
		{"twelve bytes", 1000, 69},
		{"a key that is longer than two blocks", 1000, 10},
		{"a", 1000000000000, 908456731646},
		{"order-1", 1000000000000, 800770746336},
		{int64(0), 1000, 807},
		{int64(-5), 1000, 69},
		{int64(1099511627777), 1000, 856},
		{true, 1000, 393},
		{false, 1000, 709},
		{nil, 1000, 491},
	} {
		assert.Equal(t, tc.want, Bucket(tc.value, tc.n), "%#v among %d", tc.value, tc.n)
	}
}
