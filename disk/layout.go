package disk

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"

	bolt "go.etcd.io/bbolt"
)

// version rises whenever an older build would misread a file.
const version = 2

var (
	headerBucket      = []byte("warren")
	amendmentsBucket  = []byte("warren.amendments")
	contentsBucket    = []byte("warren.contents")
	definitionsBucket = []byte("warren.definitions")
	messagesBucket    = []byte("warren.messages")
	sharesBucket      = []byte("warren.shares")

	// recordBuckets are those that the tally covers, in order of name.
	recordBuckets = [][]byte{amendmentsBucket, contentsBucket, definitionsBucket, messagesBucket, sharesBucket}

	versionKey = []byte("version")
	tallyKey   = []byte("tally")
	logKey     = []byte("log")
)

func isInVersion1(bucket []byte) bool {
	return !bytes.Equal(bucket, amendmentsBucket) && !bytes.Equal(bucket, sharesBucket)
}

func keySizeIn(bucket []byte) int {
	if bytes.Equal(bucket, contentsBucket) {
		return pieceKeySize
	}
	return keySize
}

const (
	keySize      = 8
	pieceKeySize = keySize + 4
	checksumSize = 4
	pageSize     = 4096

	// A body past this size is kept apart, so that its neighbours do not rewrite it.
	largeBody = 16 << 10

	// bbolt keeps at least two values in a leaf. Two blocks fill 8 pages and two
	// pieces 16. Larger blocks would waste less, but a read checks a whole one.
	valueOverhead = pageHeaderSize/2 + elementSize + pieceKeySize + checksumSize
	blockSize     = 4*pageSize - valueOverhead
	pieceSize     = 8*pageSize - valueOverhead
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(key, payload []byte) uint32 {
	return crc32.Update(crc32.Checksum(key, castagnoli), castagnoli, payload)
}

// seal appends the checksum that ends every value.
func seal(key, payload []byte) []byte {
	return binary.BigEndian.AppendUint32(payload, checksum(key, payload))
}

// unseal returns a value's payload.
func unseal(key, value []byte) ([]byte, error) {
	if n := len(value) - checksumSize; n >= 0 && checksum(key, value[:n]) == checksumOf(value) {
		return value[:n], nil
	}
	return nil, damaged("record %x fails its checksum", key)
}

// getRecord returns a record's payload, or nil if there is none.
func getRecord(b *bolt.Bucket, key []byte) ([]byte, error) {
	if value := b.Get(key); value != nil {
		return unseal(key, value)
	}
	return nil, nil
}

func checksumOf(value []byte) uint32 {
	return binary.BigEndian.Uint32(value[len(value)-checksumSize:])
}

// tally sums up the records outside the header. Checksums show that a record is
// whole, and this that none is missing, extra or stale.
type tally struct{ records, checksums uint64 }

func (t *tally) add(value []byte) {
	t.records++
	t.checksums += uint64(checksumOf(value))
}

func (t *tally) remove(value []byte) {
	t.records--
	t.checksums -= uint64(checksumOf(value))
}

func (t *tally) appendTo(data []byte) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(data, t.records), t.checksums)
}

// writeLayout adds the buckets that are missing.
func writeLayout(tx *bolt.Tx) error {
	for _, name := range append([][]byte{headerBucket}, recordBuckets...) {
		if _, err := tx.CreateBucketIfNotExists(name); err != nil {
			return err
		}
	}
	return putHeader(tx, versionKey, version)
}
