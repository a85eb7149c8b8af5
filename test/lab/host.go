package lab

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/mooring-dev/mooring/test/internal/cgroup"
	"github.com/mooring-dev/mooring/test/internal/process"
)

//go:embed host.sh
var hostInit string

// HostOptions describes a host.
type HostOptions struct {
	// Name is the host name, and the name of its Node if it gets one.
	Name string
	// Subnet is the IPv4 range from which it takes the first free address; a /32 gives it exactly that address. Empty means 10.99.0.0/24.
	Subnet string
	// IPv6 adds an IPv6 address in fd00:99::/64, and an IPv6 pod range.
	IPv6 bool
	// BehindNAT lets the host open connections, under a translated address, and accept none.
	BehindNAT bool
	// LAN, if set, is the network that the host is on. Subnet must then be empty, or lie within [LANSubnet].
	LAN *LAN
	// Files are written before any program runs on the host, by absolute path.
	Files map[string]string
	// DMI holds the values under /sys/class/dmi/id, such as sys_vendor.
	DMI map[string]string
	// Systemd makes systemd the host's init.
	Systemd bool
	// SSH makes the host a plain Debian server with systemd, sshd and sudo, and no container runtime. In [Lab.Shell],
	// `ssh NAME` logs in as [SSHUser]. It needs the system that `make test-slow` builds.
	SSH bool
}

// Host is a machine of the lab: namespaces of every kind but user, a root file system and a link to the router.
// It sees the checkout, the Kubernetes programs, the lab's Dir and the temporary folder at their usual paths.
type Host struct {
	machine

	options HostOptions
	cgroup  cgroup.Group
	init    *process.Child
	linked  bool
	removal sync.Once
}

// AddHost starts a host with nothing running on it. It can reach the API server.
func (l *Lab) AddHost(ctx context.Context, options HostOptions) (*Host, error) {
	options.Systemd = options.Systemd || options.SSH
	h := &Host{options: options}
	h.machine = machine{Name: options.Name, dial: h.Dial, report: h.Report, lan: options.LAN}
	if options.LAN != nil {
		options.Subnet = cmp.Or(options.Subnet, LANSubnet)
	}
	if err := l.reserve(&h.machine, options.Subnet, options.IPv6); err != nil {
		return nil, fmt.Errorf("host %s: %w", h.Name, err)
	}
	h.cgroup = l.cgroup.Child(h.id())
	if err := h.boot(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("host %s: %w", h.Name, err), h.Remove(ctx))
	}
	return h, nil
}

func (h *Host) boot(ctx context.Context) (err error) {
	if err := errors.Join(os.MkdirAll(h.dir, 0o755), h.cgroup.Create()); err != nil {
		return err
	}
	if h.options.SSH {
		if err := h.copyLoginConfig(ctx); err != nil {
			return err
		}
	}
	if h.options.Systemd {
		if err := h.writeUnits(); err != nil {
			return err
		}
	}
	log, err := os.Create(filepath.Join(h.dir, "init.log"))
	if err != nil {
		return err
	}
	defer log.Close()
	argv := h.cgroup.Wrap("unshare", "--cgroup", "bash", "-c", hostInit)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = h.initEnvironment(), log, log
	process.Unshare(cmd)
	if h.init, err = process.Start(cmd, ""); err != nil {
		return err
	}
	if err := h.connect(ctx); err != nil {
		return err
	}
	if err := process.AwaitWhileRunning(ctx, h.init, "its init", log.Name(), h.booted); err != nil {
		return err
	}
	for name, value := range h.options.DMI {
		if err := h.WriteFile("/sys/devices/virtual/dmi/id/"+name, value+"\n"); err != nil {
			return err
		}
	}
	for name, content := range h.options.Files {
		if err := h.WriteFile(name, content); err != nil {
			return err
		}
	}
	if h.options.SSH {
		return h.startSSH(ctx)
	}
	return nil
}

func (h *Host) booted(ctx context.Context) error {
	if _, err := os.Stat(filepath.Join(h.dir, "root/lab/ready")); err != nil || !h.options.Systemd {
		return err
	}
	_, err := h.Run(ctx, "systemctl", "is-active", "multi-user.target")
	return err
}

func (h *Host) initEnvironment() []string {
	shared := []string{h.lab.programs.Checkout, h.lab.programs.KubeDir, filepath.Dir(h.lab.programs.CoreDNS())}
	if self, err := os.Executable(); err == nil {
		shared = append(shared, filepath.Dir(self))
	}
	// The host has its own /tmp and /usr, which a shared folder must not be mounted over.
	shared = slices.DeleteFunc(shared, func(dir string) bool { return dir == "/tmp" || strings.HasPrefix(dir, "/usr/") })
	slices.Sort(shared)
	var hierarchies []string
	for _, hierarchy := range h.cgroup {
		hierarchies = append(hierarchies, strings.TrimSpace(hierarchy.Mount+" "+hierarchy.Controllers))
	}
	init, system := "shell", ""
	if h.options.Systemd {
		init, system = "systemd", os.Getenv("MOORING_LAB_SYSTEM")
	}
	if h.options.SSH {
		system = h.lab.programs.Debian().Root
	}
	return []string{
		"PATH=" + systemPath, "NAME=" + h.Name, "DIR=" + h.dir, "LAB=" + h.lab.Dir, "CNI=" + CNIPlugins(), "INIT=" + init,
		"SYSTEM=" + system, "SHARED=" + strings.Join(shared, "\n"), "CGROUPS=" + strings.Join(hierarchies, "\n"),
	}
}

