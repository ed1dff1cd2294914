// Command warren serves a broker over AMQP 0-9-1, to RabbitMQ clients in any
// language. When it is ready it prints its URL, and it stops on SIGTERM or an
// interrupt. Run warren -h for its flags.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/warren/warren"
	"github.com/warren/warren/dashboard"
)

const usage = `Usage: warren [flags]
       warren ping [-amqp address] [-timeout duration]

Serves a message broker to RabbitMQ clients, and prints its URL when it is ready.
warren ping exits with 0 if a server is ready.

It admits guest/guest, from this machine only. For another first user, and to listen
beyond loopback, set ` + userVariable + ` and ` + passwordVariable + `, or as for RabbitMQ's image
` + imageUserVariable + `, ` + imagePasswordVariable + ` and ` + imageVHostVariable + `.

`

const (
	defaultAddress = "127.0.0.1:5672"
	largestMessage = 512 << 20 // RabbitMQ's ceiling
)

type config struct {
	amqp, http, management   string
	vhost, data, definitions string
	tlsCert, tlsKey          string
	limits                   warren.Limits
	dashboard                dashboard.Options
	testing                  bool
}

func main() {
	if len(os.Args) > 1 && os.Args[1] == "ping" {
		ping(os.Args[2:])
		return
	}
	var c config
	flag.StringVar(&c.amqp, "amqp", defaultAddress, "serve AMQP at this `address`; port 0 picks a free one")
	flag.StringVar(&c.vhost, "vhost", "", "the `name` of the main virtual host, which the printed URL has (default \"/\")")
	flag.StringVar(&c.data, "data", "", "keep what is durable in this `file`, and not only in memory")
	flag.StringVar(&c.definitions, "definitions", "", "load the virtual hosts, users and topology in this `file`, as RabbitMQ exports it")
	flag.StringVar(&c.http, "http", "", "serve the dashboard alone at this `address`")
	flag.StringVar(&c.management, "management", "", "serve RabbitMQ's HTTP API and the dashboard at this `address`, such as 127.0.0.1:15672")
	flag.BoolVar(&c.testing, "testing", false, "let -management move the clock, restart the broker, block publishers and reset everything")
	flag.StringVar(&c.tlsCert, "tls-cert", "", "use TLS on every listener, with the certificates in this PEM `file`")
	flag.StringVar(&c.tlsKey, "tls-key", "", "the PEM `file` with the key for -tls-cert")
	flag.IntVar(&c.limits.MessageBytes, "max-message-bytes", 16<<20, "the `size` of the largest message body")
	flag.BoolVar(&c.dashboard.Bodies, "http-bodies", false, "let the dashboard show bodies, headers and errors")
	flag.BoolVar(&c.dashboard.Actions, "http-actions", false, "let the dashboard publish, cancel, redrive, purge and pause")
	flag.Usage = func() {
		fmt.Fprint(flag.CommandLine.Output(), usage)
		flag.PrintDefaults()
	}
	flag.Parse()
	switch {
	case flag.NArg() > 0:
		exit(2, fmt.Sprintf("unexpected argument %q: warren takes only flags, or ping; see warren -h", flag.Arg(0)))
	case c.http == "" && c.management == "" && (c.dashboard.Bodies || c.dashboard.Actions):
		exit(2, "-http-bodies and -http-actions need -http or -management")
	case c.testing && c.management == "":
		exit(2, "-testing needs -management")
	case c.testing && c.data != "":
		exit(2, "-testing cannot be used with -data: a moved clock and a reset would damage what is stored")
	case (c.tlsCert == "") != (c.tlsKey == ""):
		exit(2, "give both -tls-cert and -tls-key, or neither")
	case c.limits.MessageBytes < 1 || c.limits.MessageBytes > largestMessage:
		exit(2, fmt.Sprintf("-max-message-bytes must be from 1 to %d", largestMessage))
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if err := serve(ctx, c); err != nil {
		exit(1, err.Error())
	}
}

func exit(status int, message string) {
	fmt.Fprintln(os.Stderr, "warren:", strings.TrimPrefix(message, "warren: "))
	os.Exit(status)
}
