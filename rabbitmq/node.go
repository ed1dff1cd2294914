package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/errs"
)

const defaultDialTimeout = 10 * time.Second

// node is one of Config.URLs.
type node struct {
	url     string // holds the password, so errors and logs show address
	address string
	user    string
	timeout time.Duration
}

func (n node) String() string { return n.address }

func parseNodes(urls []string) ([]node, error) {
	if len(urls) == 0 {
		return nil, errs.Errorf("%w Config.URLs: it is empty; give one such as amqp://localhost:5672/", warren.ErrInvalid)
	}
	nodes := make([]node, len(urls))
	for i, url := range urls {
		url = strings.TrimSpace(url)
		// The parser's own errors quote the URL, or a piece of its password.
		uri, err := amqp.ParseURI(url)
		if err != nil || !hasWholeAuthority(url) {
			return nil, errs.Errorf("%w Config.URLs[%d]: it is not of the form amqp[s]://user:password@host:port/vhost; percent-encode any space or @ : / ? # %% within a part", warren.ErrInvalid, i)
		}
		nodes[i] = node{
			url: url, address: net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port)), user: uri.Username,
			timeout: cmp.Or(time.Duration(max(uri.ConnectionTimeout, 0))*time.Millisecond, defaultDialTimeout),
		}
	}
	return nodes, nil
}

// hasWholeAuthority is false if a bare / ? or # cuts a password short, which
// would pass its first part off as a port.
func hasWholeAuthority(url string) bool {
	_, rest, found := strings.Cut(url, "://")
	end := strings.IndexAny(rest, "/?#")
	return found && (end < 0 || !strings.Contains(rest[end:], "@"))
}

// connection is an AMQP connection and the socket beneath it.
type connection struct {
	*amqp.Connection
	socket *socket
}

// dial names the connection for its role, which RabbitMQ's management UI shows.
func (n node) dial(ctx context.Context, role string) (c connection, err error) {
	ctx, cancel := context.WithTimeout(ctx, n.timeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", n.address)
	if err != nil {
		return c, err
	}
	c.socket = newSocket(conn)
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	properties := amqp.NewConnectionProperties()
	properties.SetClientConnectionName(filepath.Base(os.Args[0]) + " (warren, " + role + ")")
	c.Connection, err = amqp.DialConfig(n.url, amqp.Config{
		Properties: properties,
		Dial:       func(string, string) (net.Conn, error) { return c.socket, nil },
	})
	if !stop() {
		err = errors.Join(errors.New("no AMQP handshake"), ctx.Err())
	}
	if err != nil {
		_ = c.socket.Close()
	}
	return c, err
}
