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
		s.values, s.used = NextSlab(s.values), 0
	}
	held := &s.values[s.used]
	s.used++
	*held = value
	return held
}

// NextSlab returns the room that a Slab takes once it has filled last, which may be nil.
func NextSlab[S ~[]T, T any](last S) S {
	const mostBytes, mostValues = 4000, 128
	var value T
	most := min(mostBytes/max(1, int(unsafe.Sizeof(value))), mostValues)
	return make(S, max(1, min(2*len(last), most)))
}
