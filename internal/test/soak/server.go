//go:build linux

package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// server is the process under test.
type server struct {
	*exec.Cmd
	url string
}

// startServer returns a server that is killed when ctx ends.
func startServer(ctx context.Context, command []string) (*server, error) {
	s := &server{Cmd: exec.CommandContext(ctx, command[0], append([]string{"-amqp", "127.0.0.1:0"}, command[1:]...)...)}
	s.Env = []string{} // so that it admits guest
	s.Stderr = os.Stderr
	stdout, err := s.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := s.Start(); err != nil {
		return nil, err
	}
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		return nil, fmt.Errorf("the server printed no URL: %w", s.Wait())
	}
	s.url = strings.TrimSpace(line)
	return s, nil
}

func (s *server) stop() error {
	_ = s.Process.Signal(syscall.SIGTERM) // Wait tells if it had died
	if err := s.Wait(); err != nil {
		return fmt.Errorf("the server did not stop cleanly: %w", err)
	}
	return nil
}

// sample is what the server held at one moment.
type sample struct {
	at     time.Duration
	memory int // resident bytes, without mapped files
	files  int
}

func (s *server) sample() (sample, error) {
	dir := fmt.Sprint("/proc/", s.Process.Pid)
	pages, err := os.ReadFile(dir + "/statm")
	if err != nil {
		return sample{}, err
	}
	var size, resident, mapped int
	if _, err := fmt.Sscan(string(pages), &size, &resident, &mapped); err != nil {
		return sample{}, err
	}
	files, err := os.ReadDir(dir + "/fd")
	return sample{memory: (resident - mapped) * os.Getpagesize(), files: len(files)}, err
}
