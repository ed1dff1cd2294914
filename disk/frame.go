package disk

import (
	"encoding/binary"
	"hash/crc32"
)

// frame is one write to the log: a header, and then the changes of one Commit
// or Note.
type frame []byte

// Where the fields of the header are.
const (
	frameLogID    = 0
	frameNumber   = 8
	frameSynced   = 16
	frameLength   = 24
	frameChecksum = 32
	framePayload  = 36
)

func newFrame(room int) frame { return make(frame, framePayload, framePayload+room) }

func (f frame) field(at int) uint64 { return binary.BigEndian.Uint64(f[at:]) }
func (f frame) logID() uint64       { return f.field(frameLogID) }
func (f frame) number() uint64      { return f.field(frameNumber) }
func (f frame) payload() []byte     { return f[framePayload:] }

// synced is a number below which every frame was on disk when f was written.
func (f frame) synced() uint64 { return f.field(frameSynced) }

func (f frame) checksum() uint32 {
	return crc32.Update(crc32.Checksum(f[:frameChecksum], castagnoli), castagnoli, f.payload())
}

// stamp fills in the header.
func (f frame) stamp(logID, number, synced uint64) {
	binary.BigEndian.PutUint64(f[frameLogID:], logID)
	binary.BigEndian.PutUint64(f[frameNumber:], number)
	binary.BigEndian.PutUint64(f[frameSynced:], synced)
	binary.BigEndian.PutUint64(f[frameLength:], uint64(len(f.payload())))
	binary.BigEndian.PutUint32(f[frameChecksum:], f.checksum())
}

// void makes f change nothing. It keeps its number, since the disk may have it as it was.
func (f frame) void() {
	f.payload()[0] = byte(opVoid)
	f.stamp(f.logID(), f.number(), f.synced())
}

// frameAt returns the whole frame that data starts with, or nil.
func frameAt(data []byte) frame {
	f := frame(data)
	if len(f) < framePayload || f.field(frameLength) > uint64(len(f.payload())) {
		return nil
	}
	f = f[:framePayload+f.field(frameLength)]
	if f.checksum() != binary.BigEndian.Uint32(f[frameChecksum:]) {
		return nil
	}
	return f
}
