//go:build linux

package preflight

import (
	"context"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/mooring-dev/mooring/node/internal/host"
	"github.com/mooring-dev/mooring/node/internal/machine"
)

const (
	unifiedControllers = "/sys/fs/cgroup/cgroup.controllers"
	// evictionPercent is the kubelet's default: with less of the disk free, it evicts pods and admits none.
	evictionPercent = 10
	// installBytes is about what the downloads, the programs and the first images take.
	installBytes = 1 << 30
)

// firstWithoutCgroupV1 refuses cgroup v1 by default.
var firstWithoutCgroupV1 = version.MajorMinor(1, 35)

func checkRoot(context.Context, *machine.Machine) []Finding {
	if os.Geteuid() == 0 {
		return nil
	}
	return found("Run it with sudo.", "This is not running as root.")
}

func checkSystem(_ context.Context, m *machine.Machine) (findings []Finding) {
	if !m.Root.Exists("/run/systemd/system") {
		return found("Use a distribution that boots with systemd.", "systemd is not running.")
	}
	for _, unit := range []host.Unit{host.ContainerdUnit, host.KubeletUnit} {
		if target, _ := os.Readlink(m.Root.Path(unit.File())); target == os.DevNull {
			findings = append(findings, found("Run systemctl unmask "+string(unit)+".", "The unit %s is masked.", unit)...)
		}
	}
	return findings
}

func checkTools(context.Context, *machine.Machine) []Finding {
	// The kubelet runs mount and umount.
	missing := slices.DeleteFunc([]string{"systemctl", "mount", "umount", "cp"}, func(tool string) bool { return host.Which(tool) != "" })
	if len(missing) == 0 {
		return nil
	}
	return found("Install them.", "These programs are missing: %s.", strings.Join(missing, ", "))
}

// kernelFeature is a module that a node needs. If it is loaded or built in, the file evidence exists.
type kernelFeature struct{ module, evidence string }

var kernelFeatures = []kernelFeature{
	{"overlay", "/sys/module/overlay"},
	{"nf_conntrack", "/proc/sys/net/netfilter/nf_conntrack_max"},
	{"br_netfilter", "/proc/sys/net/bridge"},
	// kube-proxy's default mode needs these. Built in, they leave no trace.
	{module: "nft_compat"}, {module: "xt_comment"}, {module: "xt_conntrack"}, {module: "xt_statistic"}, {module: "xt_MASQUERADE"},
	{module: "veth"},
}

func checkKernel(ctx context.Context, m *machine.Machine) []Finding {
	var missing []string
	for _, namespace := range []string{"net", "pid", "mnt", "ipc", "uts"} {
		if !m.Root.Exists("/proc/self/ns/" + namespace) {
			missing = append(missing, namespace+" namespaces")
		}
	}
	release := m.Root.Read("/proc/sys/kernel/osrelease")
	// modprobe knows what is built in only from the modules' index, which a container or a kernel without modules lacks.
	indexed := m.Root.Exists("/lib/modules/" + release + "/modules.dep")
	var findings []Finding
	for _, feature := range kernelFeatures {
		present := m.Root.Exists("/sys/module/"+feature.module) || feature.evidence != "" && m.Root.Exists(feature.evidence)
		if !indexed {
			if !present && feature.evidence != "" && !strings.Contains(m.Root.Read("/proc/filesystems"), feature.module) {
				missing = append(missing, feature.module)
			}
			continue
		}
		// A module that is loaded now must load at the next boot too.
		steps, err := host.Run(ctx, "modprobe", "--show-depends", feature.module)
		if line := disablingLine(steps); line != "" {
			findings = append(findings, found("Take its install line out of /etc/modprobe.d.", "The module %s is disabled by %q.", feature.module, line)...)
		} else if err != nil && !present {
			missing = append(missing, feature.module)
		}
	}
	if len(missing) > 0 {
		findings = append(findings, found("Install the modules of the running kernel: kernel-modules-extra-"+release+" on RHEL and its rebuilds, "+
			"linux-modules-extra-"+release+" on Ubuntu.", "The kernel lacks: %s.", strings.Join(missing, ", "))...)
	}
	return findings
}

