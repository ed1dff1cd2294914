package disk

import (
	"encoding/binary"
	"fmt"

	bolt "go.etcd.io/bbolt"
)

// header is what the header bucket holds.
type header struct {
	version  uint64
	tally    tally
	position logPosition
}

// logPosition names the log that the main file needs, and the first frame that
// it lacks. It is zero in a file that is whole by itself.
type logPosition struct{ id, next uint64 }

// sealed has a fixed size, so that a backup can overwrite it.
func (p logPosition) sealed() []byte {
	return seal(logKey, binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, p.id), p.next))
}

func (h *header) read(get func(key []byte) []byte) error {
	if err := getHeader(get, versionKey, &h.version); err != nil {
		return err
	}
	if h.version > version {
		return fmt.Errorf("%w: it has version %d and this build reads up to %d; upgrade warren", ErrNewerFormat, h.version, version)
	}
	if err := getHeader(get, tallyKey, &h.tally.records, &h.tally.checksums); err != nil || h.version == 1 {
		return err
	}
	payload, err := unseal(logKey, get(logKey))
	if err != nil || len(payload) != 2*keySize {
		return damaged("the position of its log is unreadable")
	}
	h.position = logPosition{binary.BigEndian.Uint64(payload), binary.BigEndian.Uint64(payload[keySize:])}
	return nil
}

func putHeader(tx *bolt.Tx, key []byte, numbers ...uint64) error {
	var c coder
	for _, n := range numbers {
		unsigned(&c, &n)
	}
	return tx.Bucket(headerBucket).Put(key, seal(key, c.data))
}

func getHeader(get func(key []byte) []byte, key []byte, numbers ...*uint64) error {
	payload, err := unseal(key, get(key))
	c := reader(payload)
	for _, n := range numbers {
		unsigned(&c, n)
	}
	if err != nil || c.end() != nil {
		return damaged("its %s is unreadable", key)
	}
	return nil
}
