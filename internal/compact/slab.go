package compact

import "unsafe"

// Slab hands out room for values that each need an address, a few thousand bytes
// to an allocation. Those grow with use, so an idle Slab costs little.
type Slab[T any] struct {
	values []T
	used   int
}

// Hold returns the address of a copy of value.
func (s *Slab[T]) Hold(value T) *T {
	if s.used == len(s.values) {
		const mostBytes, mostValues = 4000, 128
		most := min(mostBytes/max(1, int(unsafe.Sizeof(value))), mostValues)
		s.values, s.used = make([]T, max(1, min(2*len(s.values), most))), 0
	}
	held := &s.values[s.used]
	s.used++
	*held = value
	return held
}