// disablingLine finds the step with which hardening guides keep a module from loading. RHEL has install lines that do load one.
func disablingLine(steps string) string {
	for line := range strings.Lines(steps) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == "install" && slices.Contains([]string{"true", "false"}, path.Base(words[1])) {
			return strings.TrimSpace(line)
		}
	}
	return ""
}

func checkCgroups(_ context.Context, m *machine.Machine) (findings []Finding) {
	unified := strings.Fields(m.Root.Read(unifiedControllers))
	off := slices.DeleteFunc([]string{"cpu", "cpuset", "memory", "pids"}, func(controller string) bool {
		return slices.Contains(unified, controller) || m.Root.Exists("/sys/fs/cgroup/"+controller+"/cgroup.procs")
	})
	if len(off) > 0 {
		findings = found("Add cgroup_enable=NAME for each to the kernel's command line, and reboot.", "These cgroup controllers are off: %s.", strings.Join(off, ", "))
	}
	if kubelet := parseVersion(m.Settings.KubeletVersion); !m.Root.Exists(unifiedControllers) && kubelet.AtLeast(firstWithoutCgroupV1) {
		findings = append(findings, found("Boot with systemd.unified_cgroup_hierarchy=1.", "Kubelet %s wants cgroup v2.", m.Settings.KubeletVersion)...)
	}
	return findings
}

// checkSwap has nothing to say under cgroup v2, where the kubelet keeps pods out of swap.
func checkSwap(_ context.Context, m *machine.Machine) []Finding {
	if m.Root.Exists(unifiedControllers) || !strings.Contains(m.Root.Read("/proc/swaps"), "\n/") {
		return nil
	}
	return found("Switch swap off, or boot with systemd.unified_cgroup_hierarchy=1.",
		"Swap is on, and under cgroup v1 the kubelet cannot keep pods and their secrets out of it.")
}

func checkDisk(_ context.Context, m *machine.Machine) (findings []Finding) {
	for _, dir := range []string{path.Dir(host.Kubelet), "/usr/local/bin", "/var/lib/kubelet", "/var/lib/containerd"} {
		existing := dir
		for !m.Root.Exists(existing) {
			existing = path.Dir(existing)
		}
		var disk unix.Statfs_t
		if unix.Statfs(m.Root.Path(existing), &disk) != nil {
			continue
		}
		if finding := judgeDisk(dir, disk, m.Joined); !slices.ContainsFunc(finding, func(f Finding) bool { return slices.Contains(findings, f) }) {
			findings = append(findings, finding...)
		}
	}
	return findings
}

func judgeDisk(dir string, disk unix.Statfs_t, joined bool) []Finding {
	size, free := disk.Blocks*uint64(disk.Bsize), disk.Bavail*uint64(disk.Bsize)
	holdsPods := strings.HasPrefix(dir, "/var/")
	switch needed := size/100*evictionPercent + installBytes; {
	case disk.Flags&unix.ST_RDONLY != 0:
		return found("Mount it for writing.", "%s is on a read-only file system.", dir)
	case disk.Flags&unix.ST_NOEXEC != 0 && dir != "/var/lib/containerd" && dir != "/var/lib/kubelet":
		return found("Mount it without noexec.", "%s is on a file system from which no program may run.", dir)
	case holdsPods && !joined && free < needed:
		return found("Free some space, or grow the disk.", "The disk under /var/lib has less than %d MiB free, and the kubelet would evict pods.", needed>>20)
	}
	return nil
}

// parseVersion returns 0.0 for text that is not a version, such as that of a kubelet that was never installed.
func parseVersion(text string) *version.Version {
	if parsed, err := version.ParseGeneric(text); err == nil {
		return parsed
	}
	return version.MajorMinor(0, 0)
}
