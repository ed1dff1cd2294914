package disk

import (
	"slices"

	bolt "go.etcd.io/bbolt"
)

// prefetchBlocks has the kernel read, all at once, the leaves that bbolt will
// look at for keys, which are in order. Left to itself, bbolt waits for each
// page in turn. This is only a hint, so it gives up at any error.
func (m *mainFile) prefetchBlocks(tx *bolt.Tx, keys []uint64) {
	if root := uint64(tx.Bucket(messagesBucket).Root()); root != 0 && tx.DB().Info().PageSize == pageSize {
		p := prefetcher{file: m.file}
		p.under(root, 0, keys)
	}
}

type prefetcher struct {
	file      file
	branches  []page // for each depth
	leafDepth int    // zero until the first leaf has been reached
	last      uint64 // the leaf that was asked for last
}

func (p *prefetcher) under(id uint64, depth int, keys []uint64) {
	const deepest = 8
	if depth == len(p.branches) {
		p.branches = append(p.branches, make(page, pageSize))
	}
	branch := p.branches[depth]
	_, err := p.file.ReadAt(branch, int64(id)*pageSize)
	if err != nil || branch.kind() != branchPage || branch.overflow() > 0 || depth == deepest {
		p.leafDepth = depth
		return
	}
	for i, children := 0, int(branch.count()); i < children && len(keys) > 0; i++ {
		within := len(keys)
		if i+1 < children {
			next := branch.childKey(i + 1)
			if keys[0] >= next {
				continue
			}
			within, _ = slices.BinarySearch(keys, next)
		}
		if depth+1 != p.leafDepth {
			p.under(branch.child(i), depth+1, keys[:within])
		}
		if depth+1 == p.leafDepth { // a block lies under its last key, and so perhaps in the next leaf
			p.leaf(branch.child(i))
			p.leaf(branch.child(min(i+1, children-1)))
		}
		keys = keys[within:]
	}
}

func (p *prefetcher) leaf(id uint64) {
	if id != p.last {
		p.last = id
		p.file.prefetch(int64(id)*pageSize, 2*(blockSize+valueOverhead))
	}
}
