package disk

import "encoding/binary"

// A content that is large, or that several queues share, is kept apart from its
// messages: as a block of one message, cut into pieces.

func (w *writer) pieceKey(content uint64, piece uint32) []byte {
	return binary.BigEndian.AppendUint32(w.keyOf(content), piece)
}

// refer changes how many messages refer to a content, and returns that number.
func (s *store) refer(content uint64, change int) int {
	n := s.copies.Get(content) + change
	if n == 0 {
		s.copies.Delete(content)
	} else {
		s.copies.Put(content, n)
	}
	return n
}

// keepApart makes m refer to its content, which it stores unless a copy has.
func (w *writer) keepApart(m *entry, key uint64) error {
	whole := entry{key: key, content: m.content}
	m.apart, m.content = key, content{}
	if w.refer(key, 1) > 1 {
		return nil
	}
	head, body := new(blockState).appendHead(nil, &whole), whole.body
	for n := uint32(0); len(head)+len(body) > 0; n++ {
		fromHead := min(len(head), halfLeaf(mostPages))
		fromBody := min(len(body), halfLeaf(mostPages)-fromHead)
		w.contents.values = append(append(w.contents.values, head[:fromHead]...), body[:fromBody]...)
		head, body = head[fromHead:], body[fromBody:]
		if err := w.contents.put(w.pieceKey(key, n)); err != nil {
			return err
		}
	}
	return nil
}

// release follows the removal of a message whose content is apart.
func (w *writer) release(key uint64) error {
	if w.refer(key, -1) > 0 {
		return nil
	}
	for n := uint32(0); ; n++ {
		if found, err := w.contents.remove(w.pieceKey(key, n)); !found || err != nil {
			return err
		}
	}
}