// PowerOff kills all that runs on the host and deletes its link. Its Node, if it has one, stays in the cluster.
func (h *Host) PowerOff(ctx context.Context) error {
	var err error
	h.removal.Do(func() {
		if h.linked {
			err = h.disconnect(context.WithoutCancel(ctx))
		}
		if h.init != nil {
			h.init.Kill()
		}
		err = errors.Join(err, h.cgroup.Remove(), os.RemoveAll(h.dir))
		h.release()
	})
	return err
}

// Remove powers the host off, and deletes any Node at its name and address, with that Node's pods.
func (h *Host) Remove(ctx context.Context) error {
	ctx = context.WithoutCancel(ctx) // tests remove hosts after their context has ended
	return errors.Join(h.PowerOff(ctx), h.deleteNode(ctx))
}

// Command returns a command that runs as root on the host. When ctx ends, it is killed with its children.
func (h *Host) Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	argv := slices.Concat(h.enter(), []string{"--pid", "--", name}, args)
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env = hostEnvironment()
	killWithChildren(cmd)
	return cmd
}

// Run runs a command on the host, and returns its standard output.
func (h *Host) Run(ctx context.Context, name string, args ...string) (string, error) {
	return process.Output(h.Command(ctx, name, args...))
}

// StartComponent starts a long-running program on the host, with its log under the given name.
func (h *Host) StartComponent(ctx context.Context, name string, argv ...string) (*Component, error) {
	component := h.component(name, argv...)
	return component, component.Start(ctx)
}

func (h *Host) component(name string, argv ...string) *Component {
	group := h.cgroup
	if group.Unified() {
		group = group.Child("init.scope") // in cgroup v2, only a group with no children may hold processes
	}
	return &Component{
		Name:         name + " on " + h.Name,
		LogPath:      filepath.Join(h.dir, name+".log"),
		Argv:         group.Wrap(slices.Concat(h.enter(), []string{"--"}, argv)...),
		Env:          hostEnvironment(),
		PIDNamespace: h.proc("ns/pid"),
	}
}

func hostEnvironment() []string { return []string{"PATH=" + systemPath, "HOME=/root"} }

func (h *Host) enter() []string {
	return []string{"nsenter", "--target=" + strconv.Itoa(h.init.PID()), "--mount", "--uts", "--ipc", "--net", "--cgroup"}
}

func (h *Host) proc(name string) string { return fmt.Sprintf("/proc/%d/%s", h.init.PID(), name) }

// Root returns a path at which this process sees the host's file system. Absolute links under it lead out of the host.
func (h *Host) Root() string { return h.proc("root") }

// WriteFile replaces a file on the host in one step, and makes its folder if need be.
func (h *Host) WriteFile(name, content string) error {
	return h.withFiles(name, func(root *os.Root, name string) error {
		if err := root.MkdirAll(path.Dir(name), 0o755); err != nil {
			return err
		}
		partial := path.Join(path.Dir(name), "."+path.Base(name))
		if err := root.WriteFile(partial, []byte(content), 0o644); err != nil {
			return err
		}
		return root.Rename(partial, name)
	})
}

// ReadFile returns a file of the host.
func (h *Host) ReadFile(name string) (string, error) {
	var content []byte
	err := h.withFiles(name, func(root *os.Root, name string) (err error) {
		content, err = root.ReadFile(name)
		return err
	})
	return string(content), err
}

// RemoveFile deletes a file of the host.
func (h *Host) RemoveFile(name string) error { return h.withFiles(name, (*os.Root).Remove) }

// withFiles goes through an os.Root, so that no link can lead to the machine's own files.
func (h *Host) withFiles(name string, do func(*os.Root, string) error) error {
	root, err := os.OpenRoot(h.Root())
	if err != nil {
		return err
	}
	defer root.Close()
	return do(root, strings.TrimPrefix(name, "/"))
}

// NetworkNamespace returns the path of the host's network namespace.
func (h *Host) NetworkNamespace() string { return h.proc("ns/net") }

// InNetwork calls f in the host's network namespace. Sockets that f opens stay there; goroutines that it starts do not.
func (h *Host) InNetwork(f func() error) error { return process.InNetwork(h.NetworkNamespace(), f) }

// Dial opens a connection from the host to an IP address and port.
func (h *Host) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = h.InNetwork(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// Listen opens a port on the host.
func (h *Host) Listen(network, address string) (listener net.Listener, err error) {
	err = h.InNetwork(func() error {
		listener, err = net.Listen(network, address)
		return err
	})
	return listener, err
}
