package hosttest

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mooring-dev/mooring/internal/probe"
	"github.com/mooring-dev/mooring/internal/probe/lend"
	"github.com/mooring-dev/mooring/test/expect"
)

// Attached is another network namespace, to which the test's own routes as a node does to a pod.
type Attached struct {
	IPv4, IPv6 netip.Addr
	t          *testing.T
	pid        int
}

// Attach makes one at 10.244.N.2 and fd00:244:N::2, behind the link attachedN.
func Attach(t *testing.T, n int) *Attached {
	t.Helper()
	requireNamespace(t)
	holder := exec.Command("cat") // it ends with its input, and so with the test
	holder.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	input, err := holder.StdinPipe()
	expect.Must(t, err)
	expect.Must(t, holder.Start())
	t.Cleanup(func() {
		input.Close()
		_ = holder.Wait()
	})
	a := &Attached{netip.MustParseAddr(fmt.Sprintf("10.244.%d.2", n)), netip.MustParseAddr(fmt.Sprintf("fd00:244:%d::2", n)), t, holder.Process.Pid}
	// Without segmentation offload, a rule sees packets of the size that a wire would carry.
	Shell(t, fmt.Sprintf(`cd /proc/sys/net; echo 1 >ipv4/ip_forward; echo 1 >ipv6/conf/all/forwarding; echo 0 >ipv6/conf/default/accept_dad
		ip link add attached%[1]d gso_max_segs 1 type veth peer name eth0 gso_max_segs 1 netns %[2]d
		ip address add 10.244.%[1]d.1/24 dev attached%[1]d; ip address add fd00:244:%[1]d::1/64 dev attached%[1]d nodad; ip link set attached%[1]d up
		nsenter --net=/proc/%[2]d/ns/net sh -ec 'echo 0 >/proc/sys/net/ipv6/conf/eth0/accept_dad; ip link set lo up; ip link set eth0 up
			ip address add %[3]s/24 dev eth0; ip address add %[4]s/64 dev eth0 nodad
			ip route add default via 10.244.%[1]d.1; ip route add default via fd00:244:%[1]d::1'`, n, a.pid, a.IPv4, a.IPv6))
	return a
}

// Do calls f on a thread in the namespace. Goroutines that f starts are not in it.
func (a *Attached) Do(f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		result <- func() error {
			own, err := os.Open("/proc/thread-self/ns/net")
			if err != nil {
				return err
			}
			defer own.Close()
			other, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", a.pid))
			if err != nil {
				return err
			}
			defer other.Close()
			if err := unix.Setns(int(other.Fd()), unix.CLONE_NEWNET); err != nil {
				return err
			}
			// The thread goes back and lives on, because a child that it once started would be killed with it.
			defer func() {
				if unix.Setns(int(own.Fd()), unix.CLONE_NEWNET) == nil {
					runtime.UnlockOSThread()
				}
			}()
			return f()
		}()
	}()
	return <-result
}

// Shell runs a script in the namespace.
func (a *Attached) Shell(script string) {
	a.t.Helper()
	if out, err := exec.CommandContext(a.t.Context(), "nsenter", fmt.Sprintf("--net=/proc/%d/ns/net", a.pid), "sh", "-ec", script).CombinedOutput(); err != nil {
		a.t.Fatalf("%s\n%v: %s", script, err, out)
	}
}

// Listen listens on a TCP port until the test ends.
func (a *Attached) Listen(port int) (listener net.Listener) {
	a.t.Helper()
	expect.Must(a.t, a.Do(func() (err error) {
		listener, err = net.Listen("tcp", fmt.Sprint(":", port))
		return err
	}))
	a.t.Cleanup(func() { listener.Close() })
	return listener
}

// ServeEcho answers on port 8080, as a probe does.
func (a *Attached) ServeEcho() {
	a.t.Helper()
	listener := a.Listen(8080)
	go probe.ServeEcho(listener) //nolint:errcheck // it ends with the listener
}

// Lend serves the agent at path, as a probe does, until stop is called or the test ends.
func (a *Attached) Lend(path, resolvConf string) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error)
	go func() {
		done <- a.Do(func() error {
			lend.Lend(ctx, path, lend.Hello{Addresses: []netip.Addr{a.IPv4, a.IPv6}, ResolvConf: resolvConf}, func(error) {})
			return nil
		})
	}()
	stop = sync.OnceFunc(func() {
		cancel()
		expect.Must(a.t, <-done)
	})
	a.t.Cleanup(stop)
	return stop
}
