package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren/internal/message"
)

func everyType() map[string]any {
	return map[string]any{
		"t": true, "f": false, "b": int8(-1), "B": uint8(255), "s": int16(-2), "u": uint16(2), "I": int32(-3), "i": uint32(3),
		"l": int64(math.MinInt64), "float": float32(1.5), "d": math.Pi, "D": message.Decimal{Scale: 2, Value: -199},
		"S": "訊息", "x": []byte{0, frameEnd}, "T": time.Unix(1700000000, 0), "V": nil,
		"A": []any{int32(1), []any{}, map[string]any{}}, "F": map[string]any{"k": "v"},
	}
}

func everyProperty() Properties {
	return Properties{
		Present: allProperties, ContentType: "a", ContentEncoding: "b", Headers: everyType(), DeliveryMode: Persistent, Priority: 9,
		CorrelationID: "c", ReplyTo: "d", Expiration: "1", MessageID: "e", Timestamp: time.Unix(5, 0), Type: "f", UserID: "g", AppID: "h", ClusterID: "i",
	}
}

// nest returns the fields of a table whose innermost value is at this depth.
func nest(depth int) []byte {
	var value any = true
	for range depth - 1 {
		value = []any{value}
	}
	return appendTable(nil, map[string]any{"k": value})[4:]
}

func TestPublishHasTheBytesOfTheSpecification(t *testing.T) {
	m := Method{ID: BasicPublish, Exchange: "x", Key: "key", Mandatory: true}
	b := AppendHeader(m.Append(nil, 258), 258, 2, Properties{DeliveryMode: Persistent}.Append(nil))
	b = AppendFrame(b, FrameBody, 258, []byte("hi"))

	require.Equal(t, "\x01\x01\x02\x00\x00\x00\x0d"+"\x00\x3c\x00\x28\x00\x00\x01x\x03key\x01\xce"+
		"\x02\x01\x02\x00\x00\x00\x0f"+"\x00\x3c\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x10\x00\x02\xce"+
		"\x03\x01\x02\x00\x00\x00\x02hi\xce", string(b))
}

func TestPropertiesAndEveryFieldTypeRoundTrip(t *testing.T) {
	var p Properties
	require.NoError(t, p.Parse(everyProperty().Append(nil)))
	require.Equal(t, everyProperty(), p)

	require.NoError(t, p.Parse(Properties{Present: ReplyTo}.Append(nil)))
	require.Equal(t, Properties{Present: ReplyTo}, p, "nothing is left of the last")
}

func TestReaderTakesFramesInAnyPieces(t *testing.T) {
	sizes := []int{0, 1, minBuffer - FrameOverhead, minBuffer, 3, maxBuffer, 2}
	var stream []byte
	for i, size := range sizes {
		stream = AppendFrame(stream, FrameBody, uint16(i), bytes.Repeat([]byte{byte(i)}, size))
	}
	for _, pieces := range []func(io.Reader) io.Reader{iotest.OneByteReader, iotest.HalfReader, iotest.DataErrReader} {
		r := Reader{Source: pieces(bytes.NewReader(stream)), MaxPayload: maxBuffer}
		for i, size := range sizes {
			f, err := r.Next()
			require.NoError(t, err)
			require.Equal(t, Frame{FrameBody, uint16(i), bytes.Repeat([]byte{byte(i)}, size)}, f)
		}
		_, err := r.Next()
		require.ErrorIs(t, err, io.EOF)
	}
}

func TestReaderAllocatesOnlyForWhatArrives(t *testing.T) {
	r := Reader{Source: strings.NewReader("\x03\x00\x01\x00\x10\x00\x00abc"), MaxPayload: 1 << 20}
	_, err := r.Next()
	require.ErrorIs(t, err, io.EOF)
	require.Len(t, r.buffer, minBuffer)
}

func TestMalformedTables(t *testing.T) {
	for name, fields := range map[string]string{
		"unknown type":    "\x01k?",
		"no value":        "\x01k",
		"short number":    "\x01kl\x00",
		"long name":       "\xffk",
		"endless string":  "\x01kS\xff\xff\xff\xff",
		"endless bytes":   "\x01kx\xff\xff\xff\xff",
		"endless array":   "\x01kA\xff\xff\xff\xff",
		"bad inner table": "\x01kF\x00\x00\x00\x02\x01k",
		"too deep":        string(nest(message.MaxTableDepth + 1)),
	} {
		_, err := ParseFields([]byte(fields))
		require.ErrorIs(t, err, ErrMalformed, name)
	}
}

func TestDeepestTableIsOneThatTheBrokerAllows(t *testing.T) {
	table, err := ParseFields(nest(message.MaxTableDepth))
	require.NoError(t, err)
	_, err = message.CopyTable(table)
	require.NoError(t, err)
}

