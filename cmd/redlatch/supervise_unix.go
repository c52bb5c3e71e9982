//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"
)

var relayed = []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2}

// supervise runs a command in a process group of its own, and returns how it ended.
// If held ends first, the group gets SIGTERM and, after grace, SIGKILL.
func supervise(held context.Context, command *exec.Cmd, signals *relay, grace time.Duration) (exit, error) {
	warden, err := startWarden()
	if err != nil {
		return exit{}, fmt.Errorf("start the process that guards the command: %w", err)
	}
	defer warden.dismiss()

	jobs := newJobControl()
	interactive := jobs.interactive()
	if command.SysProcAttr = (&syscall.SysProcAttr{Setpgid: true}); interactive {
		command.SysProcAttr.Foreground, command.SysProcAttr.Ctty = true, int(jobs.tty.Fd())
	}
	runtime.LockOSThread() // the death signal is tied to the thread
	defer runtime.UnlockOSThread()
	dieWithParent(command.SysProcAttr)
	if err := held.Err(); err != nil {
		return exit{}, err
	}
	if err := command.Start(); err != nil {
		if interactive {
			jobs.handOver(foregroundOf(jobs.tty), jobs.ours)
		}
		return exit{}, cannotStart(err)
	}
	group := command.Process.Pid
	warden.guard(group)
	send := func(sig os.Signal) { _ = syscall.Kill(-group, sig.(syscall.Signal)) }
	signals.target.Store(&send)
	defer signals.target.Store(nil)

	killed := make(chan struct{})
	spare := context.AfterFunc(held, func() {
		defer close(killed)
		send(syscall.SIGTERM)
		time.Sleep(grace)
		send(syscall.SIGKILL)
	})
	status := await(held, group, jobs)
	if !spare() {
		<-killed // its children may have outlived it
	}

	hadTerminal := jobs.handOver(group, jobs.ours)
	if !status.Signaled() {
		return exit{status: status.ExitStatus()}, nil
	}
	if hadTerminal && status.Signal() == syscall.SIGINT {
		_ = syscall.Kill(0, syscall.SIGINT) // a script that runs this has not seen the Ctrl-C
	}
	return endedBy(status.Signal()), nil
}

func await(held context.Context, pid int, jobs *jobControl) syscall.WaitStatus {
	changes := make(chan syscall.WaitStatus)
	go func() {
		for {
			var status syscall.WaitStatus
			if _, err := syscall.Wait4(pid, &status, syscall.WUNTRACED, nil); !errors.Is(err, syscall.EINTR) {
				if changes <- status; status.Exited() || status.Signaled() {
					return
				}
			}
		}
	}()
	for {
		select {
		case <-jobs.stops:
			jobs.suspend(pid, func() bool { return held.Err() == nil })
		case status := <-changes:
			if status.Exited() || status.Signaled() {
				return status
			} else if status.Stopped() {
				jobs.commandStopped(pid, status.StopSignal())
			}
		}
	}
}

// dieOfInterrupt is how a shell learns that a script is to stop too.
func dieOfInterrupt() {
	signal.Reset(syscall.SIGINT)
	_ = syscall.Kill(os.Getpid(), syscall.SIGINT)
	time.Sleep(time.Second)
}
