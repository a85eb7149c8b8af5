package lab

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/internal/process"
)

const (
	// VMToolsDir holds nft and ipset on a VM. It is not on the PATH, so that a join finds neither.
	VMToolsDir = "/usr/lib/lab"

	// bootTimeout allows for software emulation on a busy machine.
	bootTimeout = 10 * time.Minute
)

// VMOptions describes a virtual machine.
type VMOptions struct {
	// Name is the host name, and the name of its Node if it gets one.
	Name string
	// Subnet is an IPv4 range that is the VM's alone. The router takes its first address, and leases the others.
	Subnet string
	// PodsVia, if set, puts the VM behind NAT, with no route to its pods. The test then reaches them from this host.
	PodsVia *Host
}

// VM is a Debian 12 server with a kernel of its own, under QEMU's software emulation. It has one core, 2 GiB,
// cgroup v2, cloud-init and a DHCP client, and sees none of this machine's files. Call its methods from one goroutine.
type VM struct {
	machine

	subnet    netip.Prefix
	qemu      *Component
	dhcp      *Component
	instances int
	behindNAT bool
}

// AddVM boots a virtual machine with no user data. It can reach the API server.
func (l *Lab) AddVM(ctx context.Context, options VMOptions) (*VM, error) {
	if err := l.checkVMSupport(); err != nil {
		return nil, fmt.Errorf("a virtual machine is %w: %w", expect.ErrUnavailable, err)
	}
	subnet, err := netip.ParsePrefix(options.Subnet)
	if err != nil {
		return nil, fmt.Errorf("VM %s needs a subnet of its own: %w", options.Name, err)
	}
	v := &VM{subnet: subnet.Masked()}
	v.machine = machine{Name: options.Name, dial: new(net.Dialer).DialContext, report: v.Report}
	if v.behindNAT = options.PodsVia != nil; v.behindNAT {
		v.dial = options.PodsVia.Dial
	}
	if err := l.reserve(&v.machine, options.Subnet, false); err != nil {
		return nil, fmt.Errorf("VM %s: %w", v.Name, err)
	}
	v.qemu, v.dhcp = v.qemuComponent(), v.dhcpComponent()
	if err := v.create(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("VM %s: %w", v.Name, err), v.Remove(ctx))
	}
	return v, nil
}

func (l *Lab) checkVMSupport() error {
	if runtime.GOARCH != "amd64" {
		return errors.New("it needs amd64")
	}
	for _, name := range []string{"qemu-system-x86_64", "qemu-img", "dnsmasq"} {
		if _, err := exec.LookPath(name); err != nil {
			return fmt.Errorf("it needs %s: run `make test-slow`", name)
		}
	}
	return l.programs.Debian().Require()
}

func (v *VM) path(name string) string { return filepath.Join(v.dir, name) }

func (v *VM) create(ctx context.Context) error {
	if err := os.MkdirAll(v.path("seed"), 0o755); err != nil {
		return err
	}
	disk := exec.CommandContext(ctx, "qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", v.lab.programs.Debian().Disk, v.path("disk"))
	if err := errors.Join(process.Run(disk), v.writeVendorData(ctx), v.SetUserData(""), v.connect(ctx)); err != nil {
		return err
	}
	return v.PowerOn(ctx)
}

func (v *VM) qemuComponent() *Component {
	debian := v.lab.programs.Debian()
	return &Component{Name: "QEMU for " + v.Name, LogPath: v.path("console.log"), Argv: []string{
		// On a busy machine a second core would mostly spin, waiting for the first.
		"qemu-system-x86_64", "-accel", "tcg", "-machine", "q35", "-smp", "1", "-m", "2048",
		"-nodefaults", "-no-user-config", "-display", "none", "-serial", "stdio",
		"-kernel", debian.Kernel, "-initrd", debian.Initrd,
		// Unless it trusts the TSC, the kernel reads an emulated device each time that a program asks for the time.
		"-append", "root=/dev/vda ro console=ttyS0 quiet tsc=reliable mitigations=off",
		// A killed QEMU loses the guest's page cache, and with writeback also the new qcow2 clusters that no flush has followed.
		"-drive", "if=virtio,format=qcow2,cache=writeback,file=" + v.path("disk"),
		"-drive", "if=virtio,driver=vvfat,read-only=on,label=CIDATA,dir=" + v.path("seed"),
		"-netdev", "tap,id=link,script=no,downscript=no,ifname=" + v.link(),
		"-device", "virtio-net-pci,netdev=link,romfile=,mac=" + v.mac(),
		"-device", "virtio-rng-pci",
	}}
}

