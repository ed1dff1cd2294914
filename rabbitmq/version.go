package rabbitmq

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"
)

// version is a node's release series. Its methods are every difference between
// releases that the bus acts on.
type version struct{ major, minor int }

var majorMinor = regexp.MustCompile(`(\d+)\.(\d+)`)

// supportedVersion reads a server's properties. It refuses other brokers and
// older releases, which accept the same arguments and give them other meanings.
func supportedVersion(properties amqp.Table) (version, error) {
	product, _ := properties["product"].(string)
	release, _ := properties["version"].(string)
	var v version
	if m := majorMinor.FindStringSubmatch(release); m != nil {
		v.major, _ = strconv.Atoi(m[1])
		v.minor, _ = strconv.Atoi(m[2])
	}
	if !strings.Contains(product, "RabbitMQ") || !v.atLeast(3, 13) {
		return v, fmt.Errorf("%w: the server is %.64q, version %.64q, and the bus needs RabbitMQ 3.13 or later", errors.ErrUnsupported, product, release)
	}
	return v, nil
}

func (v version) atLeast(major, minor int) bool {
	return v.major > major || v.major == major && v.minor >= minor
}

// harmlessDeliveryLimits lists the values of x-delivery-limit that drop nothing
// from a queue. A new queue gets the first.
func (v version) harmlessDeliveryLimits(queue string) []int64 {
	const none, huge = -1, math.MaxInt32
	switch {
	case !v.dropsAtNegativeLimit():
		return []int64{none, huge} // it may have been declared on 3.13
	case isDelayName(queue):
		return []int64{huge, none} // it has no consumers to requeue anything
	}
	return []int64{huge}
}

// dropsAtNegativeLimit reports whether an x-delivery-limit of -1, which later
// releases take for none, drops a message at its first requeue.
func (v version) dropsAtNegativeLimit() bool { return !v.atLeast(4, 0) }

// trustsPublishedDeaths reports whether the node takes a publisher's x-death for
// its own record. It would then see a dead-letter cycle, and drop the message,
// when a delay returns it to a queue in which it once died.
func (v version) trustsPublishedDeaths() bool { return !v.atLeast(4, 0) }

// demotes reports whether a quorum queue puts this priority behind messages that
// have none. From 4.3 those count as 4, and amqp091 cannot send a priority of 0.
func (v version) demotes(priority uint8) bool {
	return v.atLeast(4, 3) && priority > 0 && priority < normalPriority
}
