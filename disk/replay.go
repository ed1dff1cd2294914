package disk

import (
	"bytes"
	"encoding/binary"
	"io"
)

// foundLog is what the log's files held on opening.
type foundLog [2]foundSegment

type foundSegment struct {
	*segment
	image  []byte
	header frame // nil if it has none
	frames int   // how many replay has taken
}

func (l *writeLog) read() (*foundLog, error) {
	var found foundLog
	for i, s := range l.segments() {
		size, err := sizeOf(s.file)
		if err != nil {
			return nil, err
		}
		image := make([]byte, size)
		if _, err := s.file.ReadAt(image, 0); err != nil && err != io.EOF {
			return nil, err
		}
		found[i] = foundSegment{segment: s, image: image, header: frameAt(image)}
		s.end = firstFrame
	}
	return &found, nil
}

// id is zero unless both segments belong to one log.
func (f *foundLog) id() uint64 {
	if f[0].header == nil || f[1].header == nil || f[0].header.logID() != f[1].header.logID() {
		return 0
	}
	return f[0].header.logID()
}

// isNewFor reports whether the log was started for a main file with the tally
// base and never used, so that a crash has cut short the opening of that file.
func (f *foundLog) isNewFor(base tally) bool {
	return f.id() != 0 && bytes.Equal(f[0].header.payload(), base.appendTo(nil)) &&
		f[0].frameAt(firstFrame) == nil && f[1].frameAt(firstFrame) == nil
}

func (s *foundSegment) frameAt(offset int64) frame {
	f := frameAt(s.image[min(offset, int64(len(s.image))):])
	if f == nil || f.logID() != s.header.logID() {
		return nil
	}
	return f
}

// replay returns an overlay for each segment that has frames from the number
// next on, the older first. It changes no file.
func (l *writeLog) replay(found *foundLog, next uint64) ([]*overlay, error) {
	l.id, l.next = found.id(), next
	if f := found[1].frameAt(firstFrame); f != nil && f.number() == next {
		found[0], found[1] = found[1], found[0]
	}
	l.active, l.other = found[0].segment, found[1].segment
	var overlays []*overlay
	for i := range found {
		s, changes := &found[i], newOverlay()
		for f := s.frameAt(s.end); f != nil && f.number() == l.next; f = s.frameAt(s.end) {
			if err := changes.add(f); err != nil {
				return nil, unreadable(err, "frame %d of its log", l.next)
			}
			s.end, s.frames, l.next = s.end+int64(len(f)), s.frames+1, l.next+1
		}
		if s.frames == 0 {
			break
		}
		if i == 1 {
			l.active, l.other = l.other, l.active
		}
		changes.next, overlays = l.next, append(overlays, changes)
	}
	if found[0].hasSyncedPast(l.next) || found[1].hasSyncedPast(l.next) {
		return nil, damaged("frame %d of its log is corrupt", l.next)
	}
	return overlays, nil
}

// hasSyncedPast tells damage from a write that a crash cut short: some later
// frame then says that the missing one had been synced.
func (s *foundSegment) hasSyncedPast(missing uint64) bool {
	id := binary.BigEndian.AppendUint64(nil, s.header.logID())
	for at := s.end; at < int64(len(s.image)); at++ {
		skip := bytes.Index(s.image[at:], id)
		if skip < 0 {
			break
		}
		at += int64(skip)
		if f := s.frameAt(at); f != nil && f.synced() > missing {
			return true
		}
	}
	return false
}

// resume makes the disk hold exactly what replay took. A killed process may
// have left those frames unsynced, and what lies beyond them could be taken for
// the frames that will get their numbers.
func (l *writeLog) resume(found *foundLog) error {
	for _, s := range found {
		keep := s.end
		if f := s.frameAt(keep); s.frames == 0 && f != nil && f.number() < l.next {
			keep += int64(len(f)) // it shows that the log is not new
		}
		clear(s.image[min(keep, int64(len(s.image))):])
		if err := s.overwrite(s.image, s.end); err != nil {
			return err
		}
	}
	return nil
}
