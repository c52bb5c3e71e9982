//go:build !unix

package main

import (
	"context"
	"os"
	"os/exec"
	"syscall"
	"time"
)

var relayed = []os.Signal{os.Interrupt, syscall.SIGTERM}

// supervise runs a command and returns its status. If held ends first, it kills the
// command, but not what that has started.
func supervise(held context.Context, command *exec.Cmd, signals *relay, _ time.Duration) (exit, error) {
	if err := command.Start(); err != nil {
		return exit{}, cannotStart(err)
	}
	signals.target.Store(new(func(os.Signal) {})) // the console tells the command itself
	defer signals.target.Store(nil)
	defer context.AfterFunc(held, func() { _ = command.Process.Kill() })()
	state, err := command.Process.Wait()
	return exit{status: state.ExitCode()}, err
}

func guardIfAsked() {}

func dieOfInterrupt() {}
