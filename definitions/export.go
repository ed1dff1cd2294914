package definitions

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"

	"github.com/warren/warren"
	"github.com/warren/warren/internal/bridge"
	"github.com/warren/warren/internal/defs"
)

// Export writes b's exchanges, queues, bindings and policies as JSON that [Load]
// and RabbitMQ read, for the virtual host "/" or the one that [VirtualHost] names.
// Queues that belong to one connection or subscription are left out. If a name or
// an argument has no form in JSON, Export writes nothing and returns [warren.ErrInvalid].
func Export(w io.Writer, b *warren.Broker, opts ...Option) error {
	if err := export(w, b, cmp.Or(settingsOf(opts).virtualHost, "/")); err != nil {
		return fmt.Errorf("definitions: %w", err)
	}
	return nil
}

func export(w io.Writer, b *warren.Broker, virtualHost string) error {
	if b == nil {
		return errNilBroker
	}
	file, err := defs.Export(bridge.Root.Admin(b), virtualHost)
	if err != nil {
		return err
	}
	enc := json.NewEncoder(w)
	enc.SetIndent("", "  ")
	enc.SetEscapeHTML(false)
	return enc.Encode(file)
}
