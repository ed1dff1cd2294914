//go:build linux

package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// socket can stop reading, or writing too, as a hung client does.
type socket struct {
	*net.TCPConn
	deaf, dumb atomic.Bool
	over       <-chan struct{} // ends a stall
}

func (s *socket) Read(b []byte) (int, error) {
	if s.deaf.Load() {
		<-s.over
	}
	return s.TCPConn.Read(b)
}

func (s *socket) Write(b []byte) (int, error) {
	if s.dumb.Load() {
		<-s.over
	}
	return s.TCPConn.Write(b)
}

// reset ends the connection with no goodbye, even from TCP.
func (s *socket) reset() {
	_ = s.SetLinger(0)
	_ = s.Close()
}

// client is one visit to the server.
type client struct {
	*traffic
	*rand.Rand
	socket  *socket
	conn    *amqp.Connection
	channel *amqp.Channel
}

func (c *client) dial(ctx context.Context) error {
	uri, err := amqp.ParseURI(c.url)
	if err != nil {
		return err
	}
	conn, err := net.Dial("tcp", net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port)))
	if err != nil {
		return err
	}
	c.socket = &socket{TCPConn: conn.(*net.TCPConn), over: ctx.Done()}
	return nil
}

// open logs in, and opens a channel.
func (c *client) open(heartbeat time.Duration) (err error) {
	dial := func(string, string) (net.Conn, error) { return c.socket, nil }
	if c.conn, err = amqp.DialConfig(c.url, amqp.Config{Heartbeat: heartbeat, Dial: dial}); err != nil {
		return fmt.Errorf("log in: %w", err)
	}
	c.channel, err = c.conn.Channel()
	return err
}

// leave says goodbye, closes the socket or resets it.
func (c *client) leave() {
	switch way := c.IntN(3); {
	case way == 0 && c.conn != nil:
		_ = c.conn.Close() // a stalled client may have been dropped
	case way == 1:
		c.socket.reset()
	}
	_ = c.socket.Close()
}

func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
