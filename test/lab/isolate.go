package lab

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/mooring-dev/mooring/test/expect"
	"github.com/mooring-dev/mooring/test/internal/cgroup"
	"github.com/mooring-dev/mooring/test/internal/process"
	"github.com/mooring-dev/mooring/test/internal/programs"
	"github.com/mooring-dev/mooring/test/internal/rundir"
)

const (
	// sandboxVariable is set when the program runs again inside the namespaces. It holds a sandbox as JSON.
	sandboxVariable = "MOORING_LAB"
	// builtVariable is set by the Makefile, which has already built what the lab loads.
	builtVariable = "MOORING_LAB_BUILT"

	systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

	// The shell stays as process 1 to reap orphans. When it ends, the kernel kills all else in the lab,
	// and the lab's files go with the tmpfs.
	sandboxInit = `mount -t proc proc /proc
mount -t tmpfs -o mode=755,size=90% lab "$0"
mkdir -m 1777 "$0/tmp"
ip link set lo up
TMPDIR=$0/tmp "$@"
exit`
)

// sandbox is the folder and the cgroup that [Isolated] prepared for a lab.
type sandbox struct {
	Dir    string
	Cgroup cgroup.Group
}

// Isolated runs this program again, in new namespaces with no route out, and there calls body, which may [Start]
// a lab. It returns body's exit code once all that the lab made is gone, also after SIGINT, SIGTERM or SIGHUP.
// Call it first thing in main.
func Isolated(options Options, body func() int) (int, error) {
	if os.Getenv(sandboxVariable) != "" {
		return body(), nil
	}
	// Distributions keep iptables and nft off the PATH of ordinary users, and sudo may pass that PATH on.
	if err := os.Setenv("PATH", os.Getenv("PATH")+":"+systemPath); err != nil {
		return 1, err
	}
	set, err := programs.Locate()
	if err != nil {
		return 1, err
	}
	if err := checkMachine(set); err != nil {
		return 1, fmt.Errorf("the lab is %w: %w", expect.ErrUnavailable, err)
	}
	if err := build(set, options); err != nil {
		return 1, err
	}
	if options.Prepare != nil {
		if err := options.Prepare(); err != nil {
			return 1, err
		}
	}

	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer signal.Stop(signals)
	dir, err := rundir.New()
	if err != nil {
		return 1, err
	}
	code, err := runInSandbox(dir, signals)
	return code, errors.Join(err, dir.Remove())
}

func runInSandbox(dir *rundir.Dir, signals <-chan os.Signal) (int, error) {
	group, err := dir.NewCgroup()
	if err != nil {
		return 1, fmt.Errorf("the lab is %w: %w", expect.ErrUnavailable, err)
	}
	description, err := json.Marshal(sandbox{Dir: dir.Path, Cgroup: group})
	if err != nil {
		return 1, err
	}
	self, err := os.Executable()
	if err != nil {
		return 1, err
	}
	cmd := exec.Command("bash", slices.Concat([]string{"-ec", sandboxInit, dir.Path, self}, os.Args[1:])...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	// No HTTP proxy can be reached from inside.
	cmd.Env = append(os.Environ(), sandboxVariable+"="+string(description), "NO_PROXY=*", "no_proxy=*")
	process.Unshare(cmd)
	child, err := process.Start(cmd, "")
	if err != nil {
		return 1, fmt.Errorf("the lab is %w: it may not create namespaces: %w", expect.ErrUnavailable, err)
	}
	select {
	case <-child.Done():
		return cmd.ProcessState.ExitCode(), nil
	case <-signals:
		child.Kill()
		return 128 + int(syscall.SIGINT), nil
	}
}

func currentSandbox() (sandbox, error) {
	var inside sandbox
	if err := json.Unmarshal([]byte(os.Getenv(sandboxVariable)), &inside); err != nil {
		return sandbox{}, errors.New("a lab must be started under lab.Main or lab.Isolated")
	}
	return inside, nil
}

func checkMachine(set programs.Set) error {
	if runtime.GOOS != "linux" {
		return errors.New("it needs Linux")
	}
	if os.Geteuid() != 0 {
		return errors.New("it needs root")
	}
	var missing []string
	for _, name := range []string{"containerd", "ctr", "runc", "ip", "xtables-nft-multi", "nft", "conntrack", "nsenter", "unshare"} {
		if _, err := exec.LookPath(name); err != nil {
			missing = append(missing, name)
		}
	}
	if CNIPlugins() == "" {
		missing = append(missing, "the CNI plugins")
	}
	if len(missing) > 0 {
		return fmt.Errorf("it needs %s: run `make packages`", strings.Join(missing, ", "))
	}
	return errors.Join(set.Require(), set.RequireCoreDNS())
}

// CNIPlugins returns the folder of this machine's CNI plugins, or "".
func CNIPlugins() string {
	for _, dir := range []string{"/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"} {
		if _, err := os.Stat(filepath.Join(dir, "ptp")); err == nil {
			return dir
		}
	}
	return ""
}

// build compiles what the lab loads, so that a plain `go test` uses the current source.
// It runs before the lab is isolated, because it may need the network.
func build(set programs.Set, options Options) error {
	if options.HostsOnly || os.Getenv(builtVariable) != "" {
		return nil
	}
	args := []string{"-C", set.Checkout, echoProgram}
	if options.Mooring {
		args = append(args, "image", "build")
	}
	return process.Run(exec.Command("make", args...))
}
