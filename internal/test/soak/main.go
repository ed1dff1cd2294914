//go:build linux

// Command soak runs a warren binary on loopback under clients that come, go and
// stall. It fails if a confirmed message is lost, or if the server's memory or
// its open files grow. scripts/soak builds the binary and runs it.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"
)

type config struct {
	command     []string // the binary, and flags for it
	connections int
	rate        int           // of messages a second, from all publishers
	duration    time.Duration // of the traffic
	visit       time.Duration // the longest that a client stays
	seed        uint64
}

func main() {
	var c config
	flag.IntVar(&c.connections, "connections", 1000, "how many clients there are at a time")
	flag.IntVar(&c.rate, "rate", 1000, "about how many messages to publish a second")
	flag.DurationVar(&c.duration, "duration", 10*time.Minute, "how long the traffic lasts")
	flag.DurationVar(&c.visit, "visit", 30*time.Second, "the longest that a client stays")
	flag.Uint64Var(&c.seed, "seed", 1, "decides what each client does")
	flag.Parse()
	if c.command = flag.Args(); len(c.command) == 0 {
		log.Fatal("usage: soak [flags] BINARY [its flags]")
	}
	if err := soak(c); err != nil {
		log.Fatal(err)
	}
}

func soak(c config) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	r, err := run(ctx, c)
	if err != nil {
		return err
	}
	fmt.Print(r)
	return r.verdict()
}
