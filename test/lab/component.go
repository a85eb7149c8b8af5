package lab

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/internal/process"
)

// stopGrace is how long a component gets between SIGTERM and SIGKILL.
const stopGrace = 5 * time.Second

// Component is a long-running program that a test can stop and start again.
type Component struct {
	// Name identifies the component in errors.
	Name string
	// LogPath is the file that collects its output, across restarts.
	LogPath string

	argv         []string
	env          []string // nil means this process's
	pidNamespace string
	ready        func(context.Context) error // nil means ready once started

	mu    sync.Mutex
	child *process.Child
}

// Start runs the program, unless it is running, and waits until it is ready.
func (c *Component) Start(ctx context.Context) error {
	child, err := c.spawn()
	if err != nil || c.ready == nil {
		return err
	}
	return awaitWhileRunning(ctx, child, c.Name+" to be ready", c.LogPath, c.ready)
}

// awaitWhileRunning is [expect.Wait], cut short if the child ends. Its error carries the end of the child's log.
func awaitWhileRunning(ctx context.Context, child *process.Child, what, log string, check func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		select {
		case <-child.Done():
			cancel(fmt.Errorf("it ended: %s", exitStatus(child.Wait())))
		case <-ctx.Done():
		}
	}()
	if err := expect.Wait(ctx, what, check); err != nil {
		return fmt.Errorf("%w\n%s", err, tail(log))
	}
	return nil
}

func exitStatus(err error) string {
	if err == nil {
		return "exit status 0"
	}
	return err.Error()
}

func (c *Component) spawn() (*process.Child, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.child != nil {
		select {
		case <-c.child.Done():
		default:
			return c.child, nil
		}
	}
	log, err := os.OpenFile(c.LogPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd := exec.Command(c.argv[0], c.argv[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = c.env, log, log
	c.child, err = process.Start(cmd, c.pidNamespace)
	return c.child, err
}

func (c *Component) current() *process.Child {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.child
}

// Stop sends SIGTERM, then SIGKILL if the program lingers, and returns once it is gone.
func (c *Component) Stop() {
	child := c.current()
	if child == nil {
		return
	}
	child.Signal(syscall.SIGTERM)
	select {
	case <-child.Done():
	case <-time.After(stopGrace):
		child.Kill()
	}
}

// Kill sends SIGKILL, and returns once the program is gone.
func (c *Component) Kill() {
	if child := c.current(); child != nil {
		child.Kill()
	}
}

// Restart kills the program and starts it again.
func (c *Component) Restart(ctx context.Context) error {
	c.Kill()
	return c.Start(ctx)
}

// Signal sends a signal, such as SIGSTOP or SIGCONT, and does not wait.
func (c *Component) Signal(signal syscall.Signal) {
	if child := c.current(); child != nil {
		child.Signal(signal)
	}
}

// PID returns the ID of the program's latest process, or 0 if it never started.
func (c *Component) PID() int {
	if child := c.current(); child != nil {
		return child.PID()
	}
	return 0
}