// writeVendorData holds the keys for ssh, so that the user data is the test's alone.
func (v *VM) writeVendorData(ctx context.Context) error {
	login, err := v.newSSHLogin(ctx, "root")
	if err != nil {
		return err
	}
	values, err := json.Marshal(struct {
		Locale         bool              `json:"locale"` // the disk has none to set
		DisableRoot    bool              `json:"disable_root"`
		AuthorizedKeys []string          `json:"ssh_authorized_keys"`
		HostKeys       map[string]string `json:"ssh_keys"`
	}{false, false, []string{strings.TrimSpace(login.authorizedKey)}, map[string]string{
		"ed25519_private": login.hostKey.private, "ed25519_public": login.hostKey.public,
	}})
	if err != nil {
		return err
	}
	return os.WriteFile(v.path("seed/vendor-data"), append([]byte("#cloud-config\n"), values...), 0o600)
}

// SetUserData makes the next [VM.PowerOn] the first boot of a new instance, in which cloud-init applies this user data.
func (v *VM) SetUserData(userData string) error {
	v.instances++
	return errors.Join(
		os.WriteFile(v.path("seed/meta-data"), fmt.Appendf(nil, "instance-id: lab-%d\nlocal-hostname: %s\n", v.instances, v.Name), 0o600),
		os.WriteFile(v.path("seed/user-data"), []byte(userData), 0o600))
}

// PowerOn starts the VM, and waits until it can run commands. cloud-init may still be at work.
func (v *VM) PowerOn(ctx context.Context) error { return v.awaitBootAfter(ctx, "") }

// CutPower kills the VM at once. What it had not synced to its disk is lost.
func (v *VM) CutPower() { v.qemu.Kill() }

// Reboot shuts the VM down in good order, and waits until it can run commands again.
func (v *VM) Reboot(ctx context.Context) error {
	boot, err := v.BootID(ctx)
	if err != nil {
		return err
	}
	// The timer lets ssh return before sshd stops.
	if _, err := v.Run(ctx, "systemd-run", "--on-active=2", "--timer-property=AccuracySec=1s", "systemctl", "reboot"); err != nil {
		return err
	}
	return v.awaitBootAfter(ctx, boot)
}

// awaitBootAfter starts QEMU unless it runs, and waits for a boot with another ID than the given one.
func (v *VM) awaitBootAfter(ctx context.Context, earlier string) error {
	ctx, cancel := context.WithTimeout(ctx, bootTimeout)
	defer cancel()
	v.qemu.Probe = func(ctx context.Context) error {
		boot, err := v.BootID(ctx)
		if err == nil && boot == earlier {
			return errors.New("it has not shut down")
		}
		return err
	}
	return v.qemu.Start(ctx)
}

// BootID returns the kernel's ID for this boot, which a kubelet reports in its Node.
func (v *VM) BootID(ctx context.Context) (string, error) {
	id, err := v.Run(ctx, "cat", "/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(id), err
}

// Remove ends the VM, and deletes its disk and any Node at its name and address.
func (v *VM) Remove(ctx context.Context) error {
	ctx = context.WithoutCancel(ctx) // tests remove VMs after their context has ended
	v.CutPower()
	defer v.release()
	return errors.Join(v.disconnect(ctx), os.RemoveAll(v.dir), v.deleteNode(ctx))
}

// Command returns a command that runs as root on the VM, through ssh.
func (v *VM) Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, v.lab.path("ssh/bin/ssh"), v.Name, ShellQuote(append([]string{name}, args...)...))
}

// Run runs a command on the VM, and returns its standard output.
func (v *VM) Run(ctx context.Context, name string, args ...string) (string, error) {
	return process.Output(v.Command(ctx, name, args...))
}

// WriteFile writes a file on the VM, and makes its folder if need be. It does not sync.
func (v *VM) WriteFile(ctx context.Context, name, content string) error {
	return process.Feed(v.Command(ctx, "install", "-D", "-m", "644", "/dev/stdin", name), content)
}

// InstallCNI is [Host.InstallCNI] for a VM. The plugins have to come with the join.
func (v *VM) InstallCNI(ctx context.Context) error {
	// Under /run, the addresses of pods that a power cut ended are free again.
	return v.WriteFile(ctx, cniConfig, v.cniNetwork(`"type":"ptp"`, "/run/lab-ipam"))
}
