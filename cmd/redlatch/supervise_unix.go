//go:build unix

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

var relayed = []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2}

// supervise runs a command in a process group of its own, and returns its status.
// If held ends first, the group gets SIGTERM and, after grace, SIGKILL.
func supervise(held context.Context, command *exec.Cmd, signals *relay, grace time.Duration) (int, error) {
	warden, err := startWarden()
	if err != nil {
		return 0, fmt.Errorf("start the process that guards the command: %w", err)
	}
	defer warden.dismiss()

	tty := openTerminal()
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if tty.isOurs() {
		command.SysProcAttr.Foreground, command.SysProcAttr.Ctty = true, int(tty.Fd())
	}
	runtime.LockOSThread() // the death signal is tied to the thread
	defer runtime.UnlockOSThread()
	dieWithParent(command.SysProcAttr)
	if err := held.Err(); err != nil {
		return 0, err
	}
	if err := command.Start(); err != nil {
		tty.handOver(0, syscall.Getpgrp())
		return 0, cannotStart(err)
	}
	group := command.Process.Pid
	warden.guard(group)
	defer tty.handOver(group, syscall.Getpgrp())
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
	status, err := await(held, group, tty)
	if !spare() {
		<-killed // its children may have outlived it
	}
	return status, err
}

func await(held context.Context, pid int, tty terminal) (int, error) {
	for {
		var status syscall.WaitStatus
		_, err := syscall.Wait4(pid, &status, syscall.WUNTRACED, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			return 0, err
		case status.Exited():
			return status.ExitStatus(), nil
		case status.Signaled():
			return exitSignal + int(status.Signal()), nil
		case tty.File != nil && status.StopSignal() != syscall.SIGSTOP:
			suspend(held, pid, tty)
		}
	}
}

// suspend follows a command that Ctrl-Z has stopped, so that the shell gets the
// terminal back. The command goes on only if the lock has outlasted the pause.
func suspend(held context.Context, group int, tty terminal) {
	resumed := make(chan os.Signal, 1)
	signal.Notify(resumed, syscall.SIGCONT)
	defer signal.Stop(resumed)
	tty.handOver(group, syscall.Getpgrp())
	_ = syscall.Kill(0, syscall.SIGTSTP)
	select {
	case <-resumed:
	case <-time.After(time.Second): // with no shell above, the signal is ignored
	}
	if held.Err() == nil {
		tty.handOver(syscall.Getpgrp(), group)
		_ = syscall.Kill(-group, syscall.SIGCONT)
	}
}

// terminal is the controlling terminal. Its File is nil if there is none.
type terminal struct{ *os.File }

func openTerminal() terminal {
	file, _ := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	return terminal{file}
}

func (t terminal) foreground() int {
	if t.File == nil {
		return -1
	}
	group, err := unix.IoctlGetInt(int(t.Fd()), unix.TIOCGPGRP)
	if err != nil {
		return -1
	}
	return group
}

// isOurs is false if the command's input is not the terminal: another process of a
// pipeline may need it.
func (t terminal) isOurs() bool {
	return t.foreground() == syscall.Getpgrp() && terminal{os.Stdin}.foreground() >= 0
}

// handOver moves the foreground to a group, if from has it. From 0 is from a group that has gone.
func (t terminal) handOver(from, to int) {
	if now := t.foreground(); now == from || from == 0 && now > 0 && syscall.Kill(-now, 0) != nil {
		signal.Ignore(syscall.SIGTTOU) // which would stop a process that does this from the background
		_ = unix.IoctlSetPointerInt(int(t.Fd()), unix.TIOCSPGRP, to)
	}
}

// A warden is a second process, which kills the command's group if this one dies.
// It reads the group's number, and then a word that dismisses it or the end of input.
type warden struct {
	*exec.Cmd
	orders *os.File
}

const wardenArgument = "--as-warden"

func startWarden() (*warden, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	input, orders, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer input.Close()
	w := &warden{exec.Command(self, wardenArgument), orders}
	w.Stdin, w.SysProcAttr = input, &syscall.SysProcAttr{Setsid: true}
	return w, w.Start()
}

func (w *warden) guard(group int) { fmt.Fprintln(w.orders, group) }

func (w *warden) dismiss() {
	fmt.Fprintln(w.orders, "dismissed")
	_ = w.orders.Close()
	_ = w.Wait()
}

func guardIfAsked() {
	if len(os.Args) != 2 || os.Args[1] != wardenArgument {
		return
	}
	signal.Ignore(relayed...)
	var group int
	orders := bufio.NewReader(os.Stdin)
	if _, err := fmt.Fscanln(orders, &group); err == nil && group > 1 {
		if _, err := orders.ReadByte(); err != nil {
			_ = syscall.Kill(-group, syscall.SIGKILL)
		}
	}
	os.Exit(0)
}
