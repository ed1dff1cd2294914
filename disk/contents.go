package disk

import (
	"bytes"
	"encoding/binary"
	"maps"
	"slices"

	bolt "go.etcd.io/bbolt"
)

// A content that is large, or that several queues share, is kept apart from its
// messages: as a block of one message, cut into pieces. If more than one message
// refers to it, the shares bucket says how many do, and likewise if none does.

func pieceKey(content uint64, piece uint32) []byte {
	return binary.BigEndian.AppendUint32(keyOf(content), piece)
}

// reference is what a transaction does to a content.
type reference struct {
	change int
	put    *content // if a new message refers to it
}

func (w *writer) refer(m *entry) {
	r := w.references[m.apart]
	if r.put == nil {
		w.budget -= len(m.label) + len(m.body)
	}
	w.references[m.apart] = reference{r.change + 1, &m.content}
}

func (w *writer) release(key uint64) {
	r, again := w.references[key]
	if !again {
		w.budget -= 2 * pageSize
	}
	r.change--
	w.references[key] = r
}

// settleReferences stores the new contents, and removes those that nothing refers to.
func (w *writer) settleReferences() error {
	for _, key := range slices.Sorted(maps.Keys(w.references)) {
		w.lookedUp()
		r := w.references[key]
		copies, err := w.copiesOf(key)
		if err != nil {
			return err
		}
		copies += r.change
		if copies == 0 && w.leaveToSweep != nil {
			w.leaveToSweep()
			if err := w.shares.put(keyOf(key), []byte{0}); err != nil {
				return err
			}
			continue
		}
		if err := w.setCopies(key, copies); err != nil {
			return err
		}
		// After a crash, a new content can have the key of one that is on its way out.
		if copies == 0 || r.put != nil {
			if err := w.removeContent(key); err != nil {
				return err
			}
		}
		if r.put != nil {
			if err := w.putContent(key, r.put); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *writer) copiesOf(key uint64) (int, error) {
	payload, err := w.shares.get(keyOf(key))
	switch {
	case payload != nil:
		count := reader(payload)
		return int(count.readUint()), count.end()
	case w.contents.records.Get(pieceKey(key, 0)) != nil:
		return 1, err
	}
	return 0, err
}

func (w *writer) setCopies(key uint64, copies int) error {
	if copies > 1 {
		return w.shares.put(keyOf(key), binary.AppendUvarint(nil, uint64(copies)))
	}
	_, err := w.shares.remove(keyOf(key))
	return err
}

func (w *writer) putContent(key uint64, c *content) error {
	head, body := new(blockState).appendHead(nil, &entry{key: key, content: *c}), c.body
	for n := uint32(0); len(head)+len(body) > 0; n++ {
		fromHead := min(len(head), pieceSize)
		fromBody := min(len(body), pieceSize-fromHead)
		piece := append(append(make([]byte, 0, fromHead+fromBody+checksumSize), head[:fromHead]...), body[:fromBody]...)
		head, body = head[fromHead:], body[fromBody:]
		if err := w.contents.put(pieceKey(key, n), piece); err != nil {
			return err
		}
	}
	return nil
}

func (w *writer) removeContent(key uint64) error {
	for n := uint32(0); ; n++ {
		if found, err := w.contents.remove(pieceKey(key, n)); !found || err != nil {
			return err
		}
		w.lookedUp()
	}
}

// readContent returns a content, in memory of its own.
func readContent(contents *bolt.Bucket, key uint64) (content, error) {
	var pieces [][]byte
	prefix, cursor := keyOf(key), contents.Cursor()
	for k, value := cursor.Seek(prefix); bytes.HasPrefix(k, prefix); k, value = cursor.Next() {
		piece, err := unseal(k, value)
		if err != nil {
			return content{}, err
		}
		pieces = append(pieces, piece)
	}
	var whole entry
	if block := readBlock(bytes.Join(pieces, nil)); !block.next(&whole) || block.end() != nil {
		return content{}, damaged("content %x is missing or incomplete", prefix)
	}
	return whole.content, nil
}

// peekContent returns a content without its body, and the size of that. It
// leaves the checksums to its caller.
func peekContent(contents *bolt.Bucket, key uint64) (c content, size int, err error) {
	if first := contents.Get(pieceKey(key, 0)); len(first) > checksumSize {
		var m entry
		block := readBlock(first[:len(first)-checksumSize])
		if size := block.head(&m); block.err == nil {
			return m.content, int(size), nil
		}
	}
	c, err = readContent(contents, key) // its headers fill more than a piece
	return c, len(c.body), err
}
