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

// Start starts cmd. If pidNamespace is a path, the child starts in that PID namespace and dies with it.
// Otherwise, on Linux, it dies with this process.
func Start(cmd *exec.Cmd, pidNamespace string) (*Child, error) {
	child := &Child{cmd: cmd, done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// The parent-death signal and the PID namespace are both tied to the thread that starts the child,
		// so this goroutine keeps its thread until the child has ended.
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

// Wait waits for the process to end, and returns the error of [exec.Cmd.Wait].
func (c *Child) Wait() error {
	<-c.done
	return c.err
}

// Kill ends the process at once, and waits until it is gone.
func (c *Child) Kill() {
	c.Signal(syscall.SIGKILL)
	<-c.done
}
