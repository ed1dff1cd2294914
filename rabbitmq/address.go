package rabbitmq

import (
	"net"
	"strconv"

	"github.com/warren/warren/internal/bridge"
)

// Node implements [bridge.Remote].
func (c *client) Node() *bridge.Node {
	// parseNodes joined the address, so it splits.
	host, port, _ := net.SplitHostPort(c.current.Load().node.address)
	number, _ := strconv.Atoi(port)
	return &bridge.Node{Host: host, Port: number}
}
