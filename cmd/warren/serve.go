package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/amqpserver"
	"github.com/warren/warren/dashboard"
	"github.com/warren/warren/definitions"
	"github.com/warren/warren/disk"
)

// serve runs until ctx ends or a listener fails.
func serve(ctx context.Context, c config) (err error) {
	who, err := accountFromEnvironment()
	if err != nil {
		return err
	}
	// Listening comes first, so that a bad address leaves no new file behind.
	amqpListener, err := who.listen("-amqp", c.amqp)
	if err != nil {
		return err
	}
	defer amqpListener.Close()
	var httpListener net.Listener
	if c.http != "" {
		if httpListener, err = who.listen("-http", c.http); err != nil {
			return err
		}
		defer httpListener.Close()
	}

	broker, err := openBroker(c.data)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, broker.Close()) }()
	if err := loadDefinitions(ctx, broker, c); err != nil {
		return err
	}

	var serving sync.WaitGroup
	defer serving.Wait()
	failed := make(chan error, 2)

	vhost := cmp.Or(c.vhost, "/")
	amqp := &amqpserver.Server{Broker: broker, VHost: vhost, Authenticate: func(user, password string, from net.Addr) bool {
		return who.admits(user, password, from.String())
	}}
	serving.Go(func() { failed <- amqp.Serve(amqpListener) })
	defer amqp.Close()
	ready := amqpURL(amqpListener, who, vhost) + "\n"

	if httpListener != nil {
		c.dashboard.VirtualHost = vhost
		web := newWebServer(who.guard(dashboard.Handler(broker, c.dashboard)))
		serving.Go(func() { failed <- web.Serve(httpListener) })
		defer web.Close()
		ready += "http://" + dialable(httpListener) + "/\n"
	}

	fmt.Print(ready) // in one write, for a script that reads a line and closes the pipe
	select {
	case <-ctx.Done():
		return nil
	case err := <-failed:
		return err
	}
}

func openBroker(path string) (*warren.Broker, error) {
	if path == "" {
		return warren.New(), nil
	}
	return disk.Open(path)
}

func loadDefinitions(ctx context.Context, b *warren.Broker, c config) error {
	if c.definitions == "" {
		return nil
	}
	skipped, err := definitions.LoadFile(ctx, b, c.definitions, definitions.VirtualHost(c.vhost))
	if errors.Is(err, definitions.ErrSeveralVirtualHosts) {
		return fmt.Errorf("%w (here that is the flag -vhost)", err)
	}
	for _, s := range skipped {
		slog.Info("warren: skipped in the definitions", "what", s.What, "why", s.Why)
	}
	return err
}

func newWebServer(h http.Handler) *http.Server {
	return &http.Server{
		Handler:           h,
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       time.Minute,
		WriteTimeout:      time.Minute,
		IdleTimeout:       2 * time.Minute,
	}
}

// amqpURL has no password. It has no user either for guest, who is every client's
// default, and spells "/" as %2F, since some clients take a bare slash for "".
func amqpURL(l net.Listener, who account, vhost string) string {
	u := url.URL{Scheme: "amqp", Host: dialable(l)}
	if who != guest {
		u.User = url.User(who.user)
	}
	return u.String() + "/" + url.PathEscape(vhost)
}

// dialable returns an address at which a client on this machine reaches l.
func dialable(l net.Listener) string {
	at := *l.Addr().(*net.TCPAddr)
	if at.IP.IsUnspecified() {
		at.IP = net.IPv4(127, 0, 0, 1)
	}
	return at.String()
}
