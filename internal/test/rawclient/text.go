package rawclient

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/warren/warren/internal/amqp/wire"
)

var methodNames = map[wire.ID]string{
	wire.ConnectionClose: "connection.close", wire.ChannelOpen: "channel.open", wire.ChannelClose: "channel.close", wire.ChannelFlowOk: "flow-ok",
	wire.ExchangeDeclare: "exchange.declare", wire.ExchangeDelete: "exchange.delete", wire.ExchangeBind: "exchange.bind", wire.ExchangeUnbind: "exchange.unbind",
	wire.QueueDeclare: "queue.declare", wire.QueueDeclareOk: "declare-ok", wire.QueueBind: "bind", wire.QueueUnbind: "unbind",
	wire.QueuePurge: "purge", wire.QueueDelete: "queue.delete",
	wire.BasicPublish: "publish", wire.BasicReturn: "return", wire.BasicQos: "qos", wire.BasicConsume: "consume", wire.BasicCancel: "cancel",
	wire.BasicDeliver: "deliver", wire.BasicGet: "get", wire.BasicGetOk: "get-ok", wire.BasicGetEmpty: "get-empty",
	wire.BasicAck: "ack", wire.BasicNack: "nack", wire.BasicReject: "reject", wire.BasicRecover: "recover",
	wire.ConfirmSelect: "confirm.select", wire.TxSelect: "tx.select", wire.TxCommit: "tx.commit", wire.TxRollback: "tx.rollback",
}

// String has every field that is set, so frames are equal if their texts are.
func (f Frame) String() string {
	text := fmt.Sprintf("%d %s", f.Channel, cmp.Or(methodNames[f.ID], f.ID.String()))
	f.ID = 0
	text += fields(f.Method)
	if f.Properties.Present != 0 || f.Body != "" {
		text += fmt.Sprintf(" %q", f.Body)
	}
	return text + fields(f.Properties)
}

func fields(of any) (text string) {
	v := reflect.ValueOf(of)
	for i := range v.NumField() {
		field := v.Field(i)
		if table, ok := field.Interface().(map[string]any); ok && len(table) > 0 {
			text += " " + typed(table)
		} else if !ok && !field.IsZero() {
			text += fmt.Sprintf(" %s=%v", v.Type().Field(i).Name, field)
		}
	}
	return text
}

// typed shows a table's value with its type, which clients can tell.
func typed(value any) string {
	var parts []string
	switch v := value.(type) {
	case string:
		return fmt.Sprintf("%q", v)
	case time.Time:
		return "time" // the two clocks differ
	case []any:
		for _, item := range v {
			parts = append(parts, typed(item))
		}
		return "[" + strings.Join(parts, " ") + "]"
	case map[string]any:
		for _, name := range slices.Sorted(maps.Keys(v)) {
			parts = append(parts, name+":"+typed(v[name]))
		}
		return "{" + strings.Join(parts, " ") + "}"
	}
	return fmt.Sprintf("%T(%[1]v)", value)
}
