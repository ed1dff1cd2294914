package main

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// amqpPeer is a running server.
type amqpPeer struct {
	url string
	cpu func() time.Duration // used so far
}

type amqpWork func(amqpPeer) []float64

func outputOf(name string, args ...string) string {
	command := exec.Command(name, args...)
	command.Stderr = os.Stderr
	return strings.TrimSpace(string(must(command.Output())))
}

func onWarren(work amqpWork, flags ...string) func() []float64 {
	return func() []float64 {
		command, remove := buildCommand()
		defer remove()
		server := exec.Command(command, append([]string{"-amqp", "127.0.0.1:0"}, flags...)...)
		server.Stderr = os.Stderr
		ready := bufio.NewReader(must(server.StdoutPipe()))
		check(server.Start())
		defer func() {
			check(server.Process.Signal(syscall.SIGTERM))
			check(server.Wait())
		}()
		url := strings.TrimSpace(must(ready.ReadString('\n')))
		return work(amqpPeer{url, func() time.Duration { return cpuOf(strconv.Itoa(server.Process.Pid)) }})
	}
}

// onStoredWarren keeps its file where scripts/rabbitmq keeps RabbitMQ's.
func onStoredWarren(work amqpWork) func() []float64 {
	return func() []float64 {
		path, remove := scratchFile()
		defer remove()
		return onWarren(work, "-data", path)()
	}
}

// onRabbitMQ needs a node from scripts/rabbitmq, which leaves its process ID in a file.
func onRabbitMQ(work amqpWork) func() []float64 {
	return func() []float64 {
		pidFile := filepath.Join(os.TempDir(), fmt.Sprint("rabbitmq-", must(amqp.ParseURI(*rabbitmqURL)).Port), "pid")
		return work(amqpPeer{*rabbitmqURL, func() time.Duration {
			return cpuOf(strings.TrimSpace(string(must(os.ReadFile(pidFile)))))
		}})
	}
}

// cpuOf returns the user and system time of a process, on Linux.
func cpuOf(pid string) time.Duration {
	const userTime, systemTime, tick = 11, 12, 10 * time.Millisecond // see proc_pid_stat(5)
	stat := string(must(os.ReadFile(filepath.Join("/proc", pid, "stat"))))
	fields := strings.Fields(stat[strings.LastIndex(stat, ")")+1:])
	return time.Duration(must(strconv.Atoi(fields[userTime]))+must(strconv.Atoi(fields[systemTime]))) * tick
}
