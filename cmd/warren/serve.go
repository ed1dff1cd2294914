package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"sync"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/amqpserver"
	"github.com/warren/warren/disk"
	"github.com/warren/warren/internal/node"
	"github.com/warren/warren/internal/steer"
	"github.com/warren/warren/management"
)

// serve runs until ctx ends or a listener fails.
func serve(ctx context.Context, c config) (err error) {
	settings := node.Config{Path: c.data, Open: c.openBroker}
	if settings.Account, settings.RemoteGuest, err = accountFromEnvironment(); err != nil {
		return err
	}
	secured, err := loadTLS(c.tlsCert, c.tlsKey)
	if err != nil {
		return err
	}
	// Listening and reading come first, so that a mistake leaves no new file behind.
	listeners, err := c.listen(secured)
	for _, l := range listeners {
		defer l.Close()
	}
	if err != nil {
		return err
	}
	if err := checkReach(listeners, c.mayHaveUsers() || settings.Account != node.Guest || settings.RemoteGuest); err != nil {
		return err
	}
	server := new(amqpserver.Server)
	if settings.Definitions, err = readDefinitions(c.definitions); err == nil {
		server.VHost, settings.Alias, err = nameMainHost(c.vhost, settings.Definitions)
	}
	if err != nil {
		return fmt.Errorf("definitions: %s: %w", c.definitions, err)
	}
	printedHost := settings.Alias
	if settings.Alias == server.VHost {
		settings.Alias = ""
	}

	if server.Broker, err = c.openBroker(c.data); err != nil {
		return err
	}
	var serving sync.WaitGroup
	defer func() {
		err = errors.Join(err, server.Close())
		serving.Wait()
		err = errors.Join(err, server.Broker.Close())
	}()
	amqpScheme, webScheme := "amqp", "http"
	if secured != nil {
		amqpScheme, webScheme, settings.Certificate = "amqps", "https", secured.Certificates[0].Leaf
	}
	if c.testing {
		c.makeSteerable(server, &settings)
	}
	if err := node.Of(server).Start(settings); err != nil {
		return err
	}
	if err := checkReach(listeners, node.Of(server).Node().AdmitsRemote()); err != nil {
		return err
	}
	if secured == nil {
		warnOfPlainText(listeners)
	}

	failed := make(chan error, len(listeners))
	serving.Go(func() { failed <- server.Serve(listeners[0]) })
	ready := amqpURL(amqpScheme, listeners[0], settings.Account, printedHost) + "\n"
	for _, l := range listeners[1:] {
		handlerFor := management.Handler
		if l.flag == "-http" {
			handlerFor = management.Dashboard
		}
		web := newWebServer(handlerFor(server, c.dashboard))
		serving.Go(func() { failed <- web.Serve(l) })
		defer web.Close()
		ready += webScheme + "://" + dialable(l) + "/\n"
	}

	slog.Info("warren: Server startup complete") // RabbitMQ's words, which testcontainers waits for
	fmt.Print(ready)                             // in one write, for a script that reads a line and closes the pipe
	select {
	case <-ctx.Done():
		return nil
	case err := <-failed:
		return err
	}
}

// listen returns the listeners in the order that they are printed, also those before a failure.
func (c config) listen(secured *tls.Config) (all []*listener, err error) {
	for _, given := range [][2]string{{"-amqp", c.amqp}, {"-http", c.http}, {"-management", c.management}} {
		if flag, address := given[0], given[1]; address != "" || flag == "-amqp" {
			l, err := listen(flag, address, secured)
			if err != nil {
				return all, err
			}
			all = append(all, l)
		}
	}
	return all, nil
}

// mayHaveUsers reports whether a file could bring more than the environment's account.
func (c config) mayHaveUsers() bool {
	_, err := os.Stat(node.FileOf(c.data))
	return c.definitions != "" || c.data != "" && err == nil
}

func (c config) openBroker(path string) (*warren.Broker, error) {
	if path == "" {
		return warren.New(warren.WithLimits(c.limits)), nil
	}
	return disk.Open(path, warren.WithLimits(c.limits))
}

func (c config) makeSteerable(server *amqpserver.Server, settings *node.Config) {
	rig := steer.New(server, func(format string, args ...any) { slog.Warn("warren: " + fmt.Sprintf(format, args...)) })
	rig.HasClients.Store(true)
	settings.Testing = rig
	settings.Open = func(path string) (*warren.Broker, error) {
		b, err := c.openBroker(path)
		if err != nil {
			return nil, err
		}
		return rig.Adopt(b), nil
	}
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
func amqpURL(scheme string, l net.Listener, who node.Account, vhost string) string {
	u := url.URL{Scheme: scheme, Host: dialable(l)}
	if who != node.Guest {
		u.User = url.User(who.User)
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
