// Package process runs the lab's child processes, in other namespaces if need be, so that none outlives its parent.
package process

import (
	"fmt"
	"os/exec"
	"runtime"
	"syscall"
)

// Child is a started process.
type Child struct {
	cmd  *exec.Cmd
	done chan struct{}
	err  error
}

// Start starts cmd. If pidNamespace is a path, the child is born in that PID namespace and dies with it.
// Otherwise, on Linux, it dies with this process.
func Start(cmd *exec.Cmd, pidNamespace string) (*Child, error) {
	child := &Child{cmd: cmd, done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Both the death signal and the namespace belong to a thread, so the child gets one to itself for life.
		runtime.LockOSThread()
		err := bindLifetime(cmd, pidNamespace)
		if err == nil {
			err = cmd.Start()
		}
		started <- err
		if err == nil {
			child.err = cmd.Wait()
			close(child.done)
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start %s: %w", cmd.Path, err)
	}
	return child, nil
}

// PID returns the process ID.
func (c *Child) PID() int { return c.cmd.Process.Pid }

// Signal sends a signal. A process that has ended ignores it.
func (c *Child) Signal(signal syscall.Signal) { _ = c.cmd.Process.Signal(signal) }

// Done is closed when the process has ended.
func (c *Child) Done() <-chan struct{} { return c.done }

// Wait waits for the process to end, and says how it did.
func (c *Child) Wait() error {
	<-c.done
	return c.err
}

// Kill ends the process at once, and waits until it is gone.
func (c *Child) Kill() {
	c.Signal(syscall.SIGKILL)
	<-c.done
}
