package main

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strings"

	"github.com/warren/warren/internal/node"
)

// Credentials are not flags, which any user of the machine can list.
const (
	userVariable     = "WARREN_USER"
	passwordVariable = "WARREN_PASSWORD"

	// Those of RabbitMQ's container image.
	imageUserVariable     = "RABBITMQ_DEFAULT_USER"
	imagePasswordVariable = "RABBITMQ_DEFAULT_PASS"
	imageVHostVariable    = "RABBITMQ_DEFAULT_VHOST"
)

// accountFromEnvironment also reports whether guest may log in from beyond loopback.
func accountFromEnvironment() (a node.Account, remoteGuest bool, err error) {
	for _, names := range [][2]string{{userVariable, passwordVariable}, {imageUserVariable, imagePasswordVariable}} {
		switch a = (node.Account{User: os.Getenv(names[0]), Password: os.Getenv(names[1])}); {
		case a == node.Account{}:
			continue
		case a.User == "" || a.Password == "":
			return a, false, fmt.Errorf("set both %s and %s, or neither", names[0], names[1])
		case strings.Contains(a.User, ":"):
			return a, false, fmt.Errorf("%s has a colon in it, which URLs and browsers take for the start of the password", names[0])
		}
		return a, a.User == node.Guest.User && (a != node.Guest || names[0] == imageUserVariable), nil
	}
	return node.Guest, false, nil
}

// listener is the socket that a flag asks for.
type listener struct {
	net.Listener
	flag, address string
}

// listen uses TLS unless secured is nil.
func listen(flag, address string, secured *tls.Config) (*listener, error) {
	if _, _, err := net.SplitHostPort(address); err != nil {
		return nil, fmt.Errorf("%s %q: give a host and a port, such as 127.0.0.1:0", flag, address)
	}
	l, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	if secured != nil {
		l = tls.NewListener(l, secured)
	}
	return &listener{l, flag, address}, nil
}

// checkReach refuses a listener beyond loopback that nobody could log in to.
func checkReach(listeners []*listener, admitsRemote bool) error {
	for _, l := range listeners {
		if !node.IsLocal(l.Addr()) && !admitsRemote {
			return fmt.Errorf("%s %s is beyond loopback, where guest/guest does not work: set %s and %s to other credentials, or %s and %s to any, or listen on 127.0.0.1",
				l.flag, l.address, userVariable, passwordVariable, imageUserVariable, imagePasswordVariable)
		}
	}
	return nil
}

func warnOfPlainText(listeners []*listener) {
	for _, l := range listeners {
		if !node.IsLocal(l.Addr()) {
			slog.Warn("warren: listening beyond loopback, without TLS", "address", l.Addr())
		}
	}
}

// loadTLS returns nil if no certificate is given.
func loadTLS(certFile, keyFile string) (*tls.Config, error) {
	if certFile == "" {
		return nil, nil
	}
	certificate, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err != nil {
		return nil, fmt.Errorf("-tls-cert and -tls-key: %w", err)
	}
	return &tls.Config{Certificates: []tls.Certificate{certificate}}, nil
}