func TestFirstOfTwoFieldsWithOneNameCounts(t *testing.T) {
	table, err := ParseFields([]byte("\x01kb\x01\x01kb\x02"))
	require.NoError(t, err)
	require.Equal(t, map[string]any{"k": int8(1)}, table)
}

func TestSortHeadersMovesWholeFieldsAndNothingElse(t *testing.T) {
	const z, a, m = "\x01zS\x00\x00\x00\x02hi", "\x02aaF\x00\x00\x00\x06\x01yV\x01bV", "\x01mb\x07"
	properties := func(fields string) []byte { // with a content type, an encoding and a delivery mode
		return append(appendText([]byte("\xf0\x00\x01t\x01e"), fields), Persistent)
	}
	given := properties(z + a + m)
	require.Equal(t, properties(a+m+z), SortHeaders(given))
	require.Equal(t, properties(z+a+m), given)
}

func TestRepeatedPublishIsParsedWithoutAllocations(t *testing.T) {
	frame := (&Method{ID: BasicPublish, Exchange: "orders", Key: "order.created"}).Append(nil, 1)
	var m Method
	require.Zero(t, testing.AllocsPerRun(100, func() { _ = m.Parse(frame[framePrefix : len(frame)-1]) }))
	require.Equal(t, "order.created", m.Key)
}

// FuzzFrames checks that whatever is read can be written and read again unchanged.
func FuzzFrames(f *testing.F) {
	for class := range ID(100) {
		for number := range ID(130) {
			m := Method{ID: class<<16 | number, Exchange: "x", Queue: "q", Key: "k", DeliveryTag: 1, NoWait: true, Args: map[string]any{"k": "v"}}
			if m.layout(&codec{writing: true}) {
				f.Add(m.Append(nil, 1))
			}
		}
	}
	f.Add(AppendFrame(AppendHeader(nil, 1, 2, everyProperty().Append(nil)), FrameBody, 1, []byte("hi")))
	f.Add(AppendFrame(nil, FrameHeartbeat, 0, nil))
	f.Add([]byte("\x01\x00\x01\xff\xff\xff\xff"))
	f.Add([]byte("\x01\x00\x01\x00\x00\x00\x00\x00"))
	f.Add([]byte("GET / HTTP/1.1\r\n"))

	f.Fuzz(func(t *testing.T, stream []byte) {
		r := Reader{Source: bytes.NewReader(stream), MaxPayload: 1 << 16}
		for {
			frame, err := r.Next()
			if err != nil {
				require.True(t, errors.Is(err, io.EOF) || errors.Is(err, ErrMalformed), err)
				return
			}
			once, err := rewrite(frame)
			if err != nil {
				require.True(t, errors.Is(err, ErrMalformed) || errors.Is(err, ErrWrongClass), err)
				continue
			}
			require.Equal(t, uint32(len(once)-FrameOverhead), binary.BigEndian.Uint32(once[3:]))
			frame.Payload = once[framePrefix : len(once)-1]
			twice, err := rewrite(frame)
			require.NoError(t, err)
			require.Equal(t, once, twice)
		}
	})
}

func rewrite(f Frame) ([]byte, error) {
	switch f.Type {
	case FrameMethod:
		var m Method
		err := m.Parse(f.Payload)
		return m.Append(nil, f.Channel), err
	case FrameHeader:
		size, properties, err := ParseHeader(f.Payload)
		var p Properties
		if err == nil {
			err = p.Parse(properties)
		}
		return AppendHeader(nil, f.Channel, size, p.Append(nil)), err
	}
	return AppendFrame(nil, f.Type, f.Channel, f.Payload), nil
}

func FuzzTable(f *testing.F) {
	f.Add(appendTable(nil, everyType())[4:])
	f.Add(nest(message.MaxTableDepth))
	f.Add(nest(message.MaxTableDepth + 1))
	f.Add([]byte("\x01kS\xff\xff\xff\xff"))
	f.Add([]byte("\x01kL\x00\x00\x00\x00\x00\x00\x00\x01\x01kV"))

	f.Fuzz(func(t *testing.T, fields []byte) {
		table, err := ParseFields(fields)
		if err != nil {
			require.ErrorIs(t, err, ErrMalformed)
			return
		}
		once := appendTable(nil, table)[4:]
		require.LessOrEqual(t, len(once), len(fields))
		var unsorted, sorted Properties
		properties := appendText([]byte{byte((ContentType | Headers) >> 8), 0, 1, 't'}, fields)
		require.NoError(t, unsorted.Parse(properties))
		require.NoError(t, sorted.Parse(SortHeaders(properties)))
		require.Equal(t, unsorted.Append(nil), sorted.Append(nil))
		again, err := ParseFields(once)
		require.NoError(t, err)
		require.Equal(t, once, appendTable(nil, again)[4:])
	})
}
