package main

import "syscall"

// dieWithParent covers the moment before the warden knows of the command.
func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }
