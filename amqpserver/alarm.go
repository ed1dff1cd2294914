package amqpserver

import (
	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/bridge"
)

// alarmOn returns nil, or a channel that is closed when an alarm is over: a test's, or
// that of a broker whose memory is full.
func (s *Server) alarmOn(engine bridge.Server) <-chan struct{} {
	if alarm := s.alarm.Load(); alarm != nil {
		return *alarm
	}
	return engine.MemoryAlarm()
}

// waitOutAlarm holds up a publisher until an alarm is over.
func (c *conn) waitOutAlarm(alarm <-chan struct{}) error {
	notify := func(m *wire.Method) {
		if c.capabilities["connection.blocked"] == true {
			c.send(0, m)
		}
	}
	c.blocked.Store(true)
	defer c.blocked.Store(false)
	notify(&wire.Method{ID: wire.ConnectionBlocked, Text: "low on memory"})
	// Another publisher may have taken the room, or another alarm be on.
	for ; alarm != nil; alarm = c.server.alarmOn(c.engine) {
		if err := c.pause(alarm, nil); err != nil {
			return err
		}
		if isClosed(c.engine.Done()) {
			return shutdown()
		}
	}
	notify(&wire.Method{ID: wire.ConnectionUnblocked})
	return nil
}
