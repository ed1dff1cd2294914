package fifo

// Links is a field of a T that lets it be in one Ring.
type Links[T any] struct{ previous, next *T }

// Linked reports whether its T is in a Ring.
func (l *Links[T]) Linked() bool { return l.next != nil }

// Member is a pointer to a T that has Links.
type Member[T any] interface {
	*T
	Links() *Links[T]
}

// Ring is a list that allocates nothing, and from which any member can be removed
// at once. It is the size of a pointer, and its zero value is empty.
type Ring[T any, P Member[T]] struct{ first *T }

// First is nil if the ring is empty.
func (r *Ring[T, P]) First() *T { return r.first }

// After returns the member that follows x, or nil.
func (r *Ring[T, P]) After(x *T) *T {
	if next := P(x).Links().next; next != r.first {
		return next
	}
	return nil
}

// Push adds x at the back.
func (r *Ring[T, P]) Push(x *T) {
	if r.first == nil {
		r.first, *P(x).Links() = x, Links[T]{x, x}
		return
	}
	first := P(r.first).Links()
	*P(x).Links() = Links[T]{first.previous, r.first}
	P(first.previous).Links().next, first.previous = x, x
}

// Remove takes x out, and reports whether it was in.
func (r *Ring[T, P]) Remove(x *T) bool {
	links := P(x).Links()
	previous, next := links.previous, links.next
	switch next {
	case nil:
		return false
	case x:
		r.first = nil
	default:
		P(previous).Links().next, P(next).Links().previous = next, previous
		if r.first == x {
			r.first = next
		}
	}
	*links = Links[T]{}
	return true
}
