package main

import (
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/warren/warren/internal/amqp/wire"
)

// ping is the subcommand for health checks.
func ping(args []string) {
	flags := flag.NewFlagSet("warren ping", flag.ExitOnError)
	address := flags.String("amqp", defaultAddress, "the server's `address`")
	timeout := flags.Duration("timeout", 5*time.Second, "how long to wait for its answer")
	_ = flags.Parse(args) // it exits on an error
	if flags.NArg() > 0 {
		exit(2, fmt.Sprintf("unexpected argument %q; see warren ping -h", flags.Arg(0)))
	}
	deadline := time.Now().Add(*timeout)
	err := greet(*address, deadline, false)
	if err != nil && greet(*address, deadline, true) != nil {
		exit(1, fmt.Sprintf("no AMQP server answers at %s: %v", *address, err))
	}
	fmt.Println("Ping succeeded")
}

// greet starts a handshake, which a server answers only once it is ready.
func greet(address string, deadline time.Time, secured bool) error {
	socket, err := (&net.Dialer{Deadline: deadline}).Dial("tcp", address)
	if err != nil {
		return err
	}
	defer socket.Close()
	if secured {
		// No secret is sent, and the certificate is seldom for the address that is pinged.
		socket = tls.Client(socket, &tls.Config{InsecureSkipVerify: true})
	}
	_ = socket.SetDeadline(deadline)
	if _, err := io.WriteString(socket, wire.Protocol); err != nil {
		return err
	}
	const mostBeforeTuning = 8 << 10
	frames := wire.Reader{Source: socket, MaxPayload: mostBeforeTuning}
	f, err := frames.Next()
	if err != nil {
		return err
	}
	var m wire.Method
	if f.Type != wire.FrameMethod || m.Parse(f.Payload) != nil || m.ID != wire.ConnectionStart {
		return errors.New("its answer is not connection.start")
	}
	return nil
}
