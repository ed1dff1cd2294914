package amqpserver

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/amqp/wire"
	"github.com/warren/warren/internal/bridge"
)

func TestCommitOfATransactionWaitsForTheStore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := make(slowStore)
		broker, err := bridge.Root.Open(store, []warren.Option{quiet})
		require.NoError(t, err)
		p := newRig(t, broker.(*warren.Broker)).connect()
		p.call(wire.Method{ID: wire.TxSelect}, wire.TxSelectOk)
		commit := func(result error) {
			p.publish("q", wire.Properties{DeliveryMode: wire.Persistent}, "m")
			p.send(wire.Method{ID: wire.TxCommit})
			store <- result
		}

		commit(nil)
		p.expect(wire.TxCommitOk)
		commit(errors.New("the disk is full"))
		p.expect(wire.ChannelClose)
	})
}
