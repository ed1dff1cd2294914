package compact

import "sync"

// SyncSet is a Set under a lock of its own.
type SyncSet[V comparable] struct {
	mu  sync.Mutex
	set Set[V]
}

// Add adds v.
func (s *SyncSet[V]) Add(v V) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.set.Add(v)
}

// Remove takes v out, if it is there.
func (s *SyncSet[V]) Remove(v V) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.set.Remove(v)
}

// TakeAll empties the set, and returns what it had.
func (s *SyncSet[V]) TakeAll() []V {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := s.set.Members()
	s.set = Set[V]{}
	return all
}

// Directory is a map by name that is read without a lock.
type Directory[T any] struct{ byName sync.Map }

// Get returns the value with that name, or nil.
func (d *Directory[T]) Get(name string) *T {
	value, _ := d.byName.Load(name)
	found, _ := value.(*T)
	return found
}

// Put sets the value with that name.
func (d *Directory[T]) Put(name string, value *T) { d.byName.Store(name, value) }

// Delete removes a name.
func (d *Directory[T]) Delete(name string) { d.byName.Delete(name) }

// All yields the values. The directory may change meanwhile.
func (d *Directory[T]) All(yield func(*T) bool) {
	d.byName.Range(func(_, value any) bool {
		found, _ := value.(*T)
		return yield(found)
	})
}
