package process

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/mooring-dev/mooring/test/expect"
)

// stopGrace is how long a component gets between SIGTERM and SIGKILL.
const stopGrace = 5 * time.Second

// Component is a long-running program that a test can stop and start again.
type Component struct {
	// Name identifies the component in errors.
	Name string
	// LogPath is the file that collects its output, across restarts.
	LogPath string

	// Argv is the program and its arguments.
	Argv []string
	// Env is its environment. Nil means that of this process.
	Env []string
	// PIDNamespace, if set, is the path of the PID namespace that it runs in.
	PIDNamespace string
	// Probe returns nil once the program is ready. Without one, it is ready as soon as it has started.
	Probe func(context.Context) error

	mu    sync.Mutex
	child *Child
}

// Start runs the program, unless it is running, and waits until it is ready.
func (c *Component) Start(ctx context.Context) error {
	child, err := c.spawn()
	if err != nil || c.Probe == nil {
		return err
	}
	return AwaitWhileRunning(ctx, child, c.Name+" to be ready", c.LogPath, c.Probe)
}

// AwaitWhileRunning is [expect.Wait], cut short if the child ends. Its error carries the end of the child's log.
func AwaitWhileRunning(ctx context.Context, child *Child, what, log string, check func(context.Context) error) error {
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
		return fmt.Errorf("%w\n%s", err, Tail(log))
	}
	return nil
}

func exitStatus(err error) string {
	if err == nil {
		return "exit status 0"
	}
	return err.Error()
}

func (c *Component) spawn() (*Child, error) {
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
	cmd := exec.Command(c.Argv[0], c.Argv[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = c.Env, log, log
	c.child, err = Start(cmd, c.PIDNamespace)
	return c.child, err
}

func (c *Component) current() *Child {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.child
}

// Stop sends SIGTERM, then SIGKILL if the program does not exit in time, and returns once it is gone.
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

// Accepts returns nil if something listens at the address. It serves as a [Component.Probe].
func Accepts(ctx context.Context, network, address string) error {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return err
	}
	return conn.Close()
}
