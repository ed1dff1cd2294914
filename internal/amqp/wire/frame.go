// Package wire is the byte format of AMQP 0-9-1, in RabbitMQ's dialect: frames,
// methods, content headers and field tables. It knows nothing of what they mean.
package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// Protocol is what a client sends first.
const Protocol = "AMQP\x00\x00\x09\x01"

// The types of frame.
const (
	FrameMethod    = 1
	FrameHeader    = 2
	FrameBody      = 3
	FrameHeartbeat = 8
)

const (
	framePrefix = 7 // type, channel and size
	frameEnd    = 0xCE
	// FrameOverhead is how much longer a frame is than its payload.
	FrameOverhead = framePrefix + 1
)

// ErrMalformed is matched by every error about the bytes themselves.
var ErrMalformed = errors.New("malformed")

func malformed(format string, args ...any) error {
	return fmt.Errorf("%w %s", ErrMalformed, fmt.Sprintf(format, args...))
}

// Frame is one frame. Its Payload is valid until the next call to its Reader.
type Frame struct {
	Type    byte
	Channel uint16
	Payload []byte
}

// The buffer is small for a quiet connection, and doubles while reads fill it.
const (
	minBuffer = 4 << 10
	maxBuffer = 256 << 10
)

// Reader splits a stream into frames. It reads its source only when it holds no
// whole frame, and allocates in proportion to what has arrived.
type Reader struct {
	Source     io.Reader
	MaxPayload int

	buffer     []byte
	start, end int
}

// Protocol reads the start of the stream, and reports whether it is [Protocol].
func (r *Reader) Protocol() (bool, error) {
	if err := r.need(len(Protocol)); err != nil {
		return false, err
	}
	r.start += len(Protocol)
	return string(r.buffer[r.start-len(Protocol):r.start]) == Protocol, nil
}

// Next returns the next frame. After an error from the source it may be called
// again; after [ErrMalformed] the stream is lost.
func (r *Reader) Next() (Frame, error) {
	if err := r.need(framePrefix); err != nil {
		return Frame{}, err
	}
	prefix := r.buffer[r.start:]
	f, size := Frame{Type: prefix[0], Channel: binary.BigEndian.Uint16(prefix[1:])}, binary.BigEndian.Uint32(prefix[3:])
	switch {
	case f.Type != FrameHeartbeat && (f.Type < FrameMethod || f.Type > FrameBody):
		return f, malformed("frame: type %d is unknown", f.Type)
	case int64(size) > int64(r.MaxPayload):
		return f, malformed("frame: {frame_too_large,%d,%d}", size, r.MaxPayload)
	}
	if err := r.need(int(size) + FrameOverhead); err != nil {
		return f, err
	}
	last := r.start + framePrefix + int(size)
	if r.buffer[last] != frameEnd {
		return f, malformed("frame: {invalid_frame_end_marker,%d}", r.buffer[last])
	}
	f.Payload, r.start = r.buffer[r.start+framePrefix:last:last], last+1
	return f, nil
}

func (r *Reader) need(n int) error {
	if r.end-r.start >= n {
		return nil
	}
	return r.fill(n)
}

func (r *Reader) fill(n int) error {
	for r.end-r.start < n {
		held := r.buffer[r.start:r.end]
		if size := len(r.buffer); r.end == size && (size < maxBuffer || size < n) {
			r.buffer, r.start, r.end = make([]byte, max(2*size, minBuffer)), 0, len(held)
			copy(r.buffer, held)
		} else if r.start > 0 {
			r.start, r.end = 0, copy(r.buffer, held)
		}
		got, err := r.Source.Read(r.buffer[r.end:])
		if r.end += got; err != nil && r.end < n {
			return err
		}
	}
	return nil
}

// AppendFrame appends a frame with this payload.
func AppendFrame(b []byte, frameType byte, channel uint16, payload []byte) []byte {
	return endFrame(append(beginFrame(b, frameType, channel), payload...), len(b))
}

func beginFrame(b []byte, frameType byte, channel uint16) []byte {
	return append(b, frameType, byte(channel>>8), byte(channel), 0, 0, 0, 0)
}

// endFrame completes the frame that begins at b[start].
func endFrame(b []byte, start int) []byte {
	binary.BigEndian.PutUint32(b[start+3:], uint32(len(b)-start-framePrefix))
	return append(b, frameEnd)
}
