package diff

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/test/rawclient"
)

type frame = rawclient.Frame

// transcribe keeps the order of frames only where AMQP does: within a channel's
// deliveries, and within its other frames. A sync's answer has no place in either.
func transcribe(frames []frame) string {
	stream := func(f frame) int {
		switch f.ID {
		case wire.BasicDeliver:
			return 1
		case wire.BasicCancel:
			return 2
		case wire.ChannelFlowOk:
			return 3
		}
		return 0
	}
	frames = slices.Clone(frames)
	slices.SortStableFunc(frames, func(a, b frame) int {
		order := cmp.Or(cmp.Compare(a.Channel, b.Channel), cmp.Compare(stream(a), stream(b)))
		if order == 0 && a.ID == wire.BasicCancel {
			return cmp.Compare(a.ConsumerTag, b.ConsumerTag)
		}
		return order
	})
	var b strings.Builder
	for _, f := range frames {
		if strings.HasPrefix(f.Text, "RESOURCE_ERROR - failed to deliver message:") {
			f.Text = "" // RabbitMQ's goes on with an Erlang term
		}
		fmt.Fprintf(&b, "    < %v\n", f)
	}
	return b.String()
}
